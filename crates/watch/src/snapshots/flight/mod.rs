//! The flight recorder: scheduler events run into overwrite rings that nobody reads until asked.
//!
//! Where BPF can, programs record the frequent events in rings of their own. Perf events record the rest.

mod entry;
mod latency_flags;
mod programs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use evspec::{Catalog, CpuSet};
use perfring::{
    Attr, AttrFlags, Layout, OverwriteRing, RawRecord, Record, Records, SampleId, SampleType,
    Scope, page_size,
};
use recorder::SCHED_EVENTS;
use session::{Closer, RingKind, RingPlan, RingSet, RingSize};
use tracefile::{TracingData, perf};

use self::programs::SchedulerPrograms;

/// Room for a second of some 20,000 switches and wake-ups.
const BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const MAX_TOTAL_BYTES: usize = 512 << 20;
const MIN_PAGES: usize = 16;
/// Beside programs, the perf events get one such part of the memory.
const PARTS: usize = 4;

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
    programs: Option<SchedulerPrograms>,
    /// For the CPUs that programs cover.
    small_rings: RingSet<OverwriteRing>,
    /// For the others, such as one that comes online later.
    whole_rings: RingSet<OverwriteRing>,
    /// By CPU.
    open: BTreeMap<u32, Vec<perfring::Event>>,
    closer: Closer,
}

impl FlightRecorder {
    /// Starts recording, with rings that hold about `span` of a busy server.
    pub fn open(cpus: &CpuSet, span: Duration, closer: Closer) -> Result<Self, session::Error> {
        Self::open_with(cpus, span, closer, true)
    }

    fn open_with(
        cpus: &CpuSet,
        span: Duration,
        closer: Closer,
        may_use_bpf: bool,
    ) -> Result<Self, session::Error> {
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
        if let Some(rare) = events.iter().position(|it| !SchedulerPrograms::records(it)) {
            stored[rare].attr.flags |= AttrFlags::COMM;
        }
        let size = RingSize::of_bytes((span.as_secs_f64().max(0.25) * BYTES_PER_SECOND) as usize);
        let size = size
            .within(MAX_TOTAL_BYTES, cpus.len())
            .shrinking_to(MIN_PAGES)
            .waking_at_percent(100);
        let small_size = RingSize {
            pages: (size.pages / PARTS).max(1),
            ..size
        };
        let rings_of = |size| {
            RingSet::new(RingPlan {
                name: events[0].name.clone(),
                ..RingPlan::new(size, size)
            })
        };
        let cpus = Vec::from_iter(cpus.iter());
        let program_bytes = (size.pages - small_size.pages) * page_size();
        let attach =
            || SchedulerPrograms::attach(&cpus, program_bytes, &events, &mut stored, closer);
        let mut flight = Self {
            programs: may_use_bpf.then(attach).flatten(),
            small_rings: rings_of(small_size),
            whole_rings: rings_of(size),
            layout: Layout::new(&stored[0].attr),
            specs: events,
            events: stored,
            tracing,
            open: BTreeMap::new(),
            closer,
        };
        // Rings that are added together shrink alike.
        let ids = Vec::from_iter(cpus.iter().map(|&cpu| RingKind::Samples.on(cpu)));
        match flight.programs {
            Some(_) => flight.small_rings.add(&ids)?,
            None => flight.whole_rings.add(&ids)?,
        }
        cpus.iter().try_for_each(|&cpu| flight.open_cpu(cpu))?;
        Ok(flight)
    }

    /// Gives one CPU new events.
    pub fn open_cpu(&mut self, cpu: u32) -> Result<(), session::Error> {
        let has_programs = self.programs.as_ref().is_some_and(|it| it.covers(cpu));
        let rings = match has_programs {
            true => &mut self.small_rings,
            false => &mut self.whole_rings,
        };
        let ring = RingKind::Samples.on(cpu);
        rings.add(&[ring])?;
        let mut events = Vec::new();
        for (spec, stored) in self.specs.iter().zip(&mut self.events) {
            if has_programs && SchedulerPrograms::records(spec) {
                continue;
            }
            let mut attr = stored.attr;
            attr.flags |= AttrFlags::WRITE_BACKWARD;
            let event = spec.open(&attr, Scope::Cpu(cpu), None)?;
            rings.connect(&event, ring)?;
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
        // A CPU's two rings are copied one after the other, and must end at the same time.
        let to_ns = to_ns.min(ksym::now_ns());
        let mut from_programs = RingCopy::default();
        let mut from_events = RingCopy::default();
        for (id, ring) in self
            .small_rings
            .iter_mut()
            .chain(self.whole_rings.iter_mut())
        {
            let history = histories.entry(id.cpu).or_default();
            let after_ns = history.until_ns.unwrap_or(from_ns);
            match self.programs.as_ref().filter(|it| it.covers(id.cpu)) {
                Some(programs) => {
                    let out = &mut from_programs.records;
                    from_programs.has_older =
                        programs.snapshot(id.cpu, after_ns, &self.layout, out);
                }
                None => from_programs = RingCopy::default(),
            }
            from_events.has_older = ring.snapshot(&mut from_events.records);

            let mut new = Vec::new();
            let gaps = [&from_programs, &from_events]
                .map(|it| it.add_to(&mut new, after_ns, &self.layout));
            new.sort_by_key(|(time_ns, _)| *time_ns);
            if let Some(gap_end_ns) = gaps.into_iter().flatten().max() {
                new.retain(|(time_ns, _)| *time_ns >= gap_end_ns);
                let event_id = self.events[0].ids[0];
                let trailer = SampleId {
                    time_ns: Some(gap_end_ns.min(to_ns)),
                    cpu: Some(id.cpu),
                    id: Some(event_id),
                    ..SampleId::default()
                };
                // How many were overwritten is not known. The record is far too short to fail.
                let lost = Record::Lost {
                    id: event_id,
                    count: 1,
                };
                let _ = self.layout.encode(&lost, &trailer, &mut history.records);
            }
            for &(time_ns, record) in new.iter().filter(|(time_ns, _)| *time_ns <= to_ns) {
                history.records.extend_from_slice(record.bytes());
                history.until_ns = Some(time_ns);
            }
        }
    }
}

/// What one ring held.
#[derive(Default)]
struct RingCopy {
    /// Newest first.
    records: Vec<u8>,
    has_older: bool,
}

impl RingCopy {
    /// Appends the records after `after_ns` with their times, oldest first. If some of those have
    /// been overwritten, returns the time from which none is missing.
    fn add_to<'a>(
        &'a self,
        out: &mut Vec<(u64, RawRecord<'a>)>,
        after_ns: u64,
        layout: &Layout,
    ) -> Option<u64> {
        let first = out.len();
        let mut timed = Records::new(&self.records)
            .map(|record| (layout.time_ns(record).unwrap_or(0), record))
            .peekable();
        out.extend(std::iter::from_fn(|| {
            timed.next_if(|(time_ns, _)| *time_ns > after_ns)
        }));
        out[first..].reverse();
        let oldest_ns = out.get(first).map_or(u64::MAX, |(time_ns, _)| *time_ns);
        (self.has_older && timed.peek().is_none()).then_some(oldest_ns)
    }
}

impl Drop for FlightRecorder {
    fn drop(&mut self) {
        let events = std::mem::take(&mut self.open).into_values();
        self.closer.close(events.flatten().collect());
    }
}
