//! What a recorder tells its caller.

use std::fmt;
use std::io;

use tracefile::perf::Losses;

/// Why a recording could not be made or finished.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Spec(#[from] evspec::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    /// The options contradict each other or the target.
    #[error("{0}")]
    Contradiction(String),
    #[error("stack copies can be kept only with DWARF stacks")]
    NoStackCopies,
    #[error("a recording that starts paused needs a control channel to resume it")]
    NoControl,
    #[error("'{0}': expected fifo:PATH[,ACK] or fd:N[,ACK]")]
    Channel(String),
    #[error(transparent)]
    Control(io::Error),
    #[error(transparent)]
    Create(io::Error),
    #[error("cannot write the recording: {0}")]
    Write(#[from] io::Error),
    #[error("the disk has no room for a recording")]
    NoRoom,
    #[error("cannot drive the events: {0}")]
    Wait(io::Error),
    #[error(transparent)]
    Bpf(#[from] ebpf::Error),
    #[error(transparent)]
    Record(#[from] perfring::RecordError),
}

impl Error {
    /// Whether the fault lies in what the user asked for, rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Spec(error) => error.is_usage(),
            Self::Session(error) => error.is_usage(),
            _ => matches!(
                self,
                Self::Contradiction(_) | Self::NoStackCopies | Self::NoControl | Self::Channel(_)
            ),
        }
    }
}

/// A way in which the recording differs from what was asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Notice {
    NoCycles,
    UserSpaceOnly,
    RateLowered { event: String, per_second: u64 },
    NoSchedulerEvents,
    NoOffCpuStacks,
    EveryWaitKept(String),
    ThreadsUnfollowed(u64),
    Target(session::Warning),
    EventScreened(String),
    UnknownCommand(String),
    Throttled(u64),
    Symbols(ksym::Warning),
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCycles => write!(out, "this machine cannot sample cycles; using cpu-clock"),
            Self::UserSpaceOnly => write!(
                out,
                "recording user space only; the kernel needs root, CAP_PERFMON or kernel.perf_event_paranoid=1"
            ),
            Self::RateLowered { event, per_second } => write!(
                out,
                "{event} is lowered to {per_second} samples a second, the most that kernel.perf_event_max_sample_rate allows"
            ),
            Self::NoSchedulerEvents => write!(
                out,
                "scheduler events need root; recording only the target's own context switches, without wake-ups or interrupts"
            ),
            Self::NoOffCpuStacks => write!(
                out,
                "without access to the kernel, off-CPU time has no stacks"
            ),
            Self::EveryWaitKept(reason) => write!(
                out,
                "every wait is kept, since BPF cannot sample the short ones: {reason}"
            ),
            Self::ThreadsUnfollowed(count) => write!(
                out,
                "the kernel had no room to follow {count} threads, so their off-CPU time is missing"
            ),
            Self::Target(warning) => warning.fmt(out),
            Self::UnknownCommand(text) => {
                write!(
                    out,
                    "unknown control command `{text}`; there are enable, disable, stop and ping"
                )
            }
            Self::Throttled(count) => write!(
                out,
                "the kernel throttled sampling {count} times, and took no samples meanwhile; use a lower rate"
            ),
            Self::EventScreened(warning) => out.write_str(warning),
            Self::Symbols(warning) => warning.fmt(out),
        }
    }
}

/// Why a recording ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StopReason {
    /// The target exited, the time was up, or it was told to stop.
    #[default]
    Finished,
    /// The file reached [`RecordOptions::max_size`](super::RecordOptions::max_size).
    MaxSize,
    /// More would have filled the disk.
    DiskFull,
}

/// What has been recorded.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RecordSummary {
    /// The samples of all events.
    pub samples: u64,
    /// The recording's size.
    pub bytes: u64,
    /// What is missing from it.
    pub losses: Losses,
    /// Whether sampling is paused.
    pub is_paused: bool,
    /// Why it ended.
    pub stop_reason: StopReason,
}

/// Takes a running recorder's notices and progress, on the thread that runs it. `()` ignores everything.
pub trait Observer {
    /// Something differs from what was asked for.
    fn notice(&mut self, _notice: Notice) {}
    /// Called about ten times a second.
    fn progress(&mut self, _so_far: &RecordSummary) {}
}

impl Observer for () {}
