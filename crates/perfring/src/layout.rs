//! Where the fields of one event's records lie, worked out once for each attr.

use crate::bytes::Cursor;
use crate::sample::CountsShape;
use crate::{Attr, AttrFlags, RawRecord, SampleType, kind};

/// The fixed-size fields that open a sample, in order.
pub(crate) const SAMPLE_FIELDS: [SampleType; 9] = [
    SampleType::IDENTIFIER,
    SampleType::IP,
    SampleType::TID,
    SampleType::TIME,
    SampleType::ADDR,
    SampleType::ID,
    SampleType::STREAM_ID,
    SampleType::CPU,
    SampleType::PERIOD,
];

/// The fields that close every other record under `sample_id_all`, in order.
pub(crate) const TRAILER_FIELDS: [SampleType; 6] = [
    SampleType::TID,
    SampleType::TIME,
    SampleType::ID,
    SampleType::STREAM_ID,
    SampleType::CPU,
    SampleType::IDENTIFIER,
];

/// An offset past any record's end, so that one bounds check also finds an absent field.
const ABSENT: u32 = 1 << 16;

/// The byte offsets of fixed-size fields.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offsets {
    pub ip: u32,
    pub task: u32,
    pub time: u32,
    pub addr: u32,
    pub id: u32,
    pub stream_id: u32,
    pub cpu: u32,
    pub period: u32,
    pub size: usize,
}

impl Offsets {
    fn new(order: &[SampleType], present: SampleType) -> Self {
        let fields = || order.iter().filter(|field| present.contains(**field));
        let offset = |wanted: SampleType| {
            let position = fields().position(|field| wanted.contains(*field));
            position.map_or(ABSENT, |position| position as u32 * 8)
        };
        Self {
            ip: offset(SampleType::IP),
            task: offset(SampleType::TID),
            time: offset(SampleType::TIME),
            addr: offset(SampleType::ADDR),
            id: offset(SampleType::ID | SampleType::IDENTIFIER),
            stream_id: offset(SampleType::STREAM_ID),
            cpu: offset(SampleType::CPU),
            period: offset(SampleType::PERIOD),
            size: fields().count() * 8,
        }
    }
}

#[inline]
pub(crate) fn u64_at(bytes: &[u8], offset: u32) -> Option<u64> {
    let offset = offset as usize;
    Cursor(bytes.get(offset..offset + 8)?).u64()
}

#[inline]
pub(crate) fn u32_at(bytes: &[u8], offset: u32) -> Option<u32> {
    let offset = offset as usize;
    Cursor(bytes.get(offset..offset + 4)?).u32()
}

/// Who made a record, where and when. A field that the event did not ask for is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct SampleId {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub time_ns: Option<u64>,
    /// The event's id; for an inherited event, its parent's.
    pub id: Option<u64>,
    /// The id of the event itself, inherited or not.
    pub stream_id: Option<u64>,
    pub cpu: Option<u32>,
}

/// The decoder and encoder for the records of one [`Attr`].
#[derive(Clone, Debug)]
pub struct Layout {
    pub(crate) attr: Attr,
    pub(crate) sample: Offsets,
    pub(crate) trailer: Offsets,
    pub(crate) counts: CountsShape,
    /// The period of every sample that does not carry its own.
    pub(crate) fixed_period: Option<u64>,
}

impl Layout {
    /// Works out the offsets for `attr`.
    pub fn new(attr: &Attr) -> Self {
        let has_trailer = attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
        let in_trailer = if has_trailer {
            attr.sample_type
        } else {
            SampleType::empty()
        };
        let is_fixed = !attr.flags.contains(AttrFlags::FREQ) && attr.sample_period > 0;
        Self {
            attr: *attr,
            sample: Offsets::new(&SAMPLE_FIELDS, attr.sample_type),
            trailer: Offsets::new(&TRAILER_FIELDS, in_trailer),
            counts: CountsShape::new(attr.read_format),
            fixed_period: is_fixed.then_some(attr.sample_period),
        }
    }

    /// The attr that the layout was made for.
    #[inline]
    pub fn attr(&self) -> &Attr {
        &self.attr
    }

    #[inline]
    pub(crate) fn has(&self, field: SampleType) -> bool {
        self.attr.sample_type.intersects(field)
    }

    /// The bytes that identify a record, and their offsets.
    #[inline]
    fn identity<'a>(&self, record: RawRecord<'a>) -> (&'a [u8], &Offsets) {
        let body = record.body();
        match (record.kind(), body.len().checked_sub(self.trailer.size)) {
            (kind::SAMPLE, _) => (body, &self.sample),
            (..kind::FIRST_USER, Some(start)) => (&body[start..], &self.trailer),
            _ => (&[], &self.trailer),
        }
    }

    /// The time of a record of any type, without decoding the rest.
    #[inline]
    pub fn time_ns(&self, record: RawRecord<'_>) -> Option<u64> {
        let (bytes, offsets) = self.identity(record);
        u64_at(bytes, offsets.time)
    }

    /// The event id of a record of any type, without decoding the rest.
    ///
    /// Where every event has [`SampleType::IDENTIFIER`], any event's layout gives the right id.
    #[inline]
    pub fn event_id(&self, record: RawRecord<'_>) -> Option<u64> {
        if self.has(SampleType::IDENTIFIER)
            && self.trailer.size > 0
            && record.kind() != kind::SAMPLE
        {
            let id = record
                .body()
                .last_chunk()
                .filter(|_| record.kind() < kind::FIRST_USER);
            return id.map(|id| u64::from_ne_bytes(*id));
        }
        let (bytes, offsets) = self.identity(record);
        u64_at(bytes, offsets.id)
    }

    /// Who made a record of any type, where and when.
    #[inline]
    pub fn sample_id(&self, record: RawRecord<'_>) -> SampleId {
        let (bytes, offsets) = self.identity(record);
        SampleId {
            pid: u32_at(bytes, offsets.task),
            tid: u32_at(bytes, offsets.task + 4),
            time_ns: u64_at(bytes, offsets.time),
            id: u64_at(bytes, offsets.id),
            stream_id: u64_at(bytes, offsets.stream_id),
            cpu: u32_at(bytes, offsets.cpu),
        }
    }
}
