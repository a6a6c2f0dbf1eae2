"use strict";
// Numbers, times and names as people read them.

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

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children strings stay text
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * A test for plain text in any case, or for a `/regular expression/`.
 * @param {string} query
 * @returns {(text: string) => boolean}
 */
function matcher(query) {
  const source = /^\/(.+)\/$/.exec(query)?.[1];
  const lower = query.toLowerCase();
  if (source === undefined) return (text) => text.toLowerCase().includes(lower);
  try {
    const pattern = new RegExp(source, "i");
    return (text) => pattern.test(text);
  } catch {
    return () => false;
  }
}
