// The mouse on the plot: hovering, clicking, dragging and the wheel.

/** How near a tick the pointer must be, in pixels. */
const REACH = 4;
const TIP_FRAMES = 12;

/**
 * @typedef {{time: number, row?: Row, event?: number, track?: Track}} Spot
 * @typedef {{x: number, y: number, start: number, scroll: number, moved: boolean,
 *   mode: "pan" | "measure" | "overview"}} Drag
 */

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
  const [time, run, fields] = [model.times[event], model.runAfter(event), model.fields(event)];
  const facts = [model.labels[task], model.cpuName(cpu), ...(flags > 0 ? [latencyFlags(flags - 1)] : [])];
  const parts = [element("b", "", visible(model.about.kinds[kind])), element("p", "", facts.join(" · ")), element("p", "", `${model.clock(time)} s`)];
  const isIncident = model.kinds[kind] === "perfwhen:incident";
  const mark = model.kinds[kind].startsWith("perfwhen:") && model.about.marks.find((it) => it.end === time && it.cpu === cpu && it.incident === isIncident);
  if (mark) parts.push(element("p", "", `lasted ${duration(mark.length)}`));
  if (run) parts.push(element("p", "", `${model.labels[other]} runs ${duration(run.time - time)} later, on ${model.cpuName(run.cpu)}`));
  if (fields) parts.push(element("p", "code", model.kinds[kind] === "kernel_stack" ? fields.replaceAll(" <- ", "\n") : fields));
  return stack > 0 ? [...parts, stackList(model.frames(stack), mostFrames)] : parts;
}

class Pointer {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    this.view = plot.view;
    this.model = plot.model;
    this.tip = byId("tip");
    /** @type {Drag | undefined} */
    this.drag = undefined;
    /** @type {PointerEvent | undefined} The last move, while the pointer is over the plot. */
    this.last = undefined;
    const { canvas } = plot;
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => (this.drag ? this.pull(this.drag, event) : this.hover(event)));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", () => (this.drag = plot.choice = undefined));
    canvas.addEventListener("pointerleave", () => this.hover(undefined));
    canvas.addEventListener("dblclick", (event) => this.doubleClick(event));
    this.view.addEventListener("span", () => this.hover(this.drag ? undefined : this.last));
  }

  /** The time under the pointer, or of the tick there. */
  time() {
    const spot = this.last && this.last.offsetX >= GUTTER ? this.spot(this.last) : undefined;
    return spot?.event === undefined ? spot?.time : this.model.times[spot.event];
  }

  /**
   * @param {MouseEvent} place
   * @returns {Spot}
   */
  spot({ offsetX: x, offsetY: y }) {
    const { plot, view, model } = this;
    const time = Math.min(plot.painter.time(x), model.length);
    const row = y < HEAD ? undefined : view.rows[plot.rowIndexAt(y)];
    if (row?.type === "task") return { time, row, track: model.states[row.index] };
    if (row?.type !== "cpu") return { time };
    const inside = y - plot.top(row);
    const interrupts = model.interrupts[row.index];
    if (inside >= CPU.interrupt && interrupts.value(interrupts.indexAt(time)) > 0) return { time, row, track: interrupts };
    const events = view.eventsByCpu[row.index];
    const after = model.search(events, time);
    /** @param {number} event */
    const distance = (event) => Math.abs(plot.painter.x(model.times[event]) - x);
    const [nearest] = [...events.subarray(Math.max(after - 1, 0), after + 1)].sort((a, b) => distance(a) - distance(b));
    const isOnTick = inside < CPU.box && nearest !== undefined && distance(nearest) <= REACH;
    return { time, row, event: isOnTick ? nearest : undefined, track: model.occupants[row.index] };
  }

  /** @param {PointerEvent | undefined} event */
  hover(event) {
    const { plot, tip } = this;
    const spot = (this.last = event) && event && this.spot(event);
    const parts = !event || !spot ? [] : event.offsetX < GUTTER ? this.describeName(spot) : this.describe(spot);
    if (plot.hovered !== spot?.event) plot.redraw();
    plot.hovered = spot?.event;
    plot.canvas.style.cursor = spot?.event !== undefined ? "pointer" : event && event.offsetY < HEAD ? "col-resize" : "";
    tip.hidden = parts.length === 0;
    tip.replaceChildren(...parts);
    if (!event || tip.hidden) return;
    const x = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8);
    const y = Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 8);
    tip.style.translate = `${x}px ${y}px`;
  }

  /** @param {Spot} spot */
  describeName({ row }) {
    if (row?.type !== "task") return [];
    const { pid, run, switches, wait, maxWait, throttled } = this.model.about.tasks[row.index];
    const lines = [
      ...(pid === null ? [] : [`process ${pid}`]),
      `ran ${duration(run)}, and left a CPU ${counted(switches, "time")}`,
      `waited ${duration(wait)}, at most ${duration(maxWait)} at once`,
      ...(throttled > 0 ? [`throttled for ${duration(throttled)}`] : []),
    ];
    return [element("b", "", this.model.labels[Who.task + row.index]), ...lines.map((line) => element("p", "", line))];
  }

  /** @param {Spot} spot */
  describe({ time, row, event, track }) {
    const { model } = this;
    if (event !== undefined) return describeEvent(model, event, TIP_FRAMES);
    if (!row || !track) return [];
    const index = track.indexAt(time);
    const value = track.value(index);
    let [title, what] = [model.labels[value], `on ${row.type === "cpu" && model.cpuName(row.index)}`];
    if (row.type === "task") {
      const states = [index < 0 ? "not seen yet" : "ended or renamed", "unknown", "waiting for a CPU", "sleeping", "blocked", "throttled by its CPU quota"];
      [title, what] = [model.labels[Who.task + row.index], states[value] ?? `running on ${model.cpuName(value - State.running)}`];
    } else if (track === model.interrupts[row.index]) {
      title = visible(model.about.interrupts[(value - 1) >> 1]);
    }
    const isOpen = track.start(index) === 0 || track.end(index) === model.length;
    const length = `${what} for ${isOpen ? "at least " : ""}${duration(track.end(index) - track.start(index))}`;
    return [element("b", "", title), element("p", "", length + (model.about.inferred ? " (inferred)" : "")), element("p", "", `${model.clock(time)} s`)];
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    const { view, plot } = this;
    if (event.offsetX < GUTTER) return;
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      view.pan(plot.painter.time(GUTTER + (event.deltaX || event.deltaY) * unit) - view.start);
    } else {
      // A pinch arrives as a wheel with the control key, in small steps.
      view.zoom(Math.exp(event.deltaY * unit * (event.ctrlKey ? 0.01 : 0.003)), plot.painter.time(event.offsetX));
    }
  }

  /** @param {PointerEvent} event */
  press(event) {
    if (event.button !== 0) return;
    const { offsetX: x, offsetY: y } = event;
    const mode = y < OVERVIEW ? "overview" : y < HEAD || event.shiftKey ? "measure" : "pan";
    this.drag = { x, y, mode, start: this.view.start, scroll: this.plot.scroller.scrollTop, moved: false };
    this.plot.canvas.setPointerCapture(event.pointerId);
  }

  /** @param {number} x */
  overviewTime(x) {
    return Math.min(Math.max((x - GUTTER) / (this.plot.painter.right - GUTTER), 0), 1) * this.model.length;
  }

  /**
   * @param {Drag} drag
   * @param {PointerEvent} event
   */
  pull(drag, { offsetX: x, offsetY: y }) {
    const { view, plot } = this;
    drag.moved ||= Math.hypot(x - drag.x, y - drag.y) > 3;
    if (!drag.moved) return;
    this.hover(undefined);
    if (drag.mode === "overview") {
      plot.choice = [Math.min(x, drag.x), Math.max(x, drag.x)].map((edge) => this.overviewTime(edge));
      plot.redraw();
    } else if (drag.mode === "measure") {
      view.setMarkers([drag.x, x].map((edge) => plot.painter.time(edge)));
    } else {
      view.pan(drag.start - view.start + plot.painter.time(drag.x) - plot.painter.time(x));
      plot.scroller.scrollTop = drag.scroll + drag.y - y;
    }
  }

  /** @param {PointerEvent} event */
  release(event) {
    const { view, plot, drag } = this;
    const choice = plot.choice;
    this.drag = plot.choice = undefined;
    if (choice) view.show(choice[0], choice[1]);
    if (!drag || drag.moved || drag.x < GUTTER) return;
    if (drag.mode === "overview") return view.pan(this.overviewTime(drag.x) - (view.start + view.end) / 2);
    const spot = this.spot(event);
    view.select(spot.event ?? this.cause(spot));
  }

  /**
   * The event that began the box at a spot, if it is in view.
   * @param {Spot} spot
   */
  cause({ track, time }) {
    const { view, model } = this;
    const start = track?.start(track.indexAt(time)) ?? -1;
    const event = view.events[model.search(view.events, start)];
    return start >= view.start && model.times[event] === start ? event : undefined;
  }

  /** @param {MouseEvent} event */
  doubleClick(event) {
    const { row, track, time } = this.spot(event);
    if (event.offsetX < GUTTER) {
      if (row?.type === "task") this.view.isolate(row.index);
    } else if (track) {
      this.view.frame(track.start(track.indexAt(time)), track.end(track.indexAt(time)));
    }
  }
}
