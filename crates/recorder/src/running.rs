//! Records for what was there before a recording began: tasks, their mappings, and the kernel.

use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use ksym::{Identity, Mapping};
use perfring::{Comm, CpuMode, FileId, Layout, Mmap, Record, RecordError, SampleId};
use session::Thread;

const READ: u32 = 0b001;
const READ_AND_EXECUTE: u32 = 0b101;
const MAP_PRIVATE: u32 = 2;
/// The kernel shows up to 63 bytes of a thread's name, and a newline.
const MAX_NAME_BYTES: usize = 128;

/// Some of the threads that are running now.
pub(super) struct RunningThreads {
    /// Those of one process are next to each other.
    pub threads: Vec<Thread>,
}

impl RunningThreads {
    /// Every thread in `/proc`.
    pub fn all() -> Self {
        Self {
            threads: Thread::all().collect(),
        }
    }

    /// Every thread of these processes.
    pub fn of(pids: impl IntoIterator<Item = u32>) -> Self {
        Self {
            threads: pids.into_iter().flat_map(Thread::of_process).collect(),
        }
    }

    /// Appends a record with each thread's name. `layout` and `id` make their trailers.
    pub fn describe_names(
        &self,
        layout: &Layout,
        id: SampleId,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let mut buffer = [0; MAX_NAME_BYTES];
        for &Thread { pid, tid } in &self.threads {
            // One read gives all of it. `fs::read` would make two more calls for each thread.
            let file = File::open(format!("/proc/{pid}/task/{tid}/comm"));
            if let Ok(len) = file.and_then(|mut file| file.read(&mut buffer)) {
                let name = &buffer[..len];
                let comm = Comm {
                    pid,
                    tid,
                    name: name.strip_suffix(b"\n").unwrap_or(name),
                    is_exec: false,
                };
                layout.encode(
                    &Record::Comm(comm),
                    &SampleId {
                        pid: Some(pid),
                        tid: Some(tid),
                        ..id
                    },
                    out,
                )?;
            }
        }
        Ok(())
    }

    /// Appends a record for each executable mapping of the threads' processes and, `with_data`,
    /// for their other mappings of files.
    pub fn describe_mappings(
        &self,
        layout: &Layout,
        id: SampleId,
        with_data: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        for threads in self.threads.chunk_by(|a, b| a.pid == b.pid) {
            // A main thread that has exited shows no mappings, while the others still do.
            let mut listed = threads
                .iter()
                .filter_map(|it| Some((it, Mapping::of_task(it.tid).ok()?)));
            let Some((&Thread { pid, tid }, code)) = listed.find(|(_, code)| !code.is_empty())
            else {
                continue;
            };
            let data = with_data
                .then(|| Mapping::data_of_task(tid).ok())
                .flatten()
                .unwrap_or_default();
            let data = data.iter().map(|it| Mmap {
                executable: false,
                protection: READ,
                ..user_mmap(it, pid)
            });
            let id = SampleId {
                pid: Some(pid),
                tid: Some(pid),
                ..id
            };
            for mmap in code.iter().map(|it| user_mmap(it, pid)).chain(data) {
                layout.encode(&Record::Mmap(mmap), &id, out)?;
            }
        }
        Ok(())
    }
}

/// The record that says where the kernel or a module lies.
pub(super) fn kernel_mmap(mapping: &Mapping) -> Mmap<'_> {
    record_of(mapping, CpuMode::Kernel, u32::MAX, 0)
}

/// The record that says that process `pid` has `mapping`.
pub(super) fn user_mmap(mapping: &Mapping, pid: u32) -> Mmap<'_> {
    let (major, minor, inode, generation) = match mapping.identity {
        Identity::Inode {
            major,
            minor,
            inode,
            generation,
        } => (major, minor, inode, generation),
        _ => Default::default(),
    };
    Mmap {
        file: FileId::Inode {
            major,
            minor,
            inode,
            generation,
        },
        ..record_of(mapping, CpuMode::User, pid, pid)
    }
}

fn record_of(mapping: &Mapping, mode: CpuMode, pid: u32, tid: u32) -> Mmap<'_> {
    Mmap {
        mode,
        pid,
        tid,
        start: mapping.start,
        len: mapping.len,
        file_offset: mapping.file_offset,
        file: FileId::Unknown,
        executable: true,
        protection: READ_AND_EXECUTE,
        flags: MAP_PRIVATE,
        path: mapping.path.as_os_str().as_bytes(),
    }
}
