//! Why stalls cannot be watched.

use std::io;

/// A failure to start or to go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("watching the scheduler takes root, or CAP_BPF and CAP_PERFMON")]
    NoPrivilege,
    #[error("watching the scheduler takes Linux 6.1 with BTF, on x86-64 or arm64: {0}")]
    Unsupported(String),
    #[error(
        "this kernel has neither the tracepoint sched_exit_tp nor a kprobe on finish_task_switch: {0}"
    )]
    NoResumeHook(String),
    #[error(transparent)]
    Bpf(ebpf::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error("bad span `{span}`: {reason}")]
    BadSpan { span: String, reason: String },
    #[error("bad span `{0}`: it is an event, and a span lasts from one event to another")]
    EventAsSpan(String),
    #[error("cannot run a BPF program at {event}: {cause}")]
    Attach { event: String, cause: io::Error },
}

impl Error {
    pub(crate) fn bad_span(span: &str, reason: impl Into<String>) -> Self {
        Self::BadSpan {
            span: span.into(),
            reason: reason.into(),
        }
    }
}

impl From<ebpf::Error> for Error {
    fn from(error: ebpf::Error) -> Self {
        match error {
            ebpf::Error::Btf(missing) => Self::Unsupported(missing.to_string()),
            _ if error.errno() == Some(libc::EPERM) => Self::NoPrivilege,
            _ => Self::Bpf(error),
        }
    }
}

impl From<evspec::Error> for Error {
    fn from(error: evspec::Error) -> Self {
        Self::Session(error.into())
    }
}
