// The lists under the plot: events, the longest waits, and hits.

const TASK_WIDTH = 184;
const TABS = /** @type {const} */ (["events", "waits", "hits"]);
/** @typedef {typeof TABS[number]} Tab */

class Lists {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    this.view = plot.view;
    this.model = plot.model;
    this.table = new Table(byId("list"));
    /** @type {Tab} */
    this.tab = "events";
    this.isDue = false;
    this.mustSeek = true;
    // In seconds, or as a time of day.
    this.timeWidth = CELL_PADDING + 7.4 * Math.max(recordedTime(this.model.about, this.model.length).length, wallTime(this.model.about, 0).length);
    byId("tab-hits").hidden = this.model.about.marks.every((mark) => mark.incident);
    for (const tab of TABS) byId(`tab-${tab}`).onclick = () => this.open(tab);
    for (const what of ["span", "filters", "selection"]) this.view.addEventListener(what, () => (this.mustSeek ||= this.tab === "events"));
    this.view.addEventListener("change", () => this.refresh());
    addEventListener("resize", () => this.refresh());
  }

  /** @param {Tab} tab */
  open(tab) {
    this.tab = tab;
    this.mustSeek = true;
    for (const button of byId("tabs").querySelectorAll("button")) button.ariaSelected = String(button.id === `tab-${tab}`);
    this.view.announce("look");
  }

  /**
   * Opens a list, and chooses its next or previous line.
   * @param {Tab} tab
   * @param {1 | -1} direction
   */
  step(tab, direction) {
    const { count, chosen, choose } = this[tab]();
    if (byId(`tab-${tab}`).hidden) return;
    const from = chosen < 0 && direction < 0 ? 0 : chosen;
    if (count > 0) choose((from + direction + count) % count);
    this.open(tab);
  }

  refresh() {
    if (!this.isDue) requestAnimationFrame(() => this.draw());
    this.isDue = true;
  }

  draw() {
    const listing = this[this.tab]();
    byId("listed").textContent = listing.caption;
    this.table.show(listing, this.mustSeek);
    this.isDue = this.mustSeek = false;
  }

  /** @param {number} who @param {string} [text] */
  task(who, text = this.model.labels[who]) {
    return [swatch(who >= Who.task ? this.plot.painter.palette.boxes[who] : "none"), text];
  }

  /** @param {number} cpu */
  cpu(cpu) {
    return String(this.model.about.cpus[cpu].number ?? "?");
  }

  /** @param {number} stack */
  stackLine(stack) {
    return this.model.frames(stack).slice(0, 8).map((frame) => fittedText(visible(frame.name), 40 * CHARACTER_WIDTH)).join(" ← ");
  }

  /** @returns {Listing & {caption: string}} */
  events() {
    const { view, model, plot } = this;
    const { events, selected } = view;
    const first = model.search(events, view.start);
    const end = model.search(events, Math.floor(view.end) + 1);
    const position = selected === undefined ? end : firstWhere(first, end, (index) => events[index] >= selected);
    return {
      columns: [
        { title: "Time", width: this.timeWidth }, { title: "CPU", width: 42 }, { title: "Task", width: TASK_WIDTH },
        { title: "Flags", width: 52, style: "code" }, { title: "Event", width: this.table.box.clientWidth < 800 ? 116 : 156 }, { title: "Fields", style: "code" },
      ],
      caption: `${counted(end - first, "event")} in view`,
      count: end - first,
      chosen: position < end && events[position] === selected ? position - first : -1,
      cells: (index) => {
        const event = events[first + index];
        const { cpu, task, flags, kind, stack } = model.step(event);
        const fields = model.fields(event) || this.stackLine(stack);
        return [view.clock(model.times[event]), this.cpu(cpu), this.task(task), flags > 0 ? latencyFlags(flags - 1) : "", model.kinds[kind], fields];
      },
      choose: (index) => plot.showEvent(events[first + index]),
      open: () => plot.zoomToSelection(),
    };
  }

  /** @returns {Listing & {caption: string}} */
  waits() {
    const { view, model, plot } = this;
    const waits = view.longestWaits();
    return {
      columns: [
        { title: "Wait", width: 90 }, { title: "Task", width: TASK_WIDTH }, { title: "From", width: this.timeWidth },
        { title: "CPU", width: 42 }, { title: "Held the CPU longest" },
      ],
      caption: waits.length > 0 ? "from a wake-up or a preemption until the task ran" : "no task is known to have waited",
      count: waits.length,
      chosen: view.selectedWait(),
      cells: (index) => {
        const wait = waits[index];
        const { task, start, end, cpu } = wait;
        const isOpen = end === model.length && !model.runAfterWait(wait);
        const { who, name, share } = describeHolder(model, wait);
        const holder = [element("span", "percent", share), " ", ...this.task(who, name + (isOpen ? "; still waiting at the end" : ""))];
        return [duration(end - start), this.task(Who.task + task), view.clock(start), this.cpu(cpu), holder];
      },
      choose: (index) => plot.showWait(waits[index]),
    };
  }

  /** @returns {Listing & {caption: string}} */
  hits() {
    const { view, plot } = this;
    const { hits } = view;
    return {
      columns: [
        { title: "Time", width: this.timeWidth }, { title: "CPU", width: 42 }, { title: "Task", width: TASK_WIDTH },
        { title: "Interval", width: 90 }, { title: "Stack", style: "code" },
      ],
      caption: counted(hits.length, "hit"),
      count: hits.length,
      chosen: view.hit ? hits.indexOf(view.hit) : -1,
      cells: (index) => {
        const { end, cpu, task, length, stack } = hits[index];
        return [view.clock(end), this.cpu(cpu), this.task(task), duration(length), this.stackLine(stack)];
      },
      choose: (index) => plot.showHit(hits[index]),
      open: () => plot.zoomToSelection(),
    };
  }
}
