//! What can go wrong, worded so that the user knows what to change.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use evspec::Refusal;

/// A failure to find a target, or to open events and rings on it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Event(#[from] evspec::Error),
    #[error("cannot map a ring of {pages} pages: {explanation}")]
    Ring { pages: usize, explanation: String },
    #[error(transparent)]
    Record(#[from] perfring::RecordError),
    #[error("bad list of tasks `{0}`; write it like 1200,1201")]
    TaskList(String),
    #[error("no such process: `{0}` is not running")]
    NoSuchProcess(String),
    #[error("no such thread: {0} is not running")]
    NoSuchThread(u32),
    /// No process of this user runs, or none that we may measure.
    #[error("user {0} runs no process that can be measured")]
    NoProcessOfUser(u32),
    #[error("the target exited before it could be attached to")]
    TargetGone,
    #[error("/proc is not that of this pid namespace; mount it: mount -t proc proc /proc")]
    ForeignProc,
    #[error("no such cgroup: {path} is not in the hierarchy that perf events use, {root}")]
    NoSuchCgroup { path: PathBuf, root: PathBuf },
    #[error("no cgroup hierarchy is mounted; mount it: mount -t cgroup2 none /sys/fs/cgroup")]
    NoCgroups,
    #[error("cannot run `{}`: {}", .program.display(), launch_failure(.cause))]
    Launch { program: OsString, cause: io::Error },
    #[error(
        "cannot follow a process without pidfd_open, which needs Linux 5.3 and a seccomp filter \
         that allows it: {0}"
    )]
    NoPidfd(io::Error),
    #[error("cannot {action}: {cause}")]
    System {
        action: &'static str,
        cause: io::Error,
    },
}

impl Error {
    /// Whether the fault lies in what the user typed, rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Event(error) => error.is_usage(),
            _ => matches!(self, Self::TaskList(_)),
        }
    }

    /// Why an event did not open, if that is what went wrong.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Event(error) => error.refusal(),
            _ => None,
        }
    }

    pub(crate) fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System {
            action,
            cause: cause.into(),
        }
    }
}

fn launch_failure(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "command not found".into(),
        _ => cause.to_string(),
    }
}
