// What is looked at: the span, the filters, the selection and the markers.

const NARROWEST = 20;
const SETTLING_MS = 400;
const MOST_WAITS = 1000;
/** The classes of a CPU's occupants. */
const Use = { idle: 0, shown: 1, hidden: 2, unknown: 3 };

/**
 * @typedef {{type: "cpu" | "task" | "heading", index: number, top: number, height: number}} Row
 * @typedef {{task: number, start: number, end: number, cpu: number}} Wait
 */

const ROW_HEIGHTS = { cpu: 52, task: 20, heading: 24 };

class View extends EventTarget {
  /** @param {Model} model */
  constructor(model) {
    super();
    const { cpus, tasks, kinds } = model.about;
    this.model = model;
    this.start = 0;
    this.end = Math.max(model.length, NARROWEST);
    this.cpuOrder = [...cpus.keys()].filter((cpu) => cpus[cpu].selected).sort((a, b) => (cpus[a].number ?? 1e9) - (cpus[b].number ?? 1e9));
    this.taskOrder = [...tasks.keys()].filter((task) => tasks[task].selected).sort((a, b) => tasks[b].run - tasks[a].run);
    /** What the user has switched off. */
    this.hidden = { cpus: new Uint8Array(cpus.length), tasks: new Uint8Array(tasks.length), kinds: new Uint8Array(kinds.length) };
    this.showsArrows = true;
    /** @type {number | undefined} */
    this.selected = undefined;
    /** @type {(number | undefined)[]} */
    this.markers = [undefined, undefined];
    /** @type {Stall | undefined} The one whose victims and culprits are marked. */
    this.stall = undefined;
    this.query = "";
    this.settling = 0;
    /** @type {Uint32Array} The events that pass the filters. */
    this.events = new Uint32Array();
    /** @type {Uint32Array[]} */
    this.eventsByCpu = [];
    /** @type {Uint32Array} */
    this.matches = new Uint32Array();
    /** @type {Uint32Array[]} */
    this.matchesByCpu = [];
    /** By occupant, its `Use`. */
    this.uses = new Uint8Array();
    /** @type {Row[]} */
    this.rows = [];
    /** @type {Wait[] | undefined} */
    this.waits = undefined;
    this.applyFilters();
  }

  /** @param {"span" | "rest" | "filters" | "selection" | "look"} what */
  announce(what) {
    this.dispatchEvent(new Event(what));
    this.dispatchEvent(new Event("change"));
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  show(start, end) {
    const whole = Math.max(this.model.length, NARROWEST);
    const length = Math.min(Math.max(end - start, NARROWEST), whole);
    this.start = Math.min(Math.max((start + end - length) / 2, 0), whole - length);
    this.end = this.start + length;
    this.announce("span");
    // Rows that came and went during a drag or a zoom could not be followed.
    clearTimeout(this.settling);
    this.settling = setTimeout(() => (this.layOut(), this.announce("rest")), SETTLING_MS);
  }

  /**
   * Shows a span with room around it.
   * @param {number} start
   * @param {number} end
   */
  frame(start, end) {
    const margin = (end - start) * 0.3;
    this.show(start - margin, end + margin);
    this.layOut();
  }

  /**
   * @param {number} factor above 1 to see more
   * @param {number} anchor the time that stays in place
   */
  zoom(factor, anchor) {
    const scale = Math.max(factor, NARROWEST / (this.end - this.start));
    this.show(anchor - (anchor - this.start) * scale, anchor + (this.end - anchor) * scale);
  }

  /** @param {number} shift */
  pan(shift) {
    this.show(this.start + shift, this.end + shift);
  }

  /** @param {number | undefined} event */
  select(event) {
    this.selected = event;
    const time = event === undefined ? this.start : this.model.times[event];
    if (time < this.start || time > this.end) this.pan(time - (this.start + this.end) / 2);
    this.announce("selection");
  }

  /**
   * Selects the next or the previous of `events`, from the selection or else from the view's start.
   * @param {Uint32Array} events
   * @param {1 | -1} direction
   */
  stepThrough(events, direction) {
    const selected = this.selected;
    if (events.length === 0) return;
    const next = selected === undefined
      ? this.model.search(events, this.start)
      : firstWhere(0, events.length, (index) => events[index] >= selected + (direction > 0 ? 1 : 0));
    this.select(events.at((direction > 0 ? next : next - 1) % events.length));
  }

  /** @param {(number | undefined)[]} markers */
  setMarkers(markers) {
    this.markers = markers.map((time) => time && Math.round(Math.min(Math.max(time, 0), this.model.length)));
    this.announce("look");
  }

  /**
   * Shows one task alone or, if that is so already, all.
   * @param {number} task
   */
  isolate(task) {
    const hidden = this.hidden.tasks;
    hidden.fill(this.isAlone(task) ? 0 : 1)[task] = 0;
    this.applyFilters();
  }

  /** @param {number} task */
  isAlone(task) {
    return this.hidden.tasks.includes(1) && this.hidden.tasks.every((isHidden, other) => Boolean(isHidden) === (other !== task));
  }

  applyFilters() {
    const { model, hidden } = this;
    const isNarrowed = hidden.tasks.includes(1);
    const uses = model.about.tasks.map((task, index) => (task.selected && !hidden.tasks[index] ? Use.shown : Use.hidden));
    this.uses = Uint8Array.from([Use.unknown, Use.idle, Use.hidden].concat(uses));
    /** @param {Step} step */
    const hasTask = (step) => !isNarrowed || this.uses[step.task] === Use.shown || this.uses[step.other] === Use.shown;
    const passes = Uint8Array.from(model.steps, (step) => Number(!hidden.cpus[step.cpu] && !hidden.kinds[step.kind] && hasTask(step)));
    const events = new Uint32Array(model.steps.reduce((sum, step, index) => sum + passes[index] * step.count, 0));
    for (let event = 0, count = 0; count < events.length; event++) {
      if (passes[model.stepOf[event]]) events[count++] = event;
    }
    this.events = events;
    this.eventsByCpu = this.splitByCpu(events);
    this.waits = undefined;
    this.layOut();
    this.find(this.query);
    this.announce("filters");
  }

  /** @param {Uint32Array} events */
  splitByCpu(events) {
    const { stepOf, steps, about } = this.model;
    const cpuOf = Uint16Array.from(steps, (step) => step.cpu);
    const counts = new Uint32Array(about.cpus.length);
    for (let index = 0; index < events.length; index++) counts[cpuOf[stepOf[events[index]]]]++;
    const lists = Array.from(counts, (count) => new Uint32Array(count));
    for (let index = events.length - 1; index >= 0; index--) {
      const cpu = cpuOf[stepOf[events[index]]];
      lists[cpu][--counts[cpu]] = events[index];
    }
    return lists;
  }

  /**
   * Whether a task does more than sleep in the view.
   * @param {number} task
   */
  isActive(task) {
    const track = this.model.states[task];
    const index = track.indexAt(this.start);
    const isResting = [State.absent, State.unknown, State.sleeping].includes(track.value(index));
    return !isResting || (index + 1 < track.times.length && track.end(index) <= this.end);
  }

  /**
   * A task's place among the stall's victims and culprits; -1 if it is neither.
   * @param {number} task
   */
  rankInStall(task) {
    return this.stall?.threads.findIndex(({ tid }) => tid === this.model.about.tasks[task].tid) ?? -1;
  }

  layOut() {
    let top = 0;
    /** @type {(type: Row["type"], index: number) => Row} */
    const row = (type, index) => ({ type, index, height: ROW_HEIGHTS[type], top: (top += ROW_HEIGHTS[type]) - ROW_HEIGHTS[type] });
    const cpus = this.cpuOrder.filter((cpu) => !this.hidden.cpus[cpu]).map((cpu) => row("cpu", cpu));
    const isNarrowed = this.hidden.tasks.includes(1);
    const shown = this.taskOrder.filter((task) => !this.hidden.tasks[task]);
    const involved = shown.filter((task) => this.rankInStall(task) >= 0).sort((a, b) => this.rankInStall(a) - this.rankInStall(b));
    const tasks = involved.concat(shown.filter((task) => !involved.includes(task) && (isNarrowed || this.isActive(task))));
    this.rows = tasks.length === 0 ? cpus : cpus.concat(row("heading", tasks.length), tasks.map((task) => row("task", task)));
  }

  /** @param {string} query */
  find(query) {
    const { model } = this;
    const test = matcher((this.query = query));
    /** @type {(size: number, text: (key: number, event: number) => string) => (key: number, event: number) => boolean} */
    const remembered = (size, text) => {
      const answers = new Int8Array(size);
      return (key, event) => (answers[key] ||= test(text(key, event)) ? 1 : -1) > 0;
    };
    const inStep = remembered(model.steps.length, (key) => {
      const { kind, task, stack } = model.steps[key];
      return [model.labels[task], model.about.kinds[kind], ...model.frames(stack).map((frame) => frame.name)].join(" ");
    });
    const inFields = remembered(model.templateOf.length, (_, event) => model.fields(event));
    /** @param {number} event */
    const isMatch = (event) => inStep(model.stepOf[event], event) || inFields(model.fieldsOf[event], event);
    this.matches = query === "" ? new Uint32Array() : this.events.filter(isMatch);
    this.matchesByCpu = this.splitByCpu(this.matches);
    this.announce("look");
  }

  /** The longest waits of the tasks and CPUs that are shown. */
  longestWaits() {
    if (this.waits) return this.waits;
    /** @type {Wait[]} */
    let waits = [];
    let shortest = 0;
    const longest = () => waits.sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MOST_WAITS);
    for (const task of this.taskOrder.filter((task) => !this.hidden.tasks[task])) {
      const track = this.model.states[task];
      for (let index = 0; index < track.values.length; index++) {
        if (track.values[index] !== State.waiting || track.end(index) - track.times[index] <= shortest) continue;
        const cpu = (track.values[index + 1] ?? 0) - State.running;
        if (cpu >= 0 && (this.hidden.cpus[cpu] || !this.model.about.cpus[cpu].selected)) continue;
        if (waits.push({ task, start: track.times[index], end: track.end(index), cpu }) < 4 * MOST_WAITS) continue;
        waits = longest();
        shortest = waits[MOST_WAITS - 1].end - waits[MOST_WAITS - 1].start;
      }
    }
    return (this.waits = longest());
  }
}
