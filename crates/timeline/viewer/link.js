// The view as the fields of the address, and the view that the page opens with.

const FILTERS = /** @type {const} */ (["cpus", "tasks", "kinds"]);

/**
 * The positions at which flags change, from 0 to 1 first. It stays short when one task of thousands is shown.
 * @param {Uint8Array} flags
 */
function edgesOf(flags) {
  return [...flags.keys()].filter((index) => flags[index] !== (flags[index - 1] ?? 0)).join(".");
}

/**
 * @param {Lists} lists
 * @returns {ViewFields}
 */
function describeView({ view, plot, tab, model: { about } }) {
  const { segment, hit, pin, stall, markers } = view;
  const [a, b] = markers;
  return {
    span: `${Math.round(view.start)}.${Math.round(view.end)}`,
    ...Object.fromEntries(FILTERS.map((name) => [name, edgesOf(view.hidden[name])])),
    q: view.query.text,
    event: view.selected,
    box: segment && `${segment.task}.${segment.index + 1}`,
    hit: hit && about.marks.indexOf(hit),
    pin: pin && `${pin.task}.${pin.cpu}`,
    stall: stall && about.stalls.indexOf(stall),
    a,
    b,
    tab: tab !== "events" && tab,
    noArrows: !view.showsArrows,
    clock: view.showsWallClock,
    scroll: Math.round(plot.scroller.scrollTop) || undefined,
  };
}

/**
 * @param {Lists} lists
 * @param {SearchBox} search
 * @param {URLSearchParams} fields
 */
function restoreView(lists, search, fields) {
  const { view, plot, model } = lists;
  /** @param {string} name @returns {number | undefined} */
  const numberOf = (name) => numbersOf(fields, name)[0];
  const changed = FILTERS.filter((name) => edgesOf(view.hidden[name]) !== (fields.get(name) ?? ""));
  for (const name of changed) {
    view.hidden[name].fill(0);
    numbersOf(fields, name).forEach((edge, count) => view.hidden[name].fill(1 - (count % 2), edge));
  }
  const [start = 0, end = model.length] = numbersOf(fields, "span");
  const [pinned, cpu] = numbersOf(fields, "pin");
  const [task, position] = numbersOf(fields, "box");
  const event = numberOf("event") ?? Infinity;
  view.pin = cpu === undefined ? undefined : { task: pinned, cpu };
  view.stall = model.about.stalls[numberOf("stall") ?? -1];
  view.showsArrows = !fields.has("noArrows");
  view.showsWallClock = fields.has("clock") && model.about.startUnixSeconds !== null;
  view.show(start, end);
  if (changed.length > 0) view.applyFilters();
  view.layOut();
  search.set(fields.get("q") ?? "");
  view.setMarkers([numberOf("a"), numberOf("b")]);
  view.select({
    event: event < model.times.length ? event : undefined,
    segment: position <= model.states[task]?.values.length ? { task, index: position - 1 } : undefined,
    hit: model.about.marks[numberOf("hit") ?? -1],
  });
  lists.open(TABS.find((tab) => tab === fields.get("tab")) ?? "events");
  plot.fitExtent();
  plot.scroller.scrollTop = numberOf("scroll") ?? 0;
  if (!fields.has("span")) showFirstView(lists);
}

/**
 * The first stall, or else the longest incident, or else the first hit.
 * @param {Lists} lists
 */
function showFirstView(lists) {
  const { view, plot, model } = lists;
  const [incident] = view.marks.filter((mark) => mark.incident).sort((a, b) => b.length - a.length);
  const hit = view.hits.find((hit) => !incident || (hit.cpu === incident.cpu && hit.end >= incident.start && hit.end <= incident.end));
  const focus = incident ?? hit;
  if (focus) {
    view.frame(focus.start, Math.max(focus.end, focus.start + 1e5));
    plot.reveal("cpu", focus.cpu);
  }
  if (hit) {
    plot.showHit(hit);
    lists.open("hits");
  }
  if (model.about.stalls.length > 0) plot.showStall(model.about.stalls[0]);
}

/**
 * @param {Lists} lists
 * @param {SearchBox} search
 */
function addAddress(lists, search) {
  const { view, plot } = lists;
  const address = new Address({
    describe: () => describeView(lists),
    restore: (fields) => restoreView(lists, search, fields),
    steps: ["span"],
  });
  address.restore();
  view.addEventListener("change", () => address.save(view.isGesture));
  plot.scroller.addEventListener("scroll", () => address.save());
}
