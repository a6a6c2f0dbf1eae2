//! Takes the records that only carry an interpreter's frames out of a ring's.

use perfring::{Batch, RawRecord, Records, kind};

use super::FrameCopier;
use crate::RingId;

/// For one pass over one ring.
#[derive(Debug)]
pub(crate) struct CopyFilter<'a> {
    ring: RingId,
    frames: &'a mut FrameCopier,
    /// Stand in for the ring's own records of losses, which count lost frames too.
    losses: Records<'a>,
}

impl<'a> CopyFilter<'a> {
    /// `scratch` is empty.
    pub fn new(
        ring: RingId,
        batch: &Batch<'_>,
        frames: &'a mut FrameCopier,
        scratch: &'a mut Vec<u8>,
    ) -> Self {
        if frames.pairs(ring) {
            for record in batch.records().filter(|it| it.kind() == kind::LOST) {
                let start = scratch.len();
                scratch.extend_from_slice(record.bytes());
                // The count follows the header and an id.
                if let Some(count) = scratch
                    .get_mut(start + 16..)
                    .and_then(|it| it.first_chunk_mut())
                {
                    let others = frames
                        .programs
                        .without_own_losses(ring.cpu, u64::from_ne_bytes(*count));
                    *count = others.to_ne_bytes();
                }
            }
        }
        Self {
            ring,
            frames,
            losses: Records::new(scratch),
        }
    }

    /// What the ring's reader gets for `record`.
    #[inline]
    pub fn pass(&mut self, record: RawRecord<'a>) -> Option<RawRecord<'a>> {
        match self.frames.take(self.ring, record) {
            true => None,
            false if record.kind() == kind::LOST => self.losses.next().or(Some(record)),
            false => Some(record),
        }
    }
}
