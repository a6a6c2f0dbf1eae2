// Unpacks the recording that `src/html` wrote. Times are nanoseconds from its start.

/**
 * @typedef {{number: number | null, selected: boolean, busy: number, idle: number}} Cpu
 * @typedef {{tid: number, pid: number | null, comm: string, selected: boolean, run: number,
 *   switches: number, wait: number, maxWait: number, throttled: number}} Task
 * @typedef {{start: number, end: number, length: number, cause: string,
 *   threads: {tid: number, comm: string, role: "victim" | "culprit", evidence: string}[]}} Stall
 * @typedef {{start: number, end: number, length: number, cpu: number, incident: boolean,
 *   task: number, stack: number}} Mark
 * @typedef {{name: string, place: string, kernel: boolean}} Frame
 * @typedef {{title: string, origin: string, notes: string[], inferred: boolean,
 *   startSeconds: number, startNanoseconds: number, startUnixSeconds: ?number, startUnixNanoseconds: ?number,
 *   length: number, cpus: Cpu[], tasks: Task[],
 *   marks: Mark[], stalls: Stall[], kinds: string[], interrupts: string[], stacks: number[][], frames: Frame[],
 *   templates: string[], counts: {events: number, steps: number, fields: number, numbers: number}
 * }} Description
 * @typedef {{kind: number, cpu: number, task: number, other: number, role: number, flags: number,
 *   stack: number, changes: number[], count: number}} Step
 * @typedef {{task: number, index: number}} Segment One value of a task's states: a run, a wait or a sleep.
 */

/** Who has a CPU. From `task` on, each code is a task. */
const Who = { unknown: 0, idle: 1, other: 2, task: 3 };
/** What a task does. From `running` on, each code has a CPU too: see `stateOf` and `cpuOf`. */
const State = { absent: 0, unknown: 1, waiting: 2, sleeping: 3, blocked: 4, throttled: 5, running: 6 };
const ON_A_CPU = [State.running, State.waiting, State.throttled];
const Role = { plain: 0, switch: 1, wake: 2 };

/** @param {string} name */
async function unpack(name) {
  const block = byId(`block-${name}`);
  const text = atob(block.textContent ?? "");
  block.remove();
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Response(packed).body?.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

class Integers {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.position = 0;
  }

  next() {
    let byte = this.bytes[this.position++];
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = this.bytes[this.position++];
      value += (byte & 127) * scale;
    }
    return value;
  }

  signed() {
    const value = this.next();
    return value % 2 === 0 ? value / 2 : -(value + 1) / 2;
  }
}

class Model {
  static async load() {
    const names = ["description", "steps", "loose", "queues", "events", "times", "fields", "numbers"];
    const [description, ...columns] = await Promise.all(names.map(unpack));
    const [steps, loose, queues, events, times, fields, numbers] = columns.map((bytes) => new Integers(bytes));
    const model = new Model(JSON.parse(new TextDecoder().decode(description)), steps, loose);
    model.readEvents(events, times);
    model.readFields(fields, numbers);
    model.readQueues(queues);
    return model;
  }

  /**
   * @param {Description} about
   * @param {Integers} steps
   * @param {Integers} loose
   */
  constructor(about, steps, loose) {
    const { counts } = about;
    this.about = about;
    this.length = about.length;
    this.kinds = about.kinds.map((name) => visible(name.replace(/^(?!tracepoint:|perfwhen:)\w+:(?=\w{4})/, "")));
    this.labels = ["unknown", "<idle>", "another task", ...about.tasks.map((task) => `${visible(task.comm) || "<...>"}-${task.tid}`)];
    this.templates = about.templates.map((template) => template.split("\0").map(visible));
    /** @type {Step[]} */
    this.steps = Array.from({ length: counts.steps }, () => {
      const [kind, cpu, task, other, role, flags, stack, ...changes] = Array.from({ length: 11 }, () => steps.next());
      return { kind, cpu, task, other, role, flags, stack, changes, count: 0 };
    });
    const tracks = Array.from({ length: 2 * about.cpus.length + about.tasks.length }, () => this.readTrack(loose));
    this.occupants = about.cpus.map((_, cpu) => tracks[2 * cpu]);
    this.interrupts = about.cpus.map((_, cpu) => tracks[2 * cpu + 1]);
    this.states = tracks.slice(2 * about.cpus.length);
    const cpus = [...about.cpus.keys()];
    /** By code in `states`: its `State`. */
    this.stateOf = Object.values(State).slice(0, State.running).concat(ON_A_CPU.flatMap((state) => cpus.map(() => state)));
    /** By code in `states`: the CPU that it is on or waits for, or -1. */
    this.cpuOf = Array(State.running).fill(-1).concat(ON_A_CPU.flatMap(() => cpus));
    /** @type {{until: number, cpu: number}[][]} By task: its stays in a queue that did not end in a run there. */
    this.queues = [];
    /** @type {Map<number, number[]>} By thread id: its tasks, one for each name. */
    this.namesakes = new Map(about.tasks.map(({ tid }) => [tid, []]));
    about.tasks.forEach(({ tid }, task) => this.namesakes.get(tid)?.push(task));
    this.times = new Float64Array(counts.events);
    this.stepOf = new Uint32Array(counts.events);
    this.fieldsOf = new Uint32Array(counts.events);
    this.templateOf = new Uint32Array(counts.fields + 1);
    this.numbersAt = new Uint32Array(counts.fields + 1);
    this.numbers = new Float64Array(counts.numbers);
  }

  /**
   * A track with the changes that no event makes.
   * @param {Integers} loose
   */
  readTrack(loose) {
    const track = new Track(loose.next(), this.length);
    for (let left = loose.next(), index = 0, time = 0; left > 0; left--) {
      index += loose.next();
      track.times[index] = time += loose.next();
      track.values[index] = loose.next();
    }
    return track;
  }

  /**
   * @param {Integers} events
   * @param {Integers} deltas
   */
  readEvents(events, deltas) {
    const { times, stepOf, steps } = this;
    const effects = steps.map(({ cpu, task, other, changes }) => {
      const tracks = [this.occupants[cpu], this.interrupts[cpu], this.states[task - Who.task], this.states[other - Who.task]];
      return tracks.map((track, slot) => ({ track, value: changes[slot] - 1 })).filter(({ value }) => value >= 0);
    });
    for (let event = 0, time = 0; event < times.length; event++) {
      const step = (stepOf[event] = events.next());
      times[event] = time += deltas.next();
      steps[step].count++;
      const changes = effects[step];
      for (let index = 0; index < changes.length; index++) changes[index].track.push(time, changes[index].value);
    }
  }

  /**
   * @param {Integers} codes
   * @param {Integers} changes
   */
  readFields(codes, changes) {
    const { stepOf, fieldsOf, templateOf, numbersAt, numbers } = this;
    const lastOfStep = new Uint32Array(this.steps.length);
    for (let event = 0, count = 0, filled = 0; event < stepOf.length; event++) {
      const code = codes.next();
      const before = lastOfStep[stepOf[event]];
      fieldsOf[event] = lastOfStep[stepOf[event]] = code === 0 ? before : code === 1 ? ++count : code - 2;
      if (code !== 1) continue;
      const template = (templateOf[count] = changes.next());
      const hasBase = before > 0 && templateOf[before] === template;
      numbersAt[count] = filled;
      for (let slot = 0; slot < this.templates[template].length - 1; slot++) {
        numbers[filled++] = changes.signed() + (hasBase ? numbers[numbersAt[before] + slot] : 0);
      }
    }
  }

  /**
   * Gives each wait the CPU that it counts for in the totals: the one whose queue it ended in.
   * @param {Integers} stays
   */
  readQueues(stays) {
    this.queues = this.states.map(() => Array.from({ length: stays.next() }, () => ({ until: stays.next(), cpu: stays.next() })));
    this.states.forEach(({ values }, task) => {
      for (let index = 0; index < values.length; index++) {
        const place = ON_A_CPU.indexOf(values[index]);
        const cpu = place > 0 ? this.lastQueue(task, index) : -1;
        if (cpu >= 0) values[index] = State.running + place * this.about.cpus.length + cpu;
      }
    });
  }

  /**
   * @param {number} task
   * @param {number} index
   */
  lastQueue(task, index) {
    const track = this.states[task];
    const next = track.values[index + 1];
    if (track.values[index] === State.waiting && this.stateOf[next] === State.running) return this.cpuOf[next];
    const end = track.end(index);
    const stays = this.queues[task];
    const last = stays[firstWhere(0, stays.length, (stay) => stays[stay].until > end) - 1];
    return last?.until === end ? last.cpu : -1;
  }

  /** @param {Segment} segment */
  read({ task, index }) {
    const track = this.states[task];
    const code = track.value(index);
    return { start: track.start(index), end: track.end(index), state: this.stateOf[code], cpu: this.cpuOf[code] };
  }

  /**
   * What a task's thread does at a time, under whichever name it has then.
   * @param {number} task
   * @param {number} time
   * @returns {Segment | undefined}
   */
  segmentAt(task, time) {
    const segments = (this.namesakes.get(this.about.tasks[task].tid) ?? []).map((task) => ({ task, index: this.states[task].indexAt(time) }));
    return segments.find((segment) => this.read(segment).state !== State.absent);
  }

  /**
   * Where and when the run that ends a wait begins, if one does.
   * @param {Segment} wait
   */
  runAfterWait(wait) {
    const { end, cpu } = this.read(wait);
    // The run may go under a new name, or have an unknown length.
    const next = this.stateOf[this.states[wait.task].values[wait.index + 1]];
    return cpu >= 0 && [State.running, State.absent, State.unknown].includes(next) ? { time: end, cpu } : undefined;
  }

  /**
   * Whether an occupant is a task's thread, under any name.
   * @param {number} who
   * @param {number} task
   */
  isThreadOf(who, task) {
    return this.about.tasks[who - Who.task]?.tid === this.about.tasks[task].tid;
  }

  /**
   * The last event that passes `test`, at `time` or at most `reach` before.
   * @param {number} time
   * @param {(step: Step) => boolean} test
   * @param {number} [reach]
   */
  eventAt(time, test, reach = 0) {
    const { times } = this;
    for (let event = firstWhere(0, times.length, (index) => times[index] > time) - 1; times[event] >= time - reach; event--) {
      if (test(this.step(event))) return event;
    }
    return undefined;
  }

  /** @param {number} event */
  step(event) {
    return this.steps[this.stepOf[event]];
  }

  /** @param {number} event */
  fields(event) {
    const fields = this.fieldsOf[event];
    if (fields === 0) return "";
    const first = this.numbersAt[fields] - 1;
    return this.templates[this.templateOf[fields]].reduce((text, piece, slot) => text + this.numbers[first + slot] + piece);
  }

  /** @param {number} stack */
  frames(stack) {
    return this.about.stacks[stack].map((frame) => this.about.frames[frame]);
  }

  /** @param {number} cpu */
  cpuName(cpu) {
    return `CPU ${this.about.cpus[cpu].number ?? "?"}`;
  }

  /**
   * The position of the first of `events` at or after `time`.
   * @param {Uint32Array} events
   * @param {number} time
   * @param {number} [from]
   */
  search(events, time, from = 0) {
    const times = this.times;
    return firstWhere(from, events.length, (index) => times[events[index]] >= time);
  }

  /**
   * Where and when the task that an event wakes gets a CPU.
   * @param {number} event
   */
  runAfter(event) {
    const { role, other } = this.step(event);
    const track = this.states[other - Who.task];
    if (role !== Role.wake || !track) return undefined;
    const now = track.indexAt(this.times[event]);
    // A task can be woken just before it leaves its CPU.
    const index = this.stateOf[track.value(now)] === State.running ? now + 1 : now;
    return this.stateOf[track.value(index)] === State.waiting ? this.runAfterWait({ task: other - Who.task, index }) : undefined;
  }
}
