// Puts the page together.

/** @param {Model} model */
function introduce({ about, times, interrupts }) {
  const facts = [about.origin, duration(about.length), counted(times.length, "event")];
  document.title = `${visible(about.title)} · perfwhen`;
  byId("title").textContent = visible(about.title) || "Timeline";
  byId("facts").textContent = visible(facts.filter(Boolean).join(" · "));
  byId("notes").hidden = about.notes.length === 0;
  for (const note of about.notes) {
    const pieces = visible(`${note}.`).split("`");
    byId("notes").append(element("li", "", ...pieces.map((piece, index) => (index % 2 ? element("span", "code", piece) : piece))));
  }
  byId("legend-throttled").hidden = about.tasks.every((task) => task.throttled === 0);
  byId("legend-irq").hidden = byId("legend-softirq").hidden = interrupts.every((track) => track.values.length === 0);
}

/** @param {Plot} plot */
function addPickers({ view, model, painter }) {
  const { cpus, tasks, kinds } = model.about;
  const counts = kinds.map(() => 0);
  for (const step of model.steps) counts[step.kind] += step.count;
  addPicker(view, "cpus", "CPUs", view.cpuOrder.map((index) => ({ index, label: model.cpuName(index), note: `${duration(cpus[index].busy)} busy` })));
  addPicker(view, "tasks", "Tasks", view.taskOrder.map((index) => (
    { index, label: model.labels[Who.task + index], note: duration(tasks[index].run), color: () => painter.palette.boxes[Who.task + index] }
  )));
  const events = kinds.map((name, index) => ({ index, label: visible(name), note: counts[index].toLocaleString("en-US") }));
  addPicker(view, "kinds", "Events", events.filter(({ index }) => counts[index] > 0).sort((a, b) => a.label.localeCompare(b.label)));
}

/**
 * A line for each stall, which shows it.
 * @param {Plot} plot
 */
function addStalls(plot) {
  const { view } = plot;
  const { stalls } = view.model.about;
  byId("stalls").hidden = stalls.length === 0;
  for (const stall of stalls) {
    const threads = stall.threads.map(({ role, comm, tid, evidence }) => visible(`${role} ${comm}-${tid}${evidence && ` (${evidence})`}`));
    const heading = element("b", "", visible(`Stalled ${duration(stall.length)}: ${stall.cause}`));
    const button = element("button", "", heading, ...threads.map((text) => element("span", "", text)));
    button.onclick = () => plot.showStall(stall);
    view.addEventListener("change", () => (button.ariaPressed = String(view.stall === stall)));
    byId("stalls").append(button);
  }
}

/** @param {View} view */
function showDetails(view) {
  const { model, selected } = view;
  if (selected === undefined) {
    byId("details").replaceChildren(element("p", "", "Click a tick, a box or a line to see its event. Scroll to zoom, drag to pan, and press ? for more."));
    return;
  }
  const task = model.step(selected).task - Who.task;
  const isolate = element("button", "", task >= 0 && view.isAlone(task) ? "All tasks" : "Only this task");
  isolate.onclick = () => view.isolate(task);
  byId("details").replaceChildren(model.about.tasks[task]?.selected ? isolate : "", ...describeEvent(model, selected, Infinity));
}

/** @param {View} view */
function showStatus({ markers: [a, b], query, matches, selected, showsArrows }) {
  byId("markers").hidden = a === undefined || b === undefined;
  byId("markers").textContent = `A to B: ${duration((b ?? 0) - (a ?? 0))}`;
  byId("arrows").ariaPressed = String(showsArrows);
  const position = selected === undefined ? -1 : firstWhere(0, matches.length, (index) => matches[index] >= selected);
  const prefix = position >= 0 && matches[position] === selected ? `${(position + 1).toLocaleString("en-US")} of ` : "";
  byId("matched").textContent = query && prefix + counted(matches.length, "event");
}

/**
 * @param {Plot} plot
 * @param {Pointer} pointer
 */
function addControls(plot, pointer) {
  const { view, model } = plot;
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const find = () => search.value.trim() !== view.query && view.find(search.value.trim());
  const selectedTime = () => (view.selected === undefined ? undefined : model.times[view.selected]);
  /** @param {number} factor */
  const zoom = (factor) => {
    const isInView = (/** @type {number | undefined} */ time) => time !== undefined && time >= view.start && time <= view.end;
    view.zoom(factor, [pointer.time(), selectedTime()].find(isInView) ?? (view.start + view.end) / 2);
  };
  /** @param {number} marker */
  const mark = (marker) => view.setMarkers(view.markers.map((time, index) => (index === marker ? (pointer.time() ?? selectedTime()) : time)));
  const frameMarkers = () => {
    const [a, b] = view.markers;
    if (a !== undefined && b !== undefined) view.frame(Math.min(a, b), Math.max(a, b));
  };
  const switchTheme = () => {
    const { dataset } = document.documentElement;
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    plot.painter.palette = new Palette(model, plot.context);
    view.announce("look");
  };
  /** @type {[string, () => unknown][]} */
  const keys = [
    ["w W + =", () => zoom(1 / 1.5)],
    ["s S - _", () => zoom(1.5)],
    ["a A ArrowLeft", () => view.pan((view.start - view.end) / 8)],
    ["d D ArrowRight", () => view.pan((view.end - view.start) / 8)],
    ["0 Home", () => view.show(0, model.length)],
    ["ArrowDown", () => view.stepThrough(view.events, 1)],
    ["ArrowUp", () => view.stepThrough(view.events, -1)],
    ["n", () => view.stepThrough(view.matches, 1)],
    ["N", () => view.stepThrough(view.matches, -1)],
    ["1", () => mark(0)],
    ["2", () => mark(1)],
    ["z Z", frameMarkers],
    ["t T", switchTheme],
    ["/", () => search.select()],
    ["?", () => byId("keys").click()],
    ["Escape", () => (view.setMarkers([undefined, undefined]), view.select(undefined))],
  ];
  addEventListener("keydown", (event) => {
    const isElsewhere = event.target instanceof HTMLInputElement || document.querySelector(":popover-open");
    const action = keys.find(([names]) => names.split(" ").includes(event.key))?.[1];
    if (!action || isElsewhere || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
  let typing = 0;
  search.oninput = () => (clearTimeout(typing), (typing = setTimeout(find, 200)));
  search.onkeydown = (event) => {
    if (event.key === "Escape") plot.canvas.focus();
    if (event.key === "Enter") (find(), view.stepThrough(view.matches, event.shiftKey ? -1 : 1));
  };
  byId("reset").onclick = () => view.show(0, model.length);
  byId("markers").onclick = frameMarkers;
  byId("theme").onclick = switchTheme;
  byId("arrows").onclick = () => ((view.showsArrows = !view.showsArrows), view.announce("look"));
}

/** Dragging the bar of tabs shares the height between the plot and the lists. */
function addSplitter() {
  const tabs = byId("tabs");
  tabs.onpointerdown = (event) => event.target instanceof HTMLButtonElement || tabs.setPointerCapture(event.pointerId);
  tabs.onpointermove = ({ pointerId, clientY }) => {
    const height = innerHeight - Math.max(clientY, 260) - tabs.offsetHeight / 2;
    if (tabs.hasPointerCapture(pointerId)) byId("panel").style.height = `${Math.max(height, 0)}px`;
  };
}

/**
 * Opens at the span in the address or else at the stall or incident, and keeps the address up to date.
 * @param {View} view
 * @param {Lists} lists
 */
function chooseFirstView(view, lists) {
  const { marks, stalls } = view.model.about;
  const [incident] = marks.filter((mark) => mark.incident).sort((a, b) => b.length - a.length);
  const hits = lists.hits.filter((hit) => !incident || (hit.cpu === incident.cpu && hit.end >= incident.start && hit.end <= incident.end));
  const focus = incident ?? hits[0];
  if (focus) {
    view.frame(focus.start, Math.max(focus.end, focus.start + 1e5));
    view.select(hits[0] && lists.eventOfHit(hits[0]));
    lists.plot.reveal("cpu", focus.cpu);
  }
  if (stalls.length > 0) lists.plot.showStall(stalls[0]);
  if (hits.length > 0) lists.open("hits");
  const linked = /^#(\d+),(\d+)$/.exec(location.hash);
  if (linked) view.show(Number(linked[1]), Number(linked[2]));
  view.addEventListener("rest", () => location.replace(`#${Math.round(view.start)},${Math.round(view.end)}`));
}

async function start() {
  document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const view = new View(await Model.load());
  const plot = new Plot(view);
  introduce(view.model);
  addStalls(plot);
  addPickers(plot);
  addControls(plot, new Pointer(plot));
  addSplitter();
  for (const what of ["selection", "filters"]) view.addEventListener(what, () => showDetails(view));
  view.addEventListener("change", () => showStatus(view));
  showDetails(view);
  chooseFirstView(view, new Lists(plot));
  plot.draw();
  return plot;
}

/** The plot, once it is drawn: a way in for scripts and the console. */
const ready = start();
ready.catch((error) => (byId("title").textContent = `This page is damaged, or the browser is too old: ${error}`));
