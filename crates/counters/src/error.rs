//! What can go wrong, and what the user should know about the counts.

use std::fmt;

use evspec::CpuSet;

/// A failure to count.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An event could not be found or opened.
    #[error(transparent)]
    Spec(#[from] evspec::Error),
    /// The target could not be attached to or followed.
    #[error(transparent)]
    Session(#[from] session::Error),
    /// The settings contradict each other, or the target.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// A sort key is unknown.
    #[error("{0}")]
    SortKey(String),
    /// For lack of privilege, none of the events can count.
    #[error("{0}")]
    NothingToCount(String),
    /// An open counter failed.
    #[error("cannot use the counters: {0}")]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the fault lies in what the user typed (exit status 2), rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Spec(error) => error.is_usage(),
            Self::Session(error) => error.is_usage(),
            Self::Conflict(_) | Self::SortKey(_) => true,
            Self::NothingToCount(_) | Self::Io(_) => false,
        }
    }
}

/// A way in which the settings contradict each other, or the target.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Conflict {
    #[error("the number of runs starts from 1")]
    NoRuns,
    #[error("repeating needs a command or a duration, to tell where a run ends")]
    EndlessRuns,
    #[error("repeating averages whole runs, so it does not work with intervals")]
    RunsWithIntervals,
    #[error("repeating does not work with a row for each thread, since each run has other threads")]
    RunsPerThread,
    #[error("the shortest interval is 1ms")]
    IntervalTooShort,
    #[error("a cgroup's counts cannot be split by thread")]
    CgroupPerThread,
    #[error("events are bound to CPUs {bound}, which lie outside the target's {chosen}")]
    BoundOutside { bound: CpuSet, chosen: CpuSet },
    #[error("a filter belongs after its tracepoint")]
    FilterWithoutEvent,
}

/// Something that changes what the counts mean. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Warning {
    /// A part of the target is not covered, or was not for a while.
    Target(session::Warning),
    /// Later threads have no rows of their own, for lack of what this text names.
    ThreadsMerged(String),
    /// An event is not counted, or not everywhere or as it was asked for.
    Event(String),
    /// For lack of privilege, the kernel's share is left out.
    UserSpaceOnly,
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Target(warning) => warning.fmt(out),
            Self::ThreadsMerged(shortage) => write!(
                out,
                "a thread that starts later counts as the thread that started it: {shortage}"
            ),
            Self::Event(text) => out.write_str(text),
            Self::UserSpaceOnly => out.write_str("without privileges only user space is counted"),
        }
    }
}
