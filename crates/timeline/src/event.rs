//! What a recording tells the builder.

use crate::{FieldsId, KindId, StackId};

/// One event. Thread 0 is the idle task.
#[derive(Clone, Copy, Debug)]
pub struct TimelineEvent<'a> {
    /// When it happened.
    pub time_ns: u64,
    /// Where it happened, if the recording says.
    pub cpu: Option<u32>,
    /// What it is called.
    pub kind: KindId,
    /// The thread that was running, if the recording says.
    pub tid: Option<u32>,
    /// That thread's process, if the recording says.
    pub pid: Option<u32>,
    /// What it means for the tracks.
    pub action: Action<'a>,
    /// A tracepoint's `common_flags` and `common_preempt_count`.
    pub flags: Option<[u8; 2]>,
    /// Its fields, as text.
    pub fields: FieldsId,
    /// Its stack.
    pub stack: StackId,
}

impl<'a> TimelineEvent<'a> {
    /// An event without a process, flags, fields or a stack.
    #[inline(always)]
    pub fn new(time_ns: u64, cpu: Option<u32>, kind: KindId, tid: u32, action: Action<'a>) -> Self {
        Self {
            time_ns,
            cpu,
            kind,
            tid: Some(tid),
            pid: None,
            action,
            flags: None,
            fields: FieldsId::default(),
            stack: StackId::default(),
        }
    }
}

/// A thread, and its name as an event gives it. An empty name says nothing.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Named<'a> {
    pub tid: u32,
    pub comm: &'a [u8],
}

impl<'a> Named<'a> {
    /// `comm` has no NUL.
    #[inline]
    pub fn new(tid: u32, comm: &'a [u8]) -> Self {
        Self { tid, comm }
    }
}

/// What an event means for the tracks.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Action<'a> {
    /// Nothing: a tracepoint that only shows who was running.
    Trace,
    /// A sample, of an event that fires about this often while a task runs, if that is known.
    Sample { interval_ns: Option<u64> },
    /// One task takes over from another.
    Switch {
        prev: Named<'a>,
        departure: Departure,
        next: Named<'a>,
    },
    /// The event's thread gets the CPU, in a recording that follows only some threads.
    SwitchIn,
    /// The event's thread leaves the CPU, in such a recording.
    SwitchOut(Departure),
    /// A task is woken, to wait for this CPU.
    Wake {
        task: Named<'a>,
        stage: Wake,
        cpu: Option<u32>,
    },
    /// A task is moved to this CPU.
    Migrate { task: Named<'a>, cpu: u32 },
    /// The event's thread starts another.
    Fork(Named<'a>),
    /// The CPU enters an interrupt handler or a softirq.
    Interrupt { name: &'a str, is_soft: bool },
    /// It returns from one.
    Return { is_soft: bool },
    /// A stretch of this length, which ends now, deserves attention.
    Mark { length_ns: u64, is_incident: bool },
}

/// Why a task left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It could have gone on.
    Preempted,
    /// It sleeps, or is stopped.
    Sleeping,
    /// It sleeps uninterruptibly, as for a disk.
    Blocked,
    /// It has ended.
    Dead,
}

/// Which of the kernel's wake-up tracepoints fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// `sched_waking`, in the waker.
    Begun,
    /// `sched_wakeup`, once the task is queued.
    Done,
    /// `sched_wakeup_new`, for a task that has never run.
    New,
}
