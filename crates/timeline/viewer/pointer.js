// The mouse on the plot: hovering, clicking, dragging and the wheel.

/** How near a tick the pointer must be, in pixels. */
const REACH = 4;
const TIP_FRAMES = 12;

/**
 * @typedef {{offsetX: number, offsetY: number, clientX: number, clientY: number}} Place
 * @typedef {{time: number, row?: Row, event?: number, track?: Track}} Spot
 * @typedef {{x: number, y: number, start: number, scroll: number, moved: boolean,
 *   mode: "pan" | "measure" | "overview"}} Drag
 */

class Pointer {
  /** @param {Plot} plot */
  constructor(plot) {
    this.plot = plot;
    this.view = plot.view;
    this.model = plot.model;
    /** @type {Drag | undefined} */
    this.drag = undefined;
    /** @type {Place | undefined} Where the pointer is, while it is over the plot. */
    this.last = undefined;
    /** Whether something has been selected by other means since the pointer moved. */
    this.isResting = false;
    const { canvas } = plot;
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => (this.drag ? this.pull(this.drag, event) : this.move(event)));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", () => (this.drag = plot.choice = undefined));
    canvas.addEventListener("pointerleave", () => this.hover(undefined));
    canvas.addEventListener("dblclick", (event) => this.doubleClick(event));
    for (const what of ["span", "rest", "filters"]) this.view.addEventListener(what, () => this.hover(this.drag ? undefined : this.last));
    plot.scroller.addEventListener("scroll", () => this.hover(this.drag ? undefined : this.last));
    this.view.addEventListener("selection", () => {
      this.isResting = true;
      this.hover(this.last);
    });
  }

  /** The time under the pointer, or of the tick there. A resting pointer gives way to the selection. */
  time() {
    const spot = this.last && !this.isResting && this.last.offsetX >= GUTTER ? this.spot(this.last) : undefined;
    return spot?.event === undefined ? spot?.time : this.model.times[spot.event];
  }

  /** @param {Place} place copied, since Firefox forgets an event's offsets once it is handled */
  move({ offsetX, offsetY, clientX, clientY }) {
    if (clientX !== this.last?.clientX || clientY !== this.last?.clientY) this.isResting = false;
    this.hover({ offsetX, offsetY, clientX, clientY });
  }

  /**
   * @param {Place} place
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

  /** @param {Place | undefined} place */
  hover(place) {
    const { plot } = this;
    this.last = place;
    const spot = place && !this.isResting ? this.spot(place) : undefined;
    if (plot.hovered !== spot?.event) plot.redraw();
    plot.hovered = spot?.event;
    plot.canvas.style.cursor = spot?.event !== undefined ? "pointer" : place && place.offsetY < HEAD ? "col-resize" : "";
    if (!place || !spot) return hideTip();
    const { row } = spot;
    showTip(place, place.offsetX >= GUTTER ? this.describe(spot) : row?.type === "task" ? describeTask(this.view, row.index) : []);
  }

  /**
   * The run, wait or sleep of a task that a spot shows.
   * @param {Spot} spot
   * @returns {Segment | undefined}
   */
  segment({ time, row, track }) {
    const { occupants, states, about } = this.model;
    if (!row || !track || (row.type === "cpu" && track !== occupants[row.index])) return undefined;
    const task = row.type === "task" ? row.index : track.value(track.indexAt(time)) - Who.task;
    return about.tasks[task]?.selected ? { task, index: states[task].indexAt(time) } : undefined;
  }

  /** @param {Spot} spot */
  describe(spot) {
    const { model } = this;
    const { time, row, event, track } = spot;
    if (event !== undefined) return describeEvent(model, event, TIP_FRAMES);
    if (!row || !track) return [];
    const segment = this.segment(spot);
    const when = element("p", "", describeTime(model.about, time));
    if (segment) return [...describeSegment(model, segment), when];
    const index = track.indexAt(time);
    const value = track.value(index);
    const title = track === model.interrupts[row.index] ? visible(model.about.interrupts[(value - 1) >> 1]) : model.labels[value];
    return [element("b", "", title), element("p", "", `on ${model.cpuName(row.index)} ${describeLength(model, track, index)}`), when];
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    const { view, plot } = this;
    if (event.offsetX < GUTTER) return;
    event.preventDefault();
    this.isResting = false;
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
    view.select(this.choice(this.spot(event)));
    this.isResting = false;
    this.move(event);
  }

  /**
   * A tick's event; or a box, with the event that began it.
   * @param {Spot} spot
   * @returns {Choice}
   */
  choice(spot) {
    const { model } = this;
    const { event, row, track, time } = spot;
    if (event !== undefined || !row || !track) return { event };
    const segment = this.segment(spot);
    if (segment) return { segment, event: firstEventOf(model, segment) };
    return { event: model.eventAt(track.start(track.indexAt(time)), (step) => step.cpu === row.index) };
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
