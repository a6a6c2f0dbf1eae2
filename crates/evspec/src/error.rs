//! What can go wrong, worded so that the user knows what to change.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::CpuSet;

/// A failure to find or open an event or a target.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("bad event `{event}`: {reason}")]
    BadEvent { event: String, reason: String },
    #[error("unknown event `{name}`{}", suggest(.nearest.as_deref(), "; `perfwhen list` shows all"))]
    UnknownEvent {
        name: String,
        nearest: Option<String>,
    },
    #[error(transparent)]
    Tracefs(#[from] tracefs::Error),
    #[error("cannot open {event}: {explanation}")]
    Open {
        event: String,
        refusal: Refusal,
        explanation: String,
    },
    #[error("cannot map a ring of {pages} pages: {explanation}")]
    Ring { pages: usize, explanation: String },
    #[error("bad CPU list `{0}`; write it like 0-3,8")]
    CpuList(String),
    #[error("CPU {cpu} does not exist; the online CPUs are {online}")]
    NoSuchCpu { cpu: u32, online: CpuSet },
    #[error("CPU {cpu} is offline; the online CPUs are {online}")]
    CpuOffline { cpu: u32, online: CpuSet },
    #[error("bad list of tasks `{0}`; write it like 1200,1201")]
    TaskList(String),
    #[error("no such process: `{0}` is not running")]
    NoSuchProcess(String),
    #[error("no such thread: {0} is not running")]
    NoSuchThread(u32),
    #[error("the target exited before it could be attached to")]
    TargetGone,
    #[error("/proc is not that of this pid namespace; mount it: mount -t proc proc /proc")]
    ForeignProc,
    #[error("{0} and {1} are different targets; choose one")]
    TargetConflict(&'static str, &'static str),
    #[error("no such cgroup: {path} is not in the hierarchy that perf events use, {root}")]
    NoSuchCgroup { path: PathBuf, root: PathBuf },
    #[error("no cgroup hierarchy is mounted; mount it: mount -t cgroup2 none /sys/fs/cgroup")]
    NoCgroups,
    #[error("cannot run `{}`: {}", .program.display(), launch_failure(.cause))]
    Launch { program: OsString, cause: io::Error },
    #[error("cannot wait for the target to exit: {0}")]
    Wait(io::Error),
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
}

/// Why an event did not open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// More privilege is needed.
    Permission,
    /// It only happens in the kernel, which is excluded, so it would count zero.
    NeedsKernel,
    /// This machine has no such event.
    Unsupported,
    /// The thread has exited.
    TaskGone,
    /// The process is out of descriptors.
    Descriptors,
    /// The event opens alone, but not in its group.
    GroupTooLarge,
    /// Anything else.
    Other,
}

impl Error {
    /// Whether the fault lies in what the user typed (exit status 2), rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Tracefs(error) => error.is_usage(),
            Self::BadEvent { .. } | Self::UnknownEvent { .. } => true,
            Self::CpuList(_) | Self::NoSuchCpu { .. } | Self::CpuOffline { .. } => true,
            Self::TaskList(_) | Self::TargetConflict(..) => true,
            _ => false,
        }
    }

    /// Why an event did not open, if that is what went wrong.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Open { refusal, .. } => Some(*refusal),
            _ => None,
        }
    }

    pub(crate) fn bad_event(event: &str, reason: impl Into<String>) -> Self {
        Self::BadEvent {
            event: event.into(),
            reason: reason.into(),
        }
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        |cause| Self::File {
            path: path.into(),
            cause,
        }
    }
}

pub(crate) fn suggest(nearest: Option<&str>, otherwise: &str) -> String {
    nearest.map_or(otherwise.into(), |name| format!("; did you mean `{name}`?"))
}

fn launch_failure(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "command not found".into(),
        _ => cause.to_string(),
    }
}
