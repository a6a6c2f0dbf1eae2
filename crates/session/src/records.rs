//! The records of one ring, as a session's user gets them.

use perfring::{Batch, RawRecord, Records};

#[cfg(feature = "interpreter")]
use crate::frames::CopyFilter;

/// The records that one pass has found in a ring, without those that only carry an interpreter's frames.
#[derive(Debug)]
pub struct RingRecords<'a> {
    parts: [Records<'a>; 3],
    #[cfg(feature = "interpreter")]
    filter: Option<CopyFilter<'a>>,
}

impl<'a> RingRecords<'a> {
    pub(crate) fn new(batch: &'a Batch<'_>) -> Self {
        Self {
            parts: batch.parts().map(Records::new),
            #[cfg(feature = "interpreter")]
            filter: None,
        }
    }

    #[cfg(feature = "interpreter")]
    pub(crate) fn without_copies(self, filter: Option<CopyFilter<'a>>) -> Self {
        Self { filter, ..self }
    }
}

impl<'a> Iterator for RingRecords<'a> {
    type Item = RawRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<RawRecord<'a>> {
        let mut records = self.parts.iter_mut().flatten();
        #[cfg(feature = "interpreter")]
        if let Some(filter) = &mut self.filter {
            return records.find_map(|record| filter.pass(record));
        }
        records.next()
    }
}
