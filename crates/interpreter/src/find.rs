//! Finds the interpreters among the files that processes map.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use crate::elf::{self, Build, KnownBuild};
use crate::{Layout, Warning, shared};

/// Forgetting a file only costs another look at it.
const MAX_FILES: usize = 4096;

/// Executable memory that a process has mapped from a file.
#[derive(Clone, Debug)]
pub struct MappedFile {
    /// The process.
    pub pid: u32,
    /// Its addresses.
    pub range: Range<u64>,
    /// Where in the file they begin.
    pub file_offset: u64,
    /// As the process sees it.
    pub path: PathBuf,
    /// The file's device, by its major and minor number.
    pub device: (u32, u32),
    /// The file's inode.
    pub inode: u64,
    /// Tells files apart that have had that inode in turn, or 0.
    pub generation: u64,
}

impl MappedFile {
    /// Whether a file at `path` is worth a look: any program, or a library that is named for Python.
    pub fn is_candidate(path: &Path) -> bool {
        path.is_absolute() && (!is_library(path) || is_named_python(path))
    }
}

/// An interpreter that was found, for [`Interpreters::add`](crate::Interpreters::add).
#[derive(Clone, Debug)]
pub struct Sighting(pub(crate) Result<Box<Place>, Warning>);

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub layout: Layout,
    /// Stands for the processes that have it there: see [`shared::Entry`].
    pub key: u64,
    pub runtime: u64,
    pub runtime_bytes: u64,
    pub is_library: bool,
}

impl Sighting {
    /// The layout of its version, or why its frames cannot be had.
    pub fn layout(&self) -> Result<&Layout, &Warning> {
        self.0.as_ref().map(|place| &place.layout)
    }
}

/// Looks into mapped files, each once.
#[derive(Debug, Default)]
pub struct Finder {
    builds: FxHashMap<((u32, u32), u64, u64), Option<Build>>,
}

impl Finder {
    /// The interpreter in `mapped`, if there is one.
    pub fn in_mapping(&mut self, mapped: &MappedFile) -> Option<Sighting> {
        if !MappedFile::is_candidate(&mapped.path) {
            return None;
        }
        let identity = (mapped.device, mapped.inode, mapped.generation);
        if !self.builds.contains_key(&identity) {
            if self.builds.len() >= MAX_FILES {
                self.builds.clear();
            }
            let build = elf::inspect(open(mapped)?, is_named_python(&mapped.path));
            self.builds.insert(identity, build);
        }
        Some(Sighting(match self.builds.get(&identity)?.as_ref()? {
            Build::Known(build) if is_library(&mapped.path) => {
                Ok(in_library(build, mapped)?.into())
            }
            Build::Known(build) => Ok(in_program(build).into()),
            Build::Unknown(version) => Err(Warning::UnknownVersion {
                path: mapped.path.clone(),
                version: version.clone(),
            }),
        }))
    }

    /// The interpreters in a running process.
    pub fn in_process(&mut self, pid: u32) -> Vec<Sighting> {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let lines = maps.split(|byte| *byte == b'\n');
        let mappings = lines.filter_map(|line| parse_mapping(pid, line));
        mappings.filter_map(|it| self.in_mapping(&it)).collect()
    }
}

fn name_holds(path: &Path, part: &str) -> bool {
    // This runs for each mapping on the machine, and `Path::file_name` takes far longer.
    let mut components = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/');
    let name = components.next().unwrap_or_default();
    let mut parts = name.windows(part.len());
    parts.any(|it| it.eq_ignore_ascii_case(part.as_bytes()))
}

fn is_library(path: &Path) -> bool {
    name_holds(path, ".so")
}

/// Extension modules have `.cpython-` in their names, and hold no interpreter.
fn is_named_python(path: &Path) -> bool {
    name_holds(path, "python") && !name_holds(path, ".cpython-")
}

fn in_program(build: &KnownBuild) -> Place {
    let start = build.code.start;
    let ends = [build.code.end, build.data.start, build.data.end];
    Place {
        layout: build.layout,
        key: shared::hash(ends.map(|address| address.wrapping_sub(start))),
        runtime: build.runtime.wrapping_sub(start),
        runtime_bytes: build.runtime_bytes,
        is_library: false,
    }
}

fn in_library(build: &KnownBuild, mapped: &MappedFile) -> Option<Place> {
    let len = mapped.range.end.saturating_sub(mapped.range.start);
    let end = mapped.file_offset.saturating_add(len);
    let mut segments = build.segments.iter();
    let (part, address) =
        segments.find(|(part, _)| part.start < end && mapped.file_offset < part.end)?;
    let file_start = mapped.range.start.wrapping_sub(mapped.file_offset);
    let bias = file_start.wrapping_add(part.start).wrapping_sub(*address);
    let (key, start_code) = process_key(mapped.pid)?;
    Some(Place {
        layout: build.layout,
        key,
        runtime: build.runtime.wrapping_add(bias).wrapping_sub(start_code),
        runtime_bytes: build.runtime_bytes,
        is_library: true,
    })
}

/// The key that a process shares with its forks, and where its program's code starts.
pub(crate) fn process_key(pid: u32) -> Option<(u64, u64)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let field = |number: usize| {
        after_name
            .split_whitespace()
            .nth(number - 3)?
            .parse::<u64>()
            .ok()
    };
    let start_code = field(26)?;
    let start_stack = field(28).filter(|address| *address != 0)?;
    Some((shared::hash([start_code, start_stack]), start_code))
}

pub(crate) fn all_processes() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .collect()
}

/// Opens the very file that is mapped. Only the first way works once that has been replaced, and
/// only the last once the process has gone.
fn open(mapped: &MappedFile) -> Option<File> {
    let MappedFile {
        pid, range, path, ..
    } = mapped;
    let process = PathBuf::from(format!("/proc/{pid}"));
    let paths = [
        process.join(format!("map_files/{:x}-{:x}", range.start, range.end)),
        process.join("exe"),
        process.join("root").join(path.strip_prefix("/").ok()?),
        path.clone(),
    ];
    paths.iter().find_map(|path| {
        // This has no effect on a device or a pipe that has taken the file's place.
        let place = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let place = File::from(place.ok()?);
        let metadata = place.metadata().ok()?;
        (metadata.is_file() && metadata.ino() == mapped.inode).then_some(())?;
        File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok()
    })
}

/// A line of `/proc/PID/maps`, if it is of executable memory.
fn parse_mapping(pid: u32, line: &[u8]) -> Option<MappedFile> {
    let mut parts = line.splitn(6, |byte| *byte == b' ');
    let mut field = || str::from_utf8(parts.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    field().filter(|permissions| permissions.contains('x'))?;
    let file_offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    Some(MappedFile {
        pid,
        range: hex(start)?..hex(end)?,
        file_offset,
        path: OsStr::from_bytes(parts.next()?.trim_ascii_start()).into(),
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode,
        generation: 0,
    })
}
