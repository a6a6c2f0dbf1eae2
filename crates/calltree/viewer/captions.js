// What the page says about the view, in words.

/** A time, or a count with its noun. @param {Slice} slice @param {number} value */
const withUnit = (slice, value) => slice.amount(value) + (["events", "samples"].includes(slice.unit) ? ` ${slice.unit}` : "");

/** The lines that describe a frame or a function, after its name. @param {Slice} slice @param {FunctionSums} sums */
function describe(slice, { label, total, own }) {
  /** @param {Weight} weight */
  const share = (weight) => {
    const change = `${showChange(slice.change(weight))} from ${showPercent(slice.basePercent(weight))}`;
    return `${showPercent(slice.percent(weight))} (${slice.isComparison ? change : withUnit(slice, weight[slice.measure])})`;
  };
  const samples = total.samples > 0 && slice.unit !== "samples" && counted(total.samples, "sample");
  const place = [label.module, label.kind === "kernel" && "kernel", label.inline && "inlined"].filter(Boolean).join(", ");
  return [`total ${share(total)}`, `self ${share(own)}`, samples, place].filter(Boolean);
}

/** How much a slice weighs, and against what. @param {Slice} slice */
function describeWhole(slice) {
  const { value, samples, base } = slice.whole;
  const baseTitle = slice.profile.data.base;
  if (slice.measure === "base") return `${withUnit(slice, base)}, only in ${baseTitle || "the base"}`;
  const own = withUnit(slice, value) + (["samples", "count"].includes(slice.unit) ? "" : ` in ${counted(samples, "sample")}`);
  return baseTitle === null ? own : `${own}, against ${base > 0 ? withUnit(slice, base) : "none"} in ${baseTitle || "the base"}`;
}

/** The line under the title. @param {View} view */
function describeSamples({ profile, event, threads, slice }) {
  const { name, notes } = profile.data.events[event] ?? { name: "", notes: ["There are no samples."] };
  if (!threads) return notes.join(" · ");
  return `${name} of ${threads.name}: ${describeWhole(slice)} · in all threads: ${notes.slice(1).join(" · ")}`;
}

/** What the shares of a function's callers or callees are parts of. @param {View} view */
function describeFocus({ isInverted, tree, slice }) {
  const share = showPercent(slice.percent(tree.slice.whole));
  return `All ${isInverted ? "callers" : "callees"} of one function. Shares are of its total: ${describeWhole(tree.slice)} (${share} of all).`;
}

/** The search's share; empty if it finds nothing. @param {Slice} slice @param {Uint8Array} matches */
function describeMatches(slice, matches) {
  const matched = slice.matched(matches);
  if (matched.value + matched.base === 0) return "";
  return `${showPercent(slice.percent(matched))} matched${slice.isComparison ? `, from ${showPercent(slice.basePercent(matched))}` : ""}`;
}

/** Such as `2 of 5`, while stepping. @param {View} view */
function describePosition({ found, selected }) {
  if (found?.length === 0) return "none in this graph";
  const at = found && selected ? found.indexOf(selected) : -1;
  return found && at >= 0 ? `${at + 1} of ${found.length.toLocaleString("en")}${found.length === MOST_MATCHES ? "+" : ""}` : "";
}

/** @param {ThreadChoice} choice @param {number} whole The value of all threads. @param {boolean} isComparison */
function describeThreads({ name, members, weight }, whole, isComparison) {
  const count = members.size > 1 && !isComparison ? `, ${members.size} threads` : "";
  const share = isComparison && weight.value === 0 ? "only in the base" : showPercent((100 * weight.value) / (whole || 1));
  return `${name}${count} (${share}${isComparison && weight.base === 0 ? ", not in the base" : ""})`;
}
