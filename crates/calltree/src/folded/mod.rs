//! Folded stacks: one `outer;inner;leaf weight` a line, as flame graph tools exchange them.

mod read;

use std::io::{self, Write};

pub use self::read::{Error, MAX_LINE_BYTES, read};
use crate::decimal::Decimal;
use crate::outline::{Outline, TaskNames};
use crate::text::escape;
use crate::{EventId, Profile, Weight};

/// Writes `event`'s stacks in order of name, each under its task's name.
///
/// A comparison has no task names, and two weights a line: the base's, scaled to the same total,
/// then the new one.
pub fn write(profile: &Profile, event: EventId, mut out: impl Write) -> io::Result<()> {
    let outline = Outline::new(profile, Some(event), TaskNames::Always);
    let own = outline.own_weights();
    let whole = outline.whole();
    let names: Vec<String> = outline
        .labels
        .iter()
        .map(|label| field(&label.name))
        .collect();
    let unit = profile.event(event).unit;
    let mut line = String::new();
    let mut ends = vec![0];
    for (node, label, depth) in outline.walk(|_| true, |_| ()) {
        ends.truncate(depth + 1);
        line.truncate(ends[depth]);
        line.extend([if depth == 0 { "" } else { ";" }, &names[label as usize]]);
        ends.push(line.len());
        let weight = own[node];
        if weight == Weight::default() {
            continue;
        }
        out.write_all(line.as_bytes())?;
        if profile.is_comparison() {
            let base = weight.base_percent(whole) / 100.0 * whole.value as f64;
            write!(out, " {}", unit.number(base.round() as u64))?;
        }
        writeln!(out, " {}", unit.number(weight.value))?;
    }
    Ok(())
}

/// The format has no quoting, so what a reader would take for syntax is replaced.
fn field(name: &str) -> String {
    let name = escape(name).replace(';', ":");
    let is_number = |word: &str| {
        word.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let name = match name.trim().rsplit_once(' ') {
        Some((start, last)) if is_number(last) || Decimal::parse(last).is_some() => {
            format!("{start}_{last}")
        }
        _ => name,
    };
    match name.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None if name.trim().is_empty() => "[unknown]".into(),
        None => name,
    }
}
