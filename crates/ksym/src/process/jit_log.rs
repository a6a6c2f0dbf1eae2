//! Reads perf maps and jitdump files, as far as they are written.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use gimli::{EndianSlice, Reader, RunTimeEndian};

use crate::code::{Code, CodeMap};
use crate::demangle::demangle;
use crate::files::display;
use crate::open::Stamp;

const MAX_MAP_BYTES: u64 = 1 << 30;
const MAX_SAMPLED: usize = 100_000;
const MAX_ENTRY_BYTES: u64 = 64 << 10;

/// Runtimes buffer their logs, some until they exit, so a name can come long after its samples.
#[derive(Default)]
pub(super) struct Functions {
    map: CodeMap,
    /// For each address, when it was last sampled and whether it had no name then.
    sampled: BTreeMap<u64, (u64, bool)>,
    /// Functions that were learnt of after they were sampled, each with the time that it began.
    pub late: Vec<(Arc<Code>, u64)>,
}

impl Functions {
    /// `remember` has a name that comes later for this address go to `late`.
    pub fn get(&mut self, address: u64, time_ns: u64, remember: bool) -> Option<Arc<Code>> {
        let code = self.map.get(address, time_ns).cloned();
        if remember && self.sampled.len() < MAX_SAMPLED {
            self.sampled.insert(address, (time_ns, code.is_none()));
        }
        code
    }

    fn add(&mut self, code: Arc<Code>, since_ns: u64) {
        let ran = |(_, &(sampled_ns, unnamed)): (&u64, &(u64, bool))| {
            if since_ns > 0 {
                sampled_ns >= since_ns
            } else {
                unnamed
            }
        };
        if self.late.len() < MAX_SAMPLED && self.sampled.range(code.range.clone()).any(ran) {
            self.late.push((code.clone(), since_ns));
            let named = self.sampled.range_mut(code.range.clone());
            named.for_each(|(_, (_, unnamed))| *unnamed = false);
        }
        self.map.add(code, since_ns);
    }
}

/// A file that a runtime appends to or, as a JVM does, writes anew.
pub(super) struct Log {
    pub path: PathBuf,
    pub is_dump: bool,
    /// The inode and the stamp at the last reading.
    version: Option<(u64, Stamp)>,
    /// Where the first entry not yet read begins.
    position: u64,
    /// The line of a perf map that ends there.
    last_line: Vec<u8>,
}

impl Log {
    pub fn new(path: PathBuf, is_dump: bool) -> Self {
        Self {
            path,
            is_dump,
            version: None,
            position: 0,
            last_line: Vec::new(),
        }
    }

    pub fn perf_map(pid: u32) -> Self {
        Self::new(format!("/tmp/perf-{pid}.map").into(), false)
    }

    pub fn was_found(&self) -> bool {
        self.version.is_some()
    }

    /// `is_whole` says that each version of the file replaces the last.
    pub fn read(&mut self, file: File, is_whole: bool, code: &mut Functions) -> io::Result<()> {
        let metadata = file.metadata()?;
        let version = (metadata.ino(), Stamp::of(&metadata));
        let before = self.version.replace(version);
        if before == Some(version) {
            return Ok(());
        }
        let mut line = vec![0; self.last_line.len()];
        let line_start = self.position - line.len() as u64;
        let has_grown = before.is_some_and(|(inode, _)| inode == metadata.ino())
            && metadata.len() >= self.position
            && file.read_exact_at(&mut line, line_start).is_ok()
            && line == self.last_line;
        if is_whole || !has_grown {
            self.position = 0;
            self.last_line.clear();
        }
        if is_whole {
            code.map = CodeMap::default();
        }
        match self.is_dump {
            false => self.read_map(BufReader::new(file), &metadata, code),
            true => self.read_dump(BufReader::new(file), &metadata, code),
        }
    }

    /// Lines of `START SIZE NAME`, the numbers in hex.
    fn read_map(
        &mut self,
        mut file: BufReader<File>,
        metadata: &Metadata,
        code: &mut Functions,
    ) -> io::Result<()> {
        if metadata.len() > MAX_MAP_BYTES {
            return Err(ErrorKind::FileTooLarge.into());
        }
        file.seek(SeekFrom::Start(self.position))?;
        let module = display(&self.path);
        let mut line = Vec::new();
        let mut result = Ok(());
        loop {
            line.clear();
            let len = file
                .by_ref()
                .take(MAX_ENTRY_BYTES)
                .read_until(b'\n', &mut line)? as u64;
            // The runtime may be half-way through the last line.
            if (!line.ends_with(b"\n") && len < MAX_ENTRY_BYTES) || self.position > MAX_MAP_BYTES {
                return result;
            }
            self.position += len;
            self.last_line.clone_from(&line);
            match map_entry(line.trim_ascii(), &module) {
                Some(function) => code.add(function, 0),
                None if line.trim_ascii().is_empty() => {}
                None => result = Err(ErrorKind::InvalidData.into()),
            }
        }
    }

    fn read_dump(
        &mut self,
        mut file: BufReader<File>,
        metadata: &Metadata,
        code: &mut Functions,
    ) -> io::Result<()> {
        const PREFIX: u64 = 16;
        let mut header = [0; 40];
        if file.read_exact(&mut header).is_err() {
            return Ok(());
        }
        let (endian, header_len, has_our_clock) =
            dump_header(&header).ok_or(ErrorKind::InvalidData)?;
        self.position = file.seek(SeekFrom::Start(self.position.max(header_len)))?;
        let module = display(&self.path);
        let mut record = Vec::new();
        while self.position + PREFIX <= metadata.len() {
            record.resize(PREFIX as usize, 0);
            file.read_exact(&mut record)?;
            let len = u64::from(
                EndianSlice::new(&record[4..], endian)
                    .read_u32()
                    .unwrap_or(0),
            );
            let body = len.checked_sub(PREFIX).ok_or(ErrorKind::InvalidData)?;
            if self.position + len > metadata.len() {
                break;
            }
            let read = file
                .by_ref()
                .take(body.min(MAX_ENTRY_BYTES))
                .read_to_end(&mut record)?;
            file.seek_relative(body as i64 - read as i64)?;
            self.position += len;
            let entry = dump_entry(EndianSlice::new(&record, endian), &module, &code.map);
            if let Some((function, time_ns)) = entry.map_err(|_| ErrorKind::InvalidData)? {
                code.add(function, if has_our_clock { time_ns } else { 0 });
            }
        }
        Ok(())
    }
}

fn map_entry(line: &[u8], module: &Arc<str>) -> Option<Arc<Code>> {
    let line = String::from_utf8_lossy(line);
    let (start, rest) = line
        .trim_start_matches('\u{feff}')
        .split_once([' ', '\t'])?;
    let (size, name) = rest.trim_start().split_once([' ', '\t'])?;
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    Some(Code::new(
        hex(start)?,
        hex(size)?,
        demangle(name.trim_start().as_bytes()),
        module.clone(),
    ))
}

/// The byte order, the header's length, and whether times are by the monotonic clock.
fn dump_header(header: &[u8; 40]) -> Option<(RunTimeEndian, u64, bool)> {
    const ARCH_TIMESTAMP: u64 = 1;
    let endian = match &header[..4] {
        b"DTiJ" => RunTimeEndian::Little,
        b"JiTD" => RunTimeEndian::Big,
        _ => return None,
    };
    let len = EndianSlice::new(&header[8..], endian).read_u32().ok()?;
    let flags = EndianSlice::new(&header[32..], endian).read_u64().ok()?;
    Some((endian, len.max(40).into(), flags & ARCH_TIMESTAMP == 0))
}

/// The function that a record loads or moves, and when.
fn dump_entry(
    mut record: EndianSlice<'_, RunTimeEndian>,
    module: &Arc<str>,
    code: &CodeMap,
) -> gimli::Result<Option<(Arc<Code>, u64)>> {
    const LOAD: u32 = 0;
    const MOVE: u32 = 1;
    let kind = record.read_u32()?;
    let _len = record.read_u32()?;
    let time_ns = record.read_u64()?;
    if kind != LOAD && kind != MOVE {
        return Ok(None);
    }
    // The pid, the tid and a virtual address.
    record.skip(16)?;
    let first = record.read_u64()?;
    let (start, size, name) = if kind == LOAD {
        let size = record.read_u64()?;
        let _index = record.read_u64()?;
        (
            first,
            size,
            Some(demangle(crate::table::name_at(&record, 0))),
        )
    } else {
        (
            record.read_u64()?,
            record.read_u64()?,
            code.latest(first).map(|old| old.name.clone()),
        )
    };
    Ok(name.map(|name| (Code::new(start, size, name, module.clone()), time_ns)))
}
