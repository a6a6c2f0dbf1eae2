//! A perf.data as time-ordered samples, with a resolver that knows the processes at each one's time.
#![forbid(unsafe_code)]

mod delivery;
mod filter;
mod info;
mod kernel_names;
mod memo;
pub mod profile;
mod symbols;
mod trace_dat;
pub mod tracks;

use evspec::Generic;
use ksym::{Arch, Options};
use perfring::{Attr, Layout, ReadFormat, Record, SampleId, SampleType, kind};
use tracefile::perf::{Batch, Ending, Header, Reader};
use tracefile::{Error, Source};
use tracefs::Format;

use self::delivery::{Delivery, Sink};
pub use self::filter::{Filter, FilterError};
pub use self::info::Info;
pub use self::kernel_names::KernelNames;
pub use self::memo::Memo;
pub use self::trace_dat::TraceDat;
use resolve::Resolver;

/// One of a recording's events.
#[derive(Clone, Debug)]
pub struct RecordedEvent {
    /// The recorded name, or else one made from the attr.
    pub name: String,
    /// What was measured, and what its samples hold.
    pub attr: Attr,
    /// The layout of a tracepoint's payloads, if it was recorded.
    pub format: Option<Format>,
}

impl RecordedEvent {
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
    pub event: &'a RecordedEvent,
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
    #[inline]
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
pub struct ReadSummary {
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
    events: Vec<RecordedEvent>,
    layouts: Vec<Layout>,
    state: Delivery,
}

impl Recording {
    /// Reads the header. Nothing is loaded for symbols until a stack needs it.
    pub fn open(source: Source, options: Options) -> Result<Self, Error> {
        let ended = source.modified();
        let reader = Reader::new(source)?;
        let host = &reader.header().host;
        let boot_id = Some(host.boot_id.clone()).filter(|id| !id.is_empty());
        let origin = ksym::Recording { boot_id, ended };
        let resolver = Resolver::recorded(options, origin, Arch::from_name(&host.arch));
        let mut recording = Self {
            reader,
            events: Vec::new(),
            layouts: Vec::new(),
            state: Delivery::new(resolver),
        };
        recording.follow_header();
        Ok(recording)
    }

    /// Where and how the recording was made.
    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// The events, in the recording's order. A pipe may add more while it is read.
    pub fn events(&self) -> &[RecordedEvent] {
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
        let wants = |event: &RecordedEvent| filter.admits_event(&event.name);
        self.state.is_wanted = self.events.iter().map(wants).collect();
        self.state.filter = filter;
        Ok(())
    }

    /// Also leaves out the samples of the event at `index`.
    pub fn skip_event(&mut self, index: usize) {
        self.state.is_wanted[index] = false;
    }

    /// Lets samples of the event at `index` be dropped where they lie less than `gap_ns` apart.
    pub fn thin_event(&mut self, index: usize, gap_ns: u64) {
        self.reader.thin_samples_of(index, gap_ns);
    }

    /// Reads the recording to its end, and gives `sink` its samples and other records in time order.
    pub fn for_each<E: From<Error>>(
        &mut self,
        mut sink: impl FnMut(Item<'_>, &mut Resolver) -> Result<(), E>,
    ) -> Result<ReadSummary, E> {
        for (index, event) in self.events.iter().enumerate() {
            if !self.state.is_wanted[index] && !event.attr.sample_type.contains(SampleType::READ) {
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
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let (header, events, state) = (self.reader.header(), &self.events, &mut self.state);
        let has_stack_table = !header.stack_table.is_empty();
        for entry in batch.entries() {
            let (event_index, time_ns) = (entry.event, entry.time_ns);
            let (event, layout) = (&events[event_index], &self.layouts[event_index]);
            if entry.record.kind() != kind::SAMPLE {
                state.deliver_record(&entry, layout, header, sink)?;
            } else if has_stack_table || event.attr.sample_type.contains(SampleType::READ) {
                state.deliver_unusual(&entry, layout, header, events, sink)?;
            } else {
                let data = layout
                    .sample(entry.record)
                    .map_err(|it| Error::damaged(entry.offset(), it))?;
                let (period, payload) = (data.period().unwrap_or(1), data.raw());
                state.sample_records += 1;
                state.deliver(
                    Sample {
                        event_index,
                        event,
                        time_ns,
                        period,
                        payload,
                        data,
                    },
                    sink,
                )?;
            }
        }
        match batch.last_offset() {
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
            state
                .event_of_id
                .extend(recorded.ids.iter().map(|&id| (id, index)));
            self.layouts.push(Layout::new(&recorded.attr));
            state.is_wanted.push(state.filter.admits_event(&name));
            state.summary.samples.push(0);
            let attr = recorded.attr;
            self.events.push(RecordedEvent { name, attr, format });
        }
        if let Err(problem) = state.importer.follow(header, state.resolver.symbolizer()) {
            state.summary.symbols_problem = Some(problem);
        }
    }

    fn summary(&self) -> ReadSummary {
        let (summary, lost_samples) = (self.state.summary.clone(), self.state.lost_samples);
        // Where the kernel counts losses for each event, perf repeats them at the end as lost samples.
        let mut formats = self.events.iter().map(|event| event.attr.read_format);
        let lost = match formats.any(|format| format.contains(ReadFormat::LOST)) {
            true => summary.lost.max(lost_samples),
            false => summary.lost.saturating_add(lost_samples),
        };
        ReadSummary {
            lost: lost.max(self.header().losses.map_or(0, |losses| losses.total())),
            ending: self.reader.ending(),
            ..summary
        }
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
