// Draws one row. The work follows the pixels: what shares a pixel is summed, not visited.

const GUTTER = 200;
const FONT = "system-ui, sans-serif";
/** Offsets within a CPU's row. */
const CPU = { tick: 5, box: 20, boxHeight: 22, interrupt: 43, interruptHeight: 5 };
/** How many of the boxes in one pixel compete for its colour. */
const CANDIDATES = 8;
const COLORS = /** @type {const} */ ([
  "paper", "panel", "line", "grid", "ink", "faint", "accent", "chosen",
  "running", "waiting", "throttled", "blocked", "sleeping", "irq", "softirq", "hit",
]);
/** The classes of a task's states. */
const Doing = { resting: 0, running: 1, waiting: 2, blocked: 3, throttled: 4, unknown: 5 };

class Palette {
  /**
   * @param {Model} model
   * @param {CanvasRenderingContext2D} context
   */
  constructor(model, context) {
    const style = getComputedStyle(document.documentElement);
    const entries = COLORS.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]);
    this.of = /** @type {Record<typeof COLORS[number], string>} */ (Object.fromEntries(entries));
    const { isDark } = theme;
    // The golden angle keeps neighbouring ids far apart.
    /** @type {(lightness: number, chroma: number) => string[]} */
    const shades = (lightness, chroma) => model.about.tasks.map(({ tid }) => `oklch(${lightness + (tid % 3) * 0.025} ${chroma} ${((tid * 137.508) % 360).toFixed(1)})`);
    const { faint, sleeping, line } = this.of;
    this.boxes = [sleeping, sleeping, line].concat(isDark ? shades(0.5, 0.11) : shades(0.78, 0.105));
    this.ticks = [faint, faint, faint].concat(isDark ? shades(0.7, 0.12) : shades(0.52, 0.14));
    const tile = new OffscreenCanvas(6, 6);
    const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
    pen.fillStyle = faint;
    pen.globalAlpha = 0.55;
    for (let step = 0; step < 6; step++) pen.fillRect(step, 5 - step, 1, 1);
    this.hatch = context.createPattern(tile, "repeat") ?? faint;
  }
}

class RowPainter {
  /**
   * @param {View} view
   * @param {CanvasRenderingContext2D} context
   */
  constructor(view, context) {
    this.view = view;
    this.model = view.model;
    this.context = context;
    this.palette = new Palette(view.model, context);
    this.right = GUTTER + 1;
    this.shares = new Float64Array(CLASSES);
    const { interrupts } = view.model.about;
    this.doings = this.classifyStates();
    view.addEventListener("filters", () => (this.doings = this.classifyStates()));
    this.interruptClasses = Uint8Array.from([0].concat(interrupts.flatMap(() => [1, 2])));
    /** @type {Map<string, number>} */
    this.widths = new Map();
  }

  /** By code of a task's state, its `Doing`. Time on a CPU that is not shown is drawn as rest. */
  classifyStates() {
    const { stateOf, cpuOf } = this.model;
    const doings = [Doing.resting, Doing.unknown, Doing.waiting, Doing.resting, Doing.blocked, Doing.throttled, Doing.running];
    return Uint8Array.from(stateOf, (state, code) => (this.view.showsCpu[cpuOf[code]] === false ? Doing.resting : doings[state]));
  }

  /** @param {number} time */
  x(time) {
    return GUTTER + ((time - this.view.start) / (this.view.end - this.view.start)) * (this.right - GUTTER);
  }

  /** @param {number} x */
  time(x) {
    return this.view.start + ((x - GUTTER) / (this.right - GUTTER)) * (this.view.end - this.view.start);
  }

  /**
   * @param {string | CanvasPattern} style
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   * @param {number} [opacity]
   */
  fill(style, x, y, width, height, opacity = 1) {
    this.context.fillStyle = style;
    this.context.globalAlpha = opacity;
    this.context.fillRect(x, y, width, height);
    this.context.globalAlpha = 1;
  }

  /** @param {string} text in the small font */
  width(text) {
    if (this.widths.size > 10000) this.widths.clear();
    const width = this.widths.get(text) ?? this.context.measureText(text).width;
    this.widths.set(text, width);
    return width;
  }

  /**
   * Writes the first of `choices` that fits, if any.
   * @param {string[]} choices
   * @param {string} color
   * @param {number} x
   * @param {number} y
   * @param {number} room
   */
  label(choices, color, x, y, room) {
    const text = choices.find((text) => this.width(text) <= room);
    this.context.fillStyle = color;
    if (text) this.context.fillText(text, x, y);
  }

  /**
   * Visits a track across the view, in whole pixels.
   * @param {Track} track
   * @param {Uint8Array} classes
   * @param {(index: number, x: number, width: number) => void} wide for a value that fills pixels
   * @param {(first: number, last: number, x: number) => void} dense for a pixel with several; `shares` has their parts
   */
  sweep(track, classes, wide, dense) {
    const right = Math.min(this.right, Math.round(this.x(track.finish)));
    for (let x = GUTTER, index = -1; x < right; ) {
      index = track.indexAt(this.time(x), index);
      let end = this.x(track.end(index));
      // An edge between two wide boxes goes to the nearest pixel.
      const isEdge = end - this.x(track.start(index)) >= 1 && this.x(track.end(index + 1)) - end >= 1;
      if (isEdge && end < x + 0.5 && index + 1 < track.values.length) end = this.x(track.end(++index));
      end = Math.min(isEdge && end < x + 1 ? x + 1 : Math.floor(end), right);
      if (end > x) {
        wide(index, x, end - x);
        x = end;
        continue;
      }
      const [start, finish] = [this.time(x), this.time(x + 1)];
      const last = track.indexAt(finish, index);
      track.addShares(classes, index, last, start, finish, this.shares.fill(0));
      for (let kind = 0; kind < CLASSES; kind++) this.shares[kind] /= finish - start;
      dense(index, last, x++);
    }
  }

  /**
   * @param {number} cpu
   * @param {number} top
   */
  cpu(cpu, top) {
    if (this.model.about.cpus[cpu].number !== null) this.boxes(this.model.occupants[cpu], top + CPU.box);
    this.interrupts(this.model.interrupts[cpu], top + CPU.interrupt);
    this.ticks(this.view.eventsByCpu[cpu], top);
    this.eachPixel(this.view.matchesByCpu[cpu], (_, x) => this.fill(this.palette.of.accent, x - 2, top + 1, 5, 4));
  }

  /**
   * @param {Track} track
   * @param {number} y
   */
  boxes(track, y) {
    const { palette, shares } = this;
    const { uses } = this.view;
    const height = CPU.boxHeight;
    /** @type {(index: number, x: number, width: number) => void} */
    const wide = (index, x, width) => {
      const who = track.value(index);
      if (uses[who] === Use.unknown) this.fill(palette.hatch, x, y, width, height);
      if (uses[who] === Use.hidden) this.fill(palette.of.grid, x, y, width, height);
      if (uses[who] !== Use.shown) return;
      const length = track.end(index) - track.start(index);
      const gap = width > 4 && x + width < this.right ? 1 : 0;
      this.fill(palette.boxes[who], x, y, width - gap, height);
      if (width < 30) return;
      const name = this.model.labels[who];
      const choices = [`${name}  ${duration(length)}`, name, name.slice(0, name.lastIndexOf("-"))];
      this.label(choices, palette.of.ink, x + 5, y + height / 2 + 1, width - 9);
    };
    this.sweep(track, uses, wide, (first, last, x) => {
      if (shares[Use.unknown] > 0) this.fill(palette.hatch, x, y, 1, height);
      if (shares[Use.hidden] > 0) this.fill(palette.of.grid, x, y, 1, height);
      if (!(shares[Use.shown] > 0)) return;
      let [color, longest] = [palette.of.faint, -1];
      // An odd stride does not keep to one side of two tasks that take turns.
      for (let index = first, stride = Math.floor((last - first) / CANDIDATES) | 1; index <= last; index += stride) {
        const length = Math.min(track.end(index), this.time(x + 1)) - Math.max(track.start(index), this.time(x));
        if (uses[track.value(index)] === Use.shown && length > longest) [color, longest] = [palette.boxes[track.value(index)], length];
      }
      this.fill(color, x, y, 1, height, 0.6 + 0.4 * shares[Use.shown]);
    });
  }

  /**
   * @param {Track} track
   * @param {number} y
   */
  interrupts(track, y) {
    const colors = ["", this.palette.of.irq, this.palette.of.softirq];
    const classes = this.interruptClasses;
    /** @type {(kind: number, x: number, width: number, opacity: number) => void} */
    const paint = (kind, x, width, opacity) => void (kind > 0 && this.fill(colors[kind], x, y, width, CPU.interruptHeight, opacity));
    this.sweep(track, classes, (index, x, width) => paint(classes[track.value(index)], x, width, 1), (_first, _last, x) => {
      const [, hard, soft] = this.shares;
      if (hard + soft > 0) paint(hard > soft ? 1 : 2, x, 1, 0.45 + 0.55 * (hard + soft));
    });
  }

  /**
   * Visits the first event of each pixel that has any, with the room up to the next event.
   * @param {Uint32Array} events
   * @param {(event: number, x: number, room: number) => void} visit
   */
  eachPixel(events, visit) {
    const { model } = this;
    /** @param {number} index */
    const place = (index) => Math.min(Math.floor(this.x(model.times[events[index]])), this.right - 1);
    let index = model.search(events, this.view.start);
    while (index < events.length && model.times[events[index]] <= this.view.end) {
      const x = place(index);
      const next = x + 1 < this.right ? model.search(events, this.time(x + 1), index + 1) : events.length;
      visit(events[index], x, (next < events.length ? place(next) : this.right) - x);
      index = next;
    }
  }

  /**
   * @param {Uint32Array} events
   * @param {number} top
   */
  ticks(events, top) {
    const { model, palette } = this;
    this.eachPixel(events, (event, x, room) => {
      const { task, kind } = model.step(event);
      const label = room > 50 && [`${model.labels[task]} ${model.kinds[kind]}`, model.kinds[kind]].find((text) => this.width(text) <= room - 8);
      const y = label ? CPU.tick : CPU.box - 7;
      this.fill(palette.ticks[task], x, top + y, 1, CPU.box - y);
      if (label) this.label([label], palette.of.faint, x + 4, top + CPU.tick + 6, room);
    });
  }

  /**
   * @param {number} task
   * @param {number} top
   */
  task(task, top) {
    const { palette, shares, doings } = this;
    const track = this.model.states[task];
    const styles = [palette.of.sleeping, palette.of.running, palette.of.waiting, palette.of.blocked, palette.of.throttled, palette.hatch];
    const [y, height] = [top + 3, 14];
    /** @type {(index: number, x: number, width: number) => void} */
    const wide = (index, x, width) => {
      const code = track.value(index);
      const state = this.model.stateOf[code];
      const cpu = this.model.cpuOf[code];
      if (state === State.sleeping) this.fill(palette.of.sleeping, x, y + 6, width, 2);
      if (this.view.showsCpu[cpu] === false) this.fill(palette.of.grid, x, y, width, height);
      if (doings[code] === Doing.resting) return;
      this.fill(styles[doings[code]], x, y, width, height);
      if (width < 44 || state === State.unknown) return;
      const length = duration(track.end(index) - track.start(index));
      const word = { [State.waiting]: "waits", [State.blocked]: "blocked", [State.throttled]: "throttled" }[state];
      const choices = state === State.running ? [this.model.cpuName(cpu)] : [`${word} ${length}`, length];
      this.label(choices, state === State.waiting ? "#2b1c00" : "#fff", x + 4, y + height / 2 + 0.5, width - 7);
    };
    this.sweep(track, doings, wide, (_first, _last, x) => {
      const active = 1 - shares[Doing.resting];
      let bottom = y + height;
      // However short, what happened within the pixel stays visible.
      for (let doing = Doing.running; doing <= Doing.unknown; doing++) {
        if (!(shares[doing] > 0)) continue;
        const part = (height * shares[doing]) / Math.max(active, shares[doing]);
        this.fill(styles[doing], x, (bottom -= part), 1, part, 0.45 + 0.55 * active);
      }
    });
  }
}
