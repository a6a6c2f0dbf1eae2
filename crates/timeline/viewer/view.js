// What is looked at: the span, the filters, the selection and the markers.

const NARROWEST = 20;
const SETTLING_MS = 400;
/** The classes of a CPU's occupants. */
const Use = { idle: 0, shown: 1, hidden: 2, unknown: 3 };

/**
 * @typedef {{type: "cpu" | "task" | "heading", index: number, top: number, height: number}} Row
 * @typedef {{event?: number, segment?: Segment, hit?: Mark}} Choice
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
    /** @type {Totals[]} By task, on the CPUs that are shown. */
    this.totals = tasks;
    /** @type {number[]} The busiest first. */
    this.taskOrder = [];
    /** What the user has switched off. */
    this.hidden = { cpus: new Uint8Array(cpus.length), tasks: new Uint8Array(tasks.length), kinds: new Uint8Array(kinds.length) };
    this.showsArrows = true;
    this.showsWallClock = false;
    /** @type {number | undefined} An event. */
    this.selected = undefined;
    /** @type {Segment | undefined} The selected run, wait or sleep. */
    this.segment = undefined;
    /** @type {Mark | undefined} The selected hit. */
    this.hit = undefined;
    /** @type {{task: number, cpu: number} | undefined} A task whose row is moved under a CPU's. */
    this.pin = undefined;
    /** @type {(number | undefined)[]} */
    this.markers = [undefined, undefined];
    /** @type {Stall | undefined} The one whose victims and culprits are marked. */
    this.stall = undefined;
    this.query = parseQuery("");
    this.settling = 0;
    /** Whether the span last changed as part of a drag, a turn of the wheel or a run of keys. */
    this.isGesture = false;
    /** @type {boolean[]} By CPU. */
    this.showsCpu = [];
    /** @type {Mark[]} The incidents and hits that pass the filters. */
    this.marks = [];
    /** @type {Mark[]} */
    this.hits = [];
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
   * @param {boolean} [isGesture]
   */
  show(start, end, isGesture = false) {
    this.isGesture = isGesture;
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
    this.show(anchor - (anchor - this.start) * scale, anchor + (this.end - anchor) * scale, true);
  }

  /** @param {number} shift */
  pan(shift) {
    this.show(this.start + shift, this.end + shift, true);
  }

  /** @param {Choice} choice */
  select({ event, segment, hit }) {
    this.selected = event;
    this.segment = segment;
    this.hit = hit;
    this.announce("selection");
  }

  /** When the selection is, or begins. */
  selectedTime() {
    if (this.hit) return this.hit.end;
    if (this.segment) return this.model.read(this.segment).start;
    return this.selected === undefined ? undefined : this.model.times[this.selected];
  }

  /** The task that the selection is about; negative if there is none. */
  selectedTask() {
    const who = this.hit?.task ?? (this.selected === undefined ? Who.unknown : this.model.step(this.selected).task);
    return this.segment?.task ?? who - Who.task;
  }

  /**
   * The next or the previous of `events`, from the selection or else from the view's start.
   * @param {Uint32Array} events
   * @param {1 | -1} direction
   */
  nextOf(events, direction) {
    const selected = this.selected;
    const next = selected === undefined
      ? this.model.search(events, this.selectedTime() ?? this.start)
      : firstWhere(0, events.length, (index) => events[index] >= selected + (direction > 0 ? 1 : 0));
    return events.at((direction > 0 ? next : next - 1) % events.length);
  }

  /** The selected event's place among the matches, or -1. */
  selectedMatch() {
    const { matches, selected } = this;
    const position = selected === undefined ? -1 : firstWhere(0, matches.length, (index) => matches[index] >= selected);
    return matches[position] === selected ? position : -1;
  }

  /**
   * A time, by the clock that the user has chosen.
   * @param {number} time
   * @param {number} [decimals]
   */
  clock(time, decimals) {
    return (this.showsWallClock ? wallTime : recordedTime)(this.model.about, time, decimals);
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
    const { cpus, tasks, marks } = model.about;
    this.showsCpu = cpus.map((cpu, index) => cpu.selected && !hidden.cpus[index]);
    this.totals = hidden.cpus.includes(1) ? tasks.map((_, task) => totalsOn(model, task, this.showsCpu)) : tasks;
    this.taskOrder = [...tasks.keys()].filter((task) => tasks[task].selected).sort((a, b) => this.totals[b].run - this.totals[a].run);
    /** @param {number} who */
    const isShown = (who) => (who >= Who.task ? this.uses[who] === Use.shown : !isNarrowed);
    this.marks = marks.filter((mark) => this.showsCpu[mark.cpu] && (mark.incident || isShown(mark.task)));
    this.hits = this.marks.filter((mark) => !mark.incident);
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
   * Whether a task does more than sleep in the view. What it does on other CPUs does not count.
   * @param {number} task
   */
  isActive(task) {
    const { states, stateOf, cpuOf } = this.model;
    const track = states[task];
    const first = track.indexAt(this.start);
    const showsAll = !this.showsCpu.includes(false);
    for (let index = first; index < track.values.length && track.start(index) <= this.end; index++) {
      const code = track.value(index);
      if (showsAll ? index > first || ![State.absent, State.unknown, State.sleeping].includes(stateOf[code]) : this.showsCpu[cpuOf[code]]) return true;
    }
    return false;
  }

  /**
   * Whether a task has anything to do with the CPUs that are shown.
   * @param {number} task
   */
  isOnShownCpus(task) {
    const { run, wait, throttled, switches = 0 } = this.totals[task];
    return run + wait + throttled + switches > 0 || !this.showsCpu.includes(false);
  }

  /**
   * A task's place among the stall's victims and culprits; -1 if it is neither.
   * @param {number} task
   */
  rankInStall(task) {
    return this.stall?.threads.findIndex(({ tid }) => tid === this.model.about.tasks[task].tid) ?? -1;
  }

  layOut() {
    const isNarrowed = this.hidden.tasks.includes(1);
    const shown = this.taskOrder.filter((task) => !this.hidden.tasks[task]);
    const pin = this.pin && this.showsCpu[this.pin.cpu] && shown.includes(this.pin.task) ? this.pin : undefined;
    const involved = shown.filter((task) => this.rankInStall(task) >= 0).sort((a, b) => this.rankInStall(a) - this.rankInStall(b));
    const others = shown.filter((task) => !involved.includes(task) && this.isOnShownCpus(task) && (isNarrowed || this.isActive(task)));
    const tasks = involved.concat(others).filter((task) => task !== pin?.task);
    let top = 0;
    /** @type {(type: Row["type"], index: number) => void} */
    const add = (type, index) => {
      this.rows.push({ type, index, top, height: ROW_HEIGHTS[type] });
      top += ROW_HEIGHTS[type];
    };
    this.rows = [];
    for (const cpu of this.cpuOrder.filter((cpu) => this.showsCpu[cpu])) {
      add("cpu", cpu);
      if (cpu === pin?.cpu) add("task", pin.task);
    }
    if (tasks.length > 0) add("heading", tasks.length);
    for (const task of tasks) add("task", task);
  }

  /**
   * Tests each name that the page shows of an event on its own, so that a pattern can match the whole of one.
   * @param {Query} query
   */
  find(query) {
    const { model } = this;
    const { test } = query;
    this.query = query;
    /** @type {(size: number, texts: (key: number, event: number) => string[]) => (key: number, event: number) => boolean} */
    const remembered = (size, texts) => {
      const answers = new Int8Array(size);
      return (key, event) => (answers[key] ||= texts(key, event).some((text) => test?.(text)) ? 1 : -1) > 0;
    };
    const inStep = remembered(model.steps.length, (key) => {
      const { kind, task, other, stack } = model.steps[key];
      const tasks = other >= Who.task ? [task, other] : [task];
      const names = tasks.flatMap((who) => [model.labels[who], model.about.tasks[who - Who.task]?.comm ?? model.labels[who]]);
      return [...names, model.kinds[kind], model.about.kinds[kind], ...model.frames(stack).map((frame) => frame.name)];
    });
    const inFields = remembered(model.templateOf.length, (_, event) => [model.fields(event)]);
    /** @param {number} event */
    const isMatch = (event) => inStep(model.stepOf[event], event) || inFields(model.fieldsOf[event], event);
    this.matches = test ? this.events.filter(isMatch) : new Uint32Array();
    this.matchesByCpu = this.splitByCpu(this.matches);
    this.announce("look");
  }

  /** The longest waits of the tasks and CPUs that are shown. */
  longestWaits() {
    return (this.waits ??= longestWaits(this.model, this.taskOrder.filter((task) => !this.hidden.tasks[task]), this.showsCpu));
  }

  /** The selected wait's place among them, or -1. */
  selectedWait() {
    const { segment } = this;
    return segment ? this.longestWaits().findIndex(({ task, index }) => task === segment.task && index === segment.index) : -1;
  }
}
