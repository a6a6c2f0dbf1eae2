//! What a side-band record changes, in a form that can wait for its turn.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use ksym::{BuildId, Identity, Mapping, Symbolizer, Task};
use perfring::{CpuMode, FileId, Mmap, Record};

pub(crate) enum Change {
    Map(Task, Mapping),
    MapKernel(Mapping),
    Rename(Task, Box<[u8]>),
    Exec(Task, Box<[u8]>),
    Fork { parent: Task, child: Task },
    Exit(Task),
    LoadKernelSymbol(Range<u64>, Box<[u8]>),
    UnloadKernelSymbol(Range<u64>),
}

impl Change {
    /// `None` for a record that changes no name. `buffer` gives room for a path.
    #[inline]
    pub fn of(record: &Record<'_>, buffer: impl FnOnce() -> OsString) -> Option<Self> {
        let task = |pid, tid| Task { pid, tid };
        let mapping = |map| mapping(map, buffer());
        Some(match *record {
            Record::Mmap(ref map) => match map.mode {
                CpuMode::GuestKernel | CpuMode::GuestUser => return None,
                CpuMode::Kernel => Self::MapKernel(mapping(map)),
                _ if map.pid == u32::MAX => Self::MapKernel(mapping(map)),
                _ if map.executable => Self::Map(task(map.pid, map.tid), mapping(map)),
                _ => return None,
            },
            Record::Comm(comm) if comm.is_exec => {
                Self::Exec(task(comm.pid, comm.tid), comm.name.into())
            }
            Record::Comm(comm) => Self::Rename(task(comm.pid, comm.tid), comm.name.into()),
            Record::Fork(fork) if !fork.is_synthetic => Self::Fork {
                parent: task(fork.parent_pid, fork.parent_tid),
                child: task(fork.pid, fork.tid),
            },
            Record::Exit(exit) => Self::Exit(task(exit.pid, exit.tid)),
            Record::Ksymbol(symbol) => {
                let range = symbol.start..symbol.start.saturating_add(symbol.len.into());
                match symbol.is_removed {
                    true => Self::UnloadKernelSymbol(range),
                    false => Self::LoadKernelSymbol(range, symbol.name.into()),
                }
            }
            _ => return None,
        })
    }

    /// Keeps `symbolizer` from naming an earlier sample by what `/proc` shows after this change.
    pub fn announce(&self, symbolizer: &mut Symbolizer, time_ns: u64) {
        let (task, change) = match *self {
            Self::Map(task, ref mapping) => (task, ksym::Change::Mapped(mapping.range())),
            Self::Rename(task, _) => (task, ksym::Change::Renamed),
            Self::Exec(task, _) => (task, ksym::Change::Replaced),
            Self::Fork { child, .. } if child.pid == child.tid => (child, ksym::Change::Replaced),
            _ => return,
        };
        symbolizer.expect(task, change, time_ns);
    }

    pub fn apply(self, symbolizer: &mut Symbolizer, time_ns: u64) {
        match self {
            Self::Map(task, mapping) => symbolizer.map(task, mapping, time_ns),
            Self::MapKernel(mapping) => symbolizer.map_kernel(mapping),
            Self::Rename(task, name) => symbolizer.rename(task, &name, time_ns),
            Self::Exec(task, name) => {
                symbolizer.exec(task, time_ns);
                symbolizer.rename(task, &name, time_ns);
            }
            Self::Fork { parent, child } => symbolizer.fork(parent, child, time_ns),
            Self::Exit(task) => symbolizer.exit(task, time_ns),
            Self::LoadKernelSymbol(range, name) => symbolizer.load_kernel_symbol(range, &name),
            Self::UnloadKernelSymbol(range) => symbolizer.unload_kernel_symbol(range),
        }
    }
}

fn mapping(map: &Mmap<'_>, mut path: OsString) -> Mapping {
    path.clear();
    path.push(OsStr::from_bytes(map.path));
    Mapping {
        start: map.start,
        len: map.len,
        file_offset: map.file_offset,
        path: path.into(),
        identity: match map.file {
            FileId::Unknown | FileId::Inode { inode: 0, .. } => Identity::Unknown,
            FileId::Inode {
                major,
                minor,
                inode,
                generation,
            } => Identity::Inode {
                major,
                minor,
                inode,
                generation,
            },
            FileId::BuildId(id) => BuildId::new(id).map_or(Identity::Unknown, Identity::BuildId),
        },
    }
}
