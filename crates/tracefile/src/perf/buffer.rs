//! Memory to read a recording into.

use std::ops::{Deref, DerefMut};

use memmap2::{Advice, MmapMut};

/// The size of a read. Several fit in a core's cache, and any record fits in one.
pub(super) const READ_BYTES: usize = 256 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;

#[derive(Debug)]
pub(super) enum Buffer {
    Heap(Vec<u8>),
    Huge(MmapMut),
    /// A part of another, which is not read into again.
    Copy(Vec<u8>),
}

impl Buffer {
    pub fn small() -> Self {
        Self::Heap(vec![0; READ_BYTES])
    }

    /// For when much is held at once: faulting in small pages takes longer than reading into them.
    pub fn large() -> Self {
        let Ok(memory) = MmapMut::map_anon(HUGE_PAGE_BYTES) else {
            return Self::Heap(vec![0; HUGE_PAGE_BYTES]);
        };
        let _ = memory.advise(Advice::HugePage);
        Self::Huge(memory)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) | Self::Copy(bytes) => bytes,
            Self::Huge(memory) => memory,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) | Self::Copy(bytes) => bytes,
            Self::Huge(memory) => memory,
        }
    }
}
