//! `PERF_RECORD_SAMPLE`, up to and including its raw payload.

use crate::bytes::Cursor;
use crate::layout::{u32_at, u64_at};
use crate::{CpuMode, Layout, RawRecord, ReadFormat, RecordError, SampleType, Words};

/// Markers in a call chain that say whose addresses follow (`PERF_CONTEXT_*`).
#[allow(missing_docs)]
pub mod context {
    pub const HYPERVISOR: u64 = -32_i64 as u64;
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    pub const GUEST: u64 = -2048_i64 as u64;
    pub const GUEST_KERNEL: u64 = -2176_i64 as u64;
    pub const GUEST_USER: u64 = -2560_i64 as u64;
    /// Every value from here up is a marker, never an address.
    pub const FIRST_MARKER: u64 = -4095_i64 as u64;
}

/// A view of a sample whose lengths have been checked. A field that the event lacks is `None`.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) record: RawRecord<'a>,
    pub(crate) fixed: &'a [u8],
    pub(crate) counts: Words<'a>,
    callchain: Words<'a>,
    raw: &'a [u8],
    pub(crate) extras: &'a [u8],
}

impl Layout {
    /// Decodes a record that is known to be a sample.
    #[inline(always)]
    pub fn sample<'a>(&'a self, record: RawRecord<'a>) -> Result<Sample<'a>, RecordError> {
        self.split_sample(record).ok_or_else(|| record.too_short())
    }

    #[inline(always)]
    fn split_sample<'a>(&'a self, record: RawRecord<'a>) -> Option<Sample<'a>> {
        let mut cursor = Cursor(record.body());
        let fixed = cursor.bytes(self.sample.size as u64)?;
        let (mut counts, mut callchain, mut raw) = Default::default();
        if self.has(SampleType::READ) {
            counts = self.counts.take(&mut cursor)?;
        }
        if self.has(SampleType::CALLCHAIN) {
            let len = cursor.u64()?;
            callchain = cursor.words(len)?;
        }
        if self.has(SampleType::RAW) {
            let len = cursor.u32()?;
            raw = cursor.bytes(len.into())?;
        }
        Some(Sample {
            layout: self,
            record,
            fixed,
            counts,
            callchain,
            raw,
            extras: cursor.0,
        })
    }
}

impl<'a> Sample<'a> {
    /// The layout that decoded the sample.
    #[inline]
    pub fn layout(&self) -> &'a Layout {
        self.layout
    }

    /// The sample's bytes.
    #[inline]
    pub fn record(&self) -> RawRecord<'a> {
        self.record
    }

    /// What the CPU was running.
    #[inline]
    pub fn cpu_mode(&self) -> CpuMode {
        self.record.cpu_mode()
    }

    /// The address of the interrupted instruction.
    #[inline]
    pub fn ip(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.ip)
    }

    /// The process, as the pid namespace of the event's opener numbers it.
    #[inline]
    pub fn pid(&self) -> Option<u32> {
        u32_at(self.fixed, self.layout.sample.task)
    }

    /// The thread.
    #[inline]
    pub fn tid(&self) -> Option<u32> {
        u32_at(self.fixed, self.layout.sample.task + 4)
    }

    /// The time on the event's clock.
    #[inline]
    pub fn time_ns(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.time)
    }

    /// The data address, such as that of a page fault.
    #[inline]
    pub fn addr(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.addr)
    }

    /// The event's id; for an inherited event, its parent's.
    #[inline]
    pub fn id(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.id)
    }

    /// The id of the event itself, inherited or not.
    #[inline]
    pub fn stream_id(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.stream_id)
    }

    /// The CPU.
    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        u32_at(self.fixed, self.layout.sample.cpu)
    }

    /// How many events the sample stands for: its own period, or else the attr's fixed one.
    #[inline]
    pub fn period(&self) -> Option<u64> {
        u64_at(self.fixed, self.layout.sample.period).or(self.layout.fixed_period)
    }

    /// The counter values; there are none without [`SampleType::READ`].
    #[inline]
    pub fn counts(&self) -> Counts<'a> {
        Counts {
            shape: self.layout.counts,
            words: self.counts,
        }
    }

    /// The addresses of the stack, leaf first, among [`context`] markers; empty if not asked for.
    #[inline]
    pub fn callchain(&self) -> Words<'a> {
        self.callchain
    }

    /// A tracepoint's or BPF program's payload, with its padding; empty if not asked for.
    #[inline]
    pub fn raw(&self) -> &'a [u8] {
        self.raw
    }
}

/// One counter's part of a read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// The total so far, unscaled.
    pub value: u64,
    /// The event's id, under [`ReadFormat::ID`].
    pub id: Option<u64>,
    /// How many of its records were lost, under [`ReadFormat::LOST`].
    pub lost: Option<u64>,
}

/// Word indexes inside a read. An absent field's index lies past any record's end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CountsShape {
    is_group: bool,
    enabled: u16,
    running: u16,
    first_value: u16,
    /// The words that each counter takes.
    stride: u16,
    /// Counted from the counter's value, like `lost`.
    id: u16,
    lost: u16,
}

impl CountsShape {
    pub fn new(format: ReadFormat) -> Self {
        let words = |fields: ReadFormat| (format & fields).bits().count_ones() as u16;
        let index = |field, index| {
            if format.contains(field) {
                index
            } else {
                u16::MAX
            }
        };
        let is_group = format.contains(ReadFormat::GROUP);
        let times = words(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
        // A group's times come before its counters; a lone counter's follow its value.
        let after_value = if is_group { 1 } else { 1 + times };
        Self {
            is_group,
            enabled: index(ReadFormat::TOTAL_TIME_ENABLED, 1),
            running: index(ReadFormat::TOTAL_TIME_RUNNING, times),
            first_value: if is_group { 1 + times } else { 0 },
            stride: after_value + words(ReadFormat::ID | ReadFormat::LOST),
            id: index(ReadFormat::ID, after_value),
            lost: index(ReadFormat::LOST, after_value + words(ReadFormat::ID)),
        }
    }

    #[inline(always)]
    pub fn take<'a>(self, cursor: &mut Cursor<'a>) -> Option<Words<'a>> {
        let counters = if self.is_group { { *cursor }.u64()? } else { 1 };
        let counters = u64::from(u16::try_from(counters).ok()?);
        cursor.words(u64::from(self.first_value) + counters * u64::from(self.stride))
    }
}

/// The values of a counter or of a whole group, the leader's first.
#[derive(Clone, Copy, Debug)]
pub struct Counts<'a> {
    pub(crate) shape: CountsShape,
    pub(crate) words: Words<'a>,
}

impl<'a> Counts<'a> {
    /// How long the event has been enabled.
    #[inline]
    pub fn enabled_ns(self) -> Option<u64> {
        self.words.get(self.shape.enabled.into())
    }

    /// How long it has really counted.
    #[inline]
    pub fn running_ns(self) -> Option<u64> {
        self.words.get(self.shape.running.into())
    }

    /// Each counter in turn.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Count> + 'a {
        let Self { shape, words } = self;
        let mut start = usize::from(shape.first_value);
        std::iter::from_fn(move || {
            let field = |index: u16| words.get(start + usize::from(index));
            let count = Count {
                value: field(0)?,
                id: field(shape.id),
                lost: field(shape.lost),
            };
            start += usize::from(shape.stride);
            Some(count)
        })
    }
}
