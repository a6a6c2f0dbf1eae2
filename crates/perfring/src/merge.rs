//! Puts the records of several rings in time order.

use crate::RawRecord;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time_ns: u64,
    offset: usize,
    source: u32,
    size: u32,
}

/// Holds copies of records until it is known that no earlier one can still arrive.
///
/// A record may leave once every ring has been read past its time. For live rings on a POSIX
/// clock, that is the time just before they were all drained, less a margin for a record that the
/// kernel had stamped but not yet published. For a file it is [`Merge::finish_round`]'s result.
/// Records with equal times keep the order in which they were pushed.
#[derive(Debug, Default)]
pub struct Merge {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
    spare: Vec<u8>,
    /// The size of the records that have not left yet.
    held_bytes: usize,
    latest_ns: u64,
    previous_round_ns: u64,
}

impl Merge {
    /// Copies a record in. `source` is the caller's own label, such as the ring's number.
    #[inline]
    pub fn push(&mut self, source: u32, time_ns: u64, record: RawRecord<'_>) {
        let bytes = record.bytes();
        self.entries.push(Entry {
            time_ns,
            offset: self.bytes.len(),
            source,
            size: bytes.len() as u32,
        });
        self.bytes.extend_from_slice(bytes);
        self.held_bytes += bytes.len();
        self.latest_ns = self.latest_ns.max(time_ns);
    }

    /// Whether no record is waiting.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The time of the oldest record that is waiting.
    pub fn oldest_ns(&self) -> Option<u64> {
        self.entries.iter().map(|entry| entry.time_ns).min()
    }

    /// The size of the records that are waiting.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Notes that each ring has been drained once more, and returns the time up to which records
    /// may leave: the latest one seen in the round before.
    pub fn finish_round(&mut self) -> u64 {
        std::mem::replace(&mut self.previous_round_ns, self.latest_ns)
    }

    /// Hands each record up to and including `horizon_ns` to `sink` with its source and time,
    /// oldest first. After an error, the records that follow stay.
    pub fn release<E>(
        &mut self,
        horizon_ns: u64,
        mut sink: impl FnMut(u32, u64, RawRecord<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        // Each ring gave a run that is sorted, or nearly. This sort finds such runs and merges them.
        self.entries.sort_by_key(|entry| entry.time_ns);
        let mut released = 0;
        let mut due = self
            .entries
            .iter()
            .take_while(|entry| entry.time_ns <= horizon_ns);
        let result = due.try_for_each(|entry| {
            released += 1;
            self.held_bytes -= entry.size as usize;
            let record = RawRecord::first(&self.bytes[entry.offset..]);
            record.map_or(Ok(()), |record| sink(entry.source, entry.time_ns, record))
        });
        self.entries.drain(..released);
        if self.held_bytes <= self.bytes.len() / 2 {
            self.compact();
        }
        result
    }

    fn compact(&mut self) {
        self.spare.clear();
        for entry in &mut self.entries {
            let bytes = &self.bytes[entry.offset..][..entry.size as usize];
            entry.offset = self.spare.len();
            self.spare.extend_from_slice(bytes);
        }
        std::mem::swap(&mut self.bytes, &mut self.spare);
    }
}
