// A table of any length. Only the lines in sight exist.

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {number} [width] In pixels. The one column without it takes the rest.
 * @property {string} [style] A class: `number`, `code`, `faint`, or `name` for a function's name.
 * @property {() => void} [sort] Makes the title a button.
 * @property {"ascending" | "descending"} [order]
 *
 * @typedef {Node | string | (Node | string)[]} Cell
 *
 * @typedef {object} Listing
 * @property {Column[]} columns
 * @property {number} count
 * @property {(index: number) => Cell[]} cells
 * @property {number} chosen The highlighted line, or -1.
 * @property {(index: number) => void} choose A click, or an arrow key.
 * @property {(index: number) => void} [open] Enter.
 */

const LINE_HEIGHT = 22;
const CELL_PADDING = 12;
/** In a window that leaves less for the column without a width, the table scrolls sideways. */
const LEAST_REST = 160;
/** Browsers cannot scroll an element that is much taller. */
const TALLEST = 8e6;

class Table {
  /** @type {Listing} */
  #listing = { columns: [], count: 0, cells: () => [], chosen: -1, choose() {} };
  #head = element("thead", "");
  #body = element("tbody", "");
  #table = element("table", "", this.#head, this.#body);
  #extent = element("div", "", this.#table);
  /** The first line in sight. In a very long table, the scroll position is too coarse to tell it. */
  #first = 0;
  #scrollTop = 0;

  /** @param {HTMLElement} box empty, and given its height by the page's style */
  constructor(box) {
    this.box = box;
    box.classList.add("table");
    box.tabIndex = 0;
    box.append(this.#extent);
    box.onscroll = () => this.#draw();
    box.addEventListener("keydown", (event) => event.target === box && this.#press(event));
    this.#body.onclick = ({ target }) => {
      const row = /** @type {Element} */ (target).closest("tr");
      // A drag that selects text ends with a click too.
      if (row && getSelection()?.type !== "Range") this.#listing.choose(this.#first + row.sectionRowIndex);
    };
    new ResizeObserver(() => this.#draw()).observe(box);
  }

  /** @param {Listing} listing @param {boolean} [seeks] whether to scroll to the chosen line, or else to the top */
  show(listing, seeks = false) {
    this.#listing = listing;
    this.#draw(seeks);
  }

  get #room() {
    return Math.max(Math.floor(this.box.clientHeight / LINE_HEIGHT) - 1, 1);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { count, chosen, choose, open } = this.#listing;
    const shift = { ArrowDown: 1, ArrowUp: -1, PageDown: this.#room, PageUp: -this.#room, Home: -count, End: count }[event.key];
    if (count === 0 || (shift === undefined && event.key !== "Enter")) return;
    event.preventDefault();
    if (shift === undefined) return chosen < 0 ? choose(this.#first) : (open ?? choose)(chosen);
    const from = chosen < 0 ? this.#first - Math.sign(shift) : chosen;
    const index = Math.min(Math.max(from + shift, 0), count - 1);
    // Keys can come faster than the page draws.
    this.show({ ...this.#listing, chosen: index }, true);
    choose(index);
  }

  /** @param {boolean} seeks */
  #scroll(seeks) {
    const { box } = this;
    const { count, chosen } = this.#listing;
    const spare = Math.max(count - this.#room, 0);
    const stride = Math.min(LINE_HEIGHT, TALLEST / Math.max(spare, 1));
    this.#extent.style.height = `${box.clientHeight + spare * stride}px`;
    if (box.scrollTop !== this.#scrollTop) this.#first = Math.round(box.scrollTop / stride);
    if (seeks && (chosen < this.#first || chosen >= this.#first + this.#room)) {
      this.#first = Math.max(chosen - (this.#room >> 1), 0);
      box.scrollTop = this.#first * stride;
    }
    this.#first = Math.min(this.#first, spare);
    this.#scrollTop = box.scrollTop;
  }

  #draw(seeks = false) {
    const { columns, count, cells, chosen } = this.#listing;
    const fixed = columns.reduce((sum, { width }) => sum + (width ?? 0), 0);
    this.#table.style.minWidth = `${fixed + LEAST_REST}px`;
    this.#scroll(seeks);
    const rest = Math.max(this.box.clientWidth - fixed, LEAST_REST);
    this.#drawHead();
    const shown = Math.min(this.#room, count - this.#first);
    while (this.#body.rows.length > shown) this.#body.deleteRow(-1);
    for (let offset = 0; offset < shown; offset++) {
      const row = this.#body.rows[offset] ?? this.#body.insertRow();
      fillRow(row, cells(this.#first + offset).map((cell, index) => tableCell(cell, columns[index], rest)));
      row.ariaSelected = String(this.#first + offset === chosen);
    }
  }

  #drawHead() {
    const { columns } = this.#listing;
    const row = this.#head.rows[0] ?? this.#head.insertRow();
    for (const cell of row.cells) cell.removeAttribute("aria-sort");
    fillRow(row, columns.map(({ title, width, style, sort }) => {
      const cell = element("th", style === "number" ? style : "", sort ? element("button", "", title) : title);
      if (width) cell.style.width = `${width}px`;
      return cell;
    }));
    columns.forEach(({ sort, order }, index) => Object.assign(row.cells[index], { onclick: sort ?? null, ariaSort: order ?? null }));
  }
}

/** @param {Cell} content @param {Column} column @param {number} rest */
function tableCell(content, { style = "", width }, rest) {
  const isName = style === "name" && typeof content === "string";
  const cell = element("td", style, ...(isName ? fittedNodes(content, (width ?? rest) - CELL_PADDING - 2) : [content].flat()));
  if (style !== "number") cell.title = cell.textContent ?? "";
  return cell;
}

/**
 * Cells that stay the same are left alone, so that they keep the focus and the selected text.
 * @param {HTMLTableRowElement} row
 * @param {HTMLElement[]} cells
 */
function fillRow(row, cells) {
  const isSame = row.cells.length === cells.length && cells.every((cell, index) => cell.outerHTML === row.cells[index].outerHTML);
  if (!isSame) row.replaceChildren(...cells);
}
