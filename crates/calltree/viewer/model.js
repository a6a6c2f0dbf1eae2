"use strict";
// The profile, and the trees and sums that the page shows of it. Nothing here touches the page.

/**
 * @typedef {object} ProfileData
 * @property {boolean} comparison
 * @property {{name: string, unit: string, decimals: number, notes: string[]}[]} events
 * @property {Thread[]} threads
 * @property {string[]} modules
 * @property {[string, number, Kind, boolean][]} labels Name, module, kind, and whether inlined.
 * @property {number[]} nodes For nodes 1, 2, 3…: the distance back to the parent, and the label.
 * @property {number[]} weights Six numbers each: event, thread, node, value, samples, base.
 *
 * @typedef {{host: string, comm: string, pid: ?number, tid: ?number}} Thread
 * @typedef {"user" | "kernel" | "marker"} Kind
 * @typedef {{name: string, module: string, kind: Kind, inline: boolean, id: number}} Label
 *   Its `id` is the function's, inlined or not.
 * @typedef {{value: number, samples: number, base: number}} Weight
 * @typedef {{label: Label, own: Weight, total: Weight}} FunctionSums
 */

const WEIGHT_FIELDS = 6;

/** @returns {Weight} */
const noWeight = () => ({ value: 0, samples: 0, base: 0 });

/** A weight for each node. */
class Weights {
  /** @param {Float64Array} sums */
  constructor(sums) {
    this.sums = sums;
  }

  /** @param {number} node */
  has(node) {
    return this.sums[3 * node] + this.sums[3 * node + 2] > 0;
  }

  /** Adds a node's weight to `sum`. @param {number} node @param {Weight} sum */
  addTo(node, sum = noWeight()) {
    sum.value += this.sums[3 * node];
    sum.samples += this.sums[3 * node + 1];
    sum.base += this.sums[3 * node + 2];
    return sum;
  }
}

/** The calling-context tree of all events and threads. A node's number is above its parent's. */
class Profile {
  /** @param {ProfileData} data */
  constructor(data) {
    this.data = data;
    this.size = data.nodes.length / 2 + 1;
    /** @type {Map<string, number>} */
    const ids = new Map();
    /** @type {Label[]} */
    const labels = data.labels.map(([name, module, kind, inline]) => {
      const key = `${kind} ${module} ${name}`;
      const id = ids.get(key) ?? ids.size;
      ids.set(key, id);
      return { name, module: data.modules[module], kind, inline, id };
    });
    this.labels = labels;
    /** @type {Label[]} */
    this.labelOf = [{ name: "all", module: "", kind: "marker", inline: false, id: ids.size }];
    this.functionCount = ids.size + 1;
    this.parent = new Int32Array(this.size);
    this.firstChild = new Int32Array(this.size);
    this.nextSibling = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) {
      const parent = node - data.nodes[2 * node - 2];
      this.labelOf.push(labels[data.nodes[2 * node - 1]]);
      this.parent[node] = parent;
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
  }

  /** Each thread's weight in an event. @param {number} event */
  threadWeights(event) {
    const { weights, threads } = this.data;
    const sums = threads.map(noWeight);
    for (let at = 0; at < weights.length; at += WEIGHT_FIELDS) {
      if (weights[at] !== event) continue;
      sums[weights[at + 1]].value += weights[at + 3];
      sums[weights[at + 1]].base += weights[at + 5];
    }
    return sums;
  }
}

/** A frame of a flame graph. Its children are made when they are first asked for. */
class Frame {
  /** @type {?Frame[]} */
  #children = null;

  /**
   * @param {Slice} slice
   * @param {?Frame} parent
   * @param {Label} label
   * @param {number | number[]} source Its node; or, inverted, pairs of a leaf and its next caller.
   */
  constructor(slice, parent, label, source) {
    this.slice = slice;
    this.parent = parent;
    this.label = label;
    this.source = source;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = noWeight();
    this.own = noWeight();
  }

  /** In order of name. @returns {Frame[]} */
  get children() {
    const { source } = this;
    this.#children ??= (typeof source === "number" ? this.#callees(source) : this.#callers(source))
      .sort((a, b) => (a.label.name < b.label.name ? -1 : Number(a.label.name > b.label.name)));
    return this.#children;
  }

  /** @param {number} node */
  #callees(node) {
    const { profile, own, total } = this.slice;
    const frames = [];
    for (let child = profile.firstChild[node]; child !== 0; child = profile.nextSibling[child]) {
      if (!total.has(child)) continue;
      const frame = new Frame(this.slice, this, profile.labelOf[child], child);
      total.addTo(child, frame.total);
      own.addTo(child, frame.own);
      frames.push(frame);
    }
    return frames;
  }

  /** @param {number[]} pairs */
  #callers(pairs) {
    const { profile, own } = this.slice;
    /** @type {Map<Label, Frame>} */
    const frames = new Map();
    for (let at = 0; at < pairs.length; at += 2) {
      const leaf = pairs[at];
      const node = pairs[at + 1];
      if (node === 0) continue;
      const label = profile.labelOf[node];
      let frame = frames.get(label);
      if (!frame) frames.set(label, (frame = new Frame(this.slice, this, label, [])));
      /** @type {number[]} */ (frame.source).push(leaf, profile.parent[node]);
      own.addTo(leaf, frame.total);
      if (leaf === node) own.addTo(leaf, frame.own);
    }
    // The children have all that they need of it.
    this.source = [];
    return [...frames.values()];
  }
}

/** The samples of one event in some threads. */
class Slice {
  /** @param {Profile} profile @param {number} event @param {(thread: number) => boolean} wanted */
  constructor(profile, event, wanted) {
    const { weights, events } = profile.data;
    const own = new Float64Array(3 * profile.size);
    for (let at = 0; at < weights.length; at += WEIGHT_FIELDS) {
      if (weights[at] !== event || !wanted(weights[at + 1])) continue;
      for (let field = 0; field < 3; field++) own[3 * weights[at + 2] + field] += weights[at + 3 + field];
    }
    const total = own.slice();
    for (let node = profile.size - 1; node > 0; node--) {
      for (let field = 0; field < 3; field++) total[3 * profile.parent[node] + field] += total[3 * node + field];
    }
    this.profile = profile;
    this.unit = events[event]?.unit ?? "count";
    this.decimals = events[event]?.decimals ?? 0;
    this.own = new Weights(own);
    this.total = new Weights(total);
    this.whole = this.total.addTo(0);
  }

  /** @param {boolean} inverted */
  root(inverted) {
    const pairs = [];
    for (let node = 1; inverted && node < this.profile.size; node++) {
      if (this.own.has(node)) pairs.push(node, node);
    }
    const root = new Frame(this, null, this.profile.labelOf[0], inverted ? pairs : 0);
    root.total = this.whole;
    return root;
  }

  /** The weight of the stacks that have one of the functions, each once. @param {Uint8Array} matches */
  matched(matches) {
    const { size, parent, labelOf } = this.profile;
    const covered = new Uint8Array(size);
    const sum = noWeight();
    for (let node = 1; node < size; node++) {
      covered[node] = covered[parent[node]] | matches[labelOf[node].id];
      if (covered[node]) this.own.addTo(node, sum);
    }
    return sum;
  }

  /** Each function's weights. Only the outermost of recursive calls adds to its total. */
  functions() {
    const { firstChild, nextSibling, labelOf, functionCount } = this.profile;
    /** @type {Map<number, FunctionSums>} */
    const rows = new Map();
    const active = new Int32Array(functionCount);
    // A negative entry leaves a node.
    const pending = firstChild[0] ? [firstChild[0]] : [];
    for (let node; (node = pending.pop()); ) {
      if (node < 0) {
        active[labelOf[-node].id]--;
        continue;
      }
      if (nextSibling[node]) pending.push(nextSibling[node]);
      if (!this.total.has(node)) continue;
      const label = labelOf[node];
      let row = rows.get(label.id);
      if (!row) rows.set(label.id, (row = { label, own: noWeight(), total: noWeight() }));
      if (!label.inline) row.label = label;
      this.own.addTo(node, row.own);
      if (active[label.id]++ === 0) this.total.addTo(node, row.total);
      pending.push(-node);
      if (firstChild[node]) pending.push(firstChild[node]);
    }
    return [...rows.values()].filter((row) => row.label.kind !== "marker");
  }

  /** @param {Weight} weight */
  percent(weight) {
    return (100 * weight.value) / (this.whole.value || 1);
  }

  /** @param {Weight} weight */
  basePercent(weight) {
    return (100 * weight.base) / (this.whole.base || 1);
  }

  /** By how many points the share has grown since the base profile. @param {Weight} weight */
  change(weight) {
    return this.percent(weight) - this.basePercent(weight);
  }

  /** A time with its unit, or a bare count. @param {number} value */
  amount(value) {
    if (this.unit !== "nanoseconds") return (value / 10 ** this.decimals).toLocaleString("en", { maximumFractionDigits: this.decimals });
    if (value >= 1e9) return `${(value / 1e9).toFixed(3)} s`;
    if (value >= 1e6) return `${(value / 1e6).toFixed(2)} ms`;
    return value >= 1e3 ? `${(value / 1e3).toFixed(2)} µs` : `${value} ns`;
  }
}

/** @param {number} percent */
const showPercent = (percent) => `${percent.toFixed(2)}%`;

/** @param {number} points */
const showChange = (points) => `${points <= -0.005 ? "−" : "+"}${Math.abs(points).toFixed(2)}`;

/** @param {string} path */
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);
