// The sortable table of functions.

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {"number" | "name" | "module"} style
 * @property {(row: FunctionSums) => number | string} key What it sorts by.
 * @property {(row: FunctionSums, cell: HTMLElement) => string} text
 */

/** More rows come on request, since a browser lays out thousands slowly. */
const ROWS_AT_ONCE = 60;

/** @param {Slice} slice @returns {Column[]} */
function columnsOf(slice) {
  /** @type {(title: string, key: (row: FunctionSums) => number) => Column} */
  const share = (title, key) => ({
    title,
    style: "number",
    key,
    text(row, cell) {
      cell.classList.add("share");
      cell.style.setProperty("--share", `${key(row)}%`);
      return showPercent(key(row));
    },
  });
  /** @type {(title: string, part: "own" | "total") => Column} */
  const change = (title, part) => ({
    title,
    style: "number",
    key: (row) => slice.change(row[part]),
    text(row, cell) {
      const points = slice.change(row[part]);
      if (Math.abs(points) >= 0.005) cell.classList.add(points > 0 ? "grown" : "shrunk");
      return showChange(points);
    },
  });
  /** @type {(title: string, part: "own" | "total") => Column} */
  const amount = (title, part) => ({
    title: `${title} ${slice.unit === "nanoseconds" ? "time" : slice.unit}`,
    style: "number",
    key: (row) => row[part].value,
    text: (row) => slice.amount(row[part].value),
  });
  const own = share("Self", (row) => slice.percent(row.own));
  const total = share("Total", (row) => slice.percent(row.total));
  const numbers = slice.profile.data.comparison
    ? [change("Self change", "own"), share("Base self", (row) => slice.basePercent(row.own)), own, change("Total change", "total"), total]
    : [own, amount("Self", "own"), total, amount("Total", "total")];
  return [
    ...numbers,
    { title: "Function", style: "name", key: ({ label }) => label.name, text: ({ label }) => label.name + (label.inline ? " (inlined)" : "") },
    { title: "Module", style: "module", key: ({ label }) => fileName(label.module), text: ({ label }) => fileName(label.module) },
  ];
}

class FunctionTable {
  /** @type {FunctionSums[]} */
  #rows = [];
  /** @type {Column[]} */
  #columns = [];
  /** @type {?Uint8Array} */
  #matches = null;
  #sorted = 0;
  #descending = true;
  #shown = ROWS_AT_ONCE;

  /** @param {HTMLElement} panel @param {HTMLElement} more @param {(label: Label) => void} pick */
  constructor(panel, more, pick) {
    this.head = /** @type {HTMLTableSectionElement} */ (panel.querySelector("thead"));
    this.body = /** @type {HTMLTableSectionElement} */ (panel.querySelector("tbody"));
    this.more = more;
    this.pick = pick;
    more.onclick = () => {
      this.#shown *= 4;
      this.#fill();
    };
  }

  /** @param {Slice} slice */
  show(slice) {
    this.#rows = slice.functions();
    this.#columns = columnsOf(slice);
    this.head.replaceChildren();
    const line = this.head.insertRow();
    this.#columns.forEach(({ title, style }, index) => {
      const cell = line.appendChild(document.createElement("th"));
      cell.className = style;
      const button = cell.appendChild(document.createElement("button"));
      button.textContent = title;
      button.onclick = () => {
        this.#descending = index === this.#sorted ? !this.#descending : style === "number";
        this.#sorted = index;
        this.#sort();
      };
    });
    this.#sort();
  }

  /** Lists only the matching functions, or with `null` all. @param {?Uint8Array} matches */
  filter(matches) {
    this.#matches = matches;
    this.#shown = ROWS_AT_ONCE;
    this.#fill();
  }

  #sort() {
    const { key } = this.#columns[this.#sorted];
    const sign = this.#descending ? -1 : 1;
    const keyed = this.#rows.map((row) => ({ row, by: key(row) }));
    keyed.sort((a, b) => (a.by === b.by ? b.row.total.value - a.row.total.value : a.by < b.by ? -sign : sign));
    this.#rows = keyed.map(({ row }) => row);
    [...this.head.rows[0].cells].forEach((cell, index) => {
      cell.ariaSort = index !== this.#sorted ? null : this.#descending ? "descending" : "ascending";
    });
    this.#fill();
  }

  #fill() {
    const rows = this.#rows.filter(({ label }) => this.#matches?.[label.id] ?? true);
    this.body.replaceChildren();
    for (const row of rows.slice(0, this.#shown)) {
      const line = this.body.appendChild(document.createElement("tr"));
      line.tabIndex = 0;
      line.title = `${row.label.name}\n${row.label.module}`;
      line.onclick = () => this.pick(row.label);
      line.onkeydown = (event) => void (event.key === "Enter" && this.pick(row.label));
      for (const column of this.#columns) {
        const cell = line.insertCell();
        cell.className = column.style;
        cell.textContent = column.text(row, cell);
      }
    }
    this.more.hidden = rows.length <= this.#shown;
  }
}
