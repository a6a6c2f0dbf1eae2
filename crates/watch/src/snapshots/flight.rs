//! The flight recorder: scheduler events run into overwrite rings that nobody reads until asked.

use std::collections::BTreeMap;
use std::time::Duration;

use evspec::{Catalog, CpuSet};
use perfring::{
    Attr, AttrFlags, Layout, OverwriteRing, RawRecord, Record, Records, SampleId, SampleType, Scope,
};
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

struct Cpu {
    ring: OverwriteRing,
    events: Vec<perfring::Event>,
}

pub(super) struct FlightRecorder {
    specs: Vec<evspec::Event>,
    /// The same events for a header, with every id that they have had.
    pub events: Vec<perf::EventDesc>,
    pub tracing: TracingData,
    /// It finds the time of any of their records.
    pub layout: Layout,
    cpus: BTreeMap<u32, Cpu>,
    pages: usize,
}

impl FlightRecorder {
    /// Starts recording, with rings that hold about `span` of a busy server.
    pub fn open(cpus: &CpuSet, span: Duration) -> Result<Self, evspec::Error> {
        let catalog = Catalog::new();
        let events = catalog.events(SCHED_EVENTS)?;
        let tracing = TracingData::capture(
            catalog.tracefs()?,
            events.iter().filter_map(|event| event.format()).cloned(),
        )?;
        let describe = |event: &evspec::Event| {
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
        let bytes = ((span.as_secs_f64().max(0.25) * BYTES_PER_SECOND) as usize)
            .min(MAX_TOTAL_BYTES / cpus.len().max(1));
        let pages = (bytes / perfring::page_size())
            .max(MIN_PAGES)
            .next_power_of_two();
        let layout = Layout::new(&stored[0].attr);
        let mut flight = Self {
            specs: events,
            events: stored,
            tracing,
            layout,
            cpus: BTreeMap::new(),
            pages,
        };
        // Without CAP_IPC_LOCK, the limit on locked memory decides.
        loop {
            match cpus.iter().try_for_each(|cpu| flight.open_cpu(cpu)) {
                Err(evspec::Error::Ring { .. }) if flight.pages > MIN_PAGES => {
                    flight.cpus.clear();
                    flight.pages /= 2;
                }
                opened => return opened.map(|()| flight),
            }
        }
    }

    /// Starts one CPU's ring afresh.
    pub fn open_cpu(&mut self, cpu: u32) -> Result<(), evspec::Error> {
        let mut events = Vec::new();
        for (event, stored) in self.specs.iter().zip(&self.events) {
            // The kernel cuts this watermark to the ring's size, so that it wakes nobody but once a lap.
            let flags = stored.attr.flags | AttrFlags::WRITE_BACKWARD | AttrFlags::WATERMARK;
            events.push(event.open(
                &Attr {
                    flags,
                    wakeup: u32::MAX,
                    ..stored.attr
                },
                Scope::Cpu(cpu),
                None,
            )?);
        }
        let explain = |cause| evspec::explain_ring(self.pages, cause);
        let ring = OverwriteRing::map(&events[0], self.pages).map_err(explain)?;
        events[1..]
            .iter()
            .try_for_each(|event| event.set_output(&events[0]))
            .map_err(explain)?;
        for (stored, event) in self.events.iter_mut().zip(&events) {
            stored.ids.push(event.id());
        }
        self.cpus.insert(cpu, Cpu { ring, events });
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
        for (&cpu, Cpu { ring, events }) in &mut self.cpus {
            let history = histories.entry(cpu).or_default();
            let after_ns = history.until_ns.unwrap_or(from_ns);
            let has_wrapped = ring.snapshot(&mut copy);
            let mut timed = Records::new(&copy)
                .map(|record| (self.layout.time_ns(record).unwrap_or(0), record))
                .peekable();
            let new: Vec<_> =
                std::iter::from_fn(|| timed.next_if(|(time_ns, _)| *time_ns > after_ns)).collect();
            if let (true, None, Some(&(oldest_ns, _))) = (has_wrapped, timed.peek(), new.last()) {
                let id = events[0].id();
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
        let cpus = std::mem::take(&mut self.cpus).into_values();
        session::close_in_background(cpus.flat_map(|cpu| cpu.events).collect());
    }
}
