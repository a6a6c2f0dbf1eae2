// Fits the names of functions into little room. `a::b::run<T>(int)` is told from others by `run`.

const CODE_FONT = "12px ui-monospace, monospace";
const CHARACTER_WIDTH = (() => {
  const context = /** @type {CanvasRenderingContext2D} */ (element("canvas", "").getContext("2d"));
  context.font = CODE_FONT;
  return context.measureText("0".repeat(100)).width / 100;
})();

/** Where a name ends without its parameters, template arguments, closures and compiler's suffixes. @param {string} name */
function endOfOwnName(name) {
  let end = name.replace(/(\.(part|isra|constprop|cold|llvm|lto_priv)(\.\d+)?| const| volatile| &&?)+$/, "").length;
  let depth = 0;
  for (let at = end - 1; at > 0; at--) {
    if (")>}".includes(name[at]) && !name.startsWith("->", at - 1)) depth++;
    else if (depth > 0 && "(<{".includes(name[at])) depth--;
    else if (depth === 0 && !": ".includes(name[at])) break;
    if (depth === 0) end = at;
  }
  return end;
}

/**
 * Splits a name into what is left out before, what fits, and what is left out after.
 * @param {string} name
 * @param {number} width in pixels of `CODE_FONT`, with the ellipses
 */
function splitToFit(name, width) {
  const room = Math.max(Math.floor(width / CHARACTER_WIDTH), 3);
  if (name.length <= room) return ["", name, ""];
  const end = Math.max(endOfOwnName(name), room - 1);
  const start = end === room - 1 ? 0 : end - room + (end < name.length ? 2 : 1);
  return [name.slice(0, start), name.slice(start, end), name.slice(end)];
}

/** For a canvas. @param {string} name @param {number} width */
function fittedText(name, width) {
  const [before, kept, after] = splitToFit(name, width);
  return `${before && "…"}${kept}${after && "…"}`;
}

/** For an element, from which the whole name can be copied. @param {string} name @param {number} width */
function fittedNodes(name, width) {
  return splitToFit(name, width).map((part, index) => (index === 1 || part === "" ? part : element("span", "omitted", part)));
}
