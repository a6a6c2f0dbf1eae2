//! Frames that came in a record of their own, until their sample is named.

use std::ops::Range;

use crate::{CallStack, Interpreters, locked};

/// Beyond this, samples are named so late that they go without.
const MAX_BYTES: usize = 64 << 20;
/// Larger allocations go back to the system after use.
const LARGEST_REUSED_BYTES: usize = 1 << 20;

/// Payloads arrive one ring after another, and are asked for in time order. They are sorted in
/// bulk when the questions reach them, so that none needs an allocation of its own.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    arrived: Batch,
    /// The earliest time in `arrived`.
    arrived_from_ns: Option<u64>,
    /// Latest first.
    sorted: Batch,
    /// Of the payloads in both that are not yet forgotten.
    bytes: usize,
}

#[derive(Debug, Default)]
struct Batch {
    entries: Vec<Entry>,
    payloads: Vec<u8>,
}

#[derive(Debug)]
struct Entry {
    time_ns: u64,
    tid: u32,
    payload: Range<usize>,
}

impl Batch {
    fn push(&mut self, tid: u32, time_ns: u64, payload: &[u8]) {
        let start = self.payloads.len();
        self.payloads.extend_from_slice(payload);
        self.entries.push(Entry {
            time_ns,
            tid,
            payload: start..self.payloads.len(),
        });
    }
}

impl Kept {
    fn add(&mut self, tid: u32, time_ns: u64, payload: &[u8]) {
        if self.bytes < MAX_BYTES {
            self.bytes += payload.len();
            self.arrived.push(tid, time_ns, payload);
            self.arrived_from_ns = Some(self.arrived_from_ns.map_or(time_ns, |it| it.min(time_ns)));
        }
    }

    /// Forgets the payloads of earlier samples too.
    fn get(&mut self, tid: u32, time_ns: u64) -> Option<&[u8]> {
        self.forget_before(time_ns);
        let entries = self.sorted.entries.iter().rev();
        let mut same_time = entries.take_while(|entry| entry.time_ns == time_ns);
        let entry = same_time.find(|entry| entry.tid == tid)?;
        Some(&self.sorted.payloads[entry.payload.clone()])
    }

    fn forget_before(&mut self, time_ns: u64) {
        if self.arrived_from_ns.take_if(|it| *it <= time_ns).is_some() {
            self.sort_arrived();
        }
        while let Some(entry) = self.sorted.entries.pop_if(|it| it.time_ns < time_ns) {
            self.bytes -= entry.payload.len();
        }
    }

    fn sort_arrived(&mut self) {
        let Self {
            arrived, sorted, ..
        } = self;
        for entry in sorted.entries.drain(..).rev() {
            arrived.push(entry.tid, entry.time_ns, &sorted.payloads[entry.payload]);
        }
        // Each ring gave a run that is sorted already, which this sort exploits.
        arrived.entries.sort_by_key(|entry| entry.time_ns);
        arrived.entries.reverse();
        std::mem::swap(arrived, sorted);
        arrived.payloads.clear();
        if arrived.payloads.capacity() > LARGEST_REUSED_BYTES {
            *arrived = Batch::default();
        }
    }
}

impl Interpreters {
    /// Keeps a payload of [`output_frames`](Self::output_frames) for the sample that `tid` had at
    /// `time_ns`.
    pub fn keep(&self, tid: u32, time_ns: u64, raw: &[u8]) {
        self.remember(raw);
        locked(&self.kept).add(tid, time_ns, raw);
    }

    /// The frames that were kept for a sample. Those of earlier samples are forgotten.
    pub fn take_kept(&self, tid: u32, time_ns: u64) -> Option<CallStack> {
        self.frames(locked(&self.kept).get(tid, time_ns)?)
    }

    /// Says that no sample from before `time_ns` will be named any more.
    pub fn forget_before(&self, time_ns: u64) {
        locked(&self.kept).forget_before(time_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::Kept;

    #[test]
    fn payloads_of_several_rings_are_found_until_a_later_one_is_asked_for() {
        let mut kept = Kept::default();
        kept.add(1, 10, b"a");
        kept.add(1, 40, b"bb");
        kept.add(2, 10, b"ccc");
        kept.add(2, 20, b"dddd");
        assert_eq!(kept.get(1, 5), None);
        assert_eq!(kept.get(2, 10), Some(&b"ccc"[..]));
        assert_eq!(kept.get(1, 10), Some(&b"a"[..]));
        assert_eq!(kept.get(1, 20), None);
        kept.add(1, 50, b"e");
        kept.add(3, 30, b"late");
        assert_eq!(kept.get(2, 20), Some(&b"dddd"[..]));
        assert_eq!(kept.get(3, 30), Some(&b"late"[..]));
        assert_eq!(kept.get(1, 40), Some(&b"bb"[..]));
        assert_eq!(kept.get(2, 20), None);
        assert_eq!(kept.bytes, 3);
        kept.forget_before(51);
        assert_eq!(kept.bytes, 0);
    }
}
