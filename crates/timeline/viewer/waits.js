// Waits for a CPU: the longest, their totals, what began them, and who had the CPU meanwhile.

const MOST_WAITS = 1000;
/** A wake-up that races with its task's switch to sleep comes at most this long before it. */
const LONGEST_RACE = 2e6;

/**
 * @typedef {Segment & {start: number, end: number, cpu: number, holder?: Holder}} Wait
 * @typedef {{who: number, cpu: number, share: number}} Holder
 * @typedef {{run: number, wait: number, maxWait: number, throttled: number, switches?: number}} Totals
 */

/**
 * A task's totals on some CPUs, as `--summary -C` counts them.
 * @param {Model} model
 * @param {number} task
 * @param {boolean[]} showsCpu
 * @returns {Totals}
 */
function totalsOn({ states, stateOf, cpuOf }, task, showsCpu) {
  const track = states[task];
  const totals = { run: 0, wait: 0, maxWait: 0, throttled: 0 };
  track.values.forEach((code, index) => {
    if (cpuOf[code] < 0 || !showsCpu[cpuOf[code]]) return;
    const length = track.end(index) - track.start(index);
    if (stateOf[code] === State.running) totals.run += length;
    if (stateOf[code] === State.throttled) totals.throttled += length;
    if (stateOf[code] !== State.waiting) return;
    totals.wait += length;
    totals.maxWait = Math.max(totals.maxWait, length);
  });
  return totals;
}

/**
 * @param {Model} model
 * @param {number[]} tasks
 * @param {boolean[]} showsCpu
 */
function longestWaits({ states, stateOf, cpuOf }, tasks, showsCpu) {
  /** @type {Wait[]} */
  let waits = [];
  let shortest = 0;
  const longest = () => waits.sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MOST_WAITS);
  for (const task of tasks) {
    const track = states[task];
    for (let index = 0; index < track.values.length; index++) {
      const code = track.values[index];
      if (stateOf[code] !== State.waiting || !showsCpu[cpuOf[code]] || track.end(index) - track.times[index] <= shortest) continue;
      if (waits.push({ task, index, start: track.times[index], end: track.end(index), cpu: cpuOf[code] }) < 4 * MOST_WAITS) continue;
      waits = longest();
      shortest = waits[MOST_WAITS - 1].end - waits[MOST_WAITS - 1].start;
    }
  }
  return longest();
}

/**
 * Who had the CPU for most of a wait. A task that is moved waits for each CPU in turn.
 * @param {Model} model
 * @param {Wait} wait
 * @returns {Holder}
 */
function holderOf(model, wait) {
  if (wait.holder) return wait.holder;
  const queues = model.queues[wait.task];
  /** @param {number} time */
  const after = (time) => firstWhere(0, queues.length, (index) => queues[index].until > time);
  /** @type {Map<number, Holder>} */
  const holders = new Map();
  let from = wait.start;
  for (const { until, cpu } of [...queues.slice(after(wait.start), after(wait.end)), { until: wait.end, cpu: wait.cpu }]) {
    const track = model.occupants[cpu];
    for (let index = track.indexAt(from); from < until; index++) {
      const who = track.value(index);
      const end = index + 1 < track.values.length ? Math.min(track.end(index), until) : until;
      const holder = holders.get(who) ?? { who, cpu, share: 0 };
      holders.set(who, holder);
      holder.share += (end - from) / (wait.end - wait.start);
      from = end;
    }
  }
  return (wait.holder = [...holders.values()].reduce((most, holder) => (holder.share > most.share ? holder : most)));
}

/**
 * The event with which a run, a wait or a sleep begins, if the page has it.
 * @param {Model} model
 * @param {Segment} segment
 */
function firstEventOf(model, segment) {
  const { start, state } = model.read(segment);
  /** @param {number} who */
  const isOwn = (who) => model.isThreadOf(who, segment.task);
  /** @param {Step} step */
  const begins = ({ role, task, other }) => {
    if (role === Role.switch) return isOwn(state === State.running ? other : task);
    return role === Role.wake && state === State.waiting && isOwn(other);
  };
  return model.eventAt(start, begins) ?? model.eventAt(start, ({ task, other }) => isOwn(task) || isOwn(other));
}

/**
 * The wake-up or the preemption that led to a run or a wait, and how long the task then waited.
 * @param {Model} model
 * @param {Segment} segment
 */
function originOf(model, segment) {
  const { start, state } = model.read(segment);
  if (!ON_A_CPU.includes(state)) return undefined;
  let since = start;
  let before = model.segmentAt(segment.task, since - 0.5);
  while (before && [State.waiting, State.throttled].includes(model.read(before).state)) {
    since = model.read(before).start;
    before = model.segmentAt(segment.task, since - 0.5);
  }
  const last = before && model.read(before);
  const reach = last?.state === State.running ? Math.min(since - last.start - 1, LONGEST_RACE) : 0;
  const event =
    model.eventAt(since, ({ role, other }) => role === Role.wake && model.isThreadOf(other, segment.task), Math.max(reach, 0)) ??
    model.eventAt(since, ({ role, task }) => role === Role.switch && model.isThreadOf(task, segment.task));
  return event === undefined ? undefined : { event, waited: start - since };
}
