//! A finished timeline.

use std::ops::Range;

use crate::log::Log;
use crate::{Note, StackId, Track};

/// Tracks and totals for one span of a recording.
#[derive(Debug, Default)]
pub struct Timeline {
    /// The page's heading.
    pub title: String,
    /// Where it was recorded, in a line.
    pub origin: String,
    /// What a reader must know so as not to be misled.
    pub notes: Vec<Note>,
    /// What went wrong with the recording, for the page to repeat.
    pub losses: Vec<String>,
    /// From the first event to the last, within the span that was asked for.
    pub span_ns: Range<u64>,
    /// What makes one of its times a time since 1970, if the recording says.
    pub unix_offset_ns: Option<i64>,
    /// Whether runs were guessed from the thread of each event, for want of context switches.
    pub is_inferred: bool,
    /// The CPUs, in the order that they were first named.
    pub cpus: Vec<Cpu>,
    /// The tasks, in the order that they were first seen.
    pub tasks: Vec<Task>,
    /// Incidents and hits, by the time of their end.
    pub marks: Vec<Mark>,
    /// The stalls whose cause the recording gives. The page opens at the first.
    pub stalls: Vec<Stall>,
    pub(crate) log: Log,
}

impl Timeline {
    /// How many events the page and the export hold.
    pub fn event_count(&self) -> usize {
        self.log.entries.len()
    }

    /// Whether no event and no task passed the filters.
    pub fn is_empty(&self) -> bool {
        self.log.entries.is_empty() && !self.tasks.iter().any(Task::is_active)
    }
}

/// One CPU. Its busy, idle and unknown times add up to the timeline's span.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cpu {
    /// `None` stands for the events whose CPU was not recorded.
    pub number: Option<u32>,
    /// Whether it passed the filter.
    pub is_selected: bool,
    /// How long a task ran.
    pub busy_ns: u64,
    /// How long the idle task ran.
    pub idle_ns: u64,
    /// How long the recording does not say.
    pub unknown_ns: u64,
    /// How much of all that went to interrupt handlers.
    pub irq_ns: u64,
    /// How much went to softirqs.
    pub softirq_ns: u64,
    /// How many context switches it made.
    pub switches: u64,
    /// Who ran. Time before the first change is unknown.
    pub occupants: Track<Occupant>,
    /// The innermost interrupt that ran.
    pub interrupts: Track<Option<Interrupt>>,
}

/// Who has a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    /// The recording does not say.
    Unknown,
    /// The idle task.
    Idle,
    /// A task that the filter leaves out.
    Other,
    /// The task at this position in [`Timeline::tasks`].
    Task(u32),
}

/// An interrupt handler or a softirq.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    pub(crate) name: u16,
    /// Whether it is a softirq.
    pub is_soft: bool,
}

/// One thread under one name. A reused id or a new name makes another task.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Task {
    /// The thread's id.
    pub tid: u32,
    /// Its process, if the recording says.
    pub pid: Option<u32>,
    /// Its name; empty if the recording does not say.
    pub comm: String,
    /// Whether it passed the filter.
    pub is_selected: bool,
    /// How long it ran.
    pub run_ns: u64,
    /// How often it left a CPU.
    pub switches: u64,
    /// How many of those times it could have gone on.
    pub preemptions: u64,
    /// How often it started to run on another CPU than the last.
    pub migrations: u64,
    /// How often it waited for a CPU.
    pub waits: u64,
    /// How long it waited in all.
    pub wait_ns: u64,
    /// Its longest wait.
    pub longest_wait_ns: Range<u64>,
    /// How long a CPU quota held it back. This is no part of its waits.
    pub throttled_ns: u64,
    /// What it did.
    pub states: Track<State>,
    /// Until when it was in which CPU's queue, for each stay that `states` does not show to end
    /// in a run on that CPU.
    pub(crate) queues: Vec<(u64, u16)>,
    /// Tasks with the same number here are one thread under different names.
    pub(crate) thread: u32,
}

impl Task {
    /// Whether it passed the filter, and ran or waited within the span.
    pub fn is_active(&self) -> bool {
        self.is_selected
            && (self.run_ns > 0 || self.switches > 0 || self.waits > 0 || self.throttled_ns > 0)
    }

    /// The length of its longest wait.
    pub fn max_wait_ns(&self) -> u64 {
        self.longest_wait_ns.end - self.longest_wait_ns.start
    }
}

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has not been seen yet, has ended, or has another name now.
    Absent,
    /// The recording does not say.
    Unknown,
    /// It runs on the CPU at this position in [`Timeline::cpus`].
    Running(u16),
    /// It could run, but has no CPU.
    Waiting,
    /// It could run, and a CPU is free, but its CPU quota is used up.
    Throttled,
    /// It sleeps.
    Sleeping,
    /// It sleeps uninterruptibly.
    Blocked,
}

/// An incident, or one of its hits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mark {
    /// When it lasted.
    pub span_ns: Range<u64>,
    /// Its position in [`Timeline::cpus`].
    pub cpu: u16,
    /// Whether it is a whole incident.
    pub is_incident: bool,
    pub(crate) task: Occupant,
    pub(crate) stack: StackId,
}

/// A time for which threads were held up, and by whom.
#[derive(Clone, Debug)]
pub struct Stall {
    /// When it lasted.
    pub span_ns: Range<u64>,
    /// A word such as `lock`.
    pub cause: String,
    /// The victims, and then the culprits, the nearest first.
    pub threads: Vec<StallThread>,
}

/// A victim or a culprit of a [`Stall`].
#[derive(Clone, Debug)]
pub struct StallThread {
    /// Its id, as in [`Task::tid`].
    pub tid: u32,
    /// Its name.
    pub comm: String,
    /// Whether it was held up. If not, it is a culprit.
    pub is_victim: bool,
    /// Why a culprit is blamed. It may be empty.
    pub evidence: String,
}

impl StallThread {
    /// `victim` or `culprit`.
    pub fn role(&self) -> &'static str {
        if self.is_victim { "victim" } else { "culprit" }
    }
}
