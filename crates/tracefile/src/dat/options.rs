//! The options that both versions share.

use super::header::{Header, Statistics};
use crate::cursor::Cursor;
use crate::error::Result;

pub(super) const DONE: u16 = 0;
const DATE: u16 = 1;
const CPU_STATISTICS: u16 = 2;
pub(super) const BUFFER: u16 = 3;
pub(super) const TRACE_CLOCK: u16 = 4;
const UNAME: u16 = 5;
const OFFSET: u16 = 7;
const CPU_COUNT: u16 = 8;
const VERSION: u16 = 9;
const TSC_TO_NS: u16 = 14;

/// Takes in one option, or ignores it if it says nothing about events.
pub(super) fn apply(header: &mut Header, id: u16, mut data: Cursor<'_>) -> Result<()> {
    match id {
        DATE | OFFSET => {
            let unit_ns = if id == DATE { 1000 } else { 1 };
            let amount =
                integer(&data.c_string()).ok_or_else(|| data.error("a bad time offset"))?;
            let offset_ns = &mut header.timing.offset_ns;
            *offset_ns = offset_ns.wrapping_add(amount.wrapping_mul(unit_ns));
        }
        CPU_STATISTICS => add_statistics(&mut header.statistics, &data.c_string()),
        UNAME => header.uname = data.c_string(),
        // GPUVis's recorder keeps text under the same number.
        CPU_COUNT if data.rest.len() == 4 => header.count_cpus(data.u32()?, data.offset)?,
        VERSION => header.recorder_version = data.c_string(),
        TSC_TO_NS => {
            let scale = (data.u32()?, data.u32()?);
            header.timing.scale = Some(scale).filter(|scale| scale.0 != 0);
        }
        _ => {}
    }
    Ok(())
}

fn integer(text: &str) -> Option<i64> {
    match text.trim().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(u64::cast_signed),
        None => text.trim().parse().ok(),
    }
}

/// The buffers' statistics follow each other, so one's end shows as a CPU number that does not rise.
fn add_statistics(buffers: &mut Vec<Vec<Statistics>>, text: &str) {
    for (key, value) in text.lines().filter_map(|line| line.split_once(": ")) {
        let Ok(value) = value.trim().parse::<u64>() else {
            continue;
        };
        let last = buffers.last_mut().and_then(|cpus| cpus.last_mut());
        match (key, last) {
            ("CPU", last) => {
                let cpu = value as u32;
                let new = Statistics {
                    cpu,
                    ..Statistics::default()
                };
                match (last.is_some_and(|last| last.cpu < cpu), buffers.last_mut()) {
                    (true, Some(cpus)) => cpus.push(new),
                    _ => buffers.push(vec![new]),
                }
            }
            ("entries" | "read events", Some(last)) => {
                last.events = last.events.saturating_add(value);
            }
            ("overrun", Some(last)) => last.overwritten = value,
            ("dropped events", Some(last)) => last.dropped = value,
            _ => {}
        }
    }
}
