// Times by the recording's clock, and by the clock on the wall.

/**
 * @param {number} ns
 * @param {number} decimals
 */
function fractionOf(ns, decimals) {
  return decimals > 0 ? `.${String(ns % 1e9).padStart(9, "0").slice(0, decimals)}` : "";
}

/** @param {number[]} numbers */
const twoDigits = (...numbers) => numbers.map((number) => String(number).padStart(2, "0"));

/**
 * As the recording and `--time` have it, in seconds.
 * @param {Description} about
 * @param {number} time
 * @param {number} [decimals]
 */
function recordedTime(about, time, decimals = 9) {
  const ns = about.startNanoseconds + Math.round(time);
  return `${about.startSeconds + Math.floor(ns / 1e9)}${fractionOf(ns, decimals)}`;
}

/**
 * The time of day in the reader's zone; empty if the recording does not say.
 * @param {Description} about
 * @param {number} time
 * @param {number} [decimals]
 */
function wallTime({ startUnixSeconds, startUnixNanoseconds }, time, decimals = 9) {
  if (startUnixSeconds === null) return "";
  const ns = (startUnixNanoseconds ?? 0) + Math.round(time);
  const date = new Date(1000 * (startUnixSeconds + Math.floor(ns / 1e9)));
  return twoDigits(date.getHours(), date.getMinutes(), date.getSeconds()).join(":") + fractionOf(ns, decimals);
}

/**
 * When the recording begins, with the zone of its clock times; empty if it does not say.
 * @param {Description} about
 */
function startDate(about) {
  if (about.startUnixSeconds === null) return "";
  const date = new Date(1000 * about.startUnixSeconds);
  const zone = new Intl.DateTimeFormat("en", { timeZoneName: "longOffset" }).formatToParts(date).at(-1)?.value.replace("GMT", "UTC");
  return `${twoDigits(date.getFullYear(), date.getMonth() + 1, date.getDate()).join("-")} ${wallTime(about, 0, 0)} ${zone}`;
}

/**
 * By both clocks.
 * @param {Description} about
 * @param {number} time
 */
function describeTime(about, time) {
  return [`${recordedTime(about, time)} s`, wallTime(about, time, 6)].filter(Boolean).join(" · ");
}
