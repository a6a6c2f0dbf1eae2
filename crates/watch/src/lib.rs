//! A watch: a sampler's ticks as named hits and incidents, live or replayed from a file.
#![forbid(unsafe_code)]

mod commonest;
mod flight;
mod folder;
mod incidents;
mod journal;
mod live;
mod percentiles;
mod pipeline;
mod replay;
mod snapshots;
mod transcript;

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ksym::{Stack, Symbolizer};
use sampler::{Cause, Tick};

pub use self::incidents::Lengths;
pub use self::live::{Settings, Watch};
pub use self::percentiles::Percentiles;
pub use self::replay::{Limits, Replay};
pub use self::snapshots::SnapshotSettings;

/// A hit or, where every tick is asked for, any tick.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// The interval and its counts.
    pub tick: &'a Tick,
    /// Its time on the wall clock.
    pub unix_ns: u64,
    /// The interrupted thread's name, if that is known.
    pub comm: Option<&'a Arc<str>>,
    /// Its cgroup, if that is known.
    pub cgroup: Option<&'a Arc<str>>,
    /// Empty unless stacks were asked for.
    pub stack: &'a Stack,
    /// In a watch for late ticks.
    pub lateness: Option<&'a Lateness>,
}

/// How late a tick was, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lateness {
    /// By how much the interval exceeded its periods.
    pub late_ns: u64,
    /// Why.
    pub cause: Cause,
    /// The function that let interrupts in again, under [`Cause::IrqsOff`].
    pub enabled_in: Option<Arc<str>>,
}

/// Neighbouring hits on one CPU or, with a task target, in one thread.
#[derive(Clone, Debug, Default)]
pub struct Incident {
    /// Whether it is still going on. Such an incident is reported again at its end.
    pub is_open: bool,
    /// When its first true interval began.
    pub start_ns: u64,
    /// The time of its last hit.
    pub end_ns: u64,
    /// [`start_ns`](Self::start_ns) on the wall clock.
    pub start_unix_ns: u64,
    /// The CPU of its first hit.
    pub cpu: u32,
    /// Its hits, capped ones included.
    pub hits: u64,
    /// The threads that its hits interrupted most, in that order.
    pub tasks: Vec<IncidentTask>,
    /// The commonest stack. Stacks that differ only inside their innermost function count as one.
    pub stack: Stack,
    /// That of its most delayed tick, in a watch for late ticks.
    pub lateness: Option<Lateness>,
    /// The file that holds the moments around it.
    pub snapshot: Option<PathBuf>,
}

impl Incident {
    /// How long it has lasted.
    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// A thread in an [`Incident`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct IncidentTask {
    pub pid: u32,
    pub tid: u32,
    pub comm: Option<Arc<str>>,
    pub cgroup: Option<Arc<str>>,
    /// How many delivered hits interrupted it.
    pub hits: u64,
}

/// Receives a watch's results in time order. `symbolizer` names the stacks.
pub trait Listener {
    /// A hit or, where every tick is asked for, any tick.
    fn hit(&mut self, hit: &Hit<'_>, symbolizer: &mut Symbolizer) -> io::Result<()>;

    /// An incident that has ended, or that is still open after a second.
    fn incident(&mut self, incident: &Incident, symbolizer: &mut Symbolizer) -> io::Result<()>;

    /// Something that changes what the results mean. The text may hold other people's.
    fn warn(&mut self, warning: &dyn Display);
}

/// The totals of a watch so far.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Ticks, hits, and the time that was and was not observed.
    pub summary: sampler::Summary,
    /// The most unobserved time that any totals have shown. The summary's own figure includes the
    /// intervals that are under way, so it can fall; this one cannot, as a counter must not.
    pub missed_ns: u64,
    /// The most throttled time, likewise.
    pub throttled_ns: u64,
    /// The incidents that have begun.
    pub incidents: u64,
    /// The lengths of those that have ended.
    pub lengths: Lengths,
    /// The hits that were delivered.
    pub delivered_hits: u64,
    /// Those of them that found the CPU idle.
    pub idle_hits: u64,
}

/// The end of a watch.
#[derive(Debug)]
pub struct Ending {
    /// The final totals.
    pub totals: Totals,
    /// The delivered hits, added up by task and stack.
    pub profile: calltree::Profile,
    /// The profile's one event.
    pub event: calltree::EventId,
    /// In a replay, how each variable was spread over all ticks.
    pub percentiles: Vec<Percentiles>,
}

/// Why a watch could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Sampler(#[from] sampler::Error),
    #[error("cannot keep scheduler events for snapshots: {0}")]
    FlightRecorder(#[from] evspec::Error),
    /// It names the path itself.
    #[error(transparent)]
    Create(io::Error),
    #[error("cannot write {}: {cause}", .path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Read(#[from] tracefile::Error),
    #[error("it holds no ticks to replay; make one with `perfwhen hrtimer --record FILE`")]
    NotTicks,
    #[error("its ticks are in a form that this version cannot read: {0}")]
    UnknownForm(String),
    #[error("the recording lacks `{0}`, which could not be measured where it was made")]
    NotRecorded(&'static str),
    /// The [`Listener`] failed.
    #[error(transparent)]
    Listener(#[from] io::Error),
}

impl Error {
    /// Whether the fault lies in what the user asked for, rather than in the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Sampler(error) if error.is_usage())
            || matches!(self, Self::NotRecorded(_))
    }
}
