// The lists under the plot, and the pickers of CPUs, tasks and events.

const LINE = 22;
/** Browsers cannot scroll an element that is much taller. */
const TALLEST = 8e6;
const MOST_CHOICES = 300;

/**
 * @typedef {{cells: (Node | string)[][], isChosen: boolean, choose: () => void}} Line
 * @typedef {{columns: [string, number][], caption: string, count: number, line: (index: number) => Line}} Listing
 * @typedef {"events" | "waits" | "hits"} Tab
 */

/** @param {string} color */
function swatch(color) {
  const made = element("i", "");
  made.style.background = color;
  return made;
}

/** Only the lines in sight exist. */
class Lists {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    this.view = plot.view;
    this.model = plot.model;
    this.list = byId("list");
    this.hits = this.model.about.marks.filter((mark) => !mark.incident);
    /** @type {Tab} */
    this.tab = "events";
    this.isDue = false;
    this.mustSeek = true;
    byId("tab-hits").hidden = this.hits.length === 0;
    for (const tab of /** @type {Tab[]} */ (["events", "waits", "hits"])) byId(`tab-${tab}`).onclick = () => this.open(tab);
    for (const what of ["span", "filters", "selection"]) this.view.addEventListener(what, () => (this.mustSeek ||= this.tab === "events"));
    this.view.addEventListener("change", () => this.refresh());
    this.list.addEventListener("scroll", () => this.refresh());
    new ResizeObserver(() => this.refresh()).observe(this.list);
    this.open("events");
  }

  /** @param {Tab} tab */
  open(tab) {
    this.tab = tab;
    this.mustSeek = true;
    for (const button of byId("tabs").querySelectorAll("button")) button.ariaSelected = String(button.id === `tab-${tab}`);
    this.refresh();
  }

  refresh() {
    if (!this.isDue) requestAnimationFrame(() => this.draw());
    this.isDue = true;
  }

  draw() {
    const { list } = this;
    const { columns, caption, count, line } = this[this.tab === "hits" ? "hitListing" : this.tab]();
    const room = Math.max(Math.floor(list.clientHeight / LINE) - 1, 1);
    const spare = Math.max(count - room, 0);
    const stride = Math.min(LINE, TALLEST / Math.max(spare, 1));
    byId("list-extent").style.height = `${list.clientHeight + spare * stride}px`;
    let first = Math.round(list.scrollTop / stride);
    const chosen = this.tab === "events" ? this.selectedLine() : -1;
    // In a very long list, one pixel of scrolling passes several lines.
    const isNear = chosen >= 0 && Math.abs(first - chosen) <= room + 1 / stride;
    if (chosen < 0 ? this.mustSeek : (this.mustSeek || (stride < 1 && isNear)) && (chosen < first || chosen >= first + room)) {
      first = Math.max(chosen - (room >> 1), 0);
      list.scrollTop = first * stride;
    }
    first = Math.min(first, spare);
    this.isDue = this.mustSeek = false;
    byId("listed").textContent = caption;
    const heads = columns.map(([name, width]) => Object.assign(element("th", "", name), { width: width || "" }));
    list.querySelector("thead")?.replaceChildren(element("tr", "", ...heads));
    const lines = Array.from({ length: Math.min(room, count - first) }, (_, offset) => {
      const { cells, isChosen, choose } = line(first + offset);
      const row = element("tr", "", ...cells.map((cell, column) => element("td", /Flags|Fields|Stack/.test(columns[column][0]) ? "code" : "", ...cell)));
      return Object.assign(row, { ariaSelected: String(isChosen), onpointerdown: choose });
    });
    list.querySelector("tbody")?.replaceChildren(...lines);
  }

  /** The positions in the view's events of those in sight. */
  range() {
    const { view, model } = this;
    return [model.search(view.events, view.start), model.search(view.events, Math.floor(view.end) + 1)];
  }

  selectedLine() {
    const { events, selected } = this.view;
    const [first, end] = this.range();
    const position = selected === undefined ? end : firstWhere(first, end, (index) => events[index] >= selected);
    return position < end && events[position] === selected ? position - first : -1;
  }

  /** @param {number} who */
  task(who) {
    return [swatch(who >= Who.task ? this.plot.painter.palette.boxes[who] : "none"), this.model.labels[who]];
  }

  /** @param {number} stack */
  stackLine(stack) {
    return this.model.frames(stack).slice(0, 8).map((frame) => visible(frame.name)).join(" ← ");
  }

  /** @returns {Listing} */
  events() {
    const { view, model } = this;
    const [first, end] = this.range();
    return {
      columns: [["Time", 150], ["CPU", 50], ["Task", 180], ["Flags", 60], ["Event", 145], ["Fields", 0]],
      caption: `${counted(end - first, "event")} in view`,
      count: end - first,
      line: (index) => {
        const event = view.events[first + index];
        const { cpu, task, flags, kind, stack } = model.step(event);
        const cells = [
          [model.clock(model.times[event])], [String(model.about.cpus[cpu].number ?? "?")], this.task(task),
          [flags > 0 ? latencyFlags(flags - 1) : ""], [model.kinds[kind]], [model.fields(event) || this.stackLine(stack)],
        ];
        return { cells, isChosen: event === view.selected, choose: () => view.select(event) };
      },
    };
  }

  /** @returns {Listing} */
  waits() {
    const { view, model, plot } = this;
    const waits = view.longestWaits();
    return {
      columns: [["Wait", 110], ["Task", 190], ["From", 160], ["Then ran on", 110], ["After", 0]],
      caption: waits.length > 0 ? "from a wake-up or a preemption until the task ran" : "no task is known to have waited",
      count: waits.length,
      line: (index) => {
        const { task, start, end, cpu } = waits[index];
        const occupants = model.occupants[cpu];
        const cells = [
          [duration(end - start)], this.task(Who.task + task), [model.clock(start)], [cpu < 0 ? "" : model.cpuName(cpu)],
          occupants ? this.task(occupants.value(occupants.indexAt(end - 0.5))) : [end === model.length ? "still waiting at the end" : ""],
        ];
        const choose = () => {
          view.frame(start, end);
          view.setMarkers([start, end]);
          view.select(this.eventAt(start, ({ task: own, other }) => own === Who.task + task || other === Who.task + task));
          plot.reveal("task", task);
          plot.reveal("cpu", cpu);
        };
        return { cells, isChosen: view.markers[0] === start && view.markers[1] === end, choose };
      },
    };
  }

  /** @returns {Listing} */
  hitListing() {
    const { view, model, hits } = this;
    return {
      columns: [["Time", 150], ["CPU", 50], ["Task", 180], ["Interval", 100], ["Stack", 0]],
      caption: counted(hits.length, "hit"),
      count: hits.length,
      line: (index) => {
        const { end, cpu, task, length, stack } = hits[index];
        const event = this.eventOfHit(hits[index]);
        const cells = [[model.clock(end)], [String(model.about.cpus[cpu].number ?? "?")], this.task(task), [duration(length)], [this.stackLine(stack)]];
        return { cells, isChosen: event !== undefined && event === view.selected, choose: () => view.select(event) };
      },
    };
  }

  /** @param {Mark} hit */
  eventOfHit(hit) {
    return this.eventAt(hit.end, (step) => step.cpu === hit.cpu && this.model.kinds[step.kind] === "perfwhen:hit");
  }

  /**
   * @param {number} time
   * @param {(step: Step) => boolean} test
   */
  eventAt(time, test) {
    const { times } = this.model;
    for (let event = firstWhere(0, times.length, (index) => times[index] >= time); times[event] === time; event++) {
      if (test(this.model.step(event))) return event;
    }
    return undefined;
  }
}

/**
 * A button that opens a list of things to switch on and off.
 * @param {View} view
 * @param {keyof View["hidden"]} name
 * @param {string} title
 * @param {{index: number, label: string, note: string, color?: () => string}[]} choices
 */
function addPicker(view, name, title, choices) {
  const [button, popover, hidden] = [byId(`pick-${name}`), byId(name), view.hidden[name]];
  const search = Object.assign(element("input", ""), { type: "search", placeholder: "Find", ariaLabel: `Find ${title}` });
  const list = element("div", "choices");
  const found = () => choices.filter(({ label }) => matcher(search.value)(label));
  /** @type {(label: string, change: () => void) => HTMLButtonElement} */
  const action = (label, change) => Object.assign(element("button", "", label), { onclick: () => (change(), view.applyFilters(), fill()) });
  /** @param {typeof choices} kept */
  const keepOnly = (kept) => {
    for (const { index } of choices) hidden[index] = 1;
    for (const { index } of kept) hidden[index] = 0;
  };
  const only = action("Only these", () => keepOnly(found()));
  function fill() {
    const all = found();
    const lines = all.slice(0, MOST_CHOICES).map((choice) => {
      const box = Object.assign(element("input", ""), { type: "checkbox", checked: !hidden[choice.index] });
      box.onchange = () => ((hidden[choice.index] = Number(!box.checked)), view.applyFilters());
      const text = [element("span", "", choice.label), element("small", "", choice.note)];
      return element("label", "", box, choice.color ? swatch(choice.color()) : "", ...text, action("only", () => keepOnly([choice])));
    });
    only.hidden = search.value === "";
    list.replaceChildren(...lines, all.length > MOST_CHOICES ? `… and ${all.length - MOST_CHOICES} more` : "");
  }
  popover.append(element("div", "tools", search, only, action("All", () => hidden.fill(0)), action("None", () => keepOnly([]))), list);
  search.oninput = fill;
  search.autofocus = true;
  popover.addEventListener("beforetoggle", () => {
    const { left, bottom } = button.getBoundingClientRect();
    popover.style.inset = `${bottom + 4}px auto auto ${left}px`;
    fill();
  });
  const count = () => {
    const shown = choices.filter(({ index }) => !hidden[index]).length;
    button.textContent = shown === choices.length ? title : `${title}: ${shown} of ${choices.length}`;
    button.classList.toggle("narrowed", shown < choices.length);
  };
  view.addEventListener("filters", count);
}
