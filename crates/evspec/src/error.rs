//! What can go wrong, worded so that the user knows what to change.

use std::io;
use std::path::{Path, PathBuf};

use crate::CpuSet;

/// A failure to find or open an event.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("bad event `{event}`: {reason}")]
    BadEvent { event: String, reason: String },
    #[error("unknown event `{name}`{}", suggest(.nearest.as_deref()))]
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
        /// Whether it was to count on a whole CPU, which takes more privilege than tasks do.
        on_whole_cpu: bool,
    },
    #[error("bad event `{0}`: it counts a whole package, and cannot tell tasks apart")]
    NotPerTask(String),
    #[error("bad CPU list `{0}`; write it like 0-3,8")]
    CpuList(String),
    #[error("CPU {cpu} does not exist; the online CPUs are {online}")]
    NoSuchCpu { cpu: u32, online: CpuSet },
    #[error("CPU {cpu} is offline; the online CPUs are {online}")]
    CpuOffline { cpu: u32, online: CpuSet },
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
            Self::BadEvent { .. } | Self::UnknownEvent { .. } | Self::NotPerTask(_) => true,
            Self::CpuList(_) | Self::NoSuchCpu { .. } | Self::CpuOffline { .. } => true,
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

pub(crate) fn suggest(nearest: Option<&str>) -> String {
    nearest.map_or(String::new(), |name| format!("; did you mean `{name}`?"))
}
