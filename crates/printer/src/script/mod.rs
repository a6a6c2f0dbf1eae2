//! Samples, one by one: as `perf script` prints them, or as JSON.

mod columns;
mod input;
mod json;
mod stacks;
mod text;
mod times;

use std::io::{self, Write};

use ksym::{Stack, Symbolizer};
use perfring::{BranchStack, SampleType};
use recording::{KernelNames, Memo, Sample};
use resolve::Resolver;
use tracefile::TracingData;
use tracefs::{Abi, Field, Renderer};

pub use self::columns::{Columns, UnknownColumn};
pub use self::input::{ScriptError, print};
use self::stacks::Stacks;
pub use self::times::TimeOrigin;
use self::times::Times;

/// How much is gathered for one write.
const BUFFER_SIZE: usize = 60 << 10;

/// Few enough to stay in a core's cache.
type Payloads = Memo<Vec<u8>, 512>;

/// What is printed, and how.
#[derive(Clone, Debug, Default)]
pub struct ScriptStyle {
    /// Whether to write JSON objects, which have every field.
    pub json: bool,
    /// The parts of a line of text.
    pub columns: Columns,
    /// Whether text gives times to the nanosecond.
    pub nanoseconds: bool,
    /// Whether a stack is cut down to its leaf.
    pub leaf_only: bool,
    /// How many of a stack's innermost addresses are shown.
    pub max_stack: Option<usize>,
    /// What the times in text count from.
    pub origin: TimeOrigin,
    /// Only samples whose instruction passes this are printed.
    pub innermost: calltree::Innermost,
}

/// One sample of a recording of any format. What the recording lacks is `None` or empty.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Row<'a> {
    /// The number that [`Printer::add_event`] gave.
    pub event: usize,
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub comm: Option<&'a str>,
    pub period: Option<u64>,
    /// How many waits the period is made of, where short ones were sampled.
    pub waits: Option<recording::WaitCount>,
    /// The data address, such as that of a page fault.
    pub address: Option<u64>,
    /// A tracepoint's payload.
    pub payload: &'a [u8],
    pub stack: Option<&'a Stack>,
    /// Whether `stack` is a walk of callers, not just the sampled instruction.
    pub has_callers: bool,
    pub branches: Option<BranchStack<'a>>,
}

/// What is the same for all samples of an event.
struct EventText {
    text_name: String,
    json_name: String,
    is_tracepoint: bool,
    renderer: Option<Renderer>,
    /// Whether a payload reads the same at any time. The function at an address can change.
    has_fixed_text: bool,
    /// Each with its name as a JSON key.
    fields: Vec<(String, Field)>,
}

/// Prints samples to `output`, in few and large writes.
pub struct Printer<W: Write> {
    output: W,
    settings: ScriptStyle,
    tracing: Option<TracingData>,
    events: Vec<EventText>,
    stacks: Stacks,
    payloads: Payloads,
    times: Times,
    buffer: Vec<u8>,
    /// Kept from sample to sample, to save allocations.
    stack: Stack,
    comm: String,
}

impl<W: Write> Printer<W> {
    /// `tracing` is the recording's description of its tracepoints.
    pub fn new(output: W, settings: ScriptStyle, tracing: Option<TracingData>) -> Self {
        Self {
            output,
            stacks: Stacks::new(&settings),
            times: Times::default(),
            settings,
            tracing,
            events: Vec::new(),
            payloads: Payloads::default(),
            buffer: Vec::new(),
            stack: Stack::default(),
            comm: String::new(),
        }
    }

    /// Introduces an event, with its tracepoint's id if it is one, and returns its number.
    pub fn add_event(&mut self, name: &str, tracepoint: Option<u64>) -> usize {
        let format = tracepoint.and_then(|id| self.tracing.as_ref()?.formats.get(&id));
        let fields = format.iter().flat_map(|format| format.own_fields());
        let fields = fields.map(|field| (json::string(&field.name), field.clone()));
        let renderer = format.map(|format| Renderer::new(format, self.abi()));
        self.events.push(EventText {
            text_name: calltree::escape(name).into(),
            json_name: json::string(name),
            is_tracepoint: tracepoint.is_some(),
            has_fixed_text: renderer.as_ref().is_some_and(|it| !it.names_functions()),
            renderer,
            fields: fields.collect(),
        });
        self.events.len() - 1
    }

    /// Prints a sample of a perf.data, whose events were added in the recording's order.
    pub fn sample(&mut self, sample: &Sample<'_>, resolver: &mut Resolver) -> io::Result<()> {
        let data = &sample.data;
        let attr = &sample.event.attr;
        while self.events.len() <= sample.event_index {
            self.add_event(&sample.event.name, sample.event.tracepoint());
        }
        let ScriptStyle {
            json,
            columns,
            leaf_only,
            ..
        } = self.settings;
        let mut stack = std::mem::take(&mut self.stack);
        let mut comm = std::mem::take(&mut self.comm);
        let recorded = data.layout().attr().sample_type;
        let has_callers =
            !leaf_only && recorded.intersects(SampleType::CALLCHAIN | SampleType::STACK_USER);
        // A tracepoint's own address is the same in every sample.
        let has_stack = (json || columns.contains(Columns::STACK))
            && (has_callers || attr.kind != perfring::Attr::TRACEPOINT);
        match (has_stack, has_callers) {
            (true, true) => resolver.stack(data, &mut stack),
            (true, false) => resolver.leaf(data, &mut stack),
            (false, _) => {}
        }
        let wants_branches = recorded.contains(SampleType::BRANCH_STACK)
            && (json || columns.contains(Columns::BRANCHES));
        let row = Row {
            event: sample.event_index,
            time_ns: data.time_ns(),
            cpu: data.cpu(),
            pid: data.pid(),
            tid: data.tid(),
            comm: sample.comm(resolver).map(|name| {
                (**name).clone_into(&mut comm);
                comm.as_str()
            }),
            period: Some(sample.period),
            waits: sample.waits(),
            // perf asks for the address along with DWARF stacks, of events that have none.
            address: data
                .addr()
                .filter(|&it| it != 0 || !recorded.contains(SampleType::STACK_USER)),
            payload: sample.payload,
            stack: has_stack.then_some(&stack),
            has_callers,
            branches: wants_branches
                .then(|| data.extras().ok()?.branches)
                .flatten(),
        };
        let written = self.row(&row, resolver.symbolizer());
        self.stack = stack;
        self.comm = comm;
        written
    }

    /// Prints any sample. `symbolizer` names its stack and the addresses in its payload.
    pub fn row(&mut self, row: &Row<'_>, symbolizer: &mut Symbolizer) -> io::Result<()> {
        match self.settings.json {
            true => self.write_json(row, symbolizer),
            false => {
                let tracing = self.tracing.as_ref();
                let time_ns = row.time_ns.unwrap_or(0);
                let mut kernel = KernelNames {
                    symbolizer,
                    tracing,
                    time_ns,
                };
                text::write_line(
                    &mut self.buffer,
                    row,
                    &self.events[row.event],
                    &self.settings,
                    &mut self.times,
                    &mut kernel,
                    &mut self.payloads,
                );
                match row.stack {
                    Some(stack) => {
                        self.stacks
                            .write(&mut self.buffer, stack, row.has_callers, symbolizer)
                    }
                    None => self.buffer.push(b'\n'),
                }
            }
        }
        match self.buffer.len() >= BUFFER_SIZE {
            true => self.flush(),
            false => Ok(()),
        }
    }

    /// Writes what has been gathered. Call it last.
    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.output.write_all(&self.buffer);
        self.buffer.clear();
        written.and_then(|()| self.output.flush())
    }

    fn abi(&self) -> Abi {
        self.tracing
            .as_ref()
            .map_or(Abi::NATIVE, |tracing| tracing.abi)
    }
}

#[inline]
fn write_integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Appends to a vector, which cannot fail.
fn append(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    let _ = out.write_fmt(text);
}
