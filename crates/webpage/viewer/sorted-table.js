// A table of rows that a click on a column's title sorts.

/**
 * @template Row
 * @typedef {Column & {key: (row: Row) => number | string, cell: (row: Row) => Cell}} SortedColumn
 *   Its `key` is what it sorts by. A `number` column starts with the largest.
 */

/** @template Row */
class SortedTable {
  /** @type {SortedColumn<Row>[]} */
  #columns = [];
  /** In the order shown. Equal ones keep the order in which they were given. @type {Row[]} */
  rows = [];
  /** @type {Row[]} */
  #given = [];
  /** @type {Row | undefined} */
  #chosen;
  /** The position of the column that sorts. */
  column = 0;
  isReversed = false;

  /**
   * @param {HTMLElement} box as for `Table`
   * @param {{choose: (row: Row) => void, open?: (row: Row) => void, sorted: () => void}} page
   */
  constructor(box, page) {
    this.table = new Table(box);
    this.page = page;
  }

  /** The order, as a field of the address. */
  get order() {
    return this.column === 0 && !this.isReversed ? "" : `${this.column}.${Number(this.isReversed)}`;
  }

  /** Takes effect with the next `show`. @param {number[]} numbers those of `order` */
  restoreOrder([column = 0, isReversed = 0]) {
    this.column = column;
    this.isReversed = isReversed === 1;
  }

  /** @param {SortedColumn<Row>[]} columns @param {Row[]} rows */
  show(columns, rows) {
    this.#columns = columns;
    this.#given = rows;
    if (this.column >= columns.length) this.column = 0;
    const { key } = columns[this.column];
    const sign = this.#isDescending ? -1 : 1;
    const keyed = rows.map((row) => ({ row, by: key(row) }));
    keyed.sort((a, b) => (a.by === b.by ? 0 : a.by < b.by ? -sign : sign));
    this.rows = keyed.map(({ row }) => row);
    this.#draw(-1, true);
    this.#draw(this.#chosenLine, false);
  }

  /** Highlights a row, and scrolls to it. @param {Row | undefined} row */
  highlight(row) {
    if (row === this.#chosen) return;
    this.#chosen = row;
    this.#draw(this.#chosenLine, this.#chosenLine >= 0);
  }

  get #chosenLine() {
    return this.#chosen === undefined ? -1 : this.rows.indexOf(this.#chosen);
  }

  get #isDescending() {
    return (this.#columns[this.column].style === "number") !== this.isReversed;
  }

  /** @param {number} column */
  #sortBy(column) {
    this.isReversed = column === this.column && !this.isReversed;
    this.column = column;
    this.show(this.#columns, this.#given);
    this.page.sorted();
  }

  /** @param {number} chosen @param {boolean} seeks */
  #draw(chosen, seeks) {
    const { rows, page } = this;
    /** @type {Column[]} */
    const columns = this.#columns.map((column, index) => ({
      ...column,
      sort: () => this.#sortBy(index),
      order: index !== this.column ? undefined : this.#isDescending ? "descending" : "ascending",
    }));
    this.table.show({
      columns,
      chosen,
      count: rows.length,
      cells: (index) => this.#columns.map(({ cell }) => cell(rows[index])),
      choose: (index) => page.choose(rows[index]),
      open: (index) => (page.open ?? page.choose)(rows[index]),
    }, seeks);
  }
}
