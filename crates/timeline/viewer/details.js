// Events, boxes and tasks in words, for the tooltip and the panel of details.

/**
 * The columns of ftrace's latency format: interrupts off, need to reschedule, context,
 * preemption depth and migration depth.
 * @param {number} word `common_flags`, with `common_preempt_count` above it
 */
function latencyFlags(word) {
  /** @type {(low: number, high: number) => number} */
  const pair = (low, high) => (word & low ? 1 : 0) + (word & high ? 2 : 0);
  /** @param {number} depth */
  const digit = (depth) => (depth === 0 ? "." : depth.toString(16));
  const context = word & 0x40 ? "zZ"[pair(0x08, 0)] : ".hsH"[pair(0x08, 0x10)];
  return ".dbD"[pair(0x01, 0x80)] + ".npN"[pair(0x04, 0x20)] + context + digit((word >> 8) & 15) + digit(word >> 12);
}

/** Strings become paragraphs. @param {string} title @param {(string | false | undefined)[]} lines */
function paragraphs(title, lines) {
  return [element("b", "", title), ...lines.flatMap((line) => (line ? [element("p", "", line)] : []))];
}

/**
 * @param {Frame[]} frames
 * @param {number} most
 */
function stackList(frames, most) {
  const items = frames.slice(0, most).map((frame) => element("li", frame.kernel ? "kernel" : "", visible(frame.name), element("small", "", visible(frame.place))));
  if (frames.length > most) items.push(element("li", "", `… and ${frames.length - most} more`));
  return element("ol", "code", ...items);
}

/**
 * All that is known of an event.
 * @param {Model} model
 * @param {number} event
 * @param {number} mostFrames
 */
function describeEvent(model, event, mostFrames) {
  const { kind, cpu, task, other, flags, stack } = model.step(event);
  const time = model.times[event];
  const run = model.runAfter(event);
  const fields = model.fields(event);
  const isIncident = model.kinds[kind] === "perfwhen:incident";
  const mark = model.kinds[kind].startsWith("perfwhen:") && model.about.marks.find((it) => it.end === time && it.cpu === cpu && it.incident === isIncident);
  const parts = paragraphs(visible(model.about.kinds[kind]), [
    [model.labels[task], model.cpuName(cpu), ...(flags > 0 ? [latencyFlags(flags - 1)] : [])].join(" · "),
    describeTime(model.about, time),
    mark && `lasted ${duration(mark.length)}`,
    run && `${model.labels[other]} runs ${duration(run.time - time)} later, on ${model.cpuName(run.cpu)}`,
  ]);
  if (fields) parts.push(element("p", "code", model.kinds[kind] === "kernel_stack" ? fields.replaceAll(" <- ", "\n") : fields));
  return stack > 0 ? [...parts, stackList(model.frames(stack), mostFrames)] : parts;
}

/**
 * For a hit whose event is not in the page.
 * @param {Model} model
 * @param {Mark} hit
 */
function describeHit(model, { task, cpu, end, length, stack }) {
  const lines = [`${model.labels[task]} · ${model.cpuName(cpu)}`, describeTime(model.about, end), `lasted ${duration(length)}`];
  return [...paragraphs("perfwhen:hit", lines), stackList(model.frames(stack), Infinity)];
}

/**
 * @param {Model} model
 * @param {Track} track
 * @param {number} index
 */
function describeLength(model, track, index) {
  const isOpen = track.start(index) === 0 || track.end(index) === model.length;
  return `for ${isOpen ? "at least " : ""}${duration(track.end(index) - track.start(index))}${model.about.inferred ? " (inferred)" : ""}`;
}

/**
 * Who woke or preempted a task before a run or a wait.
 * @param {Model} model
 * @param {Segment} segment
 */
function describeOrigin(model, segment) {
  const origin = originOf(model, segment);
  if (!origin) return undefined;
  const { role, task, other, cpu, flags } = model.step(origin.event);
  const isInterrupt = flags > 0 && latencyFlags(flags - 1)[2] !== ".";
  const waker = isInterrupt ? `an interrupt during ${model.labels[task]}` : model.labels[task];
  const cause = role === Role.wake ? `woken by ${waker}` : `preempted by ${model.labels[other]}`;
  return `${cause} on ${model.cpuName(cpu)}${origin.waited > 0 ? `, ${duration(origin.waited)} before` : ""}`;
}

/**
 * Who had the CPU for most of a wait, and their share of it.
 * @param {Model} model
 * @param {Wait} wait
 */
function describeHolder(model, wait) {
  const { who, cpu, share } = holderOf(model, wait);
  return { who, name: model.labels[who] + (cpu === wait.cpu ? "" : ` on ${model.cpuName(cpu)}`), share: `${(100 * share).toFixed(0)}%` };
}

/**
 * @param {Model} model
 * @param {Segment} segment
 */
function describeSegment(model, segment) {
  const { task, index } = segment;
  const { start, end, state, cpu } = model.read(segment);
  const place = cpu < 0 ? "a CPU" : model.cpuName(cpu);
  const words = [index < 0 ? "not seen yet" : "ended or renamed", "unknown", `waiting for ${place}`, "sleeping", "blocked", "throttled by its CPU quota", `on ${place}`];
  const holder = state === State.waiting && cpu >= 0 && end > start && describeHolder(model, { task, index, start, end, cpu });
  return paragraphs(model.labels[Who.task + task], [
    `${words[state]} ${describeLength(model, model.states[task], index)}`,
    describeOrigin(model, segment),
    holder && `behind ${holder.name} for ${holder.share} of that time`,
  ]);
}

/**
 * A task's totals on the CPUs that are shown.
 * @param {View} view
 * @param {number} task
 */
function describeTask({ model, totals, showsCpu }, task) {
  const { pid } = model.about.tasks[task];
  const { run, switches, wait, maxWait, throttled } = totals[task];
  return paragraphs(model.labels[Who.task + task], [
    pid !== null && `process ${pid}`,
    showsCpu.includes(false) && "on the chosen CPUs:",
    `ran ${duration(run)}${switches === undefined ? "" : `, and left a CPU ${counted(switches, "time")}`}`,
    `waited ${duration(wait)}, at most ${duration(maxWait)} at once`,
    throttled > 0 && `throttled for ${duration(throttled)}`,
  ]);
}

/** @param {View} view */
function showDetails(view) {
  const { model, selected, segment, hit } = view;
  const parts = [
    ...(segment ? describeSegment(model, segment) : []),
    ...(selected !== undefined ? describeEvent(model, selected, Infinity) : hit ? describeHit(model, hit) : []),
  ];
  const task = view.selectedTask();
  if (model.about.tasks[task]?.selected) {
    const isolate = element("button", "", view.isAlone(task) ? "All tasks" : "Only this task");
    parts.unshift(Object.assign(isolate, { id: "isolate", title: `${model.labels[Who.task + task]} (o)`, onclick: () => view.isolate(task) }));
  }
  if (parts.length === 0) parts.push(element("p", "", "Click a tick, a box or a line to see its event. Scroll to zoom, drag to pan, and press ? for more."));
  byId("details").replaceChildren(...parts);
}
