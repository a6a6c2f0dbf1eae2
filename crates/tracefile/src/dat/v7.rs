//! Version 7: sections, found through a chain of options.

use super::header::{Buffer, Extent, Header};
use super::storage::{Compression, Storage};
use super::{latency_refusal, options};
use crate::TracingData;
use crate::cursor::Cursor;
use crate::error::{Error, Result};

const HEADERS: u16 = 16;
const FTRACE_FORMATS: u16 = 17;
const FORMATS: u16 = 18;
const KALLSYMS: u16 = 19;
const PRINTK: u16 = 20;
const TASK_NAMES: u16 = 21;
const BUFFER_TEXT: u16 = 22;
const SECTION_HEADER_SIZE: u64 = 16;

#[derive(Clone, Copy)]
struct Section {
    id: u16,
    is_compressed: bool,
    start: u64,
    end: u64,
}

impl Section {
    /// `None` if the file ends first.
    fn at(storage: &Storage, offset: u64) -> Result<Option<Self>> {
        let Some(bytes) = storage.read(offset, SECTION_HEADER_SIZE)? else {
            return Ok(None);
        };
        let mut cursor = storage.cursor(&bytes, offset);
        let id = cursor.u16()?;
        let flags = cursor.u16()?;
        let _name = cursor.u32()?;
        let size = cursor.u64()?;
        Ok(Some(Self {
            id,
            is_compressed: flags & 1 != 0,
            start: cursor.offset,
            end: cursor.offset.saturating_add(size),
        }))
    }

    fn expected(storage: &Storage, offset: u64, id: u16) -> Result<Option<Self>> {
        match Self::at(storage, offset)? {
            Some(found) if found.id != id => Err(Error::damaged(
                offset,
                format!("section {} stands where section {id} should", found.id),
            )),
            found => Ok(found),
        }
    }

    /// The section at `offset` with its content, unless that is cut off.
    fn load(storage: &Storage, offset: u64, id: u16) -> Result<Option<(Self, Vec<u8>)>> {
        let Some(section) = Self::expected(storage, offset, id)? else {
            return Ok(None);
        };
        let content = match section.is_compressed {
            true => storage.unpack(section.start)?.map(|(bytes, _)| bytes),
            false => storage.read(section.start, section.end - section.start)?,
        };
        Ok(content.map(|content| (section, content)))
    }
}

/// `start` stands after the page size.
pub(super) fn read(
    storage: &mut Storage,
    tracing: TracingData,
    mut start: Cursor<'_>,
) -> Result<Header> {
    let unknown = start.error("the compression is not zstd, zlib or none");
    storage.compression = match start.c_bytes() {
        b"none" => None,
        b"zstd" => Some(Compression::Zstd),
        b"zlib" => Some(Compression::Zlib),
        _ => return Err(unknown),
    };
    let _library_version = start.c_bytes();
    let mut next = start.u64()?;
    let mut header = Header::new(7, tracing);
    header.compression = storage.compression;
    let mut visited = std::collections::BTreeSet::new();
    let mut last_end = None;
    while next != 0 {
        if !visited.insert(next) {
            return Err(Error::damaged(next, "the options form a loop"));
        }
        let Some((section, content)) = Section::load(storage, next, options::DONE)? else {
            header.is_cut = true;
            break;
        };
        next = read_options(
            storage,
            &mut header,
            storage.cursor(&content, section.start),
        )?;
        last_end = last_end.max(Some(section.end));
    }
    let cut_early = || Error::damaged(storage.size, "the file ends inside its header");
    let last_end = last_end.filter(|_| !header.tracing.header_page.is_empty());
    read_tail(storage, &mut header, last_end.ok_or_else(cut_early)?)?;
    Ok(header)
}

/// Returns where the next options are.
fn read_options(storage: &Storage, header: &mut Header, mut cursor: Cursor<'_>) -> Result<u64> {
    loop {
        let id = cursor.u16()?;
        let mut data = cursor.sized32()?;
        let read = match id {
            options::DONE => return data.u64(),
            options::BUFFER => {
                read_buffer(storage, header, data)?;
                continue;
            }
            BUFFER_TEXT => return Err(latency_refusal()),
            HEADERS => TracingData::read_headers,
            FTRACE_FORMATS => TracingData::read_ftrace_formats,
            FORMATS => TracingData::read_systems,
            KALLSYMS => TracingData::read_kallsyms,
            PRINTK => TracingData::read_strings,
            TASK_NAMES => TracingData::read_task_names,
            _ => {
                options::apply(header, id, data)?;
                continue;
            }
        };
        match Section::load(storage, data.u64()?, id)? {
            Some((_, content)) if content.is_empty() => {}
            Some((section, content)) => read(
                &mut header.tracing,
                &mut storage.cursor(&content, section.start),
            )?,
            None => header.is_cut = true,
        }
    }
}

fn read_buffer(storage: &Storage, header: &mut Header, mut data: Cursor<'_>) -> Result<()> {
    let offset = data.offset;
    let section = Section::expected(storage, data.u64()?, options::BUFFER)?;
    let buffer = Buffer {
        name: data.c_string(),
        clock: data.c_string(),
        page_size: data.u32()?,
        extents: data.list(|data| {
            let cpu = data.u32()?;
            let offset = data.u64()?;
            let size = data.u64()?;
            Ok(Extent { cpu, offset, size })
        })?,
        is_compressed: section.is_some_and(|section| section.is_compressed),
        is_salvaged: false,
    };
    header.add_buffer(buffer, offset)
}

/// Walks the sections after the last options. A buffer's table follows its data, so in a file
/// that is cut off, one of them is a buffer that nothing points to.
fn read_tail(storage: &Storage, header: &mut Header, mut offset: u64) -> Result<()> {
    while offset < storage.size {
        let Some(section) =
            Section::at(storage, offset)?.filter(|it| it.end > it.start || it.id != 0)
        else {
            break;
        };
        let mut listed = header.buffers.iter().flat_map(|buffer| &buffer.extents);
        let is_listed = listed.any(|it| (section.start..=section.end).contains(&it.offset));
        if section.id == options::BUFFER && !is_listed {
            header.is_cut = true;
            salvage(storage, header, section)?;
        }
        offset = section.end;
    }
    header.is_cut |= offset != storage.size || header.buffers.is_empty();
    Ok(())
}

/// The CPUs that had events follow each other in order, each from the start of a page.
fn salvage(storage: &Storage, header: &mut Header, section: Section) -> Result<()> {
    let mut buffer = Buffer {
        page_size: header.tracing.page_size,
        is_compressed: section.is_compressed,
        is_salvaged: true,
        ..Buffer::default()
    };
    let cpus: Vec<u32> = match header.statistics.get(header.buffers.len()) {
        Some(cpus) => cpus
            .iter()
            .filter(|it| it.events > 0)
            .map(|it| it.cpu)
            .collect(),
        None => (0..header.cpus).collect(),
    };
    // A recorder that was killed has not filled in the section's size.
    let end = if section.end > section.start {
        section.end.min(storage.size)
    } else {
        storage.size
    };
    let page_size = u64::from(buffer.page_size.max(1 << 8));
    let mut offset = section.start;
    for cpu in cpus {
        offset = offset.next_multiple_of(page_size);
        if offset >= end {
            break;
        }
        let size = match section.is_compressed {
            true => end_of_chunks(storage, offset)?,
            false => end_of_pages(storage, offset..end, page_size)?,
        } - offset;
        buffer.extents.push(Extent { cpu, offset, size });
        offset += size;
    }
    header.add_buffer(buffer, section.start)
}

fn end_of_chunks(storage: &Storage, offset: u64) -> Result<u64> {
    let mut end = offset + 4;
    for _ in 0..storage.u32_at(offset)?.unwrap_or(0) {
        match storage.u32_at(end)? {
            Some(packed_size) => end += 8 + u64::from(packed_size),
            None => break,
        }
    }
    Ok(end)
}

/// The next CPU begins where time runs backwards.
fn end_of_pages(storage: &Storage, range: std::ops::Range<u64>, page_size: u64) -> Result<u64> {
    let mut latest = 0;
    for offset in range.clone().step_by(page_size as usize) {
        let bytes = storage.read_up_to(offset, 8)?;
        match storage.cursor(&bytes, offset).u64() {
            Ok(timestamp) if timestamp >= latest => latest = timestamp,
            _ => return Ok(offset),
        }
    }
    Ok(range.end)
}
