//! The flight recorder: scheduler events run into overwrite rings that nobody reads until asked.

use std::collections::BTreeMap;
use std::time::Duration;

use evspec::{Catalog, CpuSet};
use perfring::{
    Attr, AttrFlags, Layout, OverwriteRing, RawRecord, Record, Records, SampleId, SampleType, Scope,
};
use session::{Closer, RingId, RingKind, RingPlan, RingSet, RingSize};
use tracefile::{TracingData, perf};

use recorder::SCHED_EVENTS;

/// Room for a second of some 20,000 switches and wake-ups.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const MAX_TOTAL_BYTES: usize = 512 << 20;
const MIN_PAGES: usize = 16;

/// Adds what every event in a watch's files has, so that any record's event and time can be found.
pub(super) fn identified(mut attr: Attr) -> Attr {
    attr.sample_type |=
        SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::CPU;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL;
    attr.set_monotonic_clock();
    attr
}

/// The records of one CPU that have been copied out of its ring.
#[derive(Debug, Default)]
pub(super) struct History {
    /// Oldest first.
    pub records: Vec<u8>,
    /// Records up to this time are here, or are not wanted.
    until_ns: Option<u64>,
}

pub(super) struct FlightRecorder {
    specs: Vec<evspec::EventSpec>,
    /// The same events for a header, with every id that they have had.
    pub events: Vec<perf::EventDesc>,
    pub tracing: TracingData,
    /// It finds the time of any of their records.
    pub layout: Layout,
    rings: RingSet<OverwriteRing>,
    /// By CPU.
    open: BTreeMap<u32, Vec<perfring::Event>>,
    closer: Closer,
}

impl FlightRecorder {
    /// Starts recording, with rings that hold about `span` of a busy server.
    pub fn open(cpus: &CpuSet, span: Duration, closer: Closer) -> Result<Self, session::Error> {
        let catalog = Catalog::new();
        let events = catalog.events(SCHED_EVENTS)?;
        let tracing = TracingData::capture(
            catalog.tracefs()?,
            events.iter().filter_map(|event| event.format()).cloned(),
        )
        .map_err(evspec::Error::from)?;
        let describe = |event: &evspec::EventSpec| {
            let mut attr = identified(event.attr(None).unwrap_or_default());
            attr.sample_type |= SampleType::RAW;
            attr.sample_period = 1;
            perf::EventDesc {
                name: event.name.clone(),
                attr,
                ids: Vec::new(),
            }
        };
        let mut stored: Vec<_> = events.iter().map(describe).collect();
        stored[0].attr.flags |= AttrFlags::COMM;
        let size = RingSize::of_bytes((span.as_secs_f64().max(0.25) * BYTES_PER_SECOND) as usize);
        let size = size
            .within(MAX_TOTAL_BYTES, cpus.len())
            .shrinking_to(MIN_PAGES)
            .waking_at_percent(100);
        let mut rings = RingSet::new(RingPlan {
            name: events[0].name.clone(),
            ..RingPlan::new(size, size)
        });
        rings.add(&Vec::from_iter(
            cpus.iter().map(|cpu| RingKind::Samples.on(cpu)),
        ))?;
        let layout = Layout::new(&stored[0].attr);
        let mut flight = Self {
            specs: events,
            events: stored,
            tracing,
            layout,
            rings,
            open: BTreeMap::new(),
            closer,
        };
        cpus.iter().try_for_each(|cpu| flight.open_cpu(cpu))?;
        Ok(flight)
    }

    /// Gives one CPU new events.
    pub fn open_cpu(&mut self, cpu: u32) -> Result<(), session::Error> {
        let ring = RingKind::Samples.on(cpu);
        self.rings.add(&[ring])?;
        let mut events = Vec::new();
        for (spec, stored) in self.specs.iter().zip(&mut self.events) {
            let mut attr = stored.attr;
            attr.flags |= AttrFlags::WRITE_BACKWARD;
            let event = spec.open(&attr, Scope::Cpu(cpu), None)?;
            self.rings.connect(&event, ring)?;
            stored.ids.push(event.id());
            events.push(event);
        }
        self.open.insert(cpu, events);
        Ok(())
    }

    pub fn time_ns(&self, record: RawRecord<'_>) -> u64 {
        self.layout.time_ns(record).unwrap_or(0)
    }

    /// The format of `sched_switch`, if `payload` is one.
    pub fn switch_format(&self, payload: &[u8]) -> Option<&tracefs::Format> {
        let mut formats = self.specs.iter().filter_map(|spec| spec.format());
        let format = formats.find(|format| format.name == "sched_switch")?;
        let common_type = u16::from_ne_bytes(*payload.first_chunk()?);
        (format.id == u64::from(common_type)).then_some(format)
    }

    /// Adds to `histories` what the rings hold from `from_ns` to `to_ns`. Where some of that has been
    /// overwritten, a lost record marks the gap.
    pub fn copy(&mut self, from_ns: u64, to_ns: u64, histories: &mut BTreeMap<u32, History>) {
        let mut copy = Vec::new();
        for (RingId { cpu, .. }, ring) in self.rings.iter_mut() {
            let history = histories.entry(cpu).or_default();
            let after_ns = history.until_ns.unwrap_or(from_ns);
            let has_wrapped = ring.snapshot(&mut copy);
            let mut timed = Records::new(&copy)
                .map(|record| (self.layout.time_ns(record).unwrap_or(0), record))
                .peekable();
            let new: Vec<_> =
                std::iter::from_fn(|| timed.next_if(|(time_ns, _)| *time_ns > after_ns)).collect();
            if let (true, None, Some(&(oldest_ns, _))) = (has_wrapped, timed.peek(), new.last()) {
                let id = self.events[0].ids[0];
                let trailer = SampleId {
                    time_ns: Some(oldest_ns.min(to_ns)),
                    cpu: Some(cpu),
                    id: Some(id),
                    ..SampleId::default()
                };
                // How many were overwritten is not known. The record is far too short to fail.
                let _ = self.layout.encode(
                    &Record::Lost { id, count: 1 },
                    &trailer,
                    &mut history.records,
                );
            }
            for &(time_ns, record) in new.iter().rev().filter(|(time_ns, _)| *time_ns <= to_ns) {
                history.records.extend_from_slice(record.bytes());
                history.until_ns = history.until_ns.max(Some(time_ns));
            }
        }
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        let events = std::mem::take(&mut self.open).into_values();
        self.closer.close(events.flatten().collect());
    }
}
