// What is looked at. Everything on the page, and its address, follows from this.

/** A match that is a smaller part of the zoomed frame is too narrow to be seen. */
const LEAST_MATCH = 0.01;

class View {
  event = 0;
  /** @type {ThreadChoice[]} */
  threadChoices = [];
  /** @type {ThreadChoice | undefined} */
  threads;
  /** @type {FunctionSums[]} */
  functions = [];
  isInverted = false;
  hasBaseWidths = false;
  /** The function whose callers or callees are shown. @type {FunctionSums | undefined} */
  focus;
  /** The zoom from before the graph was last inverted. @type {Path} */
  opposite = [];
  /** Where the keyboard is, unless a function is picked. @type {Frame | undefined} */
  selected;
  /** The function chosen in the table. @type {FunctionSums | undefined} */
  picked;
  /** By function, whether the search finds it. @type {Uint8Array | undefined} */
  matches;
  /** The frames that stepping goes through, once it has begun. @type {Frame[] | undefined} */
  found;

  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.slice = this.#takeSamples(0, "");
    this.tree = Tree.within(this.slice, false, []);
    this.zoomed = this.tree.root;
  }

  /** What widths stand for. @returns {Measure} */
  get measure() {
    return this.hasBaseWidths && this.tree.slice.isComparison ? "base" : this.tree.slice.measure;
  }

  /** The function that is picked, selected or in focus. */
  get current() {
    return this.picked ?? this.#sumsOf(this.selected?.label.id) ?? this.focus;
  }

  get isZoomed() {
    return this.zoomed !== this.tree.root || this.opposite.length > 0;
  }

  /** @param {number | undefined} id */
  #sumsOf(id) {
    return this.functions.find(({ label }) => label.id === id);
  }

  /** @param {number} event @param {string} threads The name of a choice. */
  #takeSamples(event, threads) {
    this.event = event < this.profile.data.events.length ? event : 0;
    this.threadChoices = this.profile.threadChoices(this.event);
    this.threads = this.threadChoices.find(({ name }) => name === threads);
    const slice = this.profile.slice(this.event, this.threads?.members);
    this.functions = slice.functions();
    return slice;
  }

  /** @param {Path} zoom */
  #buildTree(zoom) {
    const { slice, isInverted, focus, opposite } = this;
    this.tree = focus ? Tree.around(slice, isInverted, focus) : Tree.within(slice, isInverted, opposite);
    this.zoomed = this.tree.follow(zoom);
    this.selected = this.picked ? undefined : this.zoomed;
    this.found = undefined;
  }

  /** Keeps as much of the view as the other samples have. @param {number} event @param {string} threads */
  chooseSamples(event, threads) {
    this.slice = this.#takeSamples(event, threads);
    this.focus = this.#sumsOf(this.focus?.label.id);
    this.picked = this.#sumsOf(this.picked?.label.id);
    this.opposite = [];
    this.#buildTree(this.zoomed.path);
  }

  /** The samples that had the whole width keep it. */
  invert() {
    const zoom = this.opposite;
    this.opposite = this.focus ? [] : this.zoomed.path;
    this.isInverted = !this.isInverted;
    this.#buildTree(zoom);
  }

  switchWidths() {
    this.hasBaseWidths = !this.hasBaseWidths;
    this.found = undefined;
  }

  /** Shows a function's callers or callees, or with none the whole graph. @param {FunctionSums | undefined} focus @param {boolean} callers */
  setFocus(focus, callers) {
    this.focus = focus;
    this.isInverted = callers;
    this.opposite = [];
    this.#buildTree([]);
  }

  /** @param {Frame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.select(frame);
  }

  resetZoom() {
    this.opposite = [];
    this.#buildTree([]);
  }

  /** @param {?Frame | undefined} frame */
  select(frame) {
    if (!frame) return;
    if (this.picked && this.picked.label.id !== frame.label.id) this.pick(undefined);
    this.selected = frame;
  }

  /** @param {FunctionSums | undefined} picked */
  pick(picked) {
    this.picked = picked;
    this.selected = picked ? undefined : this.zoomed;
    this.found = undefined;
  }

  /** @param {Query} query */
  search({ test }) {
    this.matches = test && this.#functionsWhere(({ name }) => test(name));
    this.found = undefined;
  }

  /** @param {(label: Label) => boolean} test */
  #functionsWhere(test) {
    const passes = new Uint8Array(this.profile.functionCount);
    for (const label of this.profile.labels) passes[label.id] = Number(test(label));
    return passes;
  }

  /** Selects the next frame of the search, or else of the picked function, and zooms until it shows. @param {number} direction */
  step(direction) {
    const { picked, measure } = this;
    const wanted = this.matches ?? (picked && this.#functionsWhere(({ id }) => id === picked.label.id));
    if (!wanted) return;
    const found = this.found ?? this.tree.find(wanted, measure);
    const at = this.selected ? found.indexOf(this.selected) : -1;
    const frame = found.at(at < 0 ? Math.min(direction, 0) : (at + direction) % found.length);
    this.select(frame);
    this.found = found;
    if (!frame) return;
    const { lineage } = frame;
    /** @param {Frame} zoomed */
    const showsIt = (zoomed) => frame.total[measure] >= LEAST_MATCH * zoomed.total[measure];
    const isDrawn = lineage.includes(this.zoomed) ? showsIt(this.zoomed) : this.zoomed.lineage.includes(frame);
    if (!isDrawn) this.zoomed = lineage.find(showsIt) ?? frame;
  }

  /** @returns {ViewFields} */
  describe() {
    return {
      event: this.event || undefined,
      thread: this.threads?.name,
      inverted: this.isInverted,
      base: this.hasBaseWidths,
      focus: this.focus?.label.id,
      within: this.opposite.join("."),
      zoom: this.zoomed.path.join("."),
      frame: this.selected !== this.zoomed && this.selected && [this.selected.depth, ...this.selected.path].join("."),
      function: this.picked?.label.id,
    };
  }

  /** @param {URLSearchParams} fields */
  restore(fields) {
    const [event = 0] = numbersOf(fields, "event");
    const threads = fields.get("thread") ?? "";
    if (event !== this.event || threads !== (this.threads?.name ?? "")) this.slice = this.#takeSamples(event, threads);
    this.isInverted = fields.has("inverted");
    this.hasBaseWidths = fields.has("base");
    this.focus = this.#sumsOf(numbersOf(fields, "focus")[0]);
    this.picked = this.#sumsOf(numbersOf(fields, "function")[0]);
    this.opposite = numbersOf(fields, "within").filter((index) => index < this.profile.labels.length);
    this.#buildTree(numbersOf(fields, "zoom"));
    // The depth comes first, since the root's path is empty.
    if (fields.has("frame")) this.selected = this.tree.follow(numbersOf(fields, "frame").slice(1));
  }
}
