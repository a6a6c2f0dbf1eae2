// The profile, and the sums that the page shows of it. Nothing here touches the page.

/**
 * @typedef {object} ProfileData
 * @property {string} title
 * @property {?string} base The base's title, in a comparison.
 * @property {{name: string, unit: string, decimals: number, notes: string[]}[]} events
 * @property {Thread[]} threads
 * @property {string[]} modules
 * @property {[string, number, Kind, boolean][]} labels Name, module, kind, and whether inlined.
 * @property {number[]} nodes For nodes 1, 2, 3…: the distance back to the parent, and the label.
 * @property {number[]} weights Six numbers each: event, thread, node, value, samples, base.
 *
 * @typedef {{host: string, comm: string, pid: ?number, tid: ?number}} Thread
 * @typedef {"user" | "kernel" | "marker"} Kind
 * @typedef {{name: string, module: string, kind: Kind, inline: boolean, id: number, index: number}} Label
 *   Its `id` is the function's, inlined or not. Its `index` is its own.
 * @typedef {{value: number, samples: number, base: number}} Weight
 * @typedef {"value" | "base"} Measure
 * @typedef {{name: string, members: Set<number>, weight: Weight}} ThreadChoice
 * @typedef {{label: Label, own: Weight, total: Weight}} FunctionSums
 */

const WEIGHT_FIELDS = 6;

/** @returns {Weight} */
const noWeight = () => ({ value: 0, samples: 0, base: 0 });

/** A weight for each node. */
class Weights {
  /** @param {Float64Array} sums Three for each node. */
  constructor(sums) {
    this.sums = sums;
  }

  /** Only the weights of some nodes. @param {(node: number) => unknown} isKept */
  filter(isKept) {
    const sums = this.sums.slice();
    for (let node = 0; 3 * node < sums.length; node++) {
      if (this.has(node) && !isKept(node)) sums.fill(0, 3 * node, 3 * node + 3);
    }
    return new Weights(sums);
  }

  /** Each node's weight with that of all below it. @param {Profile} profile */
  totals({ size, parent }) {
    const sums = this.sums.slice();
    for (let node = size - 1; node > 0; node--) {
      for (let field = 0; field < 3; field++) sums[3 * parent[node] + field] += sums[3 * node + field];
    }
    return new Weights(sums);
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
    const labels = data.labels.map(([name, module, kind, inline], index) => {
      const key = `${kind} ${module} ${name}`;
      const id = ids.get(key) ?? ids.size;
      ids.set(key, id);
      return { name, module: data.modules[module], kind, inline, id, index };
    });
    this.labels = labels;
    /** @type {Label[]} */
    this.labelOf = [{ name: "all", module: "", kind: "marker", inline: false, id: ids.size, index: -1 }];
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

  /** For each node, the innermost node of its stack that passes `test`, or 0. @param {(node: number) => unknown} test */
  innermost(test) {
    const found = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) found[node] = test(node) ? node : found[this.parent[node]];
    return found;
  }

  /** The samples of an event in some threads, or in all. @param {number} event @param {Set<number>} [threads] */
  slice(event, threads) {
    const { weights, events } = this.data;
    const own = new Float64Array(3 * this.size);
    for (let at = 0; at < weights.length; at += WEIGHT_FIELDS) {
      if (weights[at] !== event || threads?.has(weights[at + 1]) === false) continue;
      for (let field = 0; field < 3; field++) own[3 * weights[at + 2] + field] += weights[at + 3 + field];
    }
    return new Slice(this, events[event] ?? { unit: "count", decimals: 0 }, new Weights(own));
  }

  /**
   * Each name that several threads have, and then each thread, heaviest first.
   * A comparison has only names, since ids differ from run to run.
   * @param {number} event
   * @returns {ThreadChoice[]}
   */
  threadChoices(event) {
    const { weights, threads, base } = this.data;
    const severalHosts = threads.some(({ host }) => host !== threads[0].host);
    /** @type {Map<string, ThreadChoice>} */
    const groups = new Map();
    /** @type {Map<string, ThreadChoice>} */
    const singles = new Map();
    /** @type {(choices: Map<string, ThreadChoice>, name: string, at: number) => void} */
    const add = (choices, name, at) => {
      const choice = choices.get(name) ?? { name, members: new Set(), weight: noWeight() };
      choices.set(name, choice);
      choice.members.add(weights[at + 1]);
      choice.weight.value += weights[at + 3];
      choice.weight.base += weights[at + 5];
    };
    const ownNames = threads.map(({ host, comm, pid, tid }) => `${severalHosts ? `${host} ` : ""}${comm} ${pid ?? ""}/${tid ?? ""}`);
    for (let at = 0; at < weights.length; at += WEIGHT_FIELDS) {
      if (weights[at] !== event) continue;
      add(groups, threads[weights[at + 1]].comm || "[no name]", at);
      if (base === null) add(singles, ownNames[weights[at + 1]], at);
    }
    const names = [...groups.values()].filter(({ members }) => groups.size > 1 && (base !== null || members.size > 1));
    return [names, [...singles.values()]].flatMap((list) => list.sort((a, b) => b.weight.value - a.weight.value));
  }
}

/** Some samples of one event. Shares are parts of them. */
class Slice {
  /** @param {Profile} profile @param {{unit: string, decimals: number}} event @param {Weights} own */
  constructor(profile, { unit, decimals }, own) {
    this.profile = profile;
    this.unit = unit;
    this.decimals = decimals;
    this.own = own;
    this.total = own.totals(profile);
    this.whole = this.total.addTo(0);
    /** Samples that only one profile has are compared with nothing, so they are shown plainly. */
    this.isComparison = this.whole.value > 0 && this.whole.base > 0;
    /** @type {Measure} */
    this.measure = this.whole.value === 0 && this.whole.base > 0 ? "base" : "value";
  }

  /** The weight of the stacks that have one of the functions, each once. @param {Uint8Array} matches */
  matched(matches) {
    const { size, labelOf } = this.profile;
    const covered = this.profile.innermost((node) => matches[labelOf[node].id]);
    const sum = noWeight();
    for (let node = 1; node < size; node++) {
      if (covered[node]) this.own.addTo(node, sum);
    }
    return sum;
  }

  /** Each function's weights, the largest total or change first. Only the outermost of recursive calls adds to its total. */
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
    /** @param {Weight} weight */
    const size = (weight) => (this.isComparison ? Math.abs(this.change(weight)) : this.percent(weight));
    return [...rows.values()].filter((row) => row.label.kind !== "marker").sort((a, b) => size(b.total) - size(a.total));
  }

  /** @param {Weight} weight */
  percent(weight) {
    return (100 * weight[this.measure]) / (this.whole[this.measure] || 1);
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
