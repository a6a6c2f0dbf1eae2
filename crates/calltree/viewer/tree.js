// The frames of a flame graph: callees from the outermost function down, or callers from the innermost.

/** @typedef {number[]} Path The indices of the labels from a tree's root to a frame. */

/** An inverted tree can be far larger than the profile, so a search lists only this many frames. */
const MOST_MATCHES = 1000;

/** Its children are made when they are first asked for. */
class Frame {
  /** @type {?Frame[]} */
  #children = null;
  /** The nodes that it merges; or, inverted, pairs of a leaf and its next caller. @type {number[]} */
  sources = [];
  total = noWeight();
  own = noWeight();

  /** @param {Tree} tree @param {?Frame} parent @param {Label} label */
  constructor(tree, parent, label) {
    this.tree = tree;
    this.parent = parent;
    this.label = label;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** In order of name. @returns {Frame[]} */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<Label, Frame>} */
    const frames = new Map();
    /** @param {number} node */
    const frameOf = (node) => {
      const label = this.tree.slice.profile.labelOf[node];
      let frame = frames.get(label);
      if (!frame) frames.set(label, (frame = new Frame(this.tree, this, label)));
      return frame;
    };
    if (this.tree.isInverted) this.#addCallers(frameOf);
    else this.#addCallees(frameOf);
    // The children have all that they need of them.
    this.sources = [];
    return (this.#children = [...frames.values()].sort((a, b) => (a.label.name < b.label.name ? -1 : Number(a.label.name > b.label.name))));
  }

  /** @param {(node: number) => Frame} frameOf */
  #addCallees(frameOf) {
    const { slice, own, total } = this.tree;
    const { firstChild, nextSibling } = slice.profile;
    for (const node of this.sources) {
      for (let child = firstChild[node]; child !== 0; child = nextSibling[child]) {
        if (!total.has(child)) continue;
        const frame = frameOf(child);
        frame.sources.push(child);
        total.addTo(child, frame.total);
        own.addTo(child, frame.own);
      }
    }
  }

  /** @param {(node: number) => Frame} frameOf */
  #addCallers(frameOf) {
    const { slice, own } = this.tree;
    for (let at = 0; at < this.sources.length; at += 2) {
      const leaf = this.sources[at];
      const node = this.sources[at + 1];
      if (node === 0) continue;
      const frame = frameOf(node);
      frame.sources.push(leaf, slice.profile.parent[node]);
      own.addTo(leaf, frame.total);
      if (leaf === node) own.addTo(leaf, frame.own);
    }
  }

  /** Whether a frame below it may be wanted. @param {Uint8Array} leads from `Tree` */
  leadsOn(leads) {
    const { isInverted } = this.tree;
    return this.#children !== null || this.sources.some((node, at) => (!isInverted || at % 2 === 1) && leads[node]);
  }

  /** From the root down to it. */
  get lineage() {
    const frames = [];
    for (let /** @type {?Frame} */ frame = this; frame; frame = frame.parent) frames.push(frame);
    return frames.reverse();
  }

  /** @returns {Path} */
  get path() {
    return this.lineage.slice(1).map(({ label }) => label.index);
  }
}

class Tree {
  /**
   * @param {Slice} slice What shares are parts of.
   * @param {Weights} own Those of its samples that are drawn.
   * @param {boolean} isInverted
   * @param {Label} label The root's.
   */
  constructor(slice, own, isInverted, label) {
    this.slice = slice;
    this.own = own;
    this.total = own === slice.own ? slice.total : own.totals(slice.profile);
    this.isInverted = isInverted;
    this.root = new Frame(this, null, label);
    this.total.addTo(0, this.root.total);
  }

  /**
   * The tree of the samples that a zoom of the opposite tree holds, or of all.
   * @param {Slice} slice
   * @param {boolean} isInverted
   * @param {Path} opposite
   */
  static within(slice, isInverted, opposite) {
    const { profile } = slice;
    let { own } = slice;
    let label = profile.labelOf[0];
    if (opposite.length > 0) {
      own = own.filter(isInverted ? startsWith(profile, opposite) : endsWith(profile, opposite));
      const names = opposite.map((index) => profile.labels[index]?.name);
      label = { ...label, name: isInverted ? `all under ${names.at(-1)}` : `all that end in ${names.reverse().join(" → ")}` };
    }
    const tree = new Tree(slice, own, isInverted, label);
    if (!isInverted) tree.root.sources.push(0);
    for (let node = 1; isInverted && node < profile.size; node++) {
      if (own.has(node)) tree.root.sources.push(node, node);
    }
    return tree;
  }

  /**
   * All the callers of a function, or all its callees, with shares of its total. Under recursion,
   * callers start at its innermost call, as those of `report --callers -S` do, and callees at its outermost.
   * @param {Slice} all
   * @param {boolean} isInverted
   * @param {FunctionSums} sums
   */
  static around(all, isInverted, { label, own }) {
    const { profile } = all;
    const calls = profile.innermost((node) => profile.labelOf[node].id === label.id);
    const slice = new Slice(profile, all, all.own.filter((node) => calls[node]));
    const tree = new Tree(slice, slice.own, isInverted, label);
    tree.root.own = own;
    for (let node = 1; node < profile.size; node++) {
      if (isInverted && slice.own.has(node)) tree.root.sources.push(node, profile.parent[calls[node]]);
      if (!isInverted && calls[node] === node && !calls[profile.parent[node]]) tree.root.sources.push(node);
    }
    return tree;
  }

  /** The frame at the end of as much of `path` as this tree has. @param {Path} path */
  follow(path) {
    let frame = this.root;
    for (const index of path) {
      const child = frame.children.find(({ label }) => label.index === index);
      if (!child) break;
      frame = child;
    }
    return frame;
  }

  /** The frames of some functions, however narrow, the widest first. @param {Uint8Array} wanted @param {Measure} measure */
  find(wanted, measure) {
    const leads = this.#leads(wanted);
    const found = [];
    // The widest is last.
    const pending = [this.root];
    for (let frame; found.length < MOST_MATCHES && (frame = pending.pop()); ) {
      if (wanted[frame.label.id]) found.push(frame);
      if (!frame.leadsOn(leads)) continue;
      for (const child of frame.children) {
        const place = firstWhere(0, pending.length, (index) => pending[index].total[measure] > child.total[measure]);
        if (wanted[child.label.id] || child.leadsOn(leads)) pending.splice(place, 0, child);
      }
    }
    return found;
  }

  /** For each node, whether it is wanted or one further on in this tree's direction is. @param {Uint8Array} wanted */
  #leads(wanted) {
    const { size, parent, labelOf } = this.slice.profile;
    const leads = Uint8Array.from(labelOf, ({ id }) => wanted[id]);
    if (this.isInverted) for (let node = 1; node < size; node++) leads[node] |= leads[parent[node]];
    else for (let node = size - 1; node > 0; node--) leads[parent[node]] |= leads[node];
    return leads;
  }
}

/** A test for the nodes whose stacks have these outermost frames. @param {Profile} profile @param {Path} path */
function startsWith({ size, parent, labelOf }, path) {
  // How many frames agree, or -1.
  const agreed = new Int32Array(size);
  for (let node = 1; node < size; node++) {
    const above = agreed[parent[node]];
    agreed[node] = above === path.length ? above : labelOf[node].index === path[above] ? above + 1 : -1;
  }
  return (/** @type {number} */ node) => agreed[node] === path.length;
}

/** The same for the innermost frames. @param {Profile} profile @param {Path} path */
function endsWith({ parent, labelOf }, path) {
  return (/** @type {number} */ node) => {
    for (const index of path) {
      if (labelOf[node].index !== index) return false;
      node = parent[node];
    }
    return true;
  };
}
