//! Names the records of a recording as they are written.

use std::io::Write;

use ksym::{Address, Location, Stack, Task};
use perfring::{Layout, RawRecord, Sample, SampleType, context, kind};
use resolve::{Resolver, SleeperCopy};
use tracefile::perf::{Header, Losses};
use tracefs::{Abi, Renderer};

use super::idle::IdleChains;
use super::{Error, StandaloneWriter};

/// Takes records in time order.
pub(super) struct Sink<W: Write> {
    pub writer: StandaloneWriter<W>,
    pub resolver: Resolver,
    pub samples: u64,
    layouts: Vec<Layout>,
    /// By event, for the tracepoints whose payloads point at kernel functions.
    renderers: Vec<Option<Renderer>>,
    stack: Stack,
    chain: Vec<u64>,
    scratch: Vec<u8>,
    idle_chains: IdleChains,
}

impl<W: Write> Sink<W> {
    /// `writer` was started with `header`.
    pub fn new(writer: StandaloneWriter<W>, header: &Header, resolver: Resolver) -> Self {
        let layouts = header.events.iter().map(|event| Layout::new(&event.attr));
        let renderer = |event| {
            Some(Renderer::new(header.format(event)?, Abi::NATIVE))
                .filter(Renderer::names_functions)
        };
        Self {
            writer,
            resolver,
            samples: 0,
            layouts: layouts.collect(),
            renderers: header.events.iter().map(renderer).collect(),
            stack: Stack::default(),
            chain: Vec::new(),
            scratch: Vec::new(),
            idle_chains: IdleChains::default(),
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
        let fields = layout.attr().sample_type;
        match record.kind() {
            kind::SAMPLE if fields.intersects(SampleType::IP | SampleType::CALLCHAIN) => {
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
                if self.idle_chains.is_repeat(&sample, time_ns) {
                    return self.write_named(record);
                }
                resolve(&mut self.resolver, &sample, &mut self.stack);
                self.writer.embed(&self.stack, &mut self.resolver);
                if self.stack.locations().iter().any(|it| it.is_interpreted()) {
                    Resolver::call_chain(&sample, &self.stack, &mut self.chain);
                    self.scratch.clear();
                    // A sample that has no room for them goes without the interpreter's frames.
                    if sample
                        .encode_unwound(&self.chain, &mut self.scratch)
                        .is_ok()
                        && let Some(longer) = RawRecord::first(&self.scratch)
                    {
                        self.samples += 1;
                        return Ok(self.writer.write_raw(longer)?);
                    }
                }
            }
            // The file's reader decides which names a loss costs. Embedding more does no harm.
            kind::SAMPLE | kind::LOST => {}
            other => {
                if other == kind::KSYMBOL {
                    self.idle_chains.clear();
                }
                self.resolver.add(&layout.decode(record)?, time_ns);
                self.resolver.settle(time_ns);
            }
        }
        self.write_named(record)
    }

    /// Adds a record as it is: one whose addresses [`call_chain`](Self::call_chain) has seen.
    #[inline]
    pub fn write_named(&mut self, record: RawRecord<'_>) -> Result<(), Error> {
        self.samples += u64::from(record.kind() == kind::SAMPLE);
        Ok(self.writer.write_raw(record)?)
    }

    /// Fills `chain` with the stack of a sample that is not stored itself, and embeds its names.
    pub fn call_chain(&mut self, sample: &Sample<'_>, chain: &mut Vec<u64>) {
        resolve(&mut self.resolver, sample, &mut self.stack);
        self.writer.embed(&self.stack, &mut self.resolver);
        Resolver::call_chain(sample, &self.stack, chain);
    }

    /// The same for a sample that a BPF program has written from inside the scheduler. The frames
    /// of that program and of its tracepoint are left out.
    pub fn call_chain_of_resumed(&mut self, sample: &Sample<'_>, chain: &mut Vec<u64>) {
        self.call_chain(sample, chain);
        let is_tracing = |location: &&Location| {
            let frames = self.resolver.frames(**location);
            let symbol = frames.last().and_then(|it| it.symbol.as_deref().ok());
            let name = symbol.unwrap_or_default().trim_start_matches('_');
            name.starts_with("bpf_") || name.starts_with("traceiter_")
        };
        let kernel = self
            .stack
            .locations()
            .iter()
            .take_while(|it| it.is_kernel());
        let own = kernel.clone().take_while(is_tracing).count();
        if (1..kernel.count()).contains(&own) {
            chain.drain(1..=own);
            self.start_at_call(chain, sample.time_ns().unwrap_or_default());
        }
    }

    /// The same for a thread that still waited when sampling ended.
    pub fn chain_of_copy(
        &mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        user: Option<&SleeperCopy>,
        chain: &mut Vec<u64>,
    ) {
        let stack = &mut self.stack;
        self.resolver
            .stack_from_copy(task, time_ns, kernel, user, stack);
        self.writer.embed(stack, &mut self.resolver);
        Resolver::chain_of(stack, chain);
        self.start_at_call(chain, time_ns);
    }

    /// Readers take a chain's first address for an instruction. So a return address there is moved
    /// back into its call, and named as such.
    fn start_at_call(&mut self, chain: &mut [u64], time_ns: u64) {
        if let [context::KERNEL, first, ..] = chain {
            *first -= 1;
            embed_kernel_address(&mut self.resolver, &mut self.stack, *first, time_ns);
        }
    }

    /// The same for a thread that fell asleep before sampling began.
    pub fn chain_of_sleeper(&mut self, task: Task, time_ns: u64, chain: &mut Vec<u64>) {
        let stack = &mut self.stack;
        self.resolver.stack_of_sleeper(task, time_ns, &[], stack);
        self.writer.embed(stack, &mut self.resolver);
        Resolver::chain_of(stack, chain);
    }

    /// Writes out all so far, with its names and the total of `losses`.
    pub fn checkpoint(&mut self, losses: Losses) -> Result<(), Error> {
        self.writer.write_losses(losses)?;
        Ok(self.writer.checkpoint(&mut self.resolver)?)
    }

    /// Completes the recording, and returns its size.
    pub fn finish(mut self, losses: Losses) -> Result<u64, Error> {
        self.writer.write_losses(losses)?;
        Ok(self.writer.finish(&mut self.resolver)?.1)
    }
}

/// Embeds the name of each function that a payload is asked for.
struct Functions<'a> {
    resolver: &'a mut Resolver,
    stack: &'a mut Stack,
    time_ns: u64,
}

impl tracefs::Kernel for Functions<'_> {
    fn write_symbol(&mut self, address: u64, _: &mut Vec<u8>) -> Option<u64> {
        embed_kernel_address(self.resolver, self.stack, address, self.time_ns);
        None
    }
}

fn embed_kernel_address(resolver: &mut Resolver, stack: &mut Stack, address: u64, time_ns: u64) {
    let symbolizer = resolver.symbolizer();
    symbolizer
        .stack(Task { pid: 0, tid: 0 }, time_ns, stack)
        .push_kernel(Address::Instruction(address));
    symbolizer.export(stack);
}

#[inline]
fn resolve(resolver: &mut Resolver, sample: &Sample<'_>, stack: &mut Stack) {
    resolver.stack(sample, stack);
    if stack.locations().is_empty() {
        resolver.leaf(sample, stack);
    }
}
