//! Joins perf's records to the process table and symbolizer.
#![forbid(unsafe_code)]

mod call_graph;
mod chain;
mod running_kernel;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use ksym::{
    Arch, BuildId, Change, Frame, Identity, Location, Mapping, Options, Recording, Symbolizer,
    Task, Warning,
};
use perfring::{Attr, AttrFlags, CpuMode, FileId, Mmap, Record, Sample, SampleType};

pub use self::call_graph::{CallGraph, CallGraphError, Unwinding};

/// The kernel's default for `kernel.perf_event_max_stack`.
const DEFAULT_MAX_STACK: usize = 127;

/// Follows processes through side-band records, and turns samples into stacks and names.
///
/// Give it each record in time order, through [`observe`](Self::observe) or [`stack`](Self::stack).
/// For a live capture, with times by `CLOCK_MONOTONIC`:
///
/// - Side-band records must come from every CPU on which the sampled tasks can run.
/// - [`preview`](Self::preview) each record as it leaves its ring, and drain the side-band rings once
///   more between a sample's preview and its `stack`. That proves that what `/proc` showed about a
///   process older than the capture was already true at the sample.
/// - Report a loss in a side-band ring with [`side_band_lost`](Self::side_band_lost).
pub struct Resolver {
    symbolizer: Symbolizer,
    /// Of the machine that took the samples.
    arch: Option<Arch>,
    max_stack: usize,
    idle_name: Arc<str>,
    /// Stands in for samples that have no time.
    latest_ns: u64,
}

impl Resolver {
    /// For samples being taken now. Nothing is read until a sample needs it.
    pub fn live(options: Options) -> Self {
        let max_stack = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_stack");
        let max_stack = max_stack.ok().and_then(|text| text.trim().parse().ok());
        let max_stack = max_stack.unwrap_or(DEFAULT_MAX_STACK);
        Self::new(
            Symbolizer::live(with_bpf(options)),
            Arch::native(),
            max_stack,
        )
    }

    /// For a recording, made on `arch`. Give [`symbolizer`](Self::symbolizer) its build ids and symbols first.
    pub fn recorded(options: Options, recording: Recording, arch: Option<Arch>) -> Self {
        Self::new(
            Symbolizer::recorded(with_bpf(options), recording),
            arch,
            DEFAULT_MAX_STACK,
        )
    }

    fn new(symbolizer: Symbolizer, arch: Option<Arch>, max_stack: usize) -> Self {
        Self {
            symbolizer,
            arch,
            max_stack,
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

    /// Shows a live record ahead of its turn. Show only the samples that will be resolved.
    pub fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        let (pid, tid, change) = match *record {
            Record::Sample(sample) => {
                let has_stack = sample
                    .layout()
                    .attr()
                    .sample_type
                    .contains(SampleType::CALLCHAIN);
                return self.symbolizer.prepare(task_of(&sample), has_stack);
            }
            Record::Mmap(map) => (
                map.pid,
                map.tid,
                Change::Mapped(map.start..map.start.saturating_add(map.len)),
            ),
            Record::Comm(comm) if comm.is_exec => (comm.pid, comm.tid, Change::Replaced),
            Record::Comm(comm) => (comm.pid, comm.tid, Change::Renamed),
            Record::Fork(fork) if fork.pid == fork.tid => (fork.pid, fork.tid, Change::Replaced),
            _ => return,
        };
        self.symbolizer.expect(Task { pid, tid }, change, time_ns);
    }

    /// Applies a mapping, name, fork, exit or kernel symbol record, and ignores others. It does no I/O.
    pub fn observe(&mut self, record: &Record<'_>, time_ns: u64) {
        self.latest_ns = self.latest_ns.max(time_ns);
        let symbolizer = &mut self.symbolizer;
        match *record {
            Record::Mmap(map) => match map.mode {
                CpuMode::GuestKernel | CpuMode::GuestUser => {}
                mode if mode == CpuMode::Kernel || map.pid == u32::MAX => {
                    symbolizer.map_kernel(mapping(&map))
                }
                _ if map.executable => symbolizer.map(
                    Task {
                        pid: map.pid,
                        tid: map.tid,
                    },
                    mapping(&map),
                    time_ns,
                ),
                _ => {}
            },
            Record::Comm(comm) => {
                let task = Task {
                    pid: comm.pid,
                    tid: comm.tid,
                };
                if comm.is_exec {
                    symbolizer.exec(task, time_ns);
                }
                symbolizer.rename(task, comm.name, time_ns);
            }
            Record::Fork(fork) if !fork.is_synthetic => {
                let parent = Task {
                    pid: fork.parent_pid,
                    tid: fork.parent_tid,
                };
                symbolizer.fork(
                    parent,
                    Task {
                        pid: fork.pid,
                        tid: fork.tid,
                    },
                    time_ns,
                );
            }
            Record::Exit(exit) => symbolizer.exit(
                Task {
                    pid: exit.pid,
                    tid: exit.tid,
                },
                time_ns,
            ),
            Record::Ksymbol(symbol) => {
                let range = symbol.start..symbol.start.saturating_add(symbol.len.into());
                match symbol.is_removed {
                    true => symbolizer.unload_kernel_symbol(range),
                    false => symbolizer.load_kernel_symbol(range, symbol.name),
                }
            }
            _ => {}
        }
    }

    /// Says that a live side-band ring has overflowed. Call it as soon as that is seen, ahead of the
    /// records still waiting for their turn. Samples from before now get no user frames' names, and
    /// later ones start from `/proc` again.
    pub fn side_band_lost(&mut self) {
        self.symbolizer.distrust(ksym::now_ns());
    }

    /// The thread's name at `time_ns`; `swapper` for an idle task.
    pub fn thread_name(&mut self, pid: u32, tid: u32, time_ns: u64) -> Option<&Arc<str>> {
        match tid {
            0 => Some(&self.idle_name),
            _ => self.symbolizer.thread_name(Task { pid, tid }, time_ns),
        }
    }

    /// The path of a live thread's cgroup.
    pub fn cgroup(&mut self, pid: u32, tid: u32, time_ns: u64) -> Option<&Arc<str>> {
        self.symbolizer.cgroup(Task { pid, tid }, time_ns)
    }

    /// The frames at a location: see [`Symbolizer::frames`].
    pub fn frames(&mut self, location: Location) -> &Arc<[Frame]> {
        self.symbolizer.frames(location)
    }

    /// The function that `stack` was taken in, rather than any call inlined there.
    pub fn function(&mut self, stack: &ksym::Stack) -> Option<&Frame> {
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
        bpf_functions: perfring::bpf::loaded_functions,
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

fn mapping(map: &Mmap<'_>) -> Mapping {
    Mapping {
        start: map.start,
        len: map.len,
        file_offset: map.file_offset,
        path: OsStr::from_bytes(map.path).into(),
        identity: match map.file {
            FileId::Unknown | FileId::Inode { inode: 0, .. } => Identity::Unknown,
            FileId::Inode {
                major,
                minor,
                inode,
                generation,
            } => Identity::Inode {
                major,
                minor,
                inode,
                generation,
            },
            FileId::BuildId(id) => BuildId::new(id).map_or(Identity::Unknown, Identity::BuildId),
        },
    }
}
