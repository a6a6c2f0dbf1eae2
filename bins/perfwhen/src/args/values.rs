//! Parsers for the values of flags, for argh's `from_str_fn`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

type Parsed<T> = Result<T, String>;

/// Starts a word that is not UTF-8, spelled with a character for each byte. No argument holds it.
const RAW_BYTES: char = '\0';

/// Carries any word through argh, which takes only text, to [`word`] or [`path`].
pub(super) fn encode(word: &OsStr) -> String {
    let bytes = word.as_bytes().iter().map(|&byte| char::from(byte));
    word.to_str().map_or_else(
        || [RAW_BYTES].into_iter().chain(bytes).collect(),
        String::from,
    )
}

/// A word exactly as it was given.
pub fn word(text: &str) -> Parsed<OsString> {
    Ok(match text.strip_prefix(RAW_BYTES) {
        Some(bytes) => OsString::from_vec(bytes.chars().map(|byte| byte as u8).collect()),
        None => text.into(),
    })
}

pub fn path(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() {
        return Err("the path is empty".into());
    }
    word(text).map(PathBuf::from)
}

/// A time, in which a bare number means nanoseconds.
pub fn nanoseconds(text: &str) -> Parsed<Duration> {
    time(text, "ns")
}

/// A time, in which a bare number means milliseconds.
pub fn milliseconds(text: &str) -> Parsed<Duration> {
    time(text, "ms")
}

/// A time, in which a bare number means seconds.
pub fn seconds(text: &str) -> Parsed<Duration> {
    time(text, "s")
}

/// The result always fits 63 bits of nanoseconds.
fn time(text: &str, bare_unit: &str) -> Parsed<Duration> {
    let mut plain = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
    if plain.starts_with('.') {
        plain.insert(0, '0');
    }
    if plain
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        plain.push_str(bare_unit);
    }
    match humantime::parse_duration(&plain) {
        Ok(time) if i64::try_from(time.as_nanos()).is_ok() => Ok(time),
        Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
            Err("a time is a whole number of nanoseconds, below 292 years".into())
        }
        Err(_) => Err(format!(
            "expected a time such as 100us, 1.5ms or 2s (a bare number is in {bare_unit})"
        )),
    }
}

/// A size in bytes. As in perf, K, M, G and T are powers of 1024, with or without `B` or `iB`.
pub fn size(text: &str) -> Parsed<u64> {
    let plain = text.trim().to_ascii_lowercase();
    let (number, unit) = plain.split_at(plain.find(char::is_alphabetic).unwrap_or(plain.len()));
    let prefix = unit
        .strip_suffix("ib")
        .or(unit.strip_suffix('b'))
        .unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == prefix);
    let bytes = power.zip(number.trim().parse::<f64>().ok());
    let bytes = bytes.map(|(power, number)| number * 1024f64.powi(power as i32));
    let bytes = bytes.filter(|bytes| (0.0..i64::MAX as f64).contains(bytes));
    Ok(bytes.ok_or("expected a size such as 4096, 64K or 1.5G")? as u64)
}

/// A ring's size in pages, given in pages or as a size, and rounded up to a power of two.
pub fn pages(text: &str) -> Parsed<usize> {
    const MAX_BYTES: u64 = 1 << 30;
    let page = rustix::param::page_size() as u64;
    let pages = text
        .trim()
        .parse()
        .or_else(|_| size(text).map(|bytes| bytes.div_ceil(page)));
    match pages {
        Ok(pages) if (1..=MAX_BYTES / page).contains(&pages) => {
            Ok(pages.next_power_of_two() as usize)
        }
        _ => Err("expected a number of pages or a size such as 4M, from one page to 1G".into()),
    }
}

/// A positive whole number, in which `k`, `M` and `G` are powers of 1000.
pub fn count(text: &str) -> Parsed<u64> {
    let plain = text.trim().replace('_', "");
    let units = [
        (&['k', 'K'][..], 1_000),
        (&['m', 'M'], 1_000_000),
        (&['g', 'G'], 1_000_000_000),
    ];
    let scaled = units
        .into_iter()
        .find_map(|(unit, scale)| Some((plain.strip_suffix(unit)?, scale)));
    let (digits, scale) = scaled.unwrap_or((&plain, 1));
    let count = digits
        .trim()
        .parse()
        .ok()
        .and_then(|number: i64| number.checked_mul(scale));
    Ok(count
        .filter(|count| *count > 0)
        .ok_or("expected a positive whole number such as 999 or 10k")? as u64)
}

/// A positive whole number of things in memory.
pub fn positive(text: &str) -> Parsed<usize> {
    Ok(count(text)?.try_into().unwrap_or(usize::MAX))
}

/// The optional value of a flag such as `--x[=0|1]`.
pub fn toggle(text: &str) -> Parsed<bool> {
    match text.trim() {
        "" | "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err("expected 0 or 1".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, nanos) in [
            ("50ms", 50_000_000),
            ("1.5ms", 1_500_000),
            ("20MS", 20_000_000),
            (" 2 s", 2_000_000_000),
            ("100us", 100_000),
            ("100µs", 100_000),
            ("100μs", 100_000),
            (".5s", 500_000_000),
            ("1m30s", 90_000_000_000),
            ("250", 250),
        ] {
            assert_eq!(nanoseconds(text), Ok(Duration::from_nanos(nanos)), "{text}");
        }
        assert_eq!(seconds("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(milliseconds("100"), Ok(Duration::from_millis(100)));
        for text in [
            "",
            "ms",
            "-1s",
            "1,5ms",
            "1.5",
            "5 parsecs",
            "1000years",
            "1e3",
        ] {
            assert!(nanoseconds(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [
            ("4096", 4096),
            ("64K", 65536),
            ("1.5 MiB", 3 << 19),
            ("2gb", 2 << 30),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "K", "-1", "1X", "inf", "1,5M", "99999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert_eq!(pages("100"), Ok(128));
        assert_eq!(pages("1M"), Ok((1 << 20) / rustix::param::page_size()));
        assert!(pages("0").is_err() && pages("2G").is_err());
    }
}
