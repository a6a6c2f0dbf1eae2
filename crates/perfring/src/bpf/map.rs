//! Maps: memory shared with a program, and perf events for it to read or write to.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};

use super::{Error, sys};

/// An array map whose memory this process shares, zeroed at first.
///
/// It is only ever read through the mapping, because the kernel skips a perf event's program on a
/// CPU that is inside a map operation of bpf(2).
#[derive(Debug)]
pub struct SharedArray {
    fd: OwnedFd,
    memory: MmapRaw,
}

impl SharedArray {
    /// Creates `entries` values, each of `value_words` 64-bit words.
    pub fn new(name: &str, value_words: usize, entries: usize) -> Result<Self, Error> {
        let value_size = value_words.saturating_mul(size_of::<u64>());
        let fd = sys::create_mappable_array(name, value_size, entries)
            .map_err(Error::during("create a BPF map"))?;
        let memory = MmapOptions::new().len(value_size * entries).map_raw(&fd);
        let memory = memory.map_err(Error::during("map a BPF map's memory"))?;
        Ok(Self { fd, memory })
    }

    /// All the values, one after another.
    pub fn words(&self) -> &[AtomicU64] {
        let words = self.memory.len() / size_of::<u64>();
        // SAFETY: the mapping is page-aligned and writable, cannot shrink, and lives as long as
        // `self`. Programs write to it at any time, which atomics allow.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), words) }
    }
}

impl AsFd for SharedArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Bytes that nobody can change, as the verifier demands of a format string.
#[derive(Debug)]
pub struct Constant(OwnedFd);

impl Constant {
    /// Creates an array whose one value is `bytes`.
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        sys::create_frozen_array(name, bytes)
            .map(Self)
            .map_err(Error::during("create a BPF map"))
    }
}

impl AsFd for Constant {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Perf events by index, for `bpf_perf_event_read` and `bpf_perf_event_output`.
///
/// An entry keeps its event open. Dropping this empties the array, even if a program still uses it.
#[derive(Debug)]
pub struct PerfEventArray(sys::EventMap);

impl PerfEventArray {
    /// Creates `entries` empty entries.
    pub fn new(name: &str, entries: usize) -> Result<Self, Error> {
        sys::EventMap::create(name, entries)
            .map(Self)
            .map_err(Error::during("create a BPF map"))
    }

    /// Puts `event` at `index`, in place of what was there.
    pub fn set(&self, index: usize, event: impl AsFd) -> Result<(), Error> {
        self.0
            .set(index, Some(event.as_fd()))
            .map_err(Error::during("put an event in a BPF map"))
    }

    /// Empties the entry at `index`, unless it is empty already.
    pub fn remove(&self, index: usize) -> Result<(), Error> {
        match self.0.set(index, None) {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(()),
            result => result.map_err(Error::during("take an event out of a BPF map")),
        }
    }
}

impl AsFd for PerfEventArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd().as_fd()
    }
}
