//! Turns perf's records into named stacks: see [`Resolver`].
//! [`OpenWaits`] works out off-CPU time from its context switches.
#![forbid(unsafe_code)]

mod call_graph;
mod chain;
mod change;
mod interpreted;
mod parts;
mod queue;
mod running_kernel;
mod waits;

use std::sync::Arc;

use interpreter::Interpreters;
use ksym::{Arch, Frame, Location, Options, Recording, Stack, Symbolizer, Task, Warning};
use perfring::{Attr, AttrFlags, Record, Sample, SampleType};
use rustc_hash::FxHashMap;

pub use self::call_graph::{CallGraph, CallGraphError, Unwinding};
use self::change::Change;
pub use self::parts::SleeperCopy;
use self::queue::Queue;
pub use self::waits::OpenWaits;

/// The kernel's default for `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: usize = 127;

/// Follows processes through side-band records, and turns samples into stacks and names.
///
/// [`add`](Self::add) each record once, as soon as you have it. Then ask about samples, oldest
/// first. The resolver answers as of each question's time, whatever it has been given since.
/// A live question about a process that has changed since an earlier answer gets no name.
///
/// ```
/// use ksym::{Options, Stack, Task};
/// use resolve::Resolver;
///
/// let mut resolver = Resolver::live(Options::default());
/// let mut sleeper = std::process::Command::new("sleep").arg("9").spawn()?;
/// let task = Task { pid: sleeper.id(), tid: sleeper.id() };
/// let mut stack = Stack::default();
/// if resolver.stack_of_sleeper(task, ksym::now_ns(), &[], &mut stack) {
///     for frame in resolver.names(&stack) {
///         println!("{:?} in {}", frame.symbol, frame.module);
///     }
/// }
/// sleeper.kill()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Resolver {
    symbolizer: Symbolizer,
    /// `None` for a recording, whose records come in order.
    queue: Option<Queue>,
    /// Whether a recording's changes are incomplete for now, and so ignored.
    is_in_gap: bool,
    /// Of the machine that took the samples.
    arch: Option<Arch>,
    max_stack: usize,
    interpreters: Option<Arc<Interpreters>>,
    /// For some locations, whether they are in an interpreter's loop.
    in_loop: FxHashMap<Location, bool>,
    idle_name: Arc<str>,
    /// Stands in for samples that have no time.
    latest_ns: u64,
}

impl Resolver {
    /// The record by which a recording says that side-band records may be missing from here on,
    /// so that all it has said about processes is void. The kernel never reports a loss of zero.
    pub const GAP_START: Record<'static> = Record::Lost { id: 0, count: 0 };
    /// The record after which a recording describes its processes again.
    pub const GAP_END: Record<'static> = Record::Lost { id: 1, count: 0 };

    /// For samples being taken now, with times by `CLOCK_MONOTONIC`. Nothing is read until a sample
    /// needs it. Side-band records must come from every CPU on which the sampled tasks can run.
    pub fn live(options: Options) -> Self {
        let max_stack = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_stack");
        let max_stack = max_stack.ok().and_then(|text| text.trim().parse().ok());
        Self {
            queue: Some(Queue::default()),
            max_stack: max_stack.unwrap_or(DEFAULT_MAX_STACK),
            ..Self::new(Symbolizer::live(with_bpf(options)), Arch::native())
        }
    }

    /// For a recording, made on `arch`. Give [`symbolizer`](Self::symbolizer) its build ids and symbols first.
    pub fn recorded(options: Options, recording: Recording, arch: Option<Arch>) -> Self {
        Self::new(Symbolizer::recorded(with_bpf(options), recording), arch)
    }

    fn new(symbolizer: Symbolizer, arch: Option<Arch>) -> Self {
        Self {
            symbolizer,
            queue: None,
            is_in_gap: false,
            arch,
            max_stack: DEFAULT_MAX_STACK,
            interpreters: None,
            in_loop: FxHashMap::default(),
            idle_name: "swapper".into(),
            latest_ns: 0,
        }
    }

    /// Asks `attr` for the records that a resolver needs: names, births and deaths, and with `stacks`
    /// mappings and kernel programs too.
    pub fn request_side_band(attr: &mut Attr, stacks: bool) {
        attr.sample_type |= SampleType::TID | SampleType::TIME;
        attr.flags |=
            AttrFlags::COMM | AttrFlags::COMM_EXEC | AttrFlags::TASK | AttrFlags::SAMPLE_ID_ALL;
        // Not `BUILD_ID`: older kernels leave its mark on the records of other profilers too.
        if stacks {
            attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::KSYMBOL;
        }
    }

    /// Takes a record: a recording's in time order, and a live one as it leaves its ring, in any order.
    ///
    /// A live sample makes the resolver read `/proc` about a process that is older than the records,
    /// before that can exit. A live loss costs the user frames' names of all samples until now, so
    /// leave out the losses of a ring that holds only samples.
    pub fn add(&mut self, record: &Record<'_>, time_ns: u64) {
        self.latest_ns = self.latest_ns.max(time_ns);
        let symbolizer = &mut self.symbolizer;
        match (record, &mut self.queue) {
            (Record::Sample(sample), Some(queue)) => {
                let task = task_of(sample);
                let fields = sample.layout().attr().sample_type;
                if let Some(interpreters) = &self.interpreters {
                    interpreters.remember(sample.raw());
                }
                queue.keep_mappings_of(task.pid);
                symbolizer.prepare(task, fields.contains(SampleType::CALLCHAIN));
            }
            (Record::Lost { .. }, Some(_)) => symbolizer.distrust(ksym::now_ns()),
            (&Record::Lost { id, count: 0 }, None) => {
                self.is_in_gap = id == 0;
                symbolizer.distrust(time_ns);
            }
            // Other recorders keep samples and mappings in one ring, and cannot say which they lost.
            (Record::Lost { .. }, None) => symbolizer.suspect_loss(time_ns),
            (_, Some(queue)) => {
                if let Some(change) = Change::of(record, || queue.spare_path()) {
                    queue.push(change, time_ns, symbolizer);
                }
            }
            (_, None) => {
                if let Some(change) =
                    Change::of(record, Default::default).filter(|_| !self.is_in_gap)
                {
                    change.apply(symbolizer, time_ns);
                }
            }
        }
    }

    /// Says that no question will be about a time before `time_ns`, which frees memory early.
    pub fn settle(&mut self, time_ns: u64) {
        if let Some(queue) = &mut self.queue {
            queue.apply_until(time_ns, &mut self.symbolizer);
        }
    }

    /// The symbolizer, brought up to `time_ns` for a question about `task`.
    #[inline]
    fn as_of(&mut self, task: Task, time_ns: u64) -> &mut Symbolizer {
        if let Some(queue) = self.queue.as_mut().filter(|queue| !queue.is_empty()) {
            queue.keep_mappings_of(task.pid);
            queue.apply_until(time_ns, &mut self.symbolizer);
        }
        &mut self.symbolizer
    }

    /// The thread's name at `time_ns`; `swapper` for an idle task.
    #[inline]
    pub fn thread_name(&mut self, pid: u32, tid: u32, time_ns: u64) -> Option<&Arc<str>> {
        let task = Task { pid, tid };
        match tid {
            0 => Some(&self.idle_name),
            _ => self.as_of(task, time_ns).thread_name(task, time_ns),
        }
    }

    /// The path of a live thread's cgroup.
    pub fn cgroup(&mut self, pid: u32, tid: u32, time_ns: u64) -> Option<&Arc<str>> {
        let task = Task { pid, tid };
        self.as_of(task, time_ns).cgroup(task, time_ns)
    }

    /// The frames at a location: see [`Symbolizer::frames`].
    pub fn frames(&mut self, location: Location) -> &Arc<[Frame]> {
        self.symbolizer.frames(location)
    }

    /// All frames of `stack`, innermost first. Its process may have exited since it was built.
    pub fn names(&mut self, stack: &Stack) -> Vec<Frame> {
        let mut frames = Vec::new();
        for &location in stack.locations() {
            frames.extend_from_slice(self.frames(location));
        }
        frames
    }

    /// The function that `stack` was taken in, rather than any call inlined there.
    pub fn function(&mut self, stack: &Stack) -> Option<&Frame> {
        self.frames(*stack.locations().first()?).last()
    }

    /// The warnings that have arisen since the last call. Escape them before showing them.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.symbolizer.take_warnings()
    }

    /// For naming in bulk, and for a recording's build ids and embedded symbols.
    pub fn symbolizer(&mut self) -> &mut Symbolizer {
        &mut self.symbolizer
    }
}

/// Adds the ways to learn about the kernel that `ksym`, which makes no bpf(2) calls, lacks.
fn with_bpf(options: Options) -> Options {
    Options {
        bpf_functions: ebpf::loaded_functions,
        running_kernel: running_kernel::connect,
        ..options
    }
}

#[inline]
fn task_of(sample: &Sample<'_>) -> Task {
    Task {
        pid: sample.pid().unwrap_or(u32::MAX),
        tid: sample.tid().unwrap_or(u32::MAX),
    }
}
