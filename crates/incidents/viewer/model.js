// The digest that the page was written with.

/**
 * @typedef {{name: string, symbol: string | null, source: string, isOwn: boolean}} Frame
 * @typedef {{comm: string, tid: number | null, cgroup: string | null, evidence: string | null, frames: Frame[], isTruncated: boolean}} Party
 * @typedef {{command: string, isHere: boolean, host: string | null, length: number, timeline: number | null}} Snapshot
 * @typedef {[startMs: number, count: number, total: number]} Bucket
 */

/**
 * Lengths are in nanoseconds, and moments in milliseconds since 1970.
 * @typedef {object} Group
 * @property {string} title
 * @property {number} count
 * @property {number} unfinished
 * @property {number} total
 * @property {number} longest
 * @property {number} firstMs
 * @property {number} lastMs
 * @property {number} worstMs
 * @property {string | null} worstHost
 * @property {string[]} hosts
 * @property {[string, number][]} innerPlaces
 * @property {Bucket[]} buckets
 * @property {Party[]} parties The worst one's victim, and then its culprits.
 * @property {Snapshot | null} snapshot
 */

/** @type {{groups: Group[], bucketMs: number, notes: string[]}} */
const digest = readJson("data");

/** They differ in light and in dark, and for the colour-blind. */
const COLORS = ["#d55e00", "#2b8cce", "#e69f00", "#009e73", "#cc79a7", "#7a68c9"];
const PLAIN_COLOR = "#8a929e";

/** The costliest groups each have their own. @param {Group} group */
function colorOf(group) {
  return COLORS.find((_, rank) => digest.groups[rank] === group) ?? PLAIN_COLOR;
}

/** The date and time in the reader's zone, as `--since` takes them. @param {number} unixMs */
function clockTime(unixMs) {
  const local = new Date(unixMs - new Date(unixMs).getTimezoneOffset() * 60_000);
  return local.toISOString().slice(0, 19).replace("T", " ");
}

/** @param {Group} group @param {(text: string) => boolean} test */
function isMatch({ title, hosts, innerPlaces, parties }, test) {
  /** @param {Party} party */
  const isInParty = ({ comm, cgroup, frames }) => test(comm) || test(cgroup ?? "") || frames.some(({ name, symbol }) => test(symbol ?? name));
  return test(title) || hosts.some(test) || innerPlaces.some(([name]) => test(name)) || parties.some(isInParty);
}

/** @param {Group[]} groups @param {"count" | "total"} field */
function sumOf(groups, field) {
  return groups.reduce((sum, group) => sum + group[field], 0);
}
