//! An incident, and the threads in it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ksym::Stack;

/// An incident that has lasted this long is announced before its end.
pub const ANNOUNCE_AFTER_NS: u64 = 1_000_000_000;

/// A stretch of time in which something was wrong. `D` is what its trigger knows about it.
#[derive(Clone, Debug)]
pub struct Incident<D> {
    /// Whether it is still going on. Such an incident is reported again at its end.
    pub is_open: bool,
    /// When it began, on `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    /// When it ended, or was last seen to go on.
    pub end_ns: u64,
    /// [`start_ns`](Self::start_ns) on the wall clock. The watch fills it in.
    pub start_unix_ns: u64,
    /// The CPU on which it began.
    pub cpu: u32,
    /// The file that holds the moments around it. The watch fills it in.
    pub snapshot: Option<PathBuf>,
    /// The rest.
    pub detail: D,
}

impl<D> Incident<D> {
    /// An incident that has ended.
    pub fn new(span_ns: Range<u64>, cpu: u32, detail: D) -> Self {
        Self {
            is_open: false,
            start_ns: span_ns.start,
            end_ns: span_ns.end,
            start_unix_ns: 0,
            cpu,
            snapshot: None,
            detail,
        }
    }

    /// How long it has lasted.
    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// What hooks and snapshots ask about any trigger's incident.
pub trait Detail {
    /// The thread that it happened to.
    fn thread(&self) -> Option<&Thread>;

    /// The name of its cause.
    fn cause(&self) -> Option<&'static str>;

    /// The function to blame, where the trigger knows better than the stack.
    fn blamed_function(&self) -> Option<&str> {
        None
    }

    /// How many hits it holds.
    fn hits(&self) -> u64 {
        1
    }

    /// Who held the thread up, nearest first. `None` if the trigger does not look for culprits;
    /// otherwise a snapshot marks the thread and these, and keeps their stacks.
    fn culprits(&self) -> Option<&[Culprit]> {
        None
    }
}

/// A thread, and where it was.
#[derive(Clone, Debug, Default)]
pub struct Thread {
    /// Its process, or 0 if that is outside our pid namespace.
    pub pid: u32,
    /// Its id, likewise.
    pub tid: u32,
    /// Its id in the initial pid namespace, as scheduler events have it.
    pub host_tid: u32,
    /// Its name, if that is known.
    pub comm: Option<Arc<str>>,
    /// Its cgroup, if that is known.
    pub cgroup: Option<Arc<str>>,
    /// Empty unless a stack was taken.
    pub stack: Stack,
}

/// A thread that is blamed for an incident.
#[derive(Clone, Debug, Default)]
pub struct Culprit {
    /// Who it is.
    pub thread: Thread,
    /// Why it is blamed.
    pub evidence: String,
    /// The position of the culprit that it held up; none for the victim.
    pub held_up: Option<usize>,
}
