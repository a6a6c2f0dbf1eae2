// Incidents over time: a bar for each bucket, in the colours of its groups.

const LEAST_BARS = 60;
const AXIS_LABELS = 5;
const TIP_GROUPS = 6;

/** @typedef {{group: Group, count: number, total: number}} Share */

class Chart {
  #startMs;
  #barCount;

  /** @param {(startMs: number) => void} choose a click on a bar */
  constructor(choose) {
    this.choose = choose;
    const { groups, bucketMs } = digest;
    const firstMs = Math.min(...groups.map(({ buckets }) => buckets[0][0]));
    const lastMs = Math.max(...groups.map(({ buckets }) => buckets[buckets.length - 1][0]));
    const used = (lastMs - firstMs) / bucketMs + 1;
    this.#barCount = Math.max(used, LEAST_BARS);
    this.#startMs = firstMs - ((this.#barCount - used) >> 1) * bucketMs;
    const stepMs = (this.#barCount * bucketMs) / (AXIS_LABELS - 1);
    byId("axis").append(...Array.from({ length: AXIS_LABELS }, (_, index) => element("span", "", clockTime(this.#startMs + index * stepMs))));
    byId("bars").onpointerleave = hideTip;
  }

  /**
   * @param {Group[]} groups the costliest first
   * @param {{chosen: Group | undefined, atMs: number | undefined, showsCounts: boolean}} view
   */
  draw(groups, { chosen, atMs, showsCounts }) {
    /** @type {Share[][]} */
    const bars = Array.from({ length: this.#barCount }, () => []);
    for (const group of groups) {
      for (const [startMs, count, total] of group.buckets) bars[(startMs - this.#startMs) / digest.bucketMs].push({ group, count, total });
    }
    /** @param {Share[]} shares */
    const heightOf = (shares) => shares.reduce((sum, share) => sum + (showsCounts ? share.count : share.total), 0);
    const tallest = Math.max(...bars.map(heightOf));
    byId("scale").textContent = `${showsCounts ? "Incidents" : "Time lost"} in each ${bucketName()}, up to ${showsCounts ? tallest : duration(tallest)}`;
    byId("bars").replaceChildren(...bars.map((shares, index) => {
      const startMs = this.#startMs + index * digest.bucketMs;
      /** @param {Share[]} part */
      const piece = (part) => {
        const made = element("i", part[0].group === chosen ? "" : "other");
        made.style.background = colorOf(part[0].group);
        made.style.height = `${(100 * heightOf(part)) / (tallest || 1)}%`;
        return made;
      };
      // The chosen group stands on the axis, and those without a colour of their own are one piece.
      const others = shares.filter(({ group }) => group !== chosen);
      const parts = [
        shares.filter(({ group }) => group === chosen),
        ...others.filter(({ group }) => colorOf(group) !== PLAIN_COLOR).map((share) => [share]),
        others.filter(({ group }) => colorOf(group) === PLAIN_COLOR),
      ];
      const bar = element("div", startMs === atMs ? "chosen" : "", ...parts.filter((part) => part.length > 0).map(piece));
      bar.onpointermove = (event) => showTip(event, describeBar(startMs, shares));
      bar.onclick = () => shares.length > 0 && this.choose(startMs);
      return bar;
    }));
  }
}

function bucketName() {
  /** @type {[number, string][]} */
  const units = [[86_400_000, "day"], [3_600_000, "hour"], [60_000, "minute"]];
  const [size, unit] = units.find(([size]) => digest.bucketMs >= size) ?? [1000, "second"];
  return digest.bucketMs === size ? unit : counted(digest.bucketMs / size, unit);
}

/** @param {number} startMs @param {Share[]} shares */
function describeBar(startMs, shares) {
  const largest = [...shares].sort((a, b) => b.total - a.total).slice(0, TIP_GROUPS);
  const lines = largest.map(({ group, count, total }) => element("p", "", swatch(colorOf(group)), `${duration(total)} in ${count}: ${visible(group.title)}`));
  const rest = shares.length > TIP_GROUPS ? `and ${counted(shares.length - TIP_GROUPS, "more group")}` : "";
  return [element("b", "", clockTime(startMs)), ...lines, rest];
}
