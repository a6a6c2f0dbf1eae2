//! A perf.data as time-ordered samples, with a resolver that knows the processes at each one's time.

use evspec::Generic;
use ksym::{Arch, Options};
use perfring::{Attr, Layout, ReadFormat, SampleType, kind};
use resolve::Resolver;
use tracefile::perf::{Batch, Header, Reader};
use tracefile::{Error, Source};
use tracefs::{Abi, Format};

use crate::delivery::{Delivery, Sink};
use crate::restored::StackPlace;
use crate::{
    Filter, FilterError, Item, ReadError, ReadObserver, ReadProblem, ReadSummary, ReadWarning,
    RecordedEvent,
};

/// An open perf.data, to be read once.
pub struct Recording {
    /// What errors and warnings call it.
    pub(crate) name: String,
    size: Option<u64>,
    reader: Reader,
    events: Vec<RecordedEvent>,
    layouts: Vec<Layout>,
    /// By event, whether its samples need more than decoding.
    is_unusual: Vec<bool>,
    pub(crate) state: Delivery,
}

impl Recording {
    /// Reads the header. Nothing is loaded for symbols until a stack needs it.
    pub fn open(source: Source, options: Options) -> Result<Self, Error> {
        let ended = source.modified();
        let size = source.size();
        let reader = Reader::new(source)?;
        let host = &reader.header().host;
        let boot_id = Some(host.boot_id.clone()).filter(|id| !id.is_empty());
        let origin = ksym::Recording { boot_id, ended };
        let resolver = Resolver::recorded(options, origin, Arch::from_name(&host.arch));
        let mut recording = Self {
            name: "the recording".into(),
            size,
            reader,
            is_unusual: Vec::new(),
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
        let filter = filter.placed_on(&self.header().host)?;
        filter.check_events(self.events.iter().map(|event| event.name.as_str()))?;
        let recorded = self.events.iter().map(|event| event.attr.sample_type);
        filter.check_fields(recorded.collect())?;
        let wants = |event: &RecordedEvent| filter.admits_event(&event.name);
        self.state.gate.is_wanted = self.events.iter().map(wants).collect();
        self.state.gate.filter = filter;
        Ok(())
    }

    /// Also leaves out the samples of the event at `index`.
    pub fn skip_event(&mut self, index: usize) {
        self.state.gate.is_wanted[index] = false;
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
        // A snapshot is small, and may have its tasks' names only in the scheduler's events.
        let is_snapshot = self.events.iter().any(RecordedEvent::is_mark);
        for (index, event) in self.events.iter().enumerate() {
            let is_needed = is_snapshot
                || self.state.gate.is_wanted[index]
                || event.attr.sample_type.contains(SampleType::READ);
            if !is_needed {
                self.reader.skip_samples_of(index);
            }
        }
        while let Some(batch) = self.reader.next_batch()? {
            self.follow_header();
            self.hand_out(&batch, &mut sink)?;
        }
        Ok(self.summary())
    }

    /// As [`for_each`](Self::for_each), with the recording's name in errors. `observer` is told of
    /// the progress, and at the end of all that is missing from what `sink` got.
    pub fn read<E: From<ReadError>>(
        &mut self,
        observer: &mut dyn ReadObserver,
        mut sink: impl FnMut(Item<'_>, &mut Resolver) -> Result<(), E>,
    ) -> Result<ReadSummary, E> {
        let size = self.size;
        // A call here would copy each item.
        let summary = self.for_each(
            #[inline(always)]
            |item, resolver| {
                if let Item::Progress { bytes_read } = item {
                    observer.progress(bytes_read, size);
                }
                sink(item, resolver).map_err(Stop::Sink)
            },
        );
        let summary = summary.map_err(|stop| match stop {
            Stop::Reading(error) => self.error(error).into(),
            Stop::Sink(error) => error,
        })?;
        self.warn_about_names(observer);
        if !summary.ending.is_complete {
            observer.warn(ReadWarning::Incomplete(self.name.clone()));
        }
        for doubt in summary.doubts() {
            observer.warn(ReadWarning::Doubt {
                name: self.name.clone(),
                doubt,
            });
        }
        Ok(summary)
    }

    /// `problem`, with the recording's name.
    pub fn error(&self, problem: impl Into<ReadProblem>) -> ReadError {
        ReadError::new(&self.name, problem)
    }

    /// Says why frames have no names, as far as that has not been said yet.
    pub(crate) fn warn_about_names(&mut self, observer: &mut dyn ReadObserver) {
        for warning in self.resolver().take_warnings() {
            observer.warn(ReadWarning::Symbols(warning));
        }
    }

    fn hand_out<E: From<Error>>(
        &mut self,
        batch: &Batch,
        sink: &mut impl Sink<E>,
    ) -> Result<(), E> {
        let header = self.reader.header();
        let state = &mut self.state;
        for entry in batch.entries() {
            let layout = &self.layouts[entry.event];
            if entry.record.kind() != kind::SAMPLE {
                state.deliver_record(&entry, layout, header, sink)?;
            } else if self.is_unusual[entry.event] {
                state.deliver_unusual(&entry, layout, header, &self.events, sink)?;
            } else {
                state.deliver_plain(&entry, layout, &self.events[entry.event], sink)?;
            }
        }
        match batch.last_offset() {
            Some(bytes_read) => sink(Item::Progress { bytes_read }, &mut state.resolver),
            None => Ok(()),
        }
    }

    /// Takes in what the header has gained.
    fn follow_header(&mut self) {
        let symbolizer = self.state.resolver.symbolizer();
        symbolizer.set_host_name(&self.reader.header().host.name);
        let header = self.reader.header();
        let state = &mut self.state;
        let abi = header.tracing.as_ref().map_or(Abi::NATIVE, |it| it.abi);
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
            state
                .gate
                .is_wanted
                .push(state.gate.filter.admits_event(&name));
            state.gate.samples.push(0);
            state.task_names.add_event(format.as_ref(), abi);
            let attr = recorded.attr;
            let event = RecordedEvent { name, attr, format };
            self.is_unusual.push(
                attr.sample_type.contains(SampleType::READ)
                    || StackPlace::of(&event, header).is_some(),
            );
            self.events.push(event);
        }
        if let Err(problem) = state.importer.follow(header, state.resolver.symbolizer()) {
            state.summary.symbols_problem = Some(problem);
        }
    }

    fn summary(&self) -> ReadSummary {
        let summary = self.state.summary.clone();
        let lost_samples = self.state.lost_samples;
        // Where the kernel counts losses for each event, perf repeats them at the end as lost samples.
        let mut formats = self.events.iter().map(|event| event.attr.read_format);
        let lost = match formats.any(|format| format.contains(ReadFormat::LOST)) {
            true => summary.lost.max(lost_samples),
            false => summary.lost.saturating_add(lost_samples),
        };
        ReadSummary {
            lost: lost.max(self.header().losses.map_or(0, |losses| losses.total())),
            ending: self.reader.ending(),
            samples: self.state.gate.samples.clone(),
            ..summary
        }
    }
}

/// Who ended the reading.
enum Stop<E> {
    Reading(Error),
    Sink(E),
}

impl<E> From<Error> for Stop<E> {
    fn from(error: Error) -> Self {
        Self::Reading(error)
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
