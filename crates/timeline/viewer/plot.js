// The canvas: an overview, a ruler, the rows, and what lies over them.

const OVERVIEW = 26;
const HEAD = OVERVIEW + 24;
const MARGIN = 12;
/** With more events than this in view, arrows would hide the rest. */
const MOST_FOR_ARROWS = 300;
/** A zoom to an event shows about this many on each side. */
const NEIGHBOURS = 5;

class Plot {
  /** @param {View} view */
  constructor(view) {
    this.view = view;
    this.model = view.model;
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("plot"));
    this.scroller = byId("scroller");
    this.context = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    this.painter = new RowPainter(view, this.context);
    /** @type {number | undefined} */
    this.hovered = undefined;
    /** @type {number[] | undefined} A span that is being chosen in the overview. */
    this.choice = undefined;
    /** @type {Float64Array} For each pixel of the overview, how busy the CPUs were. */
    this.load = new Float64Array();
    this.isDue = false;
    view.addEventListener("filters", () => (this.load = new Float64Array()));
    view.addEventListener("change", () => this.redraw());
    theme.addEventListener("change", () => {
      this.painter.palette = new Palette(this.model, this.context);
      view.announce("look");
    });
    this.scroller.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
  }

  redraw() {
    if (!this.isDue) requestAnimationFrame(() => this.draw());
    this.isDue = true;
  }

  /** @param {Row} row */
  top(row) {
    return HEAD + row.top - Math.round(this.scroller.scrollTop);
  }

  /**
   * @param {Row["type"]} type
   * @param {number} index
   */
  row(type, index) {
    return this.view.rows.find((row) => row.type === type && row.index === index);
  }

  /** @param {number} y */
  rowIndexAt(y) {
    const { rows } = this.view;
    return firstWhere(0, rows.length, (index) => this.top(rows[index]) + rows[index].height > y);
  }

  /**
   * Scrolls as little as brings a row into sight.
   * @param {Row["type"]} type
   * @param {number} index
   */
  reveal(type, index) {
    const row = this.row(type, index);
    const { scrollTop, clientHeight } = this.scroller;
    this.fitExtent();
    if (row) this.scroller.scrollTop = Math.min(Math.max(scrollTop, HEAD + row.top + row.height - clientHeight), row.top);
  }

  /**
   * Selects something, and brings it into sight.
   * @param {Choice} choice
   * @param {number} cpu
   */
  goTo(choice, cpu) {
    const { view } = this;
    view.select(choice);
    const time = view.selectedTime() ?? view.start;
    if (time < view.start || time > view.end) view.pan(time - (view.start + view.end) / 2);
    this.reveal("cpu", cpu);
  }

  /** @param {number | undefined} event */
  showEvent(event) {
    if (event !== undefined) this.goTo({ event }, this.model.step(event).cpu);
  }

  /** @param {Mark} hit */
  showHit(hit) {
    const { model } = this;
    this.goTo({ hit, event: model.eventAt(hit.end, (step) => step.cpu === hit.cpu && model.kinds[step.kind] === "perfwhen:hit") }, hit.cpu);
  }

  /**
   * Zooms to a wait, with its task's row right under that of the CPU that it waited for.
   * @param {Wait} wait
   */
  showWait(wait) {
    const { view, model } = this;
    const { task, index, start, end } = wait;
    const holder = holderOf(model, wait);
    view.pin = { task, cpu: view.showsCpu[holder.cpu] ? holder.cpu : wait.cpu };
    view.frame(start, end);
    view.setMarkers([start, end]);
    view.select({ segment: { task, index }, event: firstEventOf(model, wait) });
    this.reveal("task", task);
    this.reveal("cpu", view.pin.cpu);
  }

  /** Zooms to the selected run, wait or hit, or to the events around the selected one. */
  zoomToSelection() {
    const { view, model } = this;
    const span = view.hit ?? (view.segment && model.read(view.segment));
    if (span) return view.frame(span.start, span.end);
    if (view.selected === undefined) return;
    const time = model.times[view.selected];
    const events = view.eventsByCpu[model.step(view.selected).cpu];
    const position = model.search(events, time);
    const distances = [-NEIGHBOURS, NEIGHBOURS].map((shift) => Math.abs(model.times[events[position + shift]] - time) || Infinity);
    const reach = Math.min(...distances, (view.end - view.start) / 8);
    view.frame(time - reach, time + reach);
  }

  /** @param {Stall} stall */
  showStall(stall) {
    const { view } = this;
    view.stall = stall;
    view.frame(stall.start, Math.max(stall.end, stall.start + 1e5));
    view.setMarkers([stall.start, stall.end]);
    const rows = view.rows.filter((row) => row.type === "task" && view.rankInStall(row.index) >= 0);
    for (const row of rows.reverse()) this.reveal("task", row.index);
  }

  fitExtent() {
    const last = this.view.rows.at(-1);
    byId("extent").style.height = `${HEAD + (last ? last.top + last.height + 4 : 0)}px`;
  }

  draw() {
    const { canvas, context, painter, view } = this;
    this.isDue = false;
    this.fitExtent();
    const { clientWidth: width, clientHeight: height } = this.scroller;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    canvas.style.height = `${height}px`;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${FONT}`;
    context.textBaseline = "middle";
    painter.right = Math.max(width - MARGIN, GUTTER + 1);
    const colors = painter.palette.of;
    painter.fill(colors.paper, 0, 0, width, height);

    const gradations = this.gradations();
    for (const { x } of gradations) painter.fill(colors.grid, x, HEAD, 1, height);
    const rows = view.rows.slice(this.rowIndexAt(HEAD), this.rowIndexAt(height) + 1);
    for (const row of rows) {
      if (row.type === "cpu") this.marks(row);
      if (row.type === "task") this.stallBand(row);
      if (row.type !== "heading") painter[row.type](row.index, this.top(row));
    }
    this.arrows();
    this.selection();
    painter.fill(colors.paper, 0, 0, GUTTER, height);
    painter.fill(colors.paper, painter.right, 0, MARGIN, height);
    for (const row of rows) this.name(row, width);

    painter.fill(colors.paper, 0, 0, width, HEAD);
    this.overview();
    this.ruler(gradations, width);
    this.markers(height);
    painter.fill(colors.line, GUTTER - 1, 0, 1, height);
  }

  /** Round times, about 130 pixels apart. */
  gradations() {
    const { view, model, painter } = this;
    const rough = Math.max(((view.end - view.start) * 130) / (painter.right - GUTTER), 1);
    const power = 10 ** Math.floor(Math.log10(rough));
    const stride = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
    const decimals = Math.max(9 - Math.floor(Math.log10(stride)), 0);
    const phase = (view.showsWallClock ? model.about.startUnixNanoseconds : model.about.startNanoseconds) ?? 0;
    const gradations = [];
    for (let time = Math.ceil((view.start + phase) / stride) * stride - phase; time <= view.end; time += stride) {
      gradations.push({ x: Math.floor(painter.x(time)), label: view.clock(time, decimals) });
    }
    return gradations;
  }

  /**
   * @param {{x: number, label: string}[]} gradations
   * @param {number} width
   */
  ruler(gradations, width) {
    const { painter, view } = this;
    const colors = painter.palette.of;
    for (const { x, label } of gradations) {
      painter.fill(colors.line, x, OVERVIEW + 6, 1, HEAD - OVERVIEW - 6);
      const edges = view.markers.map((time) => painter.x(time ?? Infinity) - 8).filter((edge) => edge > x - 12);
      painter.label([label], colors.faint, x + 5, OVERVIEW + 13, Math.min(width, ...edges) - x - 5);
    }
    painter.label([`${duration(view.end - view.start)} in view`], colors.ink, 16, OVERVIEW + 13, GUTTER);
    painter.fill(colors.line, 0, HEAD - 1, width, 1);
  }

  overview() {
    const { painter, view, model } = this;
    const [colors, width] = [painter.palette.of, painter.right - GUTTER];
    if (this.load.length !== width) this.load = this.measureLoad(width);
    /** @param {number} time */
    const x = (time) => GUTTER + Math.min(time / Math.max(model.length, 1), 1) * width;
    painter.fill(colors.panel, 0, 0, painter.right + MARGIN, OVERVIEW);
    painter.label([view.hidden.tasks.includes(1) ? "Chosen tasks' CPU use" : "CPU use"], colors.faint, 16, OVERVIEW / 2 + 1, GUTTER);
    this.load.forEach((load, pixel) => painter.fill(colors.faint, GUTTER + pixel, OVERVIEW, 1, -load * (OVERVIEW - 4), 0.4));
    for (const mark of view.marks.filter((mark) => mark.incident)) {
      painter.fill(colors.hit, x(mark.start), OVERVIEW - 3, Math.max(x(mark.end) - x(mark.start), 2), 3);
    }
    const [start, end] = this.choice ?? [view.start, view.end];
    if (end - start >= model.length) return;
    painter.fill(colors.accent, x(start), 0, x(end) - x(start), OVERVIEW, 0.2);
    for (const edge of [start, end]) painter.fill(colors.accent, Math.round(x(edge)) - 1, 0, 2, OVERVIEW);
  }

  /** @param {number} width */
  measureLoad(width) {
    const { view, model } = this;
    const tracks = view.rows.filter((row) => row.type === "cpu").map((row) => model.occupants[row.index]);
    const [shares, stride] = [new Float64Array(CLASSES), model.length / width];
    return Float64Array.from({ length: width }, (_, pixel) => {
      const [start, end] = [pixel * stride, (pixel + 1) * stride];
      shares.fill(0);
      for (const track of tracks) track.addShares(view.uses, track.indexAt(start), track.indexAt(end), start, end, shares);
      return shares[Use.shown] / (stride * tracks.length) || 0;
    });
  }

  /**
   * @param {Row} row
   * @param {number} width
   */
  name(row, width) {
    const { painter, model, context } = this;
    const [colors, top] = [painter.palette.of, this.top(row)];
    if (row.type === "heading") {
      painter.fill(colors.panel, 0, top, width, row.height - 2);
      painter.label([`${counted(row.index, "task")}, busiest first`], colors.faint, 16, top + 12, GUTTER);
    } else if (row.type === "cpu") {
      const { busy, idle } = model.about.cpus[row.index];
      const unknown = model.length - busy - idle;
      /** @param {number} time */
      const percent = (time) => `${((100 * time) / model.length).toFixed(0)}%`;
      const use = `${percent(busy)} busy${unknown > model.length / 200 ? `, ${percent(unknown)} unknown` : ""}`;
      if (model.length > 0) painter.label([use], colors.faint, 16, top + 36, GUTTER - 20);
      context.font = `600 13px ${FONT}`;
      context.fillStyle = colors.ink;
      context.fillText(model.cpuName(row.index), 16, top + 19);
      context.font = `11px ${FONT}`;
      painter.fill(colors.line, 0, top + row.height - 1, width, 1, 0.7);
    } else {
      painter.fill(painter.palette.boxes[Who.task + row.index], 16, top + 5, 10, 10);
      const role = this.roleOf(row);
      if (role) painter.label([role.name], role.color, GUTTER - 44, top + 11, 44);
      context.fillStyle = colors.ink;
      context.fillText(model.labels[Who.task + row.index], 32, top + 11, GUTTER - (role ? 80 : 38));
    }
  }

  /**
   * What a task's row is to the marked stall, if anything.
   * @param {Row} row
   */
  roleOf(row) {
    const name = this.view.stall?.threads[this.view.rankInStall(row.index)]?.role;
    const colors = this.painter.palette.of;
    return name && { name, color: name === "victim" ? colors.accent : colors.hit };
  }

  /**
   * Frames the stall on the row of a victim or a culprit.
   * @param {Row} row
   */
  stallBand(row) {
    const { painter } = this;
    const { stall } = this.view;
    const role = this.roleOf(row);
    if (!stall || !role) return;
    const [start, end] = [stall.start, stall.end].map((time) => Math.min(Math.max(painter.x(time), 0), painter.right));
    for (const y of [1, row.height - 3]) painter.fill(role.color, start, this.top(row) + y, end - start, 2);
  }

  /**
   * Tints the incidents on a CPU, and brackets each hit's interval.
   * @param {Row} row
   */
  marks(row) {
    const { painter, view } = this;
    const [color, top] = [painter.palette.of.hit, this.top(row)];
    let lastEnd = -1;
    for (const mark of view.marks) {
      if (mark.cpu !== row.index || mark.end < view.start || mark.start > view.end) continue;
      const start = Math.floor(Math.max(painter.x(mark.start), 0));
      const end = Math.floor(Math.min(painter.x(mark.end), painter.right + 2 * MARGIN));
      if (mark.incident) {
        painter.fill(color, start, top, end - start, row.height - 1, 0.13);
        for (const edge of [start, end]) painter.fill(color, edge, HEAD, 1, this.scroller.clientHeight, 0.7);
      }
      if (mark.incident || end === lastEnd) continue;
      lastEnd = end;
      painter.fill(color, start + 1, top + 1, Math.max(end - start - 1, 1), 2);
      this.triangle(color, [[end - 4, top + 1], [end + 5, top + 1], [end + 0.5, top + 10]]);
    }
  }

  /**
   * @param {string} color
   * @param {number[][]} corners
   */
  triangle(color, corners) {
    const { context } = this;
    context.fillStyle = color;
    context.beginPath();
    for (const [x, y] of corners) context.lineTo(x, y);
    context.fill();
  }

  arrows() {
    const { view, model } = this;
    const colors = this.painter.palette.of;
    const [first, last] = [view.start, view.end].map((time) => model.search(view.events, time));
    if (view.showsArrows && last - first <= MOST_FOR_ARROWS) {
      for (const event of view.events.subarray(first, last)) this.arrow(event, colors.ink, 1, 0.55);
    }
    for (const event of [view.selected, this.hovered, view.segment && originOf(model, view.segment)?.event]) {
      if (event !== undefined) this.arrow(event, colors.accent, 2, 1);
    }
  }

  /**
   * From a wake-up to the run that follows it.
   * @param {number} event
   * @param {string} color
   * @param {number} weight
   * @param {number} opacity
   */
  arrow(event, color, weight, opacity) {
    const { model, painter, context } = this;
    const run = model.runAfter(event);
    const [from, to] = run ? [this.row("cpu", model.step(event).cpu), this.row("cpu", run.cpu)] : [];
    if (!run || !from || !to) return;
    const [x0, x1] = [model.times[event], run.time].map((time) => Math.min(Math.max(painter.x(time), -1e5), 1e5));
    if (from === to && x1 - x0 < 10) return;
    const y0 = this.top(from) + CPU.box + (to.top >= from.top ? CPU.boxHeight - 3 : 3);
    const y1 = this.top(to) + CPU.box + (to.top > from.top ? 0 : CPU.boxHeight);
    // It meets the box from the side on which the waker's row lies; within one row, from below.
    const side = to.top > from.top ? -1 : 1;
    const bend = from === to ? 11 : Math.abs(y1 - y0) / 2 + 4;
    context.globalAlpha = opacity;
    context.strokeStyle = context.fillStyle = color;
    context.lineWidth = weight;
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0, y0 + (from === to ? bend + 3 : -side * bend), x1, y1 + side * bend, x1, y1 + side * 4);
    context.stroke();
    context.beginPath();
    context.arc(x0, y0, 1 + weight, 0, 2 * Math.PI);
    context.fill();
    this.triangle(color, [[x1, y1 - side], [x1 - 3.5, y1 + side * 6], [x1 + 3.5, y1 + side * 6]]);
    context.globalAlpha = 1;
  }

  selection() {
    const { view, model, painter, context } = this;
    const color = painter.palette.of.accent;
    const taskRow = view.segment && this.row("task", view.segment.task);
    if (view.segment && taskRow) {
      const { start, end } = model.read(view.segment);
      const [left, right] = [start, end].map((time) => Math.min(Math.max(painter.x(time), 0), painter.right + MARGIN));
      context.strokeStyle = color;
      context.lineWidth = 2;
      context.strokeRect(left, this.top(taskRow) + 2, right - left, taskRow.height - 4);
    }
    const event = view.selected === undefined ? undefined : { cpu: model.step(view.selected).cpu, end: model.times[view.selected] };
    const point = view.hit ?? event;
    const row = point && this.row("cpu", point.cpu);
    if (!point || !row) return;
    const x = Math.floor(painter.x(point.end));
    const top = this.top(row);
    painter.fill(color, x - 1, top + 1, 2, row.height - 3);
    this.triangle(color, [[x - 6, top], [x + 6, top], [x, top + 8]]);
  }

  /** @param {number} height */
  markers(height) {
    const { painter, view } = this;
    const colors = painter.palette.of;
    const places = view.markers.map((time) => (time === undefined ? NaN : Math.floor(painter.x(time))));
    const [left, right] = [Math.max(Math.min(...places), GUTTER), Math.min(Math.max(...places), painter.right)];
    if (left < right) painter.fill(colors.accent, left, OVERVIEW, right - left, height, 0.07);
    places.forEach((x, marker) => {
      if (!(x >= GUTTER && x <= painter.right)) return;
      painter.fill(colors.accent, x, OVERVIEW + 5, 1, height);
      painter.fill(colors.accent, x - 7, OVERVIEW + 5, 15, 15);
      painter.label(["AB"[marker]], colors.paper, x - 3, OVERVIEW + 13, 15);
    });
  }
}
