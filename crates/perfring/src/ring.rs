//! The reader's side of a perf ring.

use std::io;
use std::ops::Range;

use crate::{Event, Mapping, RawRecord, RecordError, Records};

/// The memory behind a [`Ring`]: the kernel's, or any other with one writer and one reader.
///
/// The head and tail count bytes from the ring's creation, and never wrap at its size.
pub trait RingMemory {
    /// The size of the data area, a power of two.
    fn size(&self) -> usize;
    /// Where the writer has got to. Reads of earlier bytes must be ordered after this load.
    fn head(&self) -> u64;
    /// Frees the bytes before `tail`. Earlier reads must be ordered before this store.
    fn set_tail(&self, tail: u64);
    /// Part of the data area. The ring asks only for bytes between the tail and the head.
    fn data(&self, range: Range<usize>) -> &[u8];
}

/// Lends out the records that the kernel has written.
#[derive(Debug)]
pub struct Ring<M = Mapping> {
    memory: M,
    tail: u64,
    /// A copy of the one record that runs over the end of the data area.
    wrapped: Vec<u8>,
}

impl Ring {
    /// Maps a ring of `pages` data pages, a power of two, for `event`.
    ///
    /// A ring has one reader: while it is mapped, mapping it again gives `AlreadyExists`.
    pub fn map(event: &Event, pages: usize) -> io::Result<Self> {
        Mapping::new(event, pages, true).map(Self::new)
    }
}

impl<M: RingMemory> Ring<M> {
    /// Reads from `memory`, whose tail is zero.
    pub fn new(memory: M) -> Self {
        Self {
            memory,
            tail: 0,
            wrapped: Vec::new(),
        }
    }

    /// The size of the data area in bytes.
    pub fn size(&self) -> usize {
        self.memory.size()
    }

    /// Whether every record has been read.
    pub fn is_empty(&self) -> bool {
        self.memory.head() == self.tail
    }

    /// Whether it is so full that a small record may have been dropped.
    ///
    /// The kernel reports a loss only before the next record that fits, and there may be none.
    pub fn may_have_overflowed(&self) -> bool {
        const SMALL_RECORD: u64 = 256;
        self.memory.head().wrapping_sub(self.tail) + SMALL_RECORD > self.size() as u64
    }

    /// Takes all the records written so far. Dropping the batch gives their room back.
    ///
    /// It allocates only to grow its copy of a record that wraps, which is at most 64 kB.
    #[inline]
    pub fn batch(&mut self) -> Result<Batch<'_, M>, RecordError> {
        let Self {
            memory,
            tail,
            wrapped,
        } = self;
        let head = memory.head();
        let size = memory.size();
        let len = usize::try_from(head.wrapping_sub(*tail))
            .ok()
            .filter(|len| *len <= size);
        let len = len.ok_or(RecordError::BrokenRing)?;
        let start = *tail as usize & (size - 1);
        let parts = match (start + len).checked_sub(size) {
            None | Some(0) => [memory.data(start..start + len), &[], &[]],
            Some(overhang) => rejoin(memory.data(start..size), memory.data(0..overhang), wrapped)?,
        };
        Ok(Batch {
            memory,
            tail,
            head,
            parts,
        })
    }
}

/// Cuts the ring's two halves into three runs of whole records, the middle one in `wrapped`.
fn rejoin<'a>(
    first: &'a [u8],
    second: &'a [u8],
    wrapped: &'a mut Vec<u8>,
) -> Result<[&'a [u8]; 3], RecordError> {
    let mut records = Records::new(first);
    records.by_ref().for_each(drop);
    let (whole, cut) = first.split_at(first.len() - records.rest().len());
    if cut.is_empty() {
        return Ok([first, &[], second]);
    }
    // Records are multiples of 8 bytes, so a header is never split.
    let missing = crate::raw::declared_size(cut).and_then(|size| size.checked_sub(cut.len()));
    let halves = missing.and_then(|missing| second.split_at_checked(missing));
    let (end, rest) = halves.ok_or(RecordError::BrokenRing)?;
    wrapped.clear();
    wrapped.extend_from_slice(cut);
    wrapped.extend_from_slice(end);
    Ok([whole, wrapped, rest])
}

/// The records that a ring held at one moment.
#[derive(Debug)]
pub struct Batch<'a, M: RingMemory = Mapping> {
    memory: &'a M,
    tail: &'a mut u64,
    head: u64,
    parts: [&'a [u8]; 3],
}

impl<M: RingMemory> Batch<'_, M> {
    /// Each record, in the order written.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = RawRecord<'_>> {
        self.parts.iter().flat_map(|part| Records::new(part))
    }

    /// The same records as runs of bytes, some of them empty, for copying in bulk.
    #[inline]
    pub fn parts(&self) -> [&[u8]; 3] {
        self.parts
    }
}

impl<M: RingMemory> Drop for Batch<'_, M> {
    #[inline]
    fn drop(&mut self) {
        *self.tail = self.head;
        self.memory.set_tail(self.head);
    }
}

/// A ring in which new records replace the oldest, and which costs its reader nothing meanwhile.
#[derive(Debug)]
pub struct OverwriteRing {
    memory: Mapping,
}

impl OverwriteRing {
    /// Maps `pages` data pages for an event with [`WRITE_BACKWARD`](crate::AttrFlags).
    pub fn map(event: &Event, pages: usize) -> io::Result<Self> {
        Mapping::new(event, pages, false).map(|memory| Self { memory })
    }

    /// Replaces `out` with the ring's whole records, newest first. Returns whether older ones have
    /// been overwritten.
    ///
    /// The kernel goes on writing meanwhile, so that no record is lost to the copy.
    pub fn snapshot(&mut self, out: &mut Vec<u8>) -> bool {
        let size = self.memory.size();
        // The head counts down from zero.
        let head = self.memory.head();
        let start = head as usize & (size - 1);
        let written = head.wrapping_neg();
        let len = written.min(size as u64) as usize;
        out.clear();
        self.memory.copy_racily(start..size.min(start + len), out);
        self.memory.copy_racily(0..len - out.len(), out);
        // New records land on the oldest bytes, and one more may be on its way there.
        let landed = head.wrapping_sub(self.memory.head()) as usize;
        out.truncate(size.saturating_sub(landed.saturating_add((size / 4).min(1 << 16))));
        let mut records = Records::new(out);
        records.by_ref().for_each(drop);
        out.truncate(out.len() - records.rest().len());
        written > out.len() as u64
    }
}
