// The search box, the buttons and the keys.

/** @param {Plot} plot */
function addSearch(plot) {
  const { view } = plot;
  /** @param {1 | -1} direction */
  const step = (direction) => plot.showEvent(view.nextOf(view.matches, direction));
  const open = () => {
    if (view.selectedMatch() < 0) step(1);
    if (view.selectedMatch() >= 0) plot.zoomToSelection();
  };
  const search = new SearchBox({ changed: (query) => view.find(query), step, open, home: plot.canvas, delayMs: 200 });
  view.addEventListener("change", () => {
    const position = view.selectedMatch() + 1;
    const prefix = position > 0 ? `${position.toLocaleString("en-US")} of ` : "";
    search.report(view.matches.length > 0 ? prefix + counted(view.matches.length, "event") : "");
  });
  return search;
}

/** @param {View} view */
function addButtons(view) {
  /** @param {"showsArrows" | "showsWallClock"} setting */
  const toggle = (setting) => () => {
    view[setting] = !view[setting];
    view.announce("look");
  };
  byId("reset").onclick = () => view.show(0, view.model.length);
  byId("arrows").onclick = toggle("showsArrows");
  byId("clock").onclick = toggle("showsWallClock");
  byId("clock").hidden = view.model.about.startUnixSeconds === null;
  byId("markers").onclick = () => {
    const [a, b] = view.markers;
    if (a !== undefined && b !== undefined) view.frame(Math.min(a, b), Math.max(a, b));
  };
  view.addEventListener("change", () => {
    const [a, b] = view.markers;
    byId("markers").hidden = a === undefined || b === undefined;
    byId("markers").textContent = `A to B: ${duration((b ?? 0) - (a ?? 0))}`;
    byId("arrows").ariaPressed = String(view.showsArrows);
    byId("clock").ariaPressed = String(view.showsWallClock);
  });
}

/**
 * @param {Lists} lists
 * @param {Pointer} pointer
 * @param {SearchBox} search
 */
function addKeys(lists, pointer, search) {
  const { view, plot } = lists;
  /** @param {number} factor */
  const zoom = (factor) => {
    const isInView = (/** @type {number | undefined} */ time) => time !== undefined && time >= view.start && time <= view.end;
    view.zoom(factor, [pointer.time(), view.selectedTime()].find(isInView) ?? (view.start + view.end) / 2);
  };
  /** @param {number} marker */
  const mark = (marker) => view.setMarkers(view.markers.map((time, index) => (index === marker ? (pointer.time() ?? view.selectedTime()) : time)));
  const backOut = () => {
    if (!view.pin && [view.selectedTime(), ...view.markers].every((time) => time === undefined)) return search.set("");
    view.pin = undefined;
    view.layOut();
    view.setMarkers([undefined, undefined]);
    view.select({});
  };
  bindKeys({
    "w W + =": () => zoom(1 / 1.5),
    "s S - _": () => zoom(1.5),
    "a A ArrowLeft": () => view.pan((view.start - view.end) / 8),
    "d D ArrowRight": () => view.pan((view.end - view.start) / 8),
    "0 Home": () => byId("reset").click(),
    ArrowDown: () => plot.showEvent(view.nextOf(view.events, 1)),
    ArrowUp: () => plot.showEvent(view.nextOf(view.events, -1)),
    n: () => search.page.step(1),
    N: () => search.page.step(-1),
    l: () => lists.step("waits", 1),
    L: () => lists.step("waits", -1),
    h: () => lists.step("hits", 1),
    H: () => lists.step("hits", -1),
    1: () => mark(0),
    2: () => mark(1),
    "z Z": () => byId("markers").click(),
    "o O": () => byId("isolate")?.click(),
    "c C": () => byId("clock").hidden || byId("clock").click(),
    Enter: () => plot.zoomToSelection(),
    Escape: backOut,
  });
}
