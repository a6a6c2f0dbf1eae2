// Connects the controls, the mouse and the keyboard to the graph and the table.

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
const isPressed = (id) => element(id).ariaPressed === "true";

/** Text matches any part of a name, whatever its case. @param {string} query @returns {?(label: Label) => boolean} */
function matcher(query) {
  if (query.length > 2 && query.startsWith("/") && query.endsWith("/")) {
    const pattern = new RegExp(query.slice(1, -1));
    return ({ name }) => pattern.test(name);
  }
  return query ? ({ name }) => name.toLowerCase().includes(query.toLowerCase()) : null;
}

/** The lines that describe a frame, after its name. @param {Frame} frame */
function describe({ slice, label, total, own }) {
  const unit = ["events", "samples"].includes(slice.unit) ? ` ${slice.unit}` : "";
  /** @param {Weight} weight */
  const share = (weight) => {
    const change = `${showChange(slice.change(weight))} from ${showPercent(slice.basePercent(weight))}`;
    return `${showPercent(slice.percent(weight))} (${slice.profile.data.comparison ? change : slice.amount(weight.value) + unit})`;
  };
  const samples = total.samples > 0 && slice.unit !== "samples" && `${total.samples.toLocaleString("en")} sample${total.samples > 1 ? "s" : ""}`;
  const place = [label.module, label.kind === "kernel" && "kernel", label.inline && "inlined"].filter(Boolean).join(", ");
  return [`total ${share(total)}`, `self ${share(own)}`, samples, place].filter(Boolean);
}

class Page {
  profile = new Profile(JSON.parse(element("data").textContent ?? ""));
  events = /** @type {HTMLSelectElement} */ (element("event"));
  threads = /** @type {HTMLSelectElement} */ (element("thread"));
  query = /** @type {HTMLInputElement} */ (element("search"));
  /** The threads behind each choice of the menu. @type {Set<number>[]} */
  threadChoices = [];
  slice = new Slice(this.profile, 0, () => true);
  root = this.slice.root(false);
  flame = new Flame(/** @type {HTMLCanvasElement} */ (element("flame")), element("scroller"), this.root);
  table = new FunctionTable(element("functions"), element("more"), (label) => this.pick(label));

  constructor() {
    const { events, comparison } = this.profile.data;
    this.events.append(...events.map(({ name }) => new Option(name)));
    element("base").hidden = !comparison;
    this.events.onchange = () => this.chooseEvent();
    this.threads.onchange = () => this.chooseThreads();
    this.query.oninput = () => this.search();
    this.toggle("invert", () => this.showTree());
    this.toggle("base", () => this.showTree());
    this.toggle("list", () => (element("functions").hidden = !isPressed("list")));
    element("reset").onclick = () => this.zoom(this.root);
    element("theme").onclick = () => this.setDark(document.documentElement.dataset.theme !== "dark");
    const dark = matchMedia("(prefers-color-scheme: dark)");
    dark.onchange = () => this.setDark(dark.matches);

    const { canvas } = this.flame;
    canvas.onmousemove = (event) => this.hover(event);
    canvas.onmouseleave = () => this.hover(null);
    canvas.onclick = (event) => {
      const frame = this.flame.frameAt(event);
      if (frame) this.zoom(frame);
      this.hover(event);
    };
    document.onkeydown = (event) => {
      if (!event.altKey && !event.ctrlKey && !event.metaKey && this.press(event)) event.preventDefault();
    };
    this.setDark(dark.matches);
    this.chooseEvent();
  }

  /** @param {string} id @param {() => void} changed */
  toggle(id, changed) {
    element(id).onclick = () => {
      element(id).ariaPressed = String(!isPressed(id));
      changed();
    };
  }

  /** @param {boolean} dark */
  setDark(dark) {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    this.flame.setDark(dark);
    /** @type {(kind: Kind, inline: boolean) => string} */
    const sample = (kind, inline) => labelColour({ name: "main", module: "", id: 0, kind, inline }, dark);
    const colours = this.profile.data.comparison
      ? { grown: changeColour(1, dark), shrunk: changeColour(-1, dark) }
      : { user: sample("user", false), inlined: sample("user", true), kernel: sample("kernel", false) };
    element("legend").replaceChildren();
    for (const [name, colour] of Object.entries({ ...colours, match: matchColour(dark) })) {
      const entry = element("legend").appendChild(document.createElement("span"));
      entry.appendChild(document.createElement("i")).style.background = colour;
      entry.append(name);
    }
  }

  /** Offers all threads, then each name that several have, then each thread, heaviest first. */
  chooseEvent() {
    const { events, threads } = this.profile.data;
    const event = this.events.selectedIndex;
    element("notes").textContent = events[event]?.notes.join(" · ") ?? "There are no samples.";
    const weights = this.profile.threadWeights(event);
    const active = [...threads.keys()].filter((thread) => weights[thread].value + weights[thread].base > 0);
    /** @param {number[]} members */
    const sum = (members) => members.reduce((total, thread) => total + weights[thread].value, 0);
    const whole = sum(active) || 1;
    const severalHosts = threads.some(({ host }) => host !== threads[0].host);
    /** @type {Map<string, number[]>} */
    const byName = new Map(active.map((thread) => [threads[thread].comm, []]));
    for (const thread of active) byName.get(threads[thread].comm)?.push(thread);
    const groups = [...byName]
      .filter(([, members]) => members.length > 1 && members.length < active.length)
      .map(([comm, members]) => ({ name: `${comm}, ${members.length} threads`, members }));
    const singles = active.map((thread) => {
      const { host, comm, pid, tid } = threads[thread];
      return { name: `${severalHosts ? `${host} ` : ""}${comm} ${pid ?? ""}/${tid ?? ""}`, members: [thread] };
    });
    const choices = [groups, singles].flatMap((list) => list.sort((a, b) => sum(b.members) - sum(a.members)));

    const before = this.threads.value;
    this.threadChoices = [new Set(active), ...choices.map(({ members }) => new Set(members))];
    this.threads.replaceChildren(new Option(`All threads (${active.length})`, ""));
    for (const { name, members } of choices) {
      this.threads.add(new Option(`${name} (${showPercent((100 * sum(members)) / whole)})`, name, false, name === before));
    }
    this.threads.hidden = threads.length < 2;
    this.chooseThreads();
  }

  chooseThreads() {
    const chosen = this.threadChoices[this.threads.selectedIndex];
    this.slice = new Slice(this.profile, this.events.selectedIndex, (thread) => chosen.has(thread));
    this.table.show(this.slice);
    this.showTree();
    this.search();
  }

  showTree() {
    this.root = this.slice.root(isPressed("invert"));
    this.flame.measure = isPressed("base") ? "base" : "value";
    this.zoom(this.root);
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.flame.zoom(frame);
    this.select(frame);
    /** @type {HTMLButtonElement} */ (element("reset")).disabled = frame === this.root;
  }

  /** @param {?Frame | undefined} frame */
  select(frame) {
    if (!frame) return;
    this.flame.select(frame);
    element("details").textContent = [frame.label.name, ...describe(frame)].join(" · ");
  }

  /** @param {?MouseEvent} event */
  hover(event) {
    const frame = event && this.flame.frameAt(event);
    const tip = element("tip");
    tip.hidden = !frame;
    this.flame.canvas.style.cursor = frame ? "pointer" : "";
    if (frame !== this.flame.hovered) {
      this.flame.hovered = frame;
      this.flame.draw();
    }
    if (!frame) return;
    const name = document.createElement("b");
    name.textContent = frame.label.name;
    tip.replaceChildren(name, describe(frame).join("\n"));
    const x = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8);
    const below = event.clientY + 18;
    const y = below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8;
    tip.style.translate = `${x}px ${y}px`;
  }

  search() {
    try {
      this.table.filter(this.mark(matcher(this.query.value.trim())));
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.table.filter(this.mark(null));
      element("matched").textContent = "not a regular expression";
    }
  }

  /** Marks one function of the table in the graph. @param {Label} picked */
  pick(picked) {
    this.mark(({ id }) => id === picked.id);
    this.flame.selected = null;
    this.select(this.flame.nextMatch(1));
  }

  /** Colours the functions that pass `test`, and says their share. @param {?(label: Label) => boolean} test */
  mark(test) {
    const matches = test && new Uint8Array(this.profile.functionCount);
    if (matches) for (const label of this.profile.labels) matches[label.id] = Number(test(label));
    this.flame.matches = matches;
    this.flame.draw();
    const matched = matches && this.slice.matched(matches);
    const base = matched && this.profile.data.comparison ? `, from ${showPercent(this.slice.basePercent(matched))}` : "";
    element("matched").textContent = matched ? `${showPercent(this.slice.percent(matched))} matched${base}` : "";
    return matches;
  }

  /** Acts on a key, and returns whether it is one of ours. @param {KeyboardEvent} event */
  press({ key, target, shiftKey }) {
    const { flame } = this;
    const frame = flame.selected ?? this.root;
    const clear = () => {
      this.query.value = "";
      this.search();
      flame.canvas.focus();
    };
    /** @type {Record<string, () => void>} */
    const inSearch = { Enter: () => this.select(flame.nextMatch(shiftKey ? -1 : 1)), Escape: clear };
    /** @type {Record<string, () => void>} */
    const anywhere = {
      ArrowUp: () => this.select(frame.parent),
      ArrowDown: () => this.select(flame.below(frame)),
      ArrowLeft: () => this.select(flame.neighbour(frame, -1)),
      ArrowRight: () => this.select(flame.neighbour(frame, 1)),
      Enter: () => this.zoom(frame),
      Backspace: () => this.zoom(flame.zoomed.parent ?? this.root),
      Escape: () => (flame.zoomed === this.root ? clear() : this.zoom(this.root)),
      "/": () => this.query.select(),
      "?": () => element("keys").click(),
      n: () => this.select(flame.nextMatch(1)),
      N: () => this.select(flame.nextMatch(-1)),
      i: () => element("invert").click(),
      b: () => this.profile.data.comparison && element("base").click(),
      f: () => element("list").click(),
      t: () => element("theme").click(),
    };
    const isForControl =
      target instanceof HTMLSelectElement ||
      (key === "Enter" && (target instanceof HTMLButtonElement || target instanceof HTMLTableRowElement)) ||
      (key === "Escape" && element("help").matches(":popover-open"));
    const action = isForControl ? undefined : (target === this.query ? inSearch : anywhere)[key];
    action?.();
    // The arrows lead into the graph, where Enter then zooms.
    if (action && key.startsWith("Arrow")) flame.canvas.focus();
    return action !== undefined;
  }
}

new Page();
