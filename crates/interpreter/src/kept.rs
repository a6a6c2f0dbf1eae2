//! Frames that came in a record of their own, until their sample is named.

use std::collections::BTreeMap;

use crate::{CallStack, Interpreters, locked};

/// Beyond this, samples are named so late that they go without.
const MAX_BYTES: usize = 64 << 20;

/// By their sample's time and thread.
#[derive(Debug, Default)]
pub(crate) struct Kept {
    copies: BTreeMap<(u64, u32), Box<[u8]>>,
    bytes: usize,
}

impl Kept {
    fn forget_before(&mut self, time_ns: u64) {
        while let Some(oldest) = self.copies.first_entry().filter(|it| it.key().0 < time_ns) {
            self.bytes -= oldest.remove().len();
        }
    }
}

impl Interpreters {
    /// Keeps a payload of [`output_frames`](Self::output_frames) for the sample that `tid` had at
    /// `time_ns`.
    pub fn keep(&self, tid: u32, time_ns: u64, raw: &[u8]) {
        self.remember(raw);
        let mut kept = locked(&self.kept);
        if kept.bytes < MAX_BYTES {
            let replaced = kept.copies.insert((time_ns, tid), raw.into());
            kept.bytes += raw.len();
            kept.bytes -= replaced.map_or(0, |it| it.len());
        }
    }

    /// The frames that were kept for a sample. Those of earlier samples are forgotten.
    pub fn take_kept(&self, tid: u32, time_ns: u64) -> Option<CallStack> {
        let mut kept = locked(&self.kept);
        kept.forget_before(time_ns);
        self.frames(kept.copies.get(&(time_ns, tid))?)
    }

    /// Says that no sample from before `time_ns` will be named any more.
    pub fn forget_before(&self, time_ns: u64) {
        locked(&self.kept).forget_before(time_ns);
    }
}
