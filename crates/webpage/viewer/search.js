// The search box, and what a query means.

/**
 * @typedef {object} Query
 * @property {string} text
 * @property {((text: string) => boolean) | undefined} test None if the query is empty or broken.
 * @property {string} error Why it is broken.
 * @property {boolean} isPattern
 */

/**
 * Plain text matches in any case. A `/pattern/` is a regular expression, and may have flags.
 * @param {string} typed
 * @returns {Query}
 */
function parseQuery(typed) {
  const text = typed.trim();
  const [, source, flags] = /^\/(.+)\/([gimsu]*)$/.exec(text) ?? [];
  if (source === undefined) {
    const lower = text.toLowerCase();
    return { text, test: text ? (other) => other.toLowerCase().includes(lower) : undefined, error: "", isPattern: false };
  }
  try {
    // With `g`, each test would begin where the last one ended.
    const pattern = new RegExp(source, flags.replace("g", ""));
    return { text, test: (other) => pattern.test(other), error: "", isPattern: true };
  } catch (error) {
    const reason = String(error).split(": ").at(-1)?.toLowerCase();
    return { text, test: undefined, error: `not a regular expression: ${reason}`, isPattern: true };
  }
}

class SearchBox {
  #input = /** @type {HTMLInputElement} */ (byId("search"));
  #typing = 0;
  query = parseQuery("");

  /**
   * @param {object} page
   * @param {(query: Query) => void} page.changed
   * @param {(direction: 1 | -1) => void} page.step Enter, and Shift+Enter
   * @param {() => void} [page.open] Ctrl+Enter
   * @param {HTMLElement} page.home gets the focus after Escape
   * @param {number} [page.delayMs] for a search that is too slow to follow each letter
   */
  constructor(page) {
    this.page = page;
    this.#input.oninput = () => {
      clearTimeout(this.#typing);
      if (page.delayMs) this.#typing = setTimeout(() => this.#read(), page.delayMs);
      else this.#read();
    };
    this.#input.onkeydown = (event) => {
      if (event.key === "Escape") {
        this.set("");
        focusVisibly(page.home);
      } else if (event.key === "Enter") {
        this.#read();
        if (event.ctrlKey || event.metaKey) page.open?.();
        else page.step(event.shiftKey ? -1 : 1);
      } else {
        return;
      }
      event.preventDefault();
    };
  }

  /** @param {string} text */
  set(text) {
    this.#input.value = text;
    this.#read();
  }

  #read() {
    if (this.#input.value.trim() === this.query.text) return;
    this.query = parseQuery(this.#input.value);
    this.#input.ariaInvalid = String(this.query.error !== "");
    this.page.changed(this.query);
  }

  /** Says what was found, or why nothing was. @param {string} found empty if nothing was */
  report(found) {
    const { text, error, isPattern } = this.query;
    let nothing = "no match";
    if (!isPattern && /^[/^]|[$|*\\]/.test(text)) nothing += " as text; a pattern is /…/ or /…/i";
    if (isPattern && !/i\w*$/.test(text)) nothing += "; /…/i ignores case";
    byId("matched").textContent = text && (error || found || nothing);
  }
}
