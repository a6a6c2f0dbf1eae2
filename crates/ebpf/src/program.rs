//! Loading a program, and attaching or running it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::btf::Btf;
use crate::sys::{self, ProgramShape};
use crate::{Code, Error, Record};

/// Before Linux 6.4 a full log loses its end, which holds the complaint. Untouched pages are free.
const LOG_BYTES: usize = 16 << 20;

/// The verifier gives up with `EAGAIN` whenever a signal is pending.
const ATTEMPTS: usize = 5;

/// What a program can be attached to, which decides its context and its helpers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramType {
    /// For the perf event of a kprobe or a uprobe. Its context is `struct pt_regs`.
    Probe,
    /// For a tracepoint's perf event. It hides the hit from all perf events if it returns zero.
    Tracepoint,
    /// For a sampling perf event, at each overflow.
    PerfEvent,
    /// For [`Program::attach_raw_tracepoint`] or [`Program::test_run`].
    RawTracepoint,
    /// See [`typed_tracepoint`](Self::typed_tracepoint).
    TypedTracepoint(u32),
    /// See [`iterator`](Self::iterator).
    Iterator(u32),
    /// An iterator that may sleep, as it must to read another task's memory.
    SleepableIterator(u32),
    /// For [`Program::test_run`] alone. From Linux 5.14.
    Syscall,
}

impl ProgramType {
    /// For [`Program::attach`]: a raw tracepoint whose arguments' types the verifier knows.
    pub fn typed_tracepoint(btf: &Btf, name: &str) -> Result<Self, Error> {
        Ok(Self::TypedTracepoint(
            btf.typedef(&format!("btf_trace_{name}"))?,
        ))
    }

    /// For [`Program::iterate`], over the kernel's objects of one kind, such as `task`.
    pub fn iterator(btf: &Btf, kind: &str) -> Result<Self, Error> {
        Ok(Self::Iterator(btf.function(&format!("bpf_iter_{kind}"))?))
    }

    fn shape(self) -> ProgramShape {
        const TRACING: u32 = 26;
        const ATTACH_RAW_TRACEPOINT: u32 = 23;
        const SLEEPABLE: u32 = 1 << 4;
        let (program_type, attach_type, attach_btf_id) = match self {
            Self::Probe => (2, 0, 0),
            Self::Tracepoint => (5, 0, 0),
            Self::PerfEvent => (7, 0, 0),
            Self::RawTracepoint => (17, 0, 0),
            Self::TypedTracepoint(id) => (TRACING, ATTACH_RAW_TRACEPOINT, id),
            Self::Iterator(id) | Self::SleepableIterator(id) => (TRACING, sys::ATTACH_ITERATOR, id),
            Self::Syscall => (31, 0, 0),
        };
        ProgramShape {
            program_type,
            flags: match self {
                Self::Syscall | Self::SleepableIterator(_) => SLEEPABLE,
                _ => 0,
            },
            attach_type,
            attach_btf_id,
        }
    }
}

/// A program that the kernel has verified, under the licence `Dual MIT/GPL`.
///
/// To attach it to a perf event, give its descriptor to `PERF_EVENT_IOC_SET_BPF`.
#[derive(Debug)]
pub struct Program(OwnedFd);

/// Keeps a program attached, until it is dropped or its process ends.
#[derive(Debug)]
pub struct Link(OwnedFd);

impl From<Link> for OwnedFd {
    fn from(link: Link) -> Self {
        link.0
    }
}

impl Program {
    /// Loads `code`. Tools such as bpftool show the first 15 bytes of `name`.
    pub fn load(name: &str, kind: ProgramType, code: &Code) -> Result<Self, Error> {
        let load = |log: &mut [u8]| sys::load(name, kind.shape(), code, log);
        let mut attempts = 1;
        let cause = loop {
            match load(&mut []) {
                Ok(fd) => return Ok(Self(fd)),
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) && attempts < ATTEMPTS => {
                    attempts += 1
                }
                Err(error) => break error,
            }
        };
        // A log slows the verifier, so only a failure asks for one.
        let mut log = vec![0; LOG_BYTES];
        if let Ok(fd) = load(&mut log) {
            return Ok(Self(fd));
        }
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        Err(Error::Refused {
            action: "load the BPF program",
            cause,
            verifier_log: log.to_string_lossy().into_owned(),
        })
    }

    /// Runs it at the tracepoint `name`, such as `sched_switch`. No other tool can hide that.
    pub fn attach_raw_tracepoint(&self, name: &str) -> Result<Link, Error> {
        let name = CString::new(name).map_err(io::Error::from);
        link(name.and_then(|name| sys::open_raw_tracepoint(self.as_fd(), Some(&name))))
    }

    /// Runs it at the typed tracepoint that it was loaded for.
    pub fn attach(&self) -> Result<Link, Error> {
        link(sys::open_raw_tracepoint(self.as_fd(), None))
    }

    /// Reading the file runs an iterator on each object in turn, and gives what it writes.
    pub fn iterate(&self) -> Result<File, Error> {
        self.open_iterator(None)
    }

    /// Runs an iterator to its end, and returns the records that it has written.
    pub fn collect<R: Record<Word = u64>>(&self) -> Result<Vec<R>, Error> {
        let mut bytes = Vec::new();
        let read = self.iterate()?.read_to_end(&mut bytes);
        read.map_err(Error::during("run the BPF iterator"))?;
        Ok(Vec::from_iter(
            bytes.chunks(8 * R::WORDS).filter_map(R::from_bytes),
        ))
    }

    /// As [`iterate`](Self::iterate) for an iterator over tasks, on one thread of our pid namespace. Before Linux 6.1
    /// it runs on all.
    pub fn iterate_thread(&self, tid: u32) -> Result<File, Error> {
        self.open_iterator(Some(tid))
    }

    fn open_iterator(&self, tid: Option<u32>) -> Result<File, Error> {
        let opened = sys::open_iterator(self.as_fd(), tid).map(File::from);
        opened.map_err(Error::during("start the BPF iterator"))
    }

    /// Runs a program of a type that allows it once, in this thread. Returns its result's low half.
    pub fn test_run(&self) -> Result<u32, Error> {
        sys::test_run(self.as_fd()).map_err(Error::during("run the BPF program"))
    }
}

fn link(opened: io::Result<OwnedFd>) -> Result<Link, Error> {
    opened
        .map(Link)
        .map_err(Error::during("attach the BPF program"))
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
