//! Version 6: one header, and then a table of CPUs for each buffer.

use super::header::{Buffer, Extent, Header};
use super::storage::{LARGEST_PART, Storage};
use super::{latency_refusal, options};
use crate::TracingData;
use crate::cursor::Cursor;
use crate::error::{Error, Result};

const USUAL_HEADER_SIZE: u64 = 16 << 20;
const MARKER_SIZE: u64 = 10;
/// Room for the list of trace clocks.
const CLOCKS_SIZE: u64 = 256;

/// Nothing says how long the header is, so a generous start of the file is tried first.
pub(super) fn read(storage: &Storage) -> Result<Header> {
    match read_within(storage, USUAL_HEADER_SIZE) {
        Err(Error::Damaged { .. }) if storage.size > USUAL_HEADER_SIZE => {
            read_within(storage, LARGEST_PART)
        }
        result => result,
    }
}

fn read_within(storage: &Storage, size: u64) -> Result<Header> {
    let bytes = storage.read_up_to(0, size)?;
    let cursor = &mut storage.cursor(&bytes, 0);
    let mut header = Header::new(6, TracingData::read(cursor)?);
    let cpus = cursor.u32()?;
    header.count_cpus(cpus, cursor.offset - 4)?;
    let mut tables = Vec::new();
    let mut has_clocks = false;
    if cursor.rest.starts_with(b"options") {
        cursor.bytes(MARKER_SIZE)?;
        while let id @ 1.. = cursor.u16()? {
            let mut data = cursor.sized32()?;
            match id {
                options::BUFFER => tables.push((data.u64()?, data.c_string())),
                options::TRACE_CLOCK => has_clocks = true,
                _ => options::apply(&mut header, id, data)?,
            }
        }
    }
    tables.insert(0, (cursor.offset, String::new()));
    for (offset, name) in tables {
        let table_size = MARKER_SIZE + 16 * u64::from(cpus);
        let table = storage.read_up_to(offset, table_size + CLOCKS_SIZE)?;
        if (table.len() as u64) < table_size {
            header.is_cut = true;
            continue;
        }
        let table = &mut storage.cursor(&table, offset);
        let buffer = Buffer {
            name,
            extents: read_extents(table, cpus)?,
            clock: has_clocks
                .then(|| clock(table))
                .flatten()
                .unwrap_or_default(),
            page_size: header.tracing.page_size,
            ..Buffer::default()
        };
        header.add_buffer(buffer, offset)?;
    }
    Ok(header)
}

fn read_extents(table: &mut Cursor<'_>, cpus: u32) -> Result<Vec<Extent>> {
    let missing = table.error("\"flyrecord\" is missing");
    match table.bytes(MARKER_SIZE)? {
        b"flyrecord\0" => {}
        marker if marker.starts_with(b"latency") => return Err(latency_refusal()),
        _ => return Err(missing),
    }
    let extent = |cpu| {
        let offset = table.u64()?;
        let size = table.u64()?;
        Ok(Extent { cpu, offset, size })
    };
    (0..cpus).map(extent).collect()
}

/// The clock in use is the one in brackets.
fn clock(table: &mut Cursor<'_>) -> Option<String> {
    let clocks = table.sized64().ok()?.c_string();
    Some(clocks.split_once('[')?.1.split_once(']')?.0.into())
}
