// Connects the controls, the mouse, the keyboard and the address to the view, and shows it.

class Page {
  view = new View(new Profile(readJson("data")));
  events = /** @type {HTMLSelectElement} */ (byId("event"));
  threads = /** @type {HTMLSelectElement} */ (byId("thread"));
  flame = new Flame(/** @type {HTMLCanvasElement} */ (byId("flame")), byId("scroller"), this.view);
  /** @type {SortedTable<FunctionSums>} */
  table = new SortedTable(byId("functions"), {
    choose: (row) => this.change(() => this.view.pick(row)),
    open: (row) => {
      this.change(() => this.view.setFocus(row, true));
      focusVisibly(this.flame.canvas);
    },
    sorted: () => this.address.save(),
  });
  /** @type {SearchBox} */
  search = new SearchBox({
    changed: (query) => this.change(() => this.view.search(query)),
    step: (direction) => this.change(() => this.view.step(direction)),
    open: () => this.change(() => this.zoomToMatch()),
    home: this.flame.canvas,
  });
  /** @type {Address} */
  address = new Address({
    describe: () => ({ ...this.view.describe(), q: this.search.query.text, sort: this.table.order, graphOnly: byId("functions").hidden }),
    restore: (fields) => this.change(() => this.restore(fields)),
    steps: ["event", "thread", "inverted", "focus", "within", "zoom"],
  });
  /** What the menus and the table were last filled from. @type {{slice?: Slice, matches?: Uint8Array}} */
  #listed = {};
  #matched = "";
  /** @type {Frame | undefined} */
  #scrolledTo;

  constructor() {
    const { view, events, threads } = this;
    const { data } = view.profile;
    setTitle(data.title);
    events.append(...data.events.map(({ name }) => new Option(name)));
    events.onchange = threads.onchange = () => this.change(() => view.chooseSamples(events.selectedIndex, threads.value));
    byId("base").hidden = data.base === null;
    const buttons = {
      invert: () => view.invert(),
      base: () => view.switchWidths(),
      callers: () => this.switchFocus(true),
      callees: () => this.switchFocus(false),
      list: () => (byId("functions").hidden = !byId("functions").hidden),
      reset: () => view.resetZoom(),
    };
    for (const [id, action] of Object.entries(buttons)) byId(id).onclick = () => this.change(action);
    this.addPointer();
    this.addKeys();
    theme.addEventListener("change", () => this.showLegend());
    new ResizeObserver(() => this.showStatus()).observe(byId("scroller"));
    this.address.restore();
  }

  addPointer() {
    const { canvas, scroller } = this.flame;
    canvas.onmousemove = (event) => this.hover(event);
    canvas.onmouseleave = scroller.onscroll = () => this.hover();
    canvas.onclick = (event) => {
      const frame = this.flame.frameAt(event);
      if (frame) this.change(() => this.view.zoom(frame));
      this.hover(event);
    };
  }

  addKeys() {
    const { view, flame } = this;
    /** The arrows lead into the graph, where Enter then zooms. @param {(from: Frame) => ?Frame | undefined} next */
    const move = (next) => () => {
      this.change(() => view.select(next(view.selected ?? view.zoomed)));
      focusVisibly(flame.canvas);
    };
    bindKeys({
      ArrowUp: move((frame) => frame.parent),
      ArrowDown: move((frame) => flame.below(frame)),
      ArrowLeft: move((frame) => flame.neighbour(frame, -1)),
      ArrowRight: move((frame) => flame.neighbour(frame, 1)),
      Enter: () => this.change(() => view.zoom(view.selected ?? view.zoomed)),
      Backspace: () => this.change(() => (view.zoomed.parent ? view.zoom(view.zoomed.parent) : view.resetZoom())),
      Escape: () => this.change(() => this.backOut()),
      n: () => this.change(() => view.step(1)),
      N: () => this.change(() => view.step(-1)),
      i: () => byId("invert").click(),
      b: () => byId("base").hidden || byId("base").click(),
      c: () => byId("callers").click(),
      C: () => byId("callees").click(),
      f: () => byId("list").click(),
    });
  }

  /** @param {URLSearchParams} fields */
  restore(fields) {
    this.#listed = {};
    this.table.restoreOrder(numbersOf(fields, "sort"));
    byId("functions").hidden = fields.has("graphOnly");
    this.view.restore(fields);
    this.search.set(fields.get("q") ?? "");
  }

  /** Shows the current function's callers or callees or, if that is so already, the whole graph. @param {boolean} callers */
  switchFocus(callers) {
    const { view } = this;
    if (view.current === view.focus && view.isInverted === callers) view.setFocus(undefined, false);
    else view.setFocus(view.current, callers);
  }

  zoomToMatch() {
    const { view } = this;
    if (!view.selected || !view.found?.includes(view.selected)) view.step(1);
    if (view.selected && view.found?.length) view.zoom(view.selected);
  }

  backOut() {
    const { view } = this;
    if (view.isZoomed) return view.resetZoom();
    if (view.focus) return view.setFocus(undefined, false);
    view.pick(undefined);
    this.search.set("");
  }

  /** Changes the view, and shows it. @param {() => unknown} action */
  change(action) {
    const { view, flame } = this;
    action();
    if (this.#listed.slice !== view.slice) this.showMenus();
    if (this.#listed.slice !== view.slice || this.#listed.matches !== view.matches) this.showFunctions();
    this.table.highlight(view.picked);
    this.showButtons();
    this.showLegend();
    this.showStatus();
    this.hover();
    flame.layOut();
    const target = view.selected ?? (view.picked && flame.widest(view.picked.label)) ?? view.zoomed;
    if (target !== this.#scrolledTo) flame.scrollTo(target);
    this.#scrolledTo = target;
    this.address.save();
  }

  showMenus() {
    const { profile, event, threadChoices, threads } = this.view;
    const isComparison = profile.data.base !== null;
    const all = new Set(threadChoices.flatMap(({ members }) => [...members]));
    // A thread is in a choice of its own, and may be in its name's too.
    const whole = threadChoices.reduce((sum, { members, weight }) => sum + (isComparison || members.size === 1 ? weight.value : 0), 0);
    this.events.selectedIndex = event;
    this.threads.replaceChildren(new Option(isComparison ? "All threads" : `All threads (${all.size})`, ""));
    for (const choice of threadChoices) this.threads.add(new Option(describeThreads(choice, whole, isComparison), choice.name, false, choice === threads));
    this.threads.hidden = profile.data.threads.length < 2 || threadChoices.length === 0;
    byId("notes").textContent = describeSamples(this.view);
  }

  showFunctions() {
    const { slice, matches, functions } = this.view;
    this.table.show(columnsOf(slice), functions.filter(({ label }) => matches?.[label.id] ?? true));
    this.#matched = matches ? describeMatches(slice, matches) : "";
    this.#listed = { slice, matches };
  }

  showButtons() {
    const { isInverted, hasBaseWidths, focus, current, isZoomed, tree } = this.view;
    const pressed = { invert: isInverted, base: hasBaseWidths, callers: focus && isInverted, callees: focus && !isInverted, list: !byId("functions").hidden };
    const enabled = { base: tree.slice.isComparison, callers: current, callees: current, reset: isZoomed };
    for (const [id, isPressed] of Object.entries(pressed)) byId(id).ariaPressed = String(Boolean(isPressed));
    for (const [id, isEnabled] of Object.entries(enabled)) byId(id).toggleAttribute("disabled", !isEnabled);
    byId("focus").hidden = !focus;
    byId("focus").textContent = focus ? describeFocus(this.view) : "";
  }

  showLegend() {
    const { isDark } = theme;
    /** @type {(kind: Kind, inline: boolean) => string} */
    const sample = (kind, inline) => labelColour({ name: "main", kind, inline }, isDark);
    const colours = this.view.tree.slice.isComparison
      ? { grown: changeColour(1, isDark), shrunk: changeColour(-1, isDark) }
      : { user: sample("user", false), inlined: sample("user", true), kernel: sample("kernel", false) };
    const entries = Object.entries({ ...colours, match: matchColour(isDark), chosen: pickColour(isDark) });
    byId("legend").replaceChildren(...entries.map(([name, colour]) => element("span", "", swatch(colour), name)));
  }

  showStatus() {
    const { selected, picked, zoomed, slice, tree, matches } = this.view;
    const sums = selected ?? picked ?? zoomed;
    const position = describePosition(this.view);
    const facts = sums === picked ? [...describe(slice, sums), "in all its calls"] : describe(tree.slice, sums);
    byId("name").replaceChildren(...fittedNodes(sums.label.name, byId("name").clientWidth));
    byId("name").title = sums.label.name;
    byId("shares").textContent = [...facts, !matches && position].filter(Boolean).join(" · ");
    this.search.report(this.#matched && [position, this.#matched].filter(Boolean).join(" · "));
  }

  /** @param {MouseEvent} [event] */
  hover(event) {
    const frame = event ? this.flame.frameAt(event) : null;
    this.flame.canvas.style.cursor = frame ? "pointer" : "";
    if (frame !== this.flame.hovered) {
      this.flame.hovered = frame;
      this.flame.draw();
    }
    if (!event || !frame) return hideTip();
    showTip(event, [element("b", "code", frame.label.name), ...describe(frame.tree.slice, frame).map((line) => element("p", "", String(line)))]);
  }
}

new Page();
