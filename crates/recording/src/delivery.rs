//! Takes each record through the resolver, the counts and the filter to the sink.

use perfring::{AttrFlags, Layout, Record, SampleType};
use rustc_hash::FxHashMap;
use tracefile::Error;
use tracefile::perf::{Entry, Header};

use super::symbols::{Importer, Restored};
use super::{Filter, Item, ReadSummary, RecordedEvent, Sample};
use resolve::Resolver;

pub(super) trait Sink<E>: FnMut(Item<'_>, &mut Resolver) -> Result<(), E> {}

impl<E, F: FnMut(Item<'_>, &mut Resolver) -> Result<(), E>> Sink<E> for F {}

pub(super) struct Delivery {
    pub resolver: Resolver,
    pub importer: Importer,
    pub filter: Filter,
    /// By event, whether its samples are handed out.
    pub is_wanted: Vec<bool>,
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
            filter: Filter::default(),
            is_wanted: Vec::new(),
            event_of_id: FxHashMap::default(),
            summary: ReadSummary::default(),
            sample_records: 0,
            lost_samples: 0,
            counters: FxHashMap::default(),
        }
    }

    #[inline(always)]
    pub fn deliver<E>(&mut self, sample: Sample<'_>, sink: &mut impl Sink<E>) -> Result<(), E> {
        if !self.is_wanted[sample.event_index] || !self.filter.admits(&sample, &mut self.resolver) {
            return Ok(());
        }
        self.summary.samples[sample.event_index] += 1;
        sink(Item::Sample(sample), &mut self.resolver)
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
        self.resolver.add(&record, entry.time_ns);
        let (event_index, time_ns, id) =
            (entry.event, entry.time_ns, layout.sample_id(entry.record));
        sink(
            Item::Record {
                event_index,
                time_ns,
                id,
                record,
            },
            &mut self.resolver,
        )
    }

    /// A sample that read counters, or whose call chain hiperf keeps elsewhere.
    #[inline(never)]
    pub fn deliver_unusual<E: From<Error>>(
        &mut self,
        entry: &Entry<'_>,
        layout: &Layout,
        header: &Header,
        events: &[RecordedEvent],
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let (damaged, mut restored) = (
            |error| Error::damaged(entry.offset(), error),
            Restored::default(),
        );
        let mut data = layout.sample(entry.record).map_err(damaged)?;
        if !header.stack_table.is_empty() && data.callchain().is_empty() {
            data = restored
                .sample(data, &header.stack_table)
                .map_err(damaged)?;
        }
        self.sample_records += 1;
        let leader = Sample {
            event_index: entry.event,
            event: &events[entry.event],
            time_ns: entry.time_ns,
            period: data.period().unwrap_or(1),
            payload: data.raw(),
            data,
        };
        if !leader.event.attr.sample_type.contains(SampleType::READ) {
            return self.deliver(leader, sink);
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
                self.deliver(
                    Sample {
                        event_index,
                        event,
                        period,
                        payload,
                        ..leader
                    },
                    sink,
                )?;
            }
        }
        Ok(())
    }
}
