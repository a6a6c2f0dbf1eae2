//! Puts records in time order while they stay in the buffers that they were read into.

use std::sync::Arc;

use perfring::RawRecord;

use super::buffer::{Buffer, READ_BYTES};
use super::notes::Note;

/// Beyond this, what waits has left the caches anyway.
const MUCH_HELD_BYTES: usize = 4 << 20;
/// Bounds the table of chunks, which short reads from a pipe could otherwise fill.
const MOST_CHUNKS: usize = 16 << 10;
const LARGE_RECORD: usize = 1024;
const CACHE_LINE: usize = 64;

/// Bytes of the stream that hold waiting records.
#[derive(Debug)]
pub(super) struct Chunk {
    pub bytes: Buffer,
    /// Where the bytes, or their compressed form, start in the file.
    pub offset: u64,
    pub was_compressed: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    pub time_ns: u64,
    pub position: u32,
    pub slot: u16,
    pub event: u16,
}

/// One of the kernel's records, in this machine's byte order.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Its event's position in [`Header::events`](super::Header::events).
    pub event: usize,
    /// Its time. A record without one has that of a neighbour in the file.
    pub time_ns: u64,
    /// The record, for its event's [`Layout`](perfring::Layout) to decode.
    pub record: RawRecord<'a>,
    chunk: &'a Chunk,
    position: u32,
}

impl Entry<'_> {
    /// Where the record lies in the file, for error messages.
    #[inline]
    pub fn offset(&self) -> u64 {
        match self.chunk.was_compressed {
            true => self.chunk.offset,
            false => self.chunk.offset.wrapping_add(self.position.into()),
        }
    }
}

/// The next records of a recording.
#[derive(Debug, Default)]
pub struct Batch {
    chunks: Vec<Option<Arc<Chunk>>>,
    keys: Vec<Key>,
    pub(super) notes: Vec<Note>,
}

impl Batch {
    /// The records, oldest first. Those with equal times keep the order of the file.
    #[inline]
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        Entries {
            batch: self,
            keys: self.keys.iter(),
        }
    }

    /// Where the newest record lies in the file.
    pub fn last_offset(&self) -> Option<u64> {
        Some(self.entry(self.keys.last()?)?.offset())
    }

    /// Every key that the queue releases leads to a record.
    #[inline(always)]
    fn entry(&self, key: &Key) -> Option<Entry<'_>> {
        let chunk = self.chunks[usize::from(key.slot)].as_deref()?;
        Some(Entry {
            event: key.event.into(),
            time_ns: key.time_ns,
            record: RawRecord::first(&chunk.bytes[key.position as usize..])?,
            chunk,
            position: key.position,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }
}

/// Unlike an adapter with a closure, this is always inlined, so entries stay in registers.
struct Entries<'a> {
    batch: &'a Batch,
    keys: std::slice::Iter<'a, Key>,
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let entry = self.batch.entry(self.keys.next()?)?;
        if entry.record.bytes().len() > LARGE_RECORD {
            warm(entry.record.bytes());
        }
        Some(entry)
    }
}

/// A sample with a stack copy is read at its start and its end, each place found from the last.
/// Touching them all at once lets their cache misses overlap.
#[inline(never)]
fn warm(record: &[u8]) {
    let start = record[..LARGE_RECORD].iter().step_by(CACHE_LINE);
    std::hint::black_box(start.fold(record[record.len() - 16], |sum, byte| sum ^ byte));
}

/// Records that wait until no earlier one can still come.
///
/// A recorder drains each CPU's ring in turn and then marks the end of that round. A later round
/// can still hold records older than this round's newest, but none older than the last round's.
#[derive(Debug, Default)]
pub(super) struct Queue {
    keys: Vec<Key>,
    chunks: Vec<Option<Arc<Chunk>>>,
    /// For each slot, the time of its newest record.
    newest_ns: Vec<u64>,
    free_slots: Vec<u16>,
    /// Chunks to read into again once the last batch that has them is dropped.
    retired: Vec<Arc<Chunk>>,
    held_bytes: usize,
    /// How many of the last keys belong to records without a time.
    untimed: usize,
    last_ns: u64,
    latest_ns: u64,
    last_round_ns: u64,
    /// Records up to this time may leave.
    due_ns: Option<u64>,
    released_ns: u64,
    /// How many records came after later ones had left.
    pub late: u64,
}

impl Queue {
    /// A slot for a chunk that is still being read. It must be stored before the next release.
    pub fn reserve(&mut self) -> u16 {
        self.free_slots.pop().unwrap_or_else(|| {
            self.chunks.push(None);
            self.newest_ns.push(0);
            (self.chunks.len() - 1) as u16
        })
    }

    pub fn store(&mut self, slot: u16, chunk: Chunk) {
        self.held_bytes += chunk.bytes.len();
        self.chunks[usize::from(slot)] = Some(Arc::new(chunk));
    }

    /// A buffer that `unread` bytes, which are at most half of another, fill at most half.
    pub fn spare_buffer(&mut self, unread: usize) -> Buffer {
        let fits = |it: &Arc<Chunk>| Arc::strong_count(it) == 1 && it.bytes.len() >= 2 * unread;
        let unused = self.retired.iter().rposition(fits);
        match unused.and_then(|index| Arc::into_inner(self.retired.swap_remove(index))) {
            Some(chunk) => chunk.bytes,
            None if self.held_bytes > MUCH_HELD_BYTES || 2 * unread > READ_BYTES => Buffer::large(),
            None => Buffer::small(),
        }
    }

    /// Adds a record; `key.time_ns` counts only if `has_time`.
    #[inline]
    pub fn push(&mut self, mut key: Key, has_time: bool) {
        if has_time {
            // One of its two neighbours came from the same ring, and early does less harm than late.
            let first_untimed = self.keys.len() - std::mem::take(&mut self.untimed);
            for untimed in &mut self.keys[first_untimed..] {
                untimed.time_ns = untimed.time_ns.min(key.time_ns);
            }
            self.last_ns = key.time_ns;
            self.latest_ns = self.latest_ns.max(key.time_ns);
            // Recorders give the time 0 to the records that they make up.
            self.late += u64::from(key.time_ns < self.released_ns && key.time_ns != 0);
        } else {
            key.time_ns = self.last_ns;
            self.untimed += 1;
        }
        let newest_ns = &mut self.newest_ns[usize::from(key.slot)];
        *newest_ns = key.time_ns.max(*newest_ns);
        self.keys.push(key);
    }

    pub fn finish_round(&mut self) {
        self.due_ns = Some(std::mem::replace(&mut self.last_round_ns, self.latest_ns));
    }

    pub fn finish(&mut self) {
        self.due_ns = Some(u64::MAX);
    }

    /// The records that are due or, with more than `most_bytes` waiting, the older half.
    pub fn release(&mut self, most_bytes: usize) -> Batch {
        let slots = self.chunks.len() - self.free_slots.len();
        let is_full = self.held_bytes > most_bytes || slots > MOST_CHUNKS;
        if self.due_ns.is_none() && !is_full {
            return Batch::default();
        }
        // Each ring gave a sorted run, and this sort merges runs.
        self.keys.sort_by_key(|key| key.time_ns);
        let middle = self.keys.get(self.keys.len() / 2).filter(|_| is_full);
        let due_ns = self.due_ns.take().max(middle.map(|key| key.time_ns));
        let due_ns = due_ns.unwrap_or_default();
        let due = self.keys.partition_point(|key| key.time_ns <= due_ns);
        let batch = Batch {
            keys: self.keys.drain(..due).collect(),
            chunks: self.chunks.clone(),
            notes: Vec::new(),
        };
        self.untimed = 0;
        self.released_ns = batch.keys.last().map_or(self.released_ns, |it| it.time_ns);
        self.retire(due_ns);
        batch
    }

    fn retire(&mut self, released_ns: u64) {
        for (slot, newest_ns) in self.newest_ns.iter_mut().enumerate() {
            let Some(chunk) = self.chunks[slot].take_if(|_| *newest_ns <= released_ns) else {
                continue;
            };
            *newest_ns = 0;
            self.held_bytes -= chunk.bytes.len();
            self.free_slots.push(slot as u16);
            if !matches!(chunk.bytes, Buffer::Copy(_)) {
                self.retired.push(chunk);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is taken out of the spares while only copies are made, so they would pile up.
    #[test]
    fn a_copy_is_not_kept_as_a_spare_whatever_its_size() {
        let mut queue = Queue::default();
        for bytes in [Buffer::Copy(vec![0; READ_BYTES]), Buffer::small()] {
            let slot = queue.reserve();
            let offset = 0;
            let was_compressed = false;
            queue.store(
                slot,
                Chunk {
                    bytes,
                    offset,
                    was_compressed,
                },
            );
        }
        queue.finish();
        queue.release(usize::MAX);
        assert_eq!((queue.retired.len(), queue.held_bytes), (1, 0));
    }
}
