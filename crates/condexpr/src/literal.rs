//! The values of numbers, times and quoted strings.

use std::num::IntErrorKind;
use std::ops::Range;

use crate::error::Fault;
use crate::variables::MAX_TEXT;

/// How many decimal places of `unit` make a nanosecond.
pub(crate) fn time_unit(unit: &str) -> Option<usize> {
    match unit.to_lowercase().as_str() {
        "ns" | "nsec" => Some(0),
        "us" | "\u{b5}s" | "\u{3bc}s" | "usec" => Some(3),
        "ms" | "msec" => Some(6),
        "s" | "sec" => Some(9),
        _ => None,
    }
}

/// Reads `word`, which starts with a digit or a point. A minus before it admits `i64::MIN`.
pub(crate) fn number(word: &str, span: Range<usize>, after_minus: bool) -> Result<i64, Fault> {
    let fault = |what: &str| Fault::new(span.clone(), format!("`{word}` {what}"));
    let read = |digits: &str, radix: u32, most: u64| match u64::from_str_radix(digits, radix) {
        Ok(value) if value <= most => Ok(value as i64),
        Err(error) if *error.kind() != IntErrorKind::PosOverflow => Err(fault("is not a number")),
        _ => Err(fault("does not fit in a signed 64-bit integer")),
    };
    if let Some(digits) = word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        return read(digits, 16, u64::MAX);
    }
    let unit = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let amount = &word[..word.len() - unit.len()];
    let most = i64::MAX as u64 + u64::from(after_minus);
    if unit.is_empty() {
        return if amount.contains('.') {
            Err(fault("is not an integer")
                .help("scale both sides (`2 * a > b` for `a / b > 0.5`), or give a time its unit"))
        } else if amount.starts_with('0') && amount.contains(['8', '9']) {
            let decimal = amount.trim_start_matches('0');
            Err(fault("starts with 0, but is not octal").help(format!("write `{decimal}`")))
        } else if amount.starts_with('0') {
            read(amount, 8, u64::MAX)
        } else {
            read(amount, 10, most)
        };
    }
    let Some(places) = time_unit(unit) else {
        return Err(fault("is not a number or a time")
            .help("write a number in digits alone, and a time in ns, us, ms or s"));
    };
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > places {
        return Err(fault("is not a whole number of nanoseconds"));
    }
    read(&format!("{whole}{fraction:0<places$}"), 10, most)
}

/// Reads the string whose opening quote is at `start`. Returns its bytes and its end.
pub(crate) fn string(text: &str, start: usize) -> Result<(Vec<u8>, usize), Fault> {
    let source = text.as_bytes();
    let mut bytes = Vec::new();
    let mut at = start + 1;
    loop {
        let (byte, length) = match &source[at..] {
            [] => {
                let fault = Fault::new(start..at, "this string is never closed");
                return Err(fault.help(format!("end it with `{}`", char::from(source[start]))));
            }
            [quote, ..] if *quote == source[start] => return Ok((bytes, at + 1)),
            [b'\\', byte @ (b'\\' | b'"' | b'\''), ..] => (Some(*byte), 2),
            [b'\\', b'n', ..] => (Some(b'\n'), 2),
            [b'\\', b't', ..] => (Some(b'\t'), 2),
            [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
                (u8::from_str_radix(&text[at + 2..at + 4], 16).ok(), 4)
            }
            [b'\\', ..] => (None, 1),
            [byte, ..] => (Some(*byte), 1),
        };
        let span = at..at + length;
        match byte {
            Some(0) => return Err(Fault::new(span, "a name cannot hold a NUL")),
            Some(byte) => bytes.push(byte),
            None => {
                return Err(Fault::new(span, "unknown escape").help(
                    r#"the escapes are \\ \" \' \n \t and \xNN; in a pattern, `[*]` is a star"#,
                ));
            }
        }
        at += length;
    }
}

/// Refuses a string that no text variable could equal.
pub(crate) fn name(bytes: Vec<u8>, span: Range<usize>) -> Result<Vec<u8>, Fault> {
    if bytes.len() <= MAX_TEXT {
        return Ok(bytes);
    }
    let message = format!("this can never match: the kernel keeps {MAX_TEXT} bytes of a name");
    let kept = bytes[..MAX_TEXT].escape_ascii();
    Err(Fault::new(span, message).help(format!("write \"{kept}\"")))
}
