//! Names for code generated at run time, from perf maps and jitdump files.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gimli::{EndianSlice, Reader, RunTimeEndian};

use super::{Space, Task};
use crate::code::{Code, CodeMap};
use crate::demangle::demangle;
use crate::files::{Files, display, under};
use crate::open::{self, Links};
use crate::procfs::{self, Owner};

const MAX_MAP_BYTES: u64 = 1 << 30;
const MAX_SAMPLED: usize = 100_000;
const MAX_ENTRY_BYTES: u64 = 64 << 10;
/// A process's start is known only to a clock tick, and some file systems round times.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// The JIT code of one process.
pub(crate) struct Jit {
    code: Functions,
    owner: Owner,
    /// The perf map, then any jitdumps.
    logs: Vec<Log>,
    /// Code that ran before this time has been read, if it was written down at all.
    read_ns: Option<u64>,
    /// Whether anyone takes the late functions.
    exporting: bool,
}

/// Runtimes buffer their logs, some until they exit, so a name can come long after its samples.
#[derive(Default)]
struct Functions {
    map: CodeMap,
    /// For each address, when it was last sampled and whether it had no name then.
    sampled: BTreeMap<u64, (u64, bool)>,
    /// Functions that were learnt of after they were sampled, each with the time that it began.
    late: Vec<(Arc<Code>, u64)>,
}

impl Functions {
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
        }
        self.map.add(code, since_ns);
    }
}

/// A file that a runtime appends to.
struct Log {
    path: PathBuf,
    is_dump: bool,
    inode: u64,
    /// Where the first entry not yet read begins.
    position: u64,
}

impl Jit {
    /// `started` is when the process began to run its program, if that was seen.
    pub(super) fn new(
        pid: u32,
        in_procfs: bool,
        started: Option<SystemTime>,
        exporting: bool,
    ) -> Self {
        let unknown = || Owner {
            inner_pid: pid,
            users: vec![rustix::process::geteuid().as_raw()],
            started,
        };
        let mut owner = in_procfs
            .then(|| procfs::owner(pid))
            .flatten()
            .unwrap_or_else(unknown);
        owner.started = started.or(owner.started);
        let map = Log::new(format!("/tmp/perf-{}.map", owner.inner_pid).into(), false);
        Self {
            code: Functions::default(),
            exporting,
            owner,
            logs: vec![map],
            read_ns: None,
        }
    }

    pub fn get(&mut self, address: u64, time_ns: u64) -> Option<Arc<Code>> {
        let code = self.code.map.get(address, time_ns).cloned();
        let sampled = &mut self.code.sampled;
        if self.exporting && sampled.len() < MAX_SAMPLED {
            sampled.insert(address, (time_ns, code.is_none()));
        }
        code
    }

    pub fn take_late(&mut self) -> Vec<(Arc<Code>, u64)> {
        std::mem::take(&mut self.code.late)
    }

    /// Reads what the runtime has written since, unless that cannot concern `time_ns`.
    pub(super) fn refresh<'a>(
        &mut self,
        task: Option<Task>,
        time_ns: u64,
        spaces: impl Iterator<Item = &'a Space>,
        files: &Files,
        local: bool,
    ) {
        if self
            .read_ns
            .is_some_and(|read_ns| !files.live || read_ns >= time_ns)
        {
            return;
        }
        self.read_ns = Some(procfs::now_ns());
        if self.logs.len() == 1 {
            // A runtime announces its jitdump by mapping it.
            let name = format!("jit-{}.dump", self.owner.inner_pid);
            let mut paths = spaces
                .flat_map(Space::values)
                .map(|mapped| &mapped.mapping.path);
            let dump = paths.find(|path| {
                path.as_os_str()
                    .as_encoded_bytes()
                    .ends_with(name.as_bytes())
            });
            self.logs
                .extend(dump.map(|path| Log::new(path.clone(), true)));
        }
        let root = task.and_then(|task| open::root_of(task.tid).or(open::root_of(task.pid)).ok());
        for log in &mut self.logs {
            let copy = files
                .symfs
                .as_ref()
                .map(|symfs| open::regular(None, &under(symfs, &log.path), Links::Refuse));
            let file = match copy {
                Some(Ok(copy)) => Ok(copy),
                _ if local => log.open(root.as_ref(), &self.owner),
                _ => continue,
            };
            match file.and_then(|file| log.read(file, &mut self.code)) {
                Ok(()) => {}
                Err(error) => files.warnings.ignored(
                    &log.path,
                    match error.kind() {
                        ErrorKind::NotFound => continue,
                        ErrorKind::InvalidInput => "it is not a regular file",
                        ErrorKind::PermissionDenied => {
                            "it must be readable, and belong to the process's user or root"
                        }
                        ErrorKind::StaleNetworkFileHandle => "it is older than the process",
                        ErrorKind::FileTooLarge => "it is larger than 1 GiB",
                        _ => "it is malformed",
                    },
                ),
            }
        }
    }
}

impl Log {
    fn new(path: PathBuf, is_dump: bool) -> Self {
        Self {
            path,
            is_dump,
            inode: 0,
            position: 0,
        }
    }

    fn open(&self, root: Option<&std::os::fd::OwnedFd>, owner: &Owner) -> io::Result<File> {
        let file = open::regular(root, &self.path, Links::Refuse)?;
        let metadata = file.metadata()?;
        let is_older = |started| {
            metadata
                .modified()
                .is_ok_and(|at| at + CLOCK_SLACK < started)
        };
        if metadata.nlink() > 1 {
            // A hard link can show another's file just as a symlink can.
            Err(ErrorKind::InvalidInput.into())
        } else if metadata.uid() != 0 && !owner.users.contains(&metadata.uid()) {
            Err(ErrorKind::PermissionDenied.into())
        } else if owner.started.is_some_and(is_older) {
            Err(ErrorKind::StaleNetworkFileHandle.into())
        } else {
            Ok(file)
        }
    }

    fn read(&mut self, file: File, code: &mut Functions) -> io::Result<()> {
        let metadata = file.metadata()?;
        if metadata.ino() != self.inode || metadata.len() < self.position {
            self.inode = metadata.ino();
            self.position = 0;
        }
        match (metadata.len() > self.position, self.is_dump) {
            (false, _) => Ok(()),
            (true, false) => self.read_map(BufReader::new(file), &metadata, code),
            (true, true) => self.read_dump(BufReader::new(file), &metadata, code),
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

/// Whether a mapping of that name can hold generated code.
pub(crate) fn is_anonymous(path: &Path) -> bool {
    let prefixes = [
        "//anon",
        "[anon",
        "[heap",
        "[stack",
        "/dev/zero",
        "/anon_hugepage",
        "/SYSV",
    ];
    let path = path.as_os_str().as_encoded_bytes();
    path.is_empty()
        || prefixes
            .iter()
            .any(|prefix| path.starts_with(prefix.as_bytes()))
}

/// Whether a mapping of that name may be either an ELF file or generated code.
pub(crate) fn is_memfd(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:")
}
