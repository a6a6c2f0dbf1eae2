// A value that changes over time, with sums that cost the same however many changes they span.

const BLOCK = 32;
const CLASSES = 6;

/** Position -1 is the time before the first change, whose value is 0. */
class Track {
  /**
   * @param {number} length how many changes it has
   * @param {number} finish when the last value ends
   */
  constructor(length, finish) {
    this.times = new Float64Array(length).fill(-1);
    this.values = new Uint32Array(length);
    this.finish = finish;
    this.filled = 0;
    /** @type {{classes: Uint8Array, totals: Float64Array} | undefined} */
    this.sums = undefined;
  }

  /**
   * Fills the first free position.
   * @param {number} time
   * @param {number} value
   */
  push(time, value) {
    while (this.times[this.filled] >= 0) this.filled++;
    this.times[this.filled] = time;
    this.values[this.filled++] = value;
  }

  /**
   * @param {number} time
   * @param {number} [from] a position at or before the answer
   */
  indexAt(time, from = -1) {
    const times = this.times;
    return firstWhere(from + 1, times.length, (index) => times[index] > time) - 1;
  }

  /** @param {number} index */
  value(index) {
    return index < 0 ? 0 : this.values[index];
  }

  /** @param {number} index */
  start(index) {
    return index < 0 ? 0 : this.times[index];
  }

  /** @param {number} index */
  end(index) {
    return index + 1 < this.times.length ? this.times[index + 1] : this.finish;
  }

  /**
   * Adds to `shares` how long each class of values holds between two times.
   * @param {Uint8Array} classes by value
   * @param {number} first the position at `start`
   * @param {number} last the position at `end`
   * @param {number} start
   * @param {number} end
   * @param {Float64Array} shares
   */
  addShares(classes, first, last, start, end, shares) {
    for (let index = first; index <= last; index++) {
      if (index > first && index % BLOCK === 0 && index + BLOCK <= last) {
        const totals = this.totals(classes);
        const from = index / BLOCK;
        const to = Math.floor(last / BLOCK);
        for (let kind = 0; kind < CLASSES; kind++) shares[kind] += totals[to * CLASSES + kind] - totals[from * CLASSES + kind];
        index = to * BLOCK;
      }
      shares[classes[this.value(index)]] += Math.min(end, this.end(index)) - Math.max(start, this.start(index));
    }
  }

  /**
   * Each class's time before each block.
   * @param {Uint8Array} classes
   */
  totals(classes) {
    if (this.sums?.classes !== classes) {
      const { times, values } = this;
      const totals = new Float64Array((Math.floor(times.length / BLOCK) + 1) * CLASSES);
      const running = new Float64Array(CLASSES);
      for (let index = 1; index < times.length; index++) {
        running[classes[values[index - 1]]] += times[index] - times[index - 1];
        if (index % BLOCK === 0) totals.set(running, (index / BLOCK) * CLASSES);
      }
      this.sums = { classes, totals };
    }
    return this.sums.totals;
  }
}
