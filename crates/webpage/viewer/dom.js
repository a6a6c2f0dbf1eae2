// Elements, the tooltip and keys.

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

/** One of the page's blocks of data. @param {string} id */
function readJson(id) {
  return JSON.parse(byId(id).textContent ?? "");
}

/** Names the tab, and the page in its `h1`. @param {string} title */
function setTitle(title) {
  document.title = `${visible(title)} · perfwhen`;
  Object.assign(document.querySelector("h1") ?? {}, { textContent: visible(title), title: visible(title) });
}

/** For a key that moves the focus. Firefox would not show that, if the mouse moved it last. @param {HTMLElement} target */
function focusVisibly(target) {
  target.focus(/** @type {FocusOptions} */ ({ focusVisible: true }));
}

/** @param {string} color */
function swatch(color) {
  const made = element("i", "swatch");
  made.style.background = color;
  return made;
}

/**
 * @param {{clientX: number, clientY: number}} pointer
 * @param {(Node | string)[]} parts none hides it
 */
function showTip({ clientX, clientY }, parts) {
  const tip = byId("tip");
  tip.hidden = parts.length === 0;
  tip.replaceChildren(...parts);
  const x = Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8);
  const fitsBelow = clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.translate = `${x}px ${fitsBelow ? clientY + 18 : Math.max(clientY - tip.offsetHeight - 8, 0)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

/**
 * Acts on the keys that no control wants. `/`, `?` and `t` do the same on every page.
 * @param {Record<string, () => unknown>} actions by the names of their keys, with spaces between
 */
function bindKeys(actions) {
  const bindings = Object.entries({
    "/": () => /** @type {HTMLInputElement} */ (byId("search")).select(),
    "?": () => byId("keys").click(),
    "t T": () => byId("theme").click(),
    ...actions,
  });
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    const action = bindings.find(([keys]) => keys.split(" ").includes(key))?.[1];
    const controls = key === "Enter" ? "input, select, button, a" : "input, select";
    const isForControl = (target instanceof Element && target.matches(controls)) || document.querySelector(":popover-open");
    if (!action || isForControl || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
