//! Merges the records of all rings by time.

use std::collections::BTreeMap;
use std::time::Duration;

use perfring::{Attr, AttrFlags, Layout, Merge, RawRecord, Record, Records, SampleId, SampleType};
use perfring::{RecordError, kind};

use crate::{RingId, RingKind, RingRecords};

/// How long to wait before the second read, which releases what the first one found.
pub const SETTLE: Duration = Duration::from_millis(5);

/// Adds what every event that [`Session::read`](crate::Session::read) orders must have, so that
/// all records start alike.
pub fn stamped(mut attr: Attr) -> Attr {
    attr.sample_type |= SampleType::IDENTIFIER | SampleType::IP | SampleType::TID;
    attr.sample_type |= SampleType::TIME | SampleType::STREAM_ID;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL;
    attr.set_monotonic_clock();
    attr
}

/// Decodes the side-band records of [`stamped`] events that add no fields of their own.
pub fn side_band_layout() -> Layout {
    Layout::new(&stamped(Attr::dummy()))
}

/// Which records to hand over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// Those that the read before last had seen, ahead of which no other can still arrive.
    Settled,
    /// All that have been read, as at the end of a run.
    All,
}

#[derive(Debug)]
pub(crate) struct Order {
    /// Whether records are kept for [`release`](Self::release).
    pub keeps_records: bool,
    merge: Merge,
    layout: Layout,
    latest_ns: BTreeMap<RingId, u64>,
}

impl Order {
    pub fn new() -> Self {
        Self {
            keeps_records: true,
            merge: Merge::default(),
            layout: side_band_layout(),
            latest_ns: BTreeMap::new(),
        }
    }

    /// Returns the time of the ring's last record.
    pub fn add(
        &mut self,
        id: RingId,
        records: RingRecords<'_>,
        mut time_of: impl FnMut(RingId, RawRecord<'_>) -> Option<u64>,
        mut preview: impl FnMut(RingId, u64, RawRecord<'_>),
    ) -> u64 {
        let latest_ns = self.latest_ns.entry(id).or_default();
        for record in records {
            // A loss began right after the record before it, whatever time it carries.
            if record.kind() != kind::LOST {
                let time_ns = time_of(id, record).or_else(|| self.layout.time_ns(record));
                *latest_ns = time_ns.unwrap_or(0).max(*latest_ns);
            }
            if self.keeps_records {
                self.merge.push(pack(id), *latest_ns, record);
            }
            preview(id, *latest_ns, record);
        }
        *latest_ns
    }

    /// Adds a record which says that an unknown number of side-band records are missing.
    pub fn add_loss(
        &mut self,
        id: RingId,
        time_ns: u64,
        mut preview: impl FnMut(RingId, u64, RawRecord<'_>),
    ) -> Result<(), RecordError> {
        let trailer = SampleId {
            time_ns: Some(time_ns),
            ..SampleId::default()
        };
        let lost = Record::Lost { id: 0, count: 1 };
        let mut bytes = Vec::new();
        self.layout.encode(&lost, &trailer, &mut bytes)?;
        for record in Records::new(&bytes) {
            if self.keeps_records {
                self.merge.push(pack(id), time_ns, record);
            }
            preview(id, time_ns, record);
        }
        Ok(())
    }

    pub fn release<E>(
        &mut self,
        which: Release,
        mut deliver: impl FnMut(RingId, u64, RawRecord<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let horizon_ns = match which {
            Release::Settled => self.merge.finish_round(),
            Release::All => u64::MAX,
        };
        self.merge.release(horizon_ns, |source, time_ns, record| {
            deliver(unpack(source), time_ns, record)
        })
    }

    pub fn pending_since_ns(&self) -> Option<u64> {
        self.merge.oldest_ns()
    }
}

fn pack(id: RingId) -> u32 {
    id.cpu << 1 | u32::from(id.kind == RingKind::SideBand)
}

fn unpack(source: u32) -> RingId {
    match source & 1 {
        0 => RingKind::Samples.on(source >> 1),
        _ => RingKind::SideBand.on(source >> 1),
    }
}
