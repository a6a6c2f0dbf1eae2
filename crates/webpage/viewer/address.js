// Keeps the view in the address, so that a reload, a link and Back all show it again.

/** @typedef {Record<string, string | number | boolean | undefined>} ViewFields Those that are empty, false or undefined are left out. */

/** Browsers refuse a page that rewrites its address very often. */
const REWRITE_MS = 100;
/** A longer pause ends a gesture. */
const GESTURE_MS = 500;

class Address {
  /** What the address says, or soon will. */
  #fields = new URLSearchParams();
  #rewriting = 0;
  #gestureEnd = 0;
  #isDue = false;
  #isRestoring = false;

  /**
   * @param {object} page
   * @param {() => ViewFields} page.describe
   * @param {(fields: URLSearchParams) => void} page.restore must take any fields, and none
   * @param {string[]} page.steps the fields whose changes Back undoes
   */
  constructor(page) {
    this.page = page;
    addEventListener("hashchange", () => this.restore());
    theme.addEventListener("change", () => this.save());
  }

  /** Shows the view that the address holds. */
  restore() {
    clearTimeout(this.#rewriting);
    this.#rewriting = this.#gestureEnd = 0;
    const fields = new URLSearchParams(location.hash.slice(1));
    this.#isRestoring = true;
    try {
      theme.choose(fields.get("theme") ?? "");
      this.page.restore(fields);
    } finally {
      this.#isRestoring = false;
    }
    this.#fields = this.#describe();
  }

  /**
   * Notes that the view may have changed. All changes of one action make one step.
   * @param {boolean} [isGesture] whether it belongs with those just before, as the turns of a wheel do
   */
  save(isGesture = false) {
    if (this.#isRestoring || this.#isDue) return;
    this.#isDue = true;
    queueMicrotask(() => {
      this.#isDue = false;
      this.#write(this.#describe(), isGesture);
    });
  }

  #describe() {
    /** @type {ViewFields} */
    const fields = { ...this.page.describe(), theme: theme.choice };
    const stated = Object.entries(fields).filter(([, value]) => value !== undefined && value !== "" && value !== false);
    return new URLSearchParams(stated.map(([name, value]) => [name, value === true ? "1" : String(value)]));
  }

  /** @param {URLSearchParams} fields @param {boolean} isGesture */
  #write(fields, isGesture) {
    if (String(fields) === String(this.#fields)) return;
    const isStep = this.page.steps.some((name) => fields.get(name) !== this.#fields.get(name));
    if (isStep && !(isGesture && performance.now() < this.#gestureEnd)) {
      if (this.#rewriting) this.#rewrite();
      history.pushState(null, "", `#${fields}`);
    } else {
      this.#rewriting ||= setTimeout(() => this.#rewrite(), REWRITE_MS);
    }
    if (isStep) this.#gestureEnd = isGesture ? performance.now() + GESTURE_MS : 0;
    this.#fields = fields;
  }

  #rewrite() {
    clearTimeout(this.#rewriting);
    this.#rewriting = 0;
    history.replaceState(null, "", `#${this.#fields}`);
  }
}

/**
 * The whole numbers of a field such as `3.14.15`. It has none if it is missing or malformed.
 * @param {URLSearchParams} fields
 * @param {string} name
 */
function numbersOf(fields, name) {
  const text = fields.get(name) ?? "";
  return /^\d+(\.\d+)*$/.test(text) ? text.split(".").map(Number) : [];
}
