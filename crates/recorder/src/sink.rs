//! Turns records in time order into a perf.data that carries the names that its samples need.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use ksym::{Address, Stack, Symbolizer, Task};
use perfring::{Layout, RawRecord, Sample, SampleId, SampleType, kind};
use rustc_hash::FxHashSet;
use tracefile::perf::{Blob, BuildId, Header, Losses, Writer};
use tracefs::{Abi, Renderer};

use super::unwinder::has_copy;
use super::{Error, Exclusions};
use resolve::Resolver;

/// Writes a recording that keeps its names without the binaries, also if it is never finished.
pub(super) struct Sink<W: Write> {
    writer: Writer<W>,
    resolver: Resolver,
    layouts: Vec<Layout>,
    /// By event, for the tracepoints whose payloads point at kernel functions.
    renderers: Vec<Option<Renderer>>,
    stack: Stack,
    scratch: Vec<u8>,
    build_ids: FxHashSet<ksym::BuildId>,
    losses: Option<Losses>,
    samples: u64,
}

impl<W: Write> Sink<W> {
    /// `writer` was started with `header`, and `resolver` has not exported anything yet.
    pub fn new(writer: Writer<W>, header: &Header, resolver: Resolver) -> Self {
        let layouts = header
            .events
            .iter()
            .map(|event| Layout::new(&event.attr))
            .collect();
        let renderer = |event| {
            Some(Renderer::new(header.format(event)?, Abi::NATIVE))
                .filter(Renderer::names_functions)
        };
        let renderers = header.events.iter().map(renderer).collect();
        Self {
            writer,
            resolver,
            layouts,
            renderers,
            stack: Stack::default(),
            scratch: Vec::new(),
            build_ids: FxHashSet::default(),
            losses: None,
            samples: 0,
        }
    }

    /// Adds the next record, which is of the header's event number `event`.
    #[inline]
    pub fn write(
        &mut self,
        event: usize,
        time_ns: u64,
        record: RawRecord<'_>,
    ) -> Result<(), Error> {
        let layout = &self.layouts[event];
        if record.kind() != kind::SAMPLE {
            self.resolver.observe(&layout.decode(record)?, time_ns);
        } else if layout
            .attr()
            .sample_type
            .intersects(SampleType::IP | SampleType::CALLCHAIN)
        {
            let sample = layout.sample(record)?;
            if let Some(renderer) = &self.renderers[event] {
                let mut functions = Functions {
                    resolver: &mut self.resolver,
                    stack: &mut self.stack,
                    time_ns,
                };
                self.scratch.clear();
                renderer.render(sample.raw(), &mut functions, &mut self.scratch);
            }
            name(&mut self.resolver, &sample, &mut self.stack);
        }
        self.write_named(record)
    }

    /// Whether `exclusions` cover the task that a sample is from.
    pub fn is_excluded(&mut self, sample: SampleId, exclusions: &Exclusions) -> bool {
        exclusions.covers(sample, &mut self.resolver)
    }

    /// Adds a record as it is: one whose addresses [`call_chain`](Self::call_chain) has seen.
    #[inline]
    pub fn write_named(&mut self, record: RawRecord<'_>) -> Result<(), Error> {
        self.samples += u64::from(record.kind() == kind::SAMPLE);
        Ok(self.writer.write_records(record.bytes())?)
    }

    /// Fills `chain` with the stack of a sample that is not stored itself, and embeds its names.
    pub fn call_chain(&mut self, sample: &Sample<'_>, chain: &mut Vec<u64>) {
        name(&mut self.resolver, sample, &mut self.stack);
        if has_copy(sample.layout().attr()) {
            Resolver::call_chain(sample, &self.stack, chain);
        } else {
            chain.clear();
            chain.extend(sample.callchain().iter());
        }
    }

    /// Adds a build id that no stack would bring in, such as the kernel's.
    pub fn add_build_id(&mut self, build_id: BuildId) -> Result<(), Error> {
        self.build_ids.extend(ksym::BuildId::new(&build_id.id));
        Ok(self.writer.write_build_ids(&[build_id])?)
    }

    /// Writes out all so far, with its names and the total of `losses`.
    pub fn checkpoint(&mut self, losses: Losses) -> Result<(), Error> {
        let symbolizer = self.resolver.symbolizer();
        let names: Vec<_> = std::iter::from_fn(|| symbolizer.take_exported()).collect();
        embed(&mut self.writer, &names, symbolizer, &mut self.build_ids)?;
        if self.losses.replace(losses) != Some(losses) {
            self.writer.write_losses(&losses)?;
        }
        self.writer.finish_round()?;
        Ok(self.writer.flush()?)
    }

    /// Completes the recording, and returns its size.
    pub fn finish(mut self, losses: Losses) -> Result<u64, Error> {
        self.checkpoint(losses)?;
        Ok(self.writer.finish()?.1)
    }

    /// The warnings about names that have arisen since the last call.
    pub fn take_warnings(&mut self) -> Vec<ksym::Warning> {
        self.resolver.take_warnings()
    }

    /// How many samples have been added.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// The recording's size, which is exact after a [`checkpoint`](Self::checkpoint).
    pub fn size(&self) -> u64 {
        self.writer.size()
    }
}

/// Writes chunks of exported `names`, and the build ids of their files that are not yet `written`.
pub fn embed<W: Write>(
    writer: &mut Writer<W>,
    names: &[Vec<u8>],
    symbolizer: &Symbolizer,
    written: &mut FxHashSet<ksym::BuildId>,
) -> io::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    for chunk in names {
        writer.write_blob(Blob::SYMBOLS, 1, chunk)?;
    }
    let new = symbolizer.build_ids().filter(|(_, id)| written.insert(*id));
    let new = new.map(|(path, id)| BuildId {
        path: path.as_os_str().as_bytes().into(),
        id: id.bytes().into(),
        is_kernel: false,
    });
    writer.write_build_ids(&new.collect::<Vec<_>>())
}

/// Embeds the name of each function that a payload is asked for.
struct Functions<'a> {
    resolver: &'a mut Resolver,
    stack: &'a mut Stack,
    time_ns: u64,
}

impl tracefs::Kernel for Functions<'_> {
    fn write_symbol(&mut self, address: u64, _: &mut Vec<u8>) -> Option<u64> {
        let (symbolizer, idle) = (self.resolver.symbolizer(), Task { pid: 0, tid: 0 });
        symbolizer
            .stack(idle, self.time_ns, self.stack)
            .push_kernel(Address::Instruction(address));
        symbolizer.export(self.stack);
        None
    }
}

#[inline]
fn name(resolver: &mut Resolver, sample: &Sample<'_>, stack: &mut Stack) {
    resolver.stack(sample, stack);
    if stack.locations().is_empty() {
        resolver.leaf(sample, stack);
    }
    resolver.symbolizer().export(stack);
}
