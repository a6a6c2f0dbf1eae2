//! A perf.data as time-ordered samples, with a resolver that knows the processes at each one's time.

mod filter;
mod info;
mod kernel_names;
mod symbols;

use evspec::Generic;
use ksym::{Arch, Options};
use perfring::{Attr, Layout, ReadFormat, Record, SampleId, SampleType, kind};
use rustc_hash::FxHashMap;
use tracefile::perf::{Batch, Ending, Entry, Header, Reader};
use tracefile::{Error, Source};
use tracefs::Format;

pub use self::filter::{Filter, FilterError};
pub use self::info::Info;
pub use self::kernel_names::KernelNames;
use self::symbols::Importer;
use crate::Resolver;

/// One of a recording's events.
#[derive(Clone, Debug)]
pub struct Event {
    /// The recorded name, or else one made from the attr.
    pub name: String,
    /// What was measured, and what its samples hold.
    pub attr: Attr,
    /// The layout of a tracepoint's payloads, if it was recorded.
    pub format: Option<Format>,
}

impl Event {
    /// The id of the tracepoint, if the event is one.
    pub fn tracepoint(&self) -> Option<u64> {
        (self.attr.kind == Attr::TRACEPOINT).then_some(self.attr.config)
    }
}

/// One sample that passed the filter. Give `data` to [`Resolver::stack`] for its stack.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The position of `event` in [`Recording::events`].
    pub event_index: usize,
    /// What it is a sample of.
    pub event: &'a Event,
    /// When it was taken; 0 if the recording has no times.
    pub time_ns: u64,
    /// How many events it stands for; 1 if the recording does not say.
    pub period: u64,
    /// A tracepoint's payload. It is empty for an event that was only read at another's sample.
    pub payload: &'a [u8],
    /// The record's own fields, such as the CPU and the task.
    pub data: perfring::Sample<'a>,
}

impl Sample<'_> {
    /// The task's name at the time.
    pub fn comm<'r>(&self, resolver: &'r mut Resolver) -> Option<&'r std::sync::Arc<str>> {
        resolver.thread_name(self.data.pid()?, self.data.tid()?, self.time_ns)
    }
}

/// What [`Recording::for_each`] hands out.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// A sample. One that read a whole group comes once for each member that had counted.
    Sample(Sample<'a>),
    /// Any other record, whatever the filter says. The resolver has already seen it.
    #[allow(missing_docs)]
    Record {
        event_index: usize,
        time_ns: u64,
        id: SampleId,
        record: Record<'a>,
    },
    /// All that has arrived was handed out: the moment to flush output and show progress.
    #[allow(missing_docs)]
    Progress { bytes_read: u64 },
}

/// What is known once a recording has been read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// By event, how many samples were handed out.
    pub samples: Vec<u64>,
    /// How many records did not reach the recording.
    pub lost: u64,
    /// How often the kernel stopped an event that fired too fast.
    pub throttles: u64,
    /// Whether the recording is whole, and what was skipped.
    pub ending: Ending,
    /// Why embedded symbols could not be used, if some could not.
    pub symbols_problem: Option<String>,
}

/// An open perf.data, to be read once.
pub struct Recording {
    reader: Reader,
    events: Vec<Event>,
    layouts: Vec<Layout>,
    /// By event, whether the filter wants its samples.
    is_wanted: Vec<bool>,
    event_of_id: FxHashMap<u64, usize>,
    importer: Importer,
    state: State,
}

/// What changes with each record.
struct State {
    resolver: Resolver,
    filter: Filter,
    summary: Summary,
    sample_records: u64,
    lost_samples: u64,
    /// The last value of each counter that samples read, by id and, if inherited, by thread.
    counters: FxHashMap<(u64, u32), u64>,
}

impl Recording {
    /// Reads the header. Nothing is loaded for symbols until a stack needs it.
    pub fn open(source: Source, options: Options) -> Result<Self, Error> {
        let ended = source.metadata().and_then(|file| file.modified().ok());
        let reader = Reader::new(source)?;
        let host = &reader.header().host;
        let boot_id = Some(host.boot_id.clone()).filter(|id| !id.is_empty());
        let origin = ksym::Recording { boot_id, ended };
        let resolver = Resolver::recorded(options, origin, Arch::from_name(&host.arch));
        let mut recording = Self {
            reader,
            events: Vec::new(),
            layouts: Vec::new(),
            is_wanted: Vec::new(),
            event_of_id: FxHashMap::default(),
            importer: Importer::default(),
            state: State {
                resolver,
                filter: Filter::default(),
                summary: Summary::default(),
                sample_records: 0,
                lost_samples: 0,
                counters: FxHashMap::default(),
            },
        };
        recording.follow_header();
        Ok(recording)
    }

    /// Where and how the recording was made.
    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// The events, in the recording's order. A pipe may add more while it is read.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// For naming locations, during the reading and after it.
    pub fn resolver(&mut self) -> &mut Resolver {
        &mut self.state.resolver
    }

    /// Hands out only the samples that pass `filter`. Events that it leaves out cost almost nothing.
    ///
    /// It is refused if it names an event, or tests a field, that the recording lacks.
    pub fn set_filter(&mut self, filter: Filter) -> Result<(), FilterError> {
        filter.check_events(self.events.iter().map(|event| event.name.as_str()))?;
        let recorded = self.events.iter().map(|event| event.attr.sample_type);
        filter.check_fields(recorded.collect())?;
        let wants = |event: &Event| filter.admits_event(&event.name);
        self.is_wanted = self.events.iter().map(wants).collect();
        self.state.filter = filter;
        Ok(())
    }

    /// Also leaves out the samples of the event at `index`.
    pub fn skip_event(&mut self, index: usize) {
        self.is_wanted[index] = false;
    }

    /// Reads the recording to its end, and gives `sink` its samples and other records in time order.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut sink: impl FnMut(Item<'_>, &mut Resolver) -> Result<(), E>,
    ) -> Result<Summary, E> {
        for (index, event) in self.events.iter().enumerate() {
            if !self.is_wanted[index] && !event.attr.sample_type.contains(SampleType::READ) {
                self.reader.skip_samples_of(index);
            }
        }
        while let Some(batch) = self.reader.next_batch()? {
            self.follow_header();
            self.hand_out(&batch, &mut sink)?;
        }
        Ok(self.summary())
    }

    fn hand_out<E: From<Error>>(
        &mut self,
        batch: &Batch,
        sink: &mut impl FnMut(Item<'_>, &mut Resolver) -> Result<(), E>,
    ) -> Result<(), E> {
        let (header, state) = (self.reader.header(), &mut self.state);
        let (mut last, mut restored) = (None, symbols::Restored::default());
        for entry in batch.entries() {
            let (event_index, time_ns, layout) =
                (entry.event, entry.time_ns, &self.layouts[entry.event]);
            let damaged = |error| Error::damaged(entry.offset(), error);
            last = Some(entry);
            if entry.record.kind() != kind::SAMPLE {
                let (record, id) = (
                    layout.decode(entry.record).map_err(damaged)?,
                    layout.sample_id(entry.record),
                );
                self.importer
                    .observe(&record, header, state.resolver.symbolizer());
                state.observe(&record, time_ns);
                sink(
                    Item::Record {
                        event_index,
                        time_ns,
                        id,
                        record,
                    },
                    &mut state.resolver,
                )?;
                continue;
            }
            let mut data = layout.sample(entry.record).map_err(damaged)?;
            if !header.stack_table.is_empty() && data.callchain().is_empty() {
                data = restored
                    .sample(data, &header.stack_table)
                    .map_err(damaged)?;
            }
            state.sample_records += 1;
            let (event, period, payload) = (
                &self.events[event_index],
                data.period().unwrap_or(1),
                data.raw(),
            );
            let sample = Sample {
                event_index,
                event,
                time_ns,
                period,
                payload,
                data,
            };
            if !event.attr.sample_type.contains(SampleType::READ) {
                state.deliver(sample, &self.is_wanted, sink)?;
                continue;
            }
            for (position, count) in data.counts().iter().enumerate() {
                // Without ids, a group's members can only be the events after its leader.
                let by_position = Some(event_index + position).filter(|it| *it < self.events.len());
                let member = count
                    .id
                    .map_or(by_position, |id| self.event_of_id.get(&id).copied());
                let Some(member) = member else { continue };
                let period =
                    state.advance_counter(count.id.unwrap_or(member as u64), count.value, &sample);
                let payload = if member == event_index { payload } else { &[] };
                let (event_index, event) = (member, &self.events[member]);
                if period > 0 {
                    state.deliver(
                        Sample {
                            event_index,
                            event,
                            period,
                            payload,
                            ..sample
                        },
                        &self.is_wanted,
                        sink,
                    )?;
                }
            }
        }
        match last.as_ref().map(Entry::offset) {
            Some(bytes_read) => sink(Item::Progress { bytes_read }, &mut state.resolver),
            None => Ok(()),
        }
    }

    /// Takes in what the header has gained.
    fn follow_header(&mut self) {
        let (header, state) = (self.reader.header(), &mut self.state);
        for (index, recorded) in header.events.iter().enumerate().skip(self.events.len()) {
            let format = header.format(recorded).cloned();
            let name = match recorded.name.as_str() {
                "" => name_of(&recorded.attr, format.as_ref()),
                name => name.into(),
            };
            self.event_of_id
                .extend(recorded.ids.iter().map(|&id| (id, index)));
            self.layouts.push(Layout::new(&recorded.attr));
            self.is_wanted.push(state.filter.admits_event(&name));
            state.summary.samples.push(0);
            let attr = recorded.attr;
            self.events.push(Event { name, attr, format });
        }
        if let Err(problem) = self.importer.follow(header, state.resolver.symbolizer()) {
            state.summary.symbols_problem = Some(problem);
        }
    }

    fn summary(&self) -> Summary {
        let (summary, lost_samples) = (self.state.summary.clone(), self.state.lost_samples);
        // Where the kernel counts losses for each event, perf repeats them at the end as lost samples.
        let mut formats = self.events.iter().map(|event| event.attr.read_format);
        let lost = match formats.any(|format| format.contains(ReadFormat::LOST)) {
            true => summary.lost.max(lost_samples),
            false => summary.lost.saturating_add(lost_samples),
        };
        Summary {
            lost: lost.max(self.header().losses.map_or(0, |losses| losses.total())),
            ending: self.reader.ending(),
            ..summary
        }
    }
}

impl State {
    fn observe(&mut self, record: &Record<'_>, time_ns: u64) {
        match *record {
            Record::Lost { count, .. } => {
                self.summary.lost = self.summary.lost.saturating_add(count)
            }
            Record::LostSamples(count) => {
                self.lost_samples = self.lost_samples.saturating_add(count)
            }
            Record::Throttle(_) => self.summary.throttles += 1,
            _ => self.resolver.observe(record, time_ns),
        }
    }

    /// How far a counter has come since the sample before.
    fn advance_counter(&mut self, id: u64, value: u64, sample: &Sample<'_>) -> u64 {
        let is_inherited = sample
            .event
            .attr
            .flags
            .contains(perfring::AttrFlags::INHERIT);
        let thread = sample.data.tid().filter(|_| is_inherited).unwrap_or(0);
        let before = self.counters.insert((id, thread), value).unwrap_or(0);
        // A value only falls when a new thread has taken over the number.
        value.checked_sub(before).unwrap_or(value)
    }

    #[inline(always)]
    fn deliver<E>(
        &mut self,
        sample: Sample<'_>,
        is_wanted: &[bool],
        sink: &mut impl FnMut(Item<'_>, &mut Resolver) -> Result<(), E>,
    ) -> Result<(), E> {
        if !is_wanted[sample.event_index] || !self.filter.admits(&sample, &mut self.resolver) {
            return Ok(());
        }
        self.summary.samples[sample.event_index] += 1;
        sink(Item::Sample(sample), &mut self.resolver)
    }
}

fn name_of(attr: &Attr, format: Option<&Format>) -> String {
    let kind = match attr.kind {
        Attr::HARDWARE => evspec::Kind::Hardware,
        Attr::SOFTWARE => evspec::Kind::Software,
        Attr::HW_CACHE => evspec::Kind::Cache,
        Attr::RAW => evspec::Kind::Raw,
        Attr::TRACEPOINT => {
            let named = |format: &Format| format!("{}:{}", format.system, format.name);
            return format.map_or_else(|| format!("tracepoint:{}", attr.config), named);
        }
        _ => evspec::Kind::Pmu,
    };
    // A hybrid CPU keeps the core's PMU in the upper half.
    let config = if attr.kind == Attr::RAW {
        attr.config
    } else {
        attr.config & 0xffff_ffff
    };
    let numbers = || format!("pmu{}/config={:#x}/", attr.kind, attr.config);
    Generic { kind, config }.name().unwrap_or_else(numbers)
}
