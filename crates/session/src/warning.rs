//! The parts of a target that were not covered.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// A part of the target that is not covered, or was not for a while. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    UncertainThreads(usize),
    ForbiddenThreads(usize),
    CpuMissed {
        cpu: u32,
        reason: String,
    },
    CgroupRemoved(PathBuf),
    #[cfg(feature = "interpreter")]
    Interpreter(interpreter::Warning),
    CgroupReplaced {
        name: PathBuf,
        gap: Duration,
    },
}

impl Warning {
    /// Says that events or rings could not be opened on `cpu` during a run.
    pub fn cpu_missed(cpu: u32, reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self::CpuMissed { cpu, reason }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UncertainThreads(count) => write!(
                out,
                "{count} threads started while attaching, and may be missed"
            ),
            Self::ForbiddenThreads(count) => write!(
                out,
                "{count} threads of the target's descendants are left out, for lack of permission"
            ),
            Self::CpuMissed { cpu, reason } => {
                write!(out, "CPU {cpu} is online but not watched: {reason}")
            }
            #[cfg(feature = "interpreter")]
            Self::Interpreter(warning) => warning.fmt(out),
            Self::CgroupRemoved(name) => write!(
                out,
                "cgroup {} was removed; nothing is observed until it is made again",
                name.display()
            ),
            Self::CgroupReplaced { name, gap } => write!(
                out,
                "cgroup {} was made again and is followed, after a gap of {:.3} s",
                name.display(),
                gap.as_secs_f64()
            ),
        }
    }
}
