//! A range of a process's memory, and the file behind it.

use std::ops::Range;
use std::path::PathBuf;

use crate::Identity;

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The length in bytes.
    pub len: u64,
    /// The offset of `start` in the file.
    pub file_offset: u64,
    /// The file as the process sees it, or a name such as `//anon` or `[vdso]`.
    pub path: PathBuf,
    /// Which file that was.
    pub identity: Identity,
}

impl Mapping {
    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.len)
    }

    /// The mapping of `range` alone, which lies within this one.
    pub fn part(&self, range: Range<u64>) -> Self {
        Self {
            start: range.start,
            len: range.end - range.start,
            file_offset: self.file_offset.wrapping_add(range.start - self.start),
            ..self.clone()
        }
    }
}
