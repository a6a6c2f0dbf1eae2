//! What can go wrong, worded so that the user knows what to change.

use std::io;

use crate::{Config, Schema};

/// A failure to set up or to go on with a run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("two events share the variable `{0}`; rename one, as in sys:name//alias=other/")]
    SharedVariable(String),
    #[error("`{0}` is a built-in variable; give the event another name with alias=")]
    ReservedVariable(String),
    #[error("{0} counts for a whole package, so it cannot be a variable of one CPU's ticks")]
    NotPerCpu(String),
    #[error("{event} does not count on CPU {cpu}")]
    NotOnCpu { event: String, cpu: u32 },
    #[error("{0} events are too many; the limit is {max}", max = Schema::MAX_EVENTS)]
    TooManyEvents(usize),
    #[error("a period of {0} ns is below the kernel's floor of {floor} ns", floor = Config::MIN_PERIOD_NS)]
    PeriodTooShort(u64),
    #[error("a period of {0} ns is longer than the limit of one day")]
    PeriodTooLong(u64),
    #[error("the kernel cannot judge this run: {0}")]
    NotInKernel(&'static str),
    #[error("`{variable}` cannot be measured here: {reason}")]
    Unavailable {
        variable: &'static str,
        reason: String,
    },
    #[error("the condition cannot run in the kernel: {0}")]
    BpfRefused(String),
    #[error("the hardware events do not fit on CPU {0}'s PMU beside those already pinned there")]
    PmuBusy(u32),
    #[error("version {0} of stored ticks is newer than this release")]
    UnknownTickVersion(u32),
    #[error(transparent)]
    Event(#[from] evspec::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error(transparent)]
    Bpf(#[from] ebpf::Error),
    #[error(transparent)]
    Record(#[from] perfring::RecordError),
    #[error("cannot {action}: {cause}")]
    System {
        action: &'static str,
        cause: io::Error,
    },
    /// The [`Sink`](crate::Sink) failed.
    #[error(transparent)]
    Sink(#[from] io::Error),
}

impl Error {
    /// Whether the fault lies in what the user asked for, rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Event(error) => error.is_usage(),
            Self::Session(error) => error.is_usage(),
            Self::BpfRefused(_) | Self::PmuBusy(_) | Self::Bpf(_) => false,
            Self::Record(_) | Self::System { .. } | Self::Sink(_) => false,
            _ => true,
        }
    }

    pub(crate) fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System {
            action,
            cause: cause.into(),
        }
    }
}
