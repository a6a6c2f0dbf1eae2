//! Recognises a watch's log, so that nothing else is appended to. These are `outfile::LogCheck`s.

/// The `type`s of the objects in a JSON log.
const JSON_TYPES: &[&str] = &[
    "hit",
    "tick",
    "incident",
    "incident_open",
    "stall",
    "stall_open",
    "variable",
    "summary",
];

/// How the records of a text log begin, with `0` for any digit.
const TEXT_STARTS: &[&str] = &["0000-00-00 00:00:00.000000 ", "00:00:00.000 ", "summary: 0"];

/// Accepts `sample` if it is from a JSON log.
pub fn check_json(sample: &[u8]) -> Result<(), String> {
    check(sample, is_json, is_text, "text, not JSON")
}

/// Accepts `sample` if it is from a text log.
pub fn check_text(sample: &[u8]) -> Result<(), String> {
    check(sample, is_text, is_json, "JSON, not text")
}

/// One record is proof enough, since a log may have been cut at any byte.
fn check(
    sample: &[u8],
    is_wanted: fn(&[u8]) -> bool,
    is_other: fn(&[u8]) -> bool,
    mismatch: &str,
) -> Result<(), String> {
    // A crash or a truncation can leave NULs before a record.
    let lines = sample.split(|byte| matches!(byte, b'\n' | 0));
    let mut lines = lines.filter(|line| !line.trim_ascii().is_empty());
    if lines.clone().next().is_none() || lines.clone().any(is_wanted) {
        Ok(())
    } else if lines.any(is_other) {
        Err(format!("this one holds {mismatch}"))
    } else {
        Err("this file holds something else".into())
    }
}

fn is_json(line: &[u8]) -> bool {
    JSON_TYPES.iter().any(|kind| {
        let start = format!(r#"{{"type":"{kind}""#);
        // The only record may be torn.
        line.starts_with(start.as_bytes()) || line.len() > 2 && start.as_bytes().starts_with(line)
    })
}

fn is_text(line: &[u8]) -> bool {
    let fits =
        |(wanted, byte): (u8, &u8)| wanted == *byte || wanted == b'0' && byte.is_ascii_digit();
    let is_cut_date = |start: &str| line.len() >= "0000-00".len() && start.starts_with('0');
    TEXT_STARTS.iter().any(|start| {
        start.bytes().zip(line).all(fits) && (line.len() >= start.len() || is_cut_date(start))
    })
}
