// Draws a tree of frames on a canvas that is only as tall as the window, and finds frames on it.

/** @typedef {{frame: Frame, x: number, width: number}} Box */

const ROW = 19;
/** Narrower frames are not laid out, so the work follows the window and not the profile. */
const LEAST_WIDTH = 0.5;

/** A function's shade follows from its name. @param {Pick<Label, "name" | "kind" | "inline">} label @param {boolean} dark */
function labelColour({ name, kind, inline }, dark) {
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = Math.imul(hash ^ name.charCodeAt(at), 0x9e3779b1);
  const shade = (hash >>> 24) / 255;
  if (kind === "marker") return dark ? "#3d444f" : "#d9dce1";
  const hue = kind === "kernel" ? 194 + 28 * shade : 16 + 28 * shade;
  const [saturation, lightness] = dark ? (inline ? [34, 25] : [58, 35]) : inline ? [88, 86] : [88, 70];
  return `hsl(${hue} ${kind === "kernel" ? saturation - 16 : saturation}% ${lightness}%)`;
}

/** @param {number} strength From -1, shrunk most, to 1, grown most. @param {boolean} dark */
function changeColour(strength, dark) {
  const part = Math.sqrt(Math.min(1, Math.abs(strength)));
  return `hsl(${strength > 0 ? 4 : 214} ${(dark ? 65 : 88) * part}% ${dark ? 26 + 16 * part : 89 - 22 * part}%)`;
}

/** @param {boolean} dark */
const matchColour = (dark) => (dark ? "#9a4cc9" : "#dc9bff");

/** @param {boolean} dark */
const pickColour = (dark) => (dark ? "#2c7d4f" : "#84dba6");

class Flame {
  /** The boxes at each depth, from left to right. @type {Box[][]} */
  #rows = [];
  /** @type {Map<Label, string>} */
  #colours = new Map();
  #mostChange = 1;
  /** @type {?Frame} */
  hovered = null;

  /** @param {HTMLCanvasElement} canvas @param {HTMLElement} scroller @param {View} view */
  constructor(canvas, scroller, view) {
    this.canvas = canvas;
    this.scroller = scroller;
    this.view = view;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.layOut()).observe(scroller);
    theme.addEventListener("change", () => {
      this.#colours.clear();
      this.draw();
    });
  }

  layOut() {
    const { canvas } = this;
    const { zoomed, measure } = this.view;
    const width = canvas.clientWidth;
    const scale = width / (zoomed.total[measure] || 1);
    /** @type {Box[][]} */
    const rows = [];
    for (let /** @type {?Frame} */ frame = zoomed; frame; frame = frame.parent) rows.push([{ frame, x: 0, width }]);
    rows.reverse();
    this.#mostChange = 1;
    for (let depth = zoomed.depth; depth < rows.length; depth++) {
      for (const parent of rows[depth]) {
        let x = parent.x;
        for (const frame of parent.frame.children) {
          const width = frame.total[measure] * scale;
          if (width >= LEAST_WIDTH) {
            (rows[depth + 1] ??= []).push({ frame, x, width });
            this.#mostChange = Math.max(this.#mostChange, Math.abs(frame.tree.slice.change(frame.total)));
          }
          x += width;
        }
      }
    }
    this.#rows = rows;
    /** @type {HTMLElement} */ (canvas.parentElement).style.height = `${rows.length * ROW + 4}px`;
    canvas.style.height = `${this.scroller.clientHeight}px`;
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(this.scroller.clientHeight * devicePixelRatio);
    this.draw();
  }

  draw() {
    const { context, canvas } = this;
    const { zoomed, selected } = this.view;
    const top = this.scroller.scrollTop;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
    const ink = theme.isDark ? "#f4f5f7" : "#1c2026";
    context.strokeStyle = ink;
    for (const row of this.#rows.slice(Math.floor(top / ROW), Math.ceil((top + canvas.clientHeight) / ROW))) {
      for (const { frame, x, width } of row) {
        const y = Math.round(frame.depth * ROW - top);
        const inner = width - Math.min(1, width / 4);
        context.globalAlpha = frame.depth < zoomed.depth ? 0.55 : 1;
        context.fillStyle = this.#colour(frame);
        context.fillRect(x, y, inner, ROW - 1);
        const isOutlined = frame === this.hovered || (frame === selected && frame.parent);
        if (isOutlined) context.strokeRect(x + 0.5, y + 0.5, inner - 1, ROW - 2);
        if (width - 7 < 4 * CHARACTER_WIDTH) continue;
        const { name, inline } = frame.label;
        context.font = inline ? `italic ${CODE_FONT}` : CODE_FONT;
        context.fillStyle = ink;
        context.fillText(fittedText(name, width - 7), x + 4, y + 13, width - 6);
      }
    }
  }

  /** @param {Frame} frame */
  #colour({ label, tree: { slice }, total }) {
    const { isDark } = theme;
    if (label.id === this.view.picked?.label.id) return pickColour(isDark);
    if (this.view.matches?.[label.id]) return matchColour(isDark);
    if (slice.isComparison) return changeColour(slice.change(total) / this.#mostChange, isDark);
    const colour = this.#colours.get(label) ?? labelColour(label, isDark);
    this.#colours.set(label, colour);
    return colour;
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.scroller.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.frame ?? null;
  }

  /** The frame that is drawn beside `frame`. @param {Frame} frame @param {number} step */
  neighbour(frame, step) {
    const row = this.#rows[frame.depth] ?? [];
    return row[row.findIndex((box) => box.frame === frame) + step]?.frame;
  }

  /** The widest frame that is drawn below `frame`. @param {Frame} frame */
  below(frame) {
    const boxes = this.#rows[frame.depth + 1]?.filter((box) => box.frame.parent === frame) ?? [];
    return boxes.sort((a, b) => b.width - a.width).at(0)?.frame;
  }

  /** The widest frame of a function that is drawn. @param {Label} label */
  widest({ id }) {
    return this.#rows.flat().filter((box) => box.frame.label.id === id).sort((a, b) => b.width - a.width).at(0)?.frame;
  }

  /** @param {Frame} frame */
  scrollTo({ depth }) {
    const { scroller } = this;
    scroller.scrollTop = Math.min(depth * ROW, Math.max(scroller.scrollTop, (depth + 2) * ROW - scroller.clientHeight));
  }
}
