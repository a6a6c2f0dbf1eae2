//! Reads what surrounds the records: a file's header and trailer, or a pipe's first bytes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use super::notes::{self, Note, Notes};
use super::scan::Stream;
use super::{EventDesc, FILE_HEADER_SIZE, Header, PIPE_HEADER_SIZE};
use super::{blob, features, is_big_endian, simpleperf, user};
use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::source::{Rest, Source};

/// Sections and gaps beyond these sizes come from damage, not from a file that was cut off.
const LARGEST_DATA: u64 = 1 << 46;
const LARGEST_FEATURE: u64 = 1 << 30;
const LARGEST_GAP: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Section {
    offset: u64,
    size: u64,
    /// Where these two numbers stand.
    named_at: u64,
}

impl Section {
    fn new(offset: u64, size: u64) -> Self {
        let named_at = offset;
        Self {
            offset,
            size,
            named_at,
        }
    }

    fn read(cursor: &mut Cursor<'_>) -> Result<Self> {
        Ok(Self {
            named_at: cursor.offset,
            offset: cursor.u64()?,
            size: cursor.u64()?,
        })
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    fn outside(self, what: &str) -> Error {
        let Self { offset, size, .. } = self;
        let problem =
            format!("{what} ({size} bytes at offset {offset}) would lie outside the file");
        Error::damaged(self.named_at, problem)
    }
}

pub(super) fn open(source: Source, header: &mut Header, notes: &mut Notes) -> Result<Stream> {
    header.big_endian = is_big_endian(&source.start).ok_or_else(|| source.refusal())?;
    let mut start = Cursor::new(&source.start, 0, header.big_endian);
    let _magic = start.u64()?;
    let header_size = start.u64()?;
    header.is_pipe = header_size == PIPE_HEADER_SIZE;
    if !header.is_pipe {
        return Sections::new(source.into_file()?, header)?.open_file(header, notes);
    }
    let mut input = source.into_rest();
    if let Rest::File(file) = input {
        let mut sections = Sections::new(file, header)?;
        sections.find_blobs(PIPE_HEADER_SIZE, header, notes)?;
        sections.file.seek(SeekFrom::Start(PIPE_HEADER_SIZE))?;
        input = Rest::File(sections.file);
    }
    Ok(Stream {
        input: Box::new(input),
        offset: PIPE_HEADER_SIZE,
        end: None,
        is_cut: false,
    })
}

/// A regular file, read in pieces that are checked against its size.
struct Sections {
    file: File,
    size: u64,
    big_endian: bool,
}

impl Sections {
    fn new(file: File, header: &Header) -> Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            big_endian: header.big_endian,
            file,
        })
    }

    fn parse<T>(
        &self,
        section: Section,
        what: &str,
        parse: impl FnOnce(Cursor<'_>) -> Result<T>,
    ) -> Result<T> {
        if section.end() > self.size || section.size > LARGEST_FEATURE {
            return Err(section.outside(what));
        }
        let mut bytes = vec![0; section.size as usize];
        self.file.read_exact_at(&mut bytes, section.offset)?;
        parse(Cursor::new(&bytes, section.offset, self.big_endian))
    }

    fn open_file(mut self, header: &mut Header, notes: &mut Notes) -> Result<Stream> {
        let start = Section::new(0, FILE_HEADER_SIZE);
        let (data, features) = self.parse(start, "the header", |mut cursor| {
            let _magic = cursor.u64()?;
            let _size = cursor.u64()?;
            let entry_size = cursor.u64()?;
            header.events = self.read_events(Section::read(&mut cursor)?, entry_size)?;
            let data = Section::read(&mut cursor)?;
            let _names = Section::read(&mut cursor)?;
            Ok((data, feature_numbers(cursor)))
        })?;
        if data.offset > self.size || data.size > LARGEST_DATA {
            return Err(data.outside("the data"));
        }
        if features.contains(&features::FOLDER) {
            let advice = "`perf record --threads` spread it over a folder; record without that";
            return Err(Error::NotRecording(advice.into()));
        }
        // A recorder fills in the size of the data, and writes the trailer, when it finishes.
        let end = (data.size > 0).then_some(data.end());
        let trailer = end
            .map(|end| self.read_trailer(end, &features))
            .transpose()?;
        let trailer = trailer.unwrap_or_default();
        let mut is_cut = end.is_none_or(|end| end > self.size) || trailer.len() < features.len();
        let mut initial_records = Vec::new();
        for (feature, section) in trailer {
            self.parse(section, "a feature", |cursor| match feature {
                features::BLOB_INDEX => self.read_blobs(notes::read_ids(cursor), header, notes),
                simpleperf::INITIAL_MAPS => {
                    initial_records = cursor.rest.into();
                    Ok(())
                }
                _ => features::read(header, feature, cursor),
            })?;
        }
        if !notes.has_all_blobs && self.starts_with_blob(data) {
            match self.blob_index().filter(|_| !is_cut) {
                Some(offsets) => self.read_blobs(offsets, header, notes)?,
                None => {
                    is_cut = true;
                    self.find_blobs(data.offset, header, notes)?;
                }
            }
        }
        self.file.seek(SeekFrom::Start(data.offset))?;
        let records = self.file.take(end.map_or(u64::MAX, |_| data.size));
        Ok(Stream {
            offset: data.offset.wrapping_sub(initial_records.len() as u64),
            input: Box::new(io::Cursor::new(initial_records).chain(records)),
            end,
            is_cut,
        })
    }

    fn read_events(&self, table: Section, entry_size: u64) -> Result<Vec<EventDesc>> {
        if entry_size < 64 + 16 {
            return Err(Error::damaged(
                16,
                format!("an attr cannot have {entry_size} bytes"),
            ));
        }
        self.parse(table, "the attrs", |mut cursor| {
            let mut events = Vec::new();
            let mut id_bytes = 0_u64;
            while !cursor.is_empty() {
                let attr = features::read_attr(&mut cursor, entry_size - 16)?;
                let ids = Section::read(&mut cursor)?;
                id_bytes = id_bytes.saturating_add(ids.size);
                if id_bytes > self.size {
                    return Err(ids.outside("the event ids"));
                }
                let ids = self.parse(ids, "the event ids", |ids| Ok(notes::read_ids(ids)))?;
                let name = String::new();
                events.push(EventDesc { name, attr, ids });
            }
            Ok(events)
        })
    }

    /// The features that are whole, even if the file is cut off among them.
    fn read_trailer(&self, offset: u64, features: &[u32]) -> Result<Vec<(u32, Section)>> {
        let table = Section::new(offset, 16 * features.len() as u64);
        if table.end() > self.size {
            return Ok(Vec::new());
        }
        let mut sections: Vec<_> = self.parse(table, "the feature table", |mut cursor| {
            let entry = |&feature| Ok((feature, Section::read(&mut cursor)?));
            features.iter().map(entry).collect()
        })?;
        let mut laid_out: Vec<Section> = sections.iter().map(|entry| entry.1).collect();
        laid_out.sort_unstable();
        // In a file that was cut off, the missing sections still follow one another.
        let mut previous = table;
        for section in laid_out {
            let gap = section.offset.checked_sub(previous.end());
            if previous.end() > self.size && gap.is_none() {
                return Err(previous.outside("a feature"));
            }
            let is_plausible = gap < Some(LARGEST_GAP) && section.size <= LARGEST_FEATURE;
            if section.end() > self.size && !is_plausible {
                return Err(section.outside("a feature"));
            }
            previous = section;
        }
        sections.retain(|(_, section)| section.end() <= self.size);
        Ok(sections)
    }

    /// The offsets that a finished file of ours ends with, before their count and a magic word.
    fn blob_index(&self) -> Option<Vec<u64>> {
        let footer = Section::new(self.size.checked_sub(16)?, 16);
        let count = self.parse(footer, "the index", |mut cursor| {
            let count = cursor.u64()?;
            Ok((cursor.rest == blob::MAGIC).then_some(count))
        });
        let size = count.ok()??.checked_mul(8)?;
        let index = Section::new(footer.offset.checked_sub(size)?, size);
        let offsets = self.parse(index, "the index", |cursor| Ok(notes::read_ids(cursor)));
        offsets.ok()
    }

    fn starts_with_blob(&self, data: Section) -> bool {
        let body = Section::new(data.offset + 8, 8);
        let is_part = self.parse(body, "a record", |cursor| Ok(blob::is_part(cursor.rest)));
        is_part.unwrap_or(false)
    }

    /// Reads the blobs ahead: symbols are written after the samples that use them.
    fn read_blobs(&self, offsets: Vec<u64>, header: &mut Header, notes: &mut Notes) -> Result<()> {
        let mut previous_end = 0;
        for offset in offsets {
            let size = self.parse(Section::new(offset, 8), "a record", |mut cursor| {
                cursor.bytes(6)?;
                cursor.u16()
            })?;
            let body = Section::new(offset + 8, size.saturating_sub(8).into());
            let note = Note {
                kind: user::EVENT_TYPE,
                misc: 0,
                offset: body.offset,
                body: self.parse(body, "a record", |cursor| Ok(cursor.rest.into()))?,
            };
            if !note.is_blob() || offset < previous_end {
                return Err(Error::damaged(
                    offset,
                    "the trailer points to the wrong record",
                ));
            }
            notes.apply(&note, header)?;
            previous_end = body.end();
        }
        notes.has_all_blobs = true;
        Ok(())
    }

    /// Without a trailer, hops from record to record, if a blob comes before the kernel's first.
    fn find_blobs(&self, mut offset: u64, header: &mut Header, notes: &mut Notes) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, &self.file);
        input.seek(SeekFrom::Start(offset))?;
        let mut offsets = Vec::new();
        let mut start = [0; 16];
        while input.read_exact(&mut start).is_ok() {
            let mut cursor = Cursor::new(&start, offset, self.big_endian);
            let kind = cursor.u32()?;
            let _misc = cursor.u16()?;
            let mut size = u64::from(cursor.u16()?);
            let is_foreign = offsets.is_empty() && kind < user::ATTR;
            if size < 8 || offset + size > self.size || is_foreign {
                break;
            }
            match kind {
                user::EVENT_TYPE if blob::is_part(cursor.rest) => offsets.push(offset),
                user::TRACING_DATA => size += u64::from(cursor.u32()?),
                _ => {}
            }
            offset += size;
            input.seek_relative(size as i64 - start.len() as i64)?;
        }
        match offsets.is_empty() {
            true => Ok(()),
            false => self.read_blobs(offsets, header, notes),
        }
    }
}

/// The bits that are set. They lie in the recorder's `long`s, whose size the file does not give.
fn feature_numbers(cursor: Cursor<'_>) -> Vec<u32> {
    let with_long_size = |size: usize| {
        let byte_of = move |bit: usize| (bit / 8) ^ if cursor.big_endian { size - 1 } else { 0 };
        let is_set = |&bit: &usize| cursor.rest[byte_of(bit)] >> (bit % 8) & 1 != 0;
        (0..256).filter(is_set).map(|bit| bit as u32).collect()
    };
    let narrow: Vec<u32> = with_long_size(4);
    match narrow.contains(&features::HOSTNAME) {
        true => narrow,
        false => with_long_size(8),
    }
}
