//! What every trigger's text is made of.

use std::sync::Arc;

use calltree::escape;

use super::Append;
pub(super) use crate::clock::Clock;

pub(super) const SECOND_NS: u64 = 1_000_000_000;

pub(super) fn task(out: &mut Vec<u8>, comm: Option<&Arc<str>>, pid: u32, tid: u32) {
    out.text(&escape(
        comm.filter(|name| !name.is_empty())
            .map_or("<unknown>", |name| name),
    ));
    out.text(" pid ")
        .padded(pid, 6, b' ')
        .text(" tid ")
        .padded(tid, 6, b' ');
}

/// Three or four digits, and a unit.
pub(super) fn time(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units
        .into_iter()
        .find(|(size, _)| nanoseconds as f64 >= *size)
    {
        Some((size, unit)) => {
            let value = nanoseconds as f64 / size;
            format!("{value:.*} {unit}", if value < 10.0 { 2 } else { 1 })
        }
        None => format!("{nanoseconds} ns"),
    }
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A summary's line about the results that a slow reader did not get, if there were any.
pub(super) fn unprinted(out: &mut Vec<u8>, count: u64) {
    if count > 0 {
        out.text("    ").text(&counted(count, "result"));
        out.text(" not printed, because the output's reader did not keep up\n");
    }
}
