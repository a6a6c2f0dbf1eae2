//! A trace.dat, with the names of its events and of its kernel's functions.

use std::collections::BTreeMap;

use ksym::{Options, Symbolizer};
use tracefile::Error;
use tracefile::dat::{Compression, Ending, Header, Reader, TraceEvent};
use tracefile::perf::Host;

use super::task_names::TaskNames;
use super::{Filter, FilterError, Info, Input, ReadError, ReadObserver, ReadProblem, ReadWarning};

/// An open trace.dat.
pub struct TraceDat {
    name: String,
    symbols: Options,
    /// Gives the header and the events.
    pub reader: Reader,
}

impl TraceDat {
    pub(crate) fn open(input: Input, symbols: Options) -> Result<Self, ReadError> {
        let name = input.name;
        let reader = Reader::new(input.source).map_err(|error| ReadError::new(&name, error))?;
        Ok(Self {
            name,
            symbols,
            reader,
        })
    }

    /// `problem`, with the recording's name.
    pub fn error(&self, problem: impl Into<ReadProblem>) -> ReadError {
        ReadError::new(&self.name, problem)
    }

    /// Says what is missing from the events that came to `ending`.
    pub(crate) fn warn_about(&self, ending: &Ending, observer: &mut dyn ReadObserver) {
        if !ending.is_complete {
            observer.warn(ReadWarning::Incomplete(self.name.clone()));
        }
        let lost =
            (ending.lost > 0).then(|| format!("{} events were lost while recording", ending.lost));
        for doubt in lost.into_iter().chain(self.doubts()) {
            observer.warn(ReadWarning::Doubt {
                name: self.name.clone(),
                doubt,
            });
        }
    }

    fn header(&self) -> &Header {
        self.reader.header()
    }

    /// `system:name`, or the bare id of an event whose format is missing.
    pub fn event_name(&self, id: u16) -> String {
        match self.header().tracing.formats.get(&id.into()) {
            Some(format) => format!("{}:{}", format.system, format.name),
            None => format!("tracepoint:{id}"),
        }
    }

    /// Refuses a filter that names an event which the recorded kernel did not have.
    pub fn check(&self, filter: &Filter) -> Result<(), ReadError> {
        if filter.clock_span.is_some() {
            return Err(self.error(FilterError::NoClock));
        }
        let ids = self.header().tracing.formats.keys();
        let names: Vec<_> = ids.map(|&id| self.event_name(id as u16)).collect();
        let bare_ids = filter
            .events
            .iter()
            .filter(|it| it.starts_with("tracepoint:"));
        let checked = filter.check_events(names.iter().chain(bare_ids).map(String::as_str));
        checked.map_err(|error| self.error(error))
    }

    /// Reads the recording to its end, and gives `sink` each event with its task's name. That is the
    /// last one that the tracer remembered, or else the one that the scheduler's events last gave.
    pub fn read<E: From<ReadError>>(
        &self,
        observer: &mut dyn ReadObserver,
        mut sink: impl FnMut(&TraceEvent<'_>, Option<&str>) -> Result<(), E>,
    ) -> Result<(), E> {
        let tracing = &self.header().tracing;
        let mut names = TaskNames::by_tracepoint(tracing);
        let mut events = self.reader.events();
        while let Some(event) = events.next_event().map_err(|error| self.error(error))? {
            names.learn(event.id.into(), Some(event.tid), event.payload);
            let comm = match tracing.task_names.get(&event.tid) {
                _ if event.tid == 0 => Some("swapper"),
                Some(name) => name.utf8_chunks().next().map(|chunk| chunk.valid()),
                None => names.get(event.tid).map(|name| &**name),
            };
            sink(&event, comm)?;
        }
        self.warn_about(&events.ending(), observer);
        Ok(())
    }

    /// Names kernel addresses by the recording's own symbols.
    pub fn symbolizer(&self) -> Symbolizer {
        let mut symbolizer = Symbolizer::recorded(self.symbols.clone(), ksym::Recording::default());
        let kallsyms = &self.header().tracing.kallsyms;
        if !kallsyms.is_empty() {
            symbolizer.import_kallsyms(kallsyms.clone());
        }
        symbolizer
    }

    /// Where it was made.
    pub fn host(&self) -> Host {
        let header = self.header();
        let mut host = Host::default();
        if let [_system, name, kernel, arch] = header.uname.split(' ').collect::<Vec<_>>()[..] {
            host.name = name.into();
            host.kernel = kernel.into();
            host.arch = arch.into();
        }
        host.cpus_available = header.cpus;
        host.cpus_online = header.cpus;
        host.recorder_version.clone_from(&header.recorder_version);
        host
    }

    /// What makes its times or CPU numbers less than they seem.
    pub fn doubts(&self) -> Vec<String> {
        let header = self.header();
        let mut clocks = header
            .buffers
            .iter()
            .map(|it| &it.clock)
            .filter(|it| !it.is_empty());
        let first = clocks.next();
        let doubts = [
            header.unitless_clock().map(|clock| {
                format!("its clock `{clock}` does not count nanoseconds, so each tick is shown as one")
            }),
            clocks.any(|clock| Some(clock) != first).then(|| {
                "its buffers use different clocks, so their events may be out of step".into()
            }),
            header.buffers.iter().any(|it| it.is_salvaged).then(|| {
                "its table of CPUs is missing, so their numbers were taken from the order of the data".into()
            }),
        ];
        doubts.into_iter().flatten().collect()
    }

    /// Reads the recording to its end, and counts.
    pub fn info(&self) -> Result<Info, Error> {
        let header = self.header();
        let mut events = self.reader.events();
        let mut counts = vec![0_u64; 1 << 16];
        let mut span_ns = None;
        while let Some(event) = events.next_event()? {
            counts[usize::from(event.id)] += 1;
            // A CPU's clock can step back.
            let (first_ns, last_ns) = span_ns.get_or_insert((u64::MAX, 0));
            *first_ns = event.time_ns.min(*first_ns);
            *last_ns = event.time_ns.max(*last_ns);
        }
        let named = (0..=u16::MAX).zip(&counts).filter(|it| *it.1 > 0);
        let named: BTreeMap<_, _> = named
            .map(|(id, &count)| (self.event_name(id), count))
            .collect();
        let abi = header.tracing.abi;
        let ending = events.ending();
        let buffers = header.buffers.len();
        let traits = [
            (true, format!("version {}", header.version)),
            (header.compression == Some(Compression::Zstd), "zstd".into()),
            (header.compression == Some(Compression::Zlib), "zlib".into()),
            (abi.big_endian, "big-endian".into()),
            (abi.long_size == 4, "32-bit".into()),
            (buffers > 1, format!("{buffers} buffers")),
        ];
        Ok(Info {
            format: "trace.dat",
            recorder: "trace-cmd",
            traits: traits
                .into_iter()
                .filter(|it| it.0)
                .map(|it| it.1)
                .collect(),
            host: self.host(),
            samples: counts.iter().sum(),
            events: named.into_iter().collect(),
            span_ns: span_ns.map(|(first_ns, last_ns)| first_ns..=last_ns),
            lost: ending.lost,
            is_complete: ending.is_complete,
            has_symbols: !header.tracing.kallsyms.is_empty(),
            ..Info::default()
        })
    }
}
