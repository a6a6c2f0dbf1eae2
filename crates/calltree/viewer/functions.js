// The columns of the table of functions.

/** @param {Slice} slice @returns {SortedColumn<FunctionSums>[]} */
function columnsOf(slice) {
  /** @type {(title: string, key: (row: FunctionSums) => number) => SortedColumn<FunctionSums>} */
  const share = (title, key) => ({
    title,
    width: 84,
    style: "number",
    key,
    cell(row) {
      const bar = element("div", "share", showPercent(key(row)));
      bar.style.setProperty("--share", `${key(row)}%`);
      return bar;
    },
  });
  /** @type {(title: string, part: "own" | "total") => SortedColumn<FunctionSums>} */
  const change = (title, part) => ({
    title,
    width: 114,
    style: "number",
    key: (row) => Math.abs(slice.change(row[part])),
    cell(row) {
      const points = slice.change(row[part]);
      return element("span", Math.abs(points) < 0.005 ? "" : points > 0 ? "grown" : "shrunk", showChange(points));
    },
  });
  /** @type {(title: string, part: "own" | "total") => SortedColumn<FunctionSums>} */
  const amount = (title, part) => ({
    title: `${title} ${slice.unit === "nanoseconds" ? "time" : slice.unit}`,
    width: Math.max(104, 8 * slice.amount(slice.whole[slice.measure]).length + CELL_PADDING),
    style: "number",
    key: (row) => row[part][slice.measure],
    cell: (row) => slice.amount(row[part][slice.measure]),
  });
  const own = share("Self", (row) => slice.percent(row.own));
  const total = share("Total", (row) => slice.percent(row.total));
  const numbers = slice.isComparison
    ? [change("Self change", "own"), share("Base self", (row) => slice.basePercent(row.own)), own, change("Total change", "total"), total]
    : [own, amount("Self", "own"), total, amount("Total", "total")];
  /** @param {FunctionSums} row */
  const module = ({ label }) => fileName(label.module);
  return [
    ...numbers,
    { title: "Function", style: "name", key: ({ label }) => label.name, cell: ({ label }) => label.name + (label.inline ? " (inlined)" : "") },
    { title: "Module", width: 140, style: "faint", key: module, cell: module },
  ];
}
