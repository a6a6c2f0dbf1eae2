//! The parts of a [`Filter`](crate::Filter), as people write them.

use std::ops::RangeInclusive;

use crate::clock::{ClockSpan, ClockTime};

const NS_PER_SECOND: u64 = 1_000_000_000;

/// Why text is not what it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum SyntaxError {
    #[error("`{0}` is not a list of events")]
    Events(String),
    #[error("`{0}` is not a list of process or thread ids")]
    Ids(String),
    #[error(
        "`{0}` is not a span: write START,END in seconds, as in 12.5,13 or 12.5, or ,13; or as clock times, as in 09:14:07,09:14:09"
    )]
    Span(String),
    #[error("the span `{0}` ends before it starts")]
    Backwards(String),
    #[error("`{0}` is not one part of a recording, such as 20%-30%, or 10%/3 for its third tenth")]
    Shares(String),
}

/// Event names with commas between them. A comma among a PMU's terms is part of a name.
pub fn event_list(list: &str) -> Result<Vec<String>, SyntaxError> {
    let mut in_terms = false;
    let names = list.split(|character| {
        in_terms ^= character == '/';
        character == ',' && !in_terms
    });
    let names: Vec<_> = names
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(String::from)
        .collect();
    match names.is_empty() {
        true => Err(SyntaxError::Events(list.into())),
        false => Ok(names),
    }
}

/// Process or thread ids, with commas or, as `pgrep` and `pidof` print them, white space.
pub fn id_list(list: &str) -> Result<Vec<u32>, SyntaxError> {
    let words = list.split(|it: char| it == ',' || it.is_whitespace());
    let ids = words.filter(|it| !it.is_empty()).map(str::parse);
    let ids = ids.collect::<Result<Vec<u32>, _>>().ok();
    ids.filter(|ids| !ids.is_empty())
        .ok_or_else(|| SyntaxError::Ids(list.into()))
}

/// Task names with commas between them. A name may hold commas itself, so the list is one too.
pub fn name_list(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim).chain([list]);
    names.map(String::from).collect()
}

/// A stretch of a recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeSpan {
    /// By the recording's own timestamps, in nanoseconds.
    Recorded(RangeInclusive<u64>),
    /// By the calendar.
    Clock(ClockSpan),
}

/// `START,END` in seconds or as clock times, where either may be empty; or one clock time.
pub fn time_span(text: &str) -> Result<TimeSpan, SyntaxError> {
    match recorded_span(text) {
        Err(error @ SyntaxError::Span(_)) => clock_span(text).map(TimeSpan::Clock).ok_or(error),
        result => result.map(TimeSpan::Recorded),
    }
}

/// perf's `20%-30%` or `10%/3`, as the shares of a recording at which it starts and ends.
pub fn shares(text: &str) -> Result<[f64; 2], SyntaxError> {
    let percent = |text: &str| text.trim().strip_suffix('%')?.parse::<f64>().ok();
    let read = || match text.split_once('-') {
        Some((start, end)) => Some([percent(start)?, percent(end)?]),
        None => {
            let (length, number) = text.split_once('/').unwrap_or((text, "1"));
            let number = f64::from(number.trim().parse::<u32>().ok()?);
            Some([percent(length)? * (number - 1.0), percent(length)? * number])
        }
    };
    let sound = read().filter(|&[start, end]| 0.0 <= start && start < end && end <= 100.0);
    let percents = sound.ok_or_else(|| SyntaxError::Shares(text.into()))?;
    Ok(percents.map(|percent| percent / 100.0))
}

fn clock_span(text: &str) -> Option<ClockSpan> {
    let bound = |text: &str| match text.trim().trim_end_matches(':') {
        "" => Some(None),
        // Here a bare length could as well count from the recording's start.
        text if humantime::parse_duration(text).is_ok() => None,
        text => text.parse::<ClockTime>().ok().map(Some),
    };
    let ends = text.split_once(',');
    let (start, end) = ends.unwrap_or((text, text));
    let span = ClockSpan {
        start: bound(start)?,
        end: bound(end)?,
        is_single: ends.is_none(),
    };
    (span.start.is_some() || span.end.is_some()).then_some(span)
}

fn recorded_span(text: &str) -> Result<RangeInclusive<u64>, SyntaxError> {
    let malformed = || SyntaxError::Span(text.into());
    let bound = |text: &str, open| match text.trim().trim_end_matches([':', 's']) {
        "" => Ok((open, 1)),
        text => seconds(text).ok_or_else(malformed),
    };
    let (start, end) = text.split_once(',').ok_or_else(malformed)?;
    let (start_ns, _) = bound(start, 0)?;
    let (end_ns, step_ns) = bound(end, u64::MAX)?;
    // An end that was copied from a line of `script`, to the microsecond, includes that line.
    let end_ns = end_ns.saturating_add(if step_ns == 1000 { 999 } else { 0 });
    match start_ns <= end_ns {
        true => Ok(start_ns..=end_ns),
        false => Err(SyntaxError::Backwards(text.into())),
    }
}

/// Nanoseconds, and what the last digit is worth. A float would lose the last digits of an uptime.
pub(crate) fn seconds(text: &str) -> Option<(u64, u64)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let step_ns =
        NS_PER_SECOND.checked_div(10_u64.checked_pow(fraction.len().try_into().ok()?)?)?;
    let digits = [whole, fraction].concat();
    let is_plain = step_ns > 0 && digits.bytes().all(|byte| byte.is_ascii_digit());
    let steps: u64 = digits.parse().ok().filter(|_| is_plain)?;
    Some((steps.checked_mul(step_ns)?, step_ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_exact() {
        assert_eq!(
            recorded_span("9999999.000000001,"),
            Ok(9_999_999_000_000_001..=u64::MAX)
        );
        assert_eq!(recorded_span(" .5 , 2s"), Ok(500_000_000..=2_000_000_000));
        assert_eq!(recorded_span(",1.000002:"), Ok(0..=1_000_002_999));
        assert_eq!(time_span("2,1"), Err(SyntaxError::Backwards("2,1".into())));
        for text in [
            "1",
            "1,2,3",
            "-1,2",
            "1e3,",
            "10%,20%",
            "1ms,",
            "0.0000000001,",
            "99999999999,",
        ] {
            assert_eq!(time_span(text), Err(SyntaxError::Span(text.into())));
        }
    }

    #[test]
    fn a_comma_among_terms_does_not_end_an_event() {
        assert_eq!(
            event_list("cpu/a=1,b=2/u, cs").unwrap(),
            ["cpu/a=1,b=2/u", "cs"]
        );
    }
}
