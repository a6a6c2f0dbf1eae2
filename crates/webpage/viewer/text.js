"use strict";
// Numbers and times as people read them, and a search of sorted lists.

/** Control codes, and the marks that reorder text. */
const HIDDEN = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
function visible(text) {
  return text.replace(HIDDEN, (mark) => (mark === "\n" ? "\\n" : `\\u{${mark.charCodeAt(0).toString(16)}}`));
}

/** @param {number} ns */
function duration(ns) {
  const size = Math.abs(ns);
  if (size >= 1e9) return `${(ns / 1e9).toFixed(3)} s`;
  if (size >= 1e6) return `${(ns / 1e6).toFixed(3)} ms`;
  return size >= 1e3 ? `${(ns / 1e3).toFixed(3)} µs` : `${Math.round(ns)} ns`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
function counted(count, noun) {
  return `${count.toLocaleString("en-US")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * The first position from `low` up to `high` at which `isPast` holds. It looks near `low` first.
 * @param {number} low
 * @param {number} high
 * @param {(position: number) => boolean} isPast false, and then true
 */
function firstWhere(low, high, isPast) {
  for (let stride = 1; low + stride < high; stride *= 4) {
    if (isPast(low + stride)) high = low + stride;
    else low += stride + 1;
  }
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
