//! What to record.

use std::str::FromStr;
use std::time::Duration;

use evspec::{CpuSet, Group, Rate};
use perfring::{BranchSampleType, SampleId};
use rustix::time::ClockId;
use tracefile::perf::Compression;

use super::{Control, Error};
use resolve::{CallGraph, Resolver};

/// The kernel's `TASK_COMM_LEN`, less the terminator.
const LONGEST_COMM: usize = 15;

/// What to record. The default is cycles, or else cpu-clock, at 4000 Hz and without stacks.
#[derive(Debug, Default)]
pub struct RecordOptions {
    /// The events to sample.
    pub events: Vec<Group>,
    /// The rate of each event that has none of its own. `u64::MAX` Hz is the most that is allowed.
    pub rate: Option<Rate>,
    /// Stands in for 4000 Hz. Unlike [`rate`](Self::rate), it leaves tracepoints at every hit.
    pub default_rate: Option<Rate>,
    /// The precision of each hardware event that has none of its own.
    pub precision: Option<Precision>,
    /// The stacks that samples carry.
    pub call_graph: CallGraph,
    /// Stores copies of the user stack as they are, instead of the call chains unwound from them.
    pub keep_stacks: bool,
    /// The branches that samples of hardware events carry.
    pub branches: BranchSampleType,
    /// Whether samples carry their data address, such as a page fault's.
    pub data_addresses: bool,
    /// The clock of the timestamps.
    pub clock: Clock,
    /// Adds the event `offcpu-time`: a sample at the end of each stretch that a thread spent off
    /// the CPU, with its length in nanoseconds as the period.
    pub off_cpu: bool,
    /// With BPF, each wait of at least this length is a sample, and frequent shorter ones are
    /// sampled in batches. The default is 1 ms. With zero, or without BPF, every wait is a sample.
    pub off_cpu_threshold: Option<Duration>,
    /// The scheduler's events, which are recorded on whole CPUs whatever the target.
    pub scheduler: Scheduler,
    /// Adds the target's context-switch records, which need no privilege.
    pub switch_records: bool,
    /// Whose samples are left out. The scheduler's events are always kept.
    pub exclusions: Exclusions,
    /// When sampling begins.
    pub delay: Delay,
    /// How long to record once the delay has passed, pauses included.
    pub duration: Option<Duration>,
    /// Recording ends when the file has about this many bytes.
    pub max_size: Option<u64>,
    /// Whether records are compressed.
    pub compression: Compression,
    /// The size of each CPU's ring of samples, a power of two. The default suits the events.
    pub ring_pages: Option<usize>,
    /// How many bytes may wait for the unwinder and the disk. The default is 64 to 256 MB.
    pub buffer_limit: Option<usize>,
    /// Where commands to pause, resume and stop come from.
    pub control: Option<Control>,
    /// Where the names that are embedded come from.
    pub symbols: ksym::Options,
}

impl RecordOptions {
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.keep_stacks && self.call_graph.stack_bytes() == 0 {
            Err(Error::NoStackCopies)
        } else if self.delay == Delay::UntilResumed && self.control.is_none() {
            Err(Error::NoControl)
        } else {
            Ok(())
        }
    }

    pub(super) fn buffer_bytes(&self) -> usize {
        let by_cpus = || (CpuSet::online().map_or(1, |cpus| cpus.len()) * 16).clamp(64, 256) << 20;
        self.buffer_limit.unwrap_or_else(by_cpus)
    }
}

/// Tasks whose samples are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exclusions {
    /// Processes, by id.
    pub pids: Vec<u32>,
    /// Threads, by id.
    pub tids: Vec<u32>,
    /// Processes, by the name of their main thread at the time of the sample.
    pub process_names: Vec<String>,
    /// Threads, by their name at the time of the sample.
    pub thread_names: Vec<String>,
}

impl Exclusions {
    /// Adds the processes of a list of ids and names, such as `1234,sshd`.
    pub fn add_processes(&mut self, list: &str) {
        add_ids_and_names(list, &mut self.pids, &mut self.process_names);
    }

    /// Adds the threads of such a list.
    pub fn add_threads(&mut self, list: &str) {
        add_ids_and_names(list, &mut self.tids, &mut self.thread_names);
    }

    pub(super) fn covers(&self, sample: SampleId, resolver: &mut Resolver) -> bool {
        let (Some(pid), Some(tid), Some(time_ns)) = (sample.pid, sample.tid, sample.time_ns) else {
            return false;
        };
        let mut is_named = |tid, names: &[String]| {
            let name = (!names.is_empty())
                .then(|| resolver.thread_name(pid, tid, time_ns))
                .flatten();
            name.is_some_and(|name| {
                names
                    .iter()
                    .any(|it| it.bytes().take(LONGEST_COMM).eq(name.bytes()))
            })
        };
        self.pids.contains(&pid)
            || self.tids.contains(&tid)
            || is_named(pid, &self.process_names)
            || is_named(tid, &self.thread_names)
    }
}

fn add_ids_and_names(list: &str, ids: &mut Vec<u32>, names: &mut Vec<String>) {
    for item in list.split(',').map(str::trim) {
        match item.parse() {
            Ok(id) => ids.push(id),
            Err(_) => names.push(item.into()),
        }
    }
}

/// How much of the scheduler's work is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduler {
    /// None of it.
    #[default]
    Off,
    /// [`SCHED_EVENTS`](super::SCHED_EVENTS).
    Tasks,
    /// Those and [`IRQ_EVENTS`](super::IRQ_EVENTS).
    TasksAndInterrupts,
}

/// When sampling begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delay {
    /// At once, or as a launched command executes.
    #[default]
    None,
    /// After this time.
    For(Duration),
    /// When the [`Control`] says so.
    UntilResumed,
}

/// How precise a hardware sample's address must be: `precise_ip`, or the highest level below it that opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision(pub(super) u8);

impl Precision {
    /// What the modifier `:P` asks for.
    pub const HIGHEST: Self = Self(3);
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(level @ 0..=3) => Ok(Self(level)),
            _ if matches!(text.trim(), "P" | "max") => Ok(Self::HIGHEST),
            _ => Err("expected 0, 1, 2, 3 or max"),
        }
    }
}

/// A POSIX clock. It parses from names such as `monotonic_raw` and `CLOCK_BOOTTIME`, or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock(pub(super) ClockId);

impl Clock {
    pub(super) fn now_ns(self) -> u64 {
        perfclock::now_ns(self.0)
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self(ClockId::Monotonic)
    }
}

impl FromStr for Clock {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        Ok(Self(match name.trim_start_matches("clock_") {
            "realtime" | "real" | "0" => ClockId::Realtime,
            "monotonic" | "mono" | "1" => ClockId::Monotonic,
            "monotonic_raw" | "raw" | "4" => ClockId::MonotonicRaw,
            "boottime" | "boot" | "7" => ClockId::Boottime,
            "tai" | "11" => ClockId::Tai,
            _ => return Err("expected monotonic, monotonic_raw, boottime, realtime or tai"),
        }))
    }
}

/// Parses the list of `perf record -j`, such as `any_call,u`.
pub fn branch_filter(list: &str) -> Result<BranchSampleType, String> {
    use BranchSampleType as Branch;
    const KINDS: [(&str, Branch); 9] = [
        ("any", Branch::ANY),
        ("any_call", Branch::ANY_CALL),
        ("any_ret", Branch::ANY_RETURN),
        ("call", Branch::CALL),
        ("ind_call", Branch::IND_CALL),
        ("ind_jmp", Branch::IND_JUMP),
        ("cond", Branch::COND),
        ("abort_tx", Branch::ABORT_TX),
        ("stack", Branch::CALL_STACK),
    ];
    const QUALIFIERS: [(&str, Branch); 10] = [
        ("u", Branch::USER),
        ("k", Branch::KERNEL),
        ("hv", Branch::HV),
        ("in_tx", Branch::IN_TX),
        ("no_tx", Branch::NO_TX),
        ("no_flags", Branch::NO_FLAGS),
        ("no_cycles", Branch::NO_CYCLES),
        ("save_type", Branch::TYPE_SAVE),
        ("hw_index", Branch::HW_INDEX),
        ("priv", Branch::PRIV_SAVE),
    ];
    let known = || KINDS.into_iter().chain(QUALIFIERS);
    let mut filter = Branch::empty();
    for word in list.split(',').map(str::trim) {
        let found = known().find(|(name, _)| name.eq_ignore_ascii_case(&word.replace('-', "_")));
        filter |= found.map(|(_, bit)| bit).ok_or_else(|| {
            let names: Vec<_> = known().map(|(name, _)| name).collect();
            format!(
                "`{word}` is no kind of branch; there are {}",
                names.join(", ")
            )
        })?;
    }
    let names_a_kind = KINDS.iter().any(|(_, kind)| filter.contains(*kind));
    Ok(if names_a_kind {
        filter
    } else {
        filter | Branch::ANY
    })
}
