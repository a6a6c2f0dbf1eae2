//! A ring's records, without those that only carry an interpreter's frames.

use perfring::{Batch, RawRecord, Records, kind};

use super::FrameCopier;
use crate::RingId;

/// The records that one pass has found in a ring.
#[derive(Debug)]
pub struct RingRecords<'a> {
    ring: RingId,
    parts: [Records<'a>; 3],
    frames: Option<&'a mut FrameCopier>,
    /// Stand in for the ring's own records of losses, which count lost frames too.
    losses: Records<'a>,
}

impl<'a> RingRecords<'a> {
    /// `scratch` is empty.
    pub(crate) fn new(
        ring: RingId,
        batch: &'a Batch<'_>,
        mut frames: Option<&'a mut FrameCopier>,
        scratch: &'a mut Vec<u8>,
    ) -> Self {
        if let Some(frames) = frames.as_mut().filter(|it| it.pairs(ring)) {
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
            parts: batch.parts().map(Records::new),
            frames,
            losses: Records::new(scratch),
        }
    }
}

impl<'a> Iterator for RingRecords<'a> {
    type Item = RawRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<RawRecord<'a>> {
        loop {
            let record = self.parts.iter_mut().find_map(Iterator::next)?;
            let Some(frames) = &mut self.frames else {
                return Some(record);
            };
            match frames.take(self.ring, record) {
                true => {}
                false if record.kind() == kind::LOST => return self.losses.next().or(Some(record)),
                false => return Some(record),
            }
        }
    }
}
