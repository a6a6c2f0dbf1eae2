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
 *   startSeconds: number, startNanoseconds: number, length: number, cpus: Cpu[], tasks: Task[],
 *   marks: Mark[], stalls: Stall[], kinds: string[], interrupts: string[], stacks: number[][], frames: Frame[],
 *   templates: string[], counts: {events: number, steps: number, fields: number, numbers: number}
 * }} Description
 * @typedef {{kind: number, cpu: number, task: number, other: number, role: number, flags: number,
 *   stack: number, changes: number[], count: number}} Step
 */

/** Who has a CPU. From `task` on, each code is a task. */
const Who = { unknown: 0, idle: 1, other: 2, task: 3 };
/** What a task does. From `running` on, each code is a CPU. */
const State = { absent: 0, unknown: 1, waiting: 2, sleeping: 3, blocked: 4, throttled: 5, running: 6 };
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
    const names = ["description", "steps", "loose", "events", "times", "fields", "numbers"];
    const [description, ...columns] = await Promise.all(names.map(unpack));
    const [steps, loose, events, times, fields, numbers] = columns.map((bytes) => new Integers(bytes));
    const model = new Model(JSON.parse(new TextDecoder().decode(description)), steps, loose);
    model.readEvents(events, times);
    model.readFields(fields, numbers);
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
   * The time as the recording and `--time` have it, in seconds.
   * @param {number} time
   * @param {number} [decimals]
   */
  clock(time, decimals = 9) {
    const ns = this.about.startNanoseconds + Math.round(time);
    const fraction = String(ns % 1e9).padStart(9, "0").slice(0, decimals);
    return `${this.about.startSeconds + Math.floor(ns / 1e9)}${decimals > 0 ? "." : ""}${fraction}`;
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
    const wait = track.value(now) >= State.running ? now + 1 : now;
    const isWait = wait + 1 < track.values.length && track.value(wait) === State.waiting;
    if (!isWait || track.value(wait + 1) < State.running) return undefined;
    return { time: track.start(wait + 1), cpu: track.value(wait + 1) - State.running };
  }
}
