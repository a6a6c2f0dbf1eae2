// Draws a tree of frames on a canvas that is only as tall as the window, and finds frames on it.

/** @typedef {{frame: Frame, x: number, width: number}} Box */

const ROW = 19;
/** Narrower frames are not laid out, so the work follows the window and not the profile. */
const LEAST_WIDTH = 0.5;
const FONT = "12px ui-monospace, monospace";

/** A function's shade follows from its name. @param {Label} label @param {boolean} dark */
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

class Flame {
  /** The boxes at each depth, from left to right. @type {Box[][]} */
  #rows = [];
  /** @type {Map<Label, string>} */
  #colours = new Map();
  #mostChange = 1;
  #dark = false;
  /** @type {?Uint8Array} */
  matches = null;
  /** @type {?Frame} */
  hovered = null;
  /** Where the keyboard is. @type {?Frame} */
  selected = null;
  /** What widths stand for. @type {"value" | "base"} */
  measure = "value";

  /** @param {HTMLCanvasElement} canvas @param {HTMLElement} scroller @param {Frame} root */
  constructor(canvas, scroller, root) {
    this.canvas = canvas;
    this.scroller = scroller;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.zoomed = root;
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.layOut()).observe(scroller);
  }

  /** @param {boolean} dark */
  setDark(dark) {
    this.#dark = dark;
    this.#colours.clear();
    this.draw();
  }

  /** Gives `frame` the whole width. @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.layOut();
  }

  layOut() {
    const { zoomed, measure, canvas } = this;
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
            this.#mostChange = Math.max(this.#mostChange, Math.abs(frame.slice.change(frame.total)));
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
    const top = this.scroller.scrollTop;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, canvas.clientWidth, canvas.clientHeight);
    context.font = FONT;
    const characterWidth = context.measureText("0").width;
    const ink = this.#dark ? "#f4f5f7" : "#1c2026";
    context.strokeStyle = ink;
    for (const row of this.#rows.slice(Math.floor(top / ROW), Math.ceil((top + canvas.clientHeight) / ROW))) {
      for (const { frame, x, width } of row) {
        const y = Math.round(frame.depth * ROW - top);
        const inner = width - Math.min(1, width / 4);
        context.globalAlpha = frame.depth < this.zoomed.depth ? 0.55 : 1;
        context.fillStyle = this.#colour(frame);
        context.fillRect(x, y, inner, ROW - 1);
        const isOutlined = frame === this.hovered || (frame === this.selected && frame.parent);
        if (isOutlined) context.strokeRect(x + 0.5, y + 0.5, inner - 1, ROW - 2);
        const room = Math.floor((width - 7) / characterWidth);
        if (room < 3) continue;
        const { name, inline } = frame.label;
        context.font = inline ? `italic ${FONT}` : FONT;
        context.fillStyle = ink;
        context.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, x + 4, y + 13, width - 6);
      }
    }
  }

  /** @param {Frame} frame */
  #colour({ label, slice, total }) {
    if (this.matches?.[label.id]) return matchColour(this.#dark);
    if (slice.profile.data.comparison) return changeColour(slice.change(total) / this.#mostChange, this.#dark);
    const colour = this.#colours.get(label) ?? labelColour(label, this.#dark);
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

  /** The match after or before the selected frame; the widest comes first. @param {number} step */
  nextMatch(step) {
    const found = this.#rows.flat().filter((box) => this.matches?.[box.frame.label.id]).sort((a, b) => b.width - a.width);
    const at = found.findIndex((box) => box.frame === this.selected);
    return found.at(at < 0 ? Math.min(step, 0) : (at + step) % found.length)?.frame;
  }

  /** Selects `frame` and scrolls to it. @param {Frame} frame */
  select(frame) {
    const { scroller } = this;
    const y = frame.depth * ROW;
    this.selected = frame;
    scroller.scrollTop = Math.min(y, Math.max(scroller.scrollTop, y + 2 * ROW - scroller.clientHeight));
    this.draw();
  }
}
