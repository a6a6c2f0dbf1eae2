//! Takes each record through the resolver, the counts and the filter to the sink.

use perfring::{AttrFlags, Layout, Record, SampleType};
use rustc_hash::FxHashMap;
use tracefile::Error;
use tracefile::perf::{Entry, Header};

use super::restored::{Restored, StackPlace};
use super::symbols::Importer;
use super::task_names::TaskNames;
use super::{Filter, Item, ReadSummary, RecordedEvent, Sample};
use resolve::Resolver;

pub(super) trait Sink<E>: FnMut(Item<'_>, &mut Resolver) -> Result<(), E> {}

impl<E, F: FnMut(Item<'_>, &mut Resolver) -> Result<(), E>> Sink<E> for F {}

/// Lets the samples through that pass the filter, and counts them.
#[derive(Default)]
pub(super) struct SampleGate {
    pub filter: Filter,
    /// By event, whether its samples are handed out.
    pub is_wanted: Vec<bool>,
    /// By event, how many were.
    pub samples: Vec<u64>,
}

impl SampleGate {
    #[inline(always)]
    fn pass<E>(
        &mut self,
        sample: Sample<'_>,
        resolver: &mut Resolver,
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        if !self.is_wanted[sample.event_index] || !self.filter.admits(&sample, resolver) {
            return Ok(());
        }
        self.samples[sample.event_index] += 1;
        sink(Item::Sample(sample), resolver)
    }
}

pub(super) struct Delivery {
    pub resolver: Resolver,
    pub importer: Importer,
    pub gate: SampleGate,
    pub task_names: TaskNames,
    restored: Restored,
    pub event_of_id: FxHashMap<u64, usize>,
    pub summary: ReadSummary,
    pub sample_records: u64,
    pub lost_samples: u64,
    /// The last value of each counter that samples read, by id and, if inherited, by thread.
    counters: FxHashMap<(u64, u32), u64>,
}

impl Delivery {
    pub fn new(resolver: Resolver) -> Self {
        Self {
            resolver,
            importer: Importer::default(),
            gate: SampleGate::default(),
            task_names: TaskNames::default(),
            restored: Restored::default(),
            event_of_id: FxHashMap::default(),
            summary: ReadSummary::default(),
            sample_records: 0,
            lost_samples: 0,
            counters: FxHashMap::default(),
        }
    }

    #[inline(always)]
    pub fn deliver_plain<E: From<Error>>(
        &mut self,
        entry: &Entry<'_>,
        layout: &Layout,
        event: &RecordedEvent,
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let data = layout
            .sample(entry.record)
            .map_err(|it| Error::damaged(entry.offset(), it))?;
        self.sample_records += 1;
        if self.task_names.learns_from(entry.event) {
            self.task_names.learn(entry.event, data.tid(), data.raw());
        }
        let sample = Sample::new(entry, event, data, &self.task_names);
        self.gate.pass(sample, &mut self.resolver, sink)
    }

    /// Any record but a sample.
    #[inline(never)]
    pub fn deliver_record<E: From<Error>>(
        &mut self,
        entry: &Entry<'_>,
        layout: &Layout,
        header: &Header,
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let record = layout
            .decode(entry.record)
            .map_err(|it| Error::damaged(entry.offset(), it))?;
        match record {
            Record::Lost { count, .. } => {
                self.summary.lost = self.summary.lost.saturating_add(count)
            }
            Record::LostSamples(count) => {
                self.lost_samples = self.lost_samples.saturating_add(count)
            }
            Record::Throttle(_) => self.summary.throttles += 1,
            Record::Mmap(map) => self
                .importer
                .place(&map, header, self.resolver.symbolizer()),
            _ => {}
        }
        if !matches!(record, Record::Lost { count: 1.., .. }) || header.may_lack_side_band() {
            self.resolver.add(&record, entry.time_ns);
        }
        let item = Item::Record {
            event_index: entry.event,
            time_ns: entry.time_ns,
            id: layout.sample_id(entry.record),
            record,
        };
        sink(item, &mut self.resolver)
    }

    /// A sample that read counters, or whose stack is not in its call chain.
    #[inline(never)]
    pub fn deliver_unusual<E: From<Error>>(
        &mut self,
        entry: &Entry<'_>,
        layout: &Layout,
        header: &Header,
        events: &[RecordedEvent],
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let damaged = |error| Error::damaged(entry.offset(), error);
        let event = &events[entry.event];
        let mut data = layout.sample(entry.record).map_err(damaged)?;
        if let Some(place) = StackPlace::of(event, header) {
            let restored = self.restored.sample(data, place, header).map_err(damaged)?;
            data = restored
                .ok_or_else(|| Error::damaged(entry.offset(), "a sample's payload is too short"))?;
        }
        self.sample_records += 1;
        self.task_names.learn(entry.event, data.tid(), data.raw());
        let leader = Sample::new(entry, event, data, &self.task_names);
        if !leader.event.attr.sample_type.contains(SampleType::READ) {
            return self.gate.pass(leader, &mut self.resolver, sink);
        }
        let is_inherited = leader.event.attr.flags.contains(AttrFlags::INHERIT);
        let thread = data.tid().filter(|_| is_inherited).unwrap_or(0);
        for (by_position, count) in (entry.event..).zip(data.counts().iter()) {
            // Without ids, a group's members can only be the events after its leader.
            let member = count
                .id
                .map_or(Some(by_position), |id| self.event_of_id.get(&id).copied());
            let Some((event_index, event)) = member.and_then(|it| Some((it, events.get(it)?)))
            else {
                continue;
            };
            let counter = (count.id.unwrap_or(event_index as u64), thread);
            let before = self.counters.insert(counter, count.value).unwrap_or(0);
            // A value only falls when a new thread has taken over the number.
            let period = count.value.checked_sub(before).unwrap_or(count.value);
            let payload = if event_index == entry.event {
                leader.payload
            } else {
                &[]
            };
            if period > 0 {
                let sample = Sample {
                    event_index,
                    event,
                    period,
                    payload,
                    ..leader
                };
                self.gate.pass(sample, &mut self.resolver, sink)?;
            }
        }
        Ok(())
    }
}
