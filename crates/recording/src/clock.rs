//! Times on the calendar's clock, as people and alerts write them.
//!
//! ```
//! use recording::clock::ClockTime;
//!
//! let now_unix_ns = 1_800_000_000_000_000_000;
//! let since: ClockTime = "2h".parse()?;
//! assert_eq!(since.latest_until(now_unix_ns), now_unix_ns - 7_200_000_000_000);
//! # Ok::<(), recording::clock::NotAClockTime>(())
//! ```

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

const SECOND_NS: u64 = 1_000_000_000;
const HOUR_NS: u64 = 3600 * SECOND_NS;

/// Text that is no [`ClockTime`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{0}` is not a time, such as 09:14:07, '2026-03-01 09:14', 2026-03-01T08:14:07Z, yesterday or 2h"
)]
pub struct NotAClockTime(String);

/// A moment, which may leave its day or the present to whoever uses it.
///
/// It parses from `09:14[:07[.933]]`, the same after a date, `today` or `yesterday`, a date alone,
/// `@SECONDS` since 1970, `now`, and `2h`, `-2h` or `2h ago`. A time is local unless `Z`, `UTC` or
/// an offset follows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClockTime {
    moment: Moment,
    /// What its last digit is worth.
    step_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Moment {
    Unix(u64),
    TimeOfDay(Time, TimeZone),
    Ago(Duration),
}

impl ClockTime {
    /// Nanoseconds since 1970. A time of day is the last one up to the present.
    pub fn latest_until(&self, now_unix_ns: u64) -> u64 {
        let past = self.candidates(now_unix_ns, now_unix_ns).into_iter();
        past.min_by_key(|&time| (time > now_unix_ns, time.abs_diff(now_unix_ns)))
            .unwrap_or_default()
    }

    /// Nanoseconds since 1970. A time of day is the one closest to `unix_ns`.
    pub fn closest_to(&self, unix_ns: u64) -> u64 {
        let candidates = self.candidates(unix_ns, now_unix_ns()).into_iter();
        candidates
            .min_by_key(|time| time.abs_diff(unix_ns))
            .unwrap_or_default()
    }

    /// What it can mean within two days of `around_ns`.
    fn candidates(&self, around_ns: u64, now_unix_ns: u64) -> Vec<u64> {
        let (time, zone) = match &self.moment {
            Moment::Unix(unix_ns) => return vec![*unix_ns],
            Moment::Ago(length) => {
                let length_ns = length.as_nanos().try_into().unwrap_or(u64::MAX);
                return vec![now_unix_ns.saturating_sub(length_ns)];
            }
            Moment::TimeOfDay(time, zone) => (*time, zone),
        };
        let around = Timestamp::from_nanosecond(around_ns.into()).unwrap_or_default();
        let same_day = DateTime::from_parts(zone.to_datetime(around).date(), time);
        let days = (-2..=2).map(|days| same_day.checked_add(SignedDuration::from_hours(24 * days)));
        // When summer time ends, an hour comes twice.
        let readings = days.flatten().flat_map(|local| {
            let readings = zone.to_ambiguous_timestamp(local);
            [readings.earlier(), readings.later()]
        });
        readings.flatten().filter_map(unix_ns).collect()
    }

    fn read(text: &str) -> Option<Self> {
        let exact = |moment| Some(Self { moment, step_ns: 1 });
        if let Some(seconds) = text.strip_prefix('@') {
            let (unix_ns, step_ns) = crate::parse::seconds(seconds)?;
            let moment = Moment::Unix(unix_ns);
            return Some(Self { moment, step_ns });
        } else if text == "now" {
            return exact(Moment::Ago(Duration::ZERO));
        }
        let length = text.strip_suffix("ago").or(text.strip_prefix('-'));
        // A bare 0 would pass for a length.
        if let Ok(length) = humantime::parse_duration(length.unwrap_or(text))
            && text != "0"
        {
            return exact(Moment::Ago(length));
        }

        let (date, rest) = split_date(text)?;
        let (time, zone) = rest.split_at(rest.find(['z', 'u', '+', '-']).unwrap_or(rest.len()));
        let zone = time_zone(zone)?;
        let (time, step_ns) = match time.trim() {
            "" if date.is_some() => (Time::MIN, 24 * HOUR_NS),
            time => time_of_day(time)?,
        };
        let moment = match date {
            Some(date) => {
                let local = DateTime::from_parts(date, time);
                Moment::Unix(unix_ns(zone.to_timestamp(local).ok()?)?)
            }
            None => Moment::TimeOfDay(time, zone),
        };
        Some(Self { moment, step_ns })
    }
}

impl FromStr for ClockTime {
    type Err = NotAClockTime;

    fn from_str(text: &str) -> Result<Self, NotAClockTime> {
        Self::read(&text.trim().to_lowercase()).ok_or_else(|| NotAClockTime(text.into()))
    }
}

/// The present, in nanoseconds since 1970.
pub fn now_unix_ns() -> u64 {
    unix_ns(Timestamp::now()).unwrap_or_default()
}

fn unix_ns(time: Timestamp) -> Option<u64> {
    time.as_nanosecond().try_into().ok()
}

/// The date that `text` starts with, if any, and what follows it.
fn split_date(text: &str) -> Option<(Option<Date>, &str)> {
    let today = || TimeZone::system().to_datetime(Timestamp::now()).date();
    let (date, rest) = if let Some(rest) = text.strip_prefix("today") {
        (today(), rest)
    } else if let Some(rest) = text.strip_prefix("yesterday") {
        (today().yesterday().ok()?, rest)
    } else if text.as_bytes().get(4) == Some(&b'-') && !text[..4].contains(':') {
        let (date, rest) = text.split_at_checked("2026-03-01".len())?;
        (date.parse().ok()?, rest.strip_prefix('t').unwrap_or(rest))
    } else {
        return Some((None, text));
    };
    Some((Some(date), rest))
}

/// The time, and what its last digit is worth.
fn time_of_day(text: &str) -> Option<(Time, u64)> {
    let (hour, rest) = text.split_once(':')?;
    let time = format!("{hour:0>2}:{rest}").parse().ok()?;
    match rest.split_once(':') {
        Some((_, seconds)) => Some((time, crate::parse::seconds(seconds)?.1)),
        None => Some((time, 60 * SECOND_NS)),
    }
}

fn time_zone(text: &str) -> Option<TimeZone> {
    // Prometheus writes `+0000 UTC`.
    match text.trim_end_matches("utc").trim() {
        "" if text.is_empty() => Some(TimeZone::system()),
        "" | "z" => Some(TimeZone::UTC),
        offset => jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(offset)
            .ok(),
    }
}

/// A stretch between two clock times, of which either may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClockSpan {
    pub(crate) start: Option<ClockTime>,
    pub(crate) end: Option<ClockTime>,
    /// Whether one time was given, which stands for its whole day, minute or second.
    pub(crate) is_single: bool,
}

impl ClockSpan {
    /// Nanoseconds since 1970, for a recording that began at `started_unix_ns`.
    pub fn unix_ns(&self, started_unix_ns: u64) -> RangeInclusive<u64> {
        // An end is of use only after the start. The hour before it is for a snapshot, whose
        // records are older than its header.
        let likely_end_ns = started_unix_ns.saturating_add(11 * HOUR_NS);
        let end = self.end.as_ref();
        let end = end.map(|end| (end.closest_to(likely_end_ns), end.step_ns));
        let likely_start_ns = end.map_or(started_unix_ns, |(end_ns, _)| end_ns);
        let start = self.start.as_ref();
        let start_ns = start.map_or(0, |start| start.closest_to(likely_start_ns));
        start_ns..=match end {
            // An end that was copied from a line, to the millisecond or finer, includes that line.
            Some((end_ns, step_ns)) if self.is_single || step_ns <= 1_000_000 => {
                end_ns.saturating_add(step_ns - 1)
            }
            Some((end_ns, _)) => end_ns,
            None => u64::MAX,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse::{TimeSpan, time_span};

    /// 2027-01-15 08:00:00 UTC.
    const NOW_NS: u64 = 1_800_000_000 * SECOND_NS;

    #[test]
    fn times_are_read_as_people_and_alerts_write_them() {
        for (text, seconds_ago) in [
            ("now", 0),
            ("2h", 7200),
            ("-90m", 5400),
            ("1 day ago", 86400),
            ("@1799999990", 10),
            ("7:59Z", 60),
            ("07:59:58 UTC", 2),
            ("09:00Z", 23 * 3600),
            ("08:30+01:00", 1800),
            ("2:30-05:00", 1800),
            ("2027-01-15T07:00:00.000Z", 3600),
            (" 2027-01-15 07:00:00 +0000 UTC", 3600),
            ("2027-01-15 UTC", 8 * 3600),
        ] {
            let time: ClockTime = text.parse().unwrap();
            assert_eq!(
                NOW_NS - time.latest_until(NOW_NS),
                seconds_ago * SECOND_NS,
                "{text}"
            );
        }
        for text in [
            "",
            "0",
            "12",
            "25:00",
            "9:5",
            "2027-02-30",
            "2027-1-5",
            "9:00 CET",
            "éé-",
        ] {
            assert!(text.parse::<ClockTime>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_span_lies_on_the_recordings_day() {
        let offsets_ms = |text| {
            let Ok(TimeSpan::Clock(span)) = time_span(text) else {
                panic!("{text}");
            };
            let (start_ns, end_ns) = span.unix_ns(NOW_NS).into_inner();
            [start_ns, end_ns].map(|ns| (i128::from(ns) - i128::from(NOW_NS)) / 1_000_000)
        };
        assert_eq!(offsets_ms("07:59Z,08:00:01Z"), [-60_000, 1000]);
        assert_eq!(offsets_ms("08:01Z"), [60_000, 119_999]);
        assert_eq!(offsets_ms("08:00:01.5Z"), [1500, 1599]);
        assert_eq!(offsets_ms("23:00Z,01:00Z"), [54_000_000, 61_200_000]);
    }
}
