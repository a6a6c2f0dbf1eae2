//! Advice about events, targets and counters.

use counters::Conflict;
use evspec::Refusal;

use super::Advise;

impl Advise for evspec::Error {
    fn advice(&self) -> Option<String> {
        let advice = match self {
            Self::UnknownEvent { nearest: None, .. } => "`perfwhen list` shows all",
            Self::NotPerTask(_) => "use -a",
            Self::Open {
                refusal: Refusal::Permission,
                on_whole_cpu: true,
                ..
            } => "-p and `-- COMMAND` need less",
            Self::Open {
                refusal: Refusal::GroupTooLarge,
                ..
            } => "`perfwhen stat --print-hw-counter` shows how many fit",
            _ => return None,
        };
        Some(advice.into())
    }

    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

impl Advise for session::Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Event(error) => error.advice(),
            Self::Ring { .. } => Some("a smaller -m needs less".into()),
            _ => None,
        }
    }

    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

impl Advise for counters::Error {
    fn advised(&self) -> String {
        match self {
            Self::Spec(error) | Self::Session(session::Error::Event(error)) => error.advised(),
            Self::Conflict(conflict) => with_flags(conflict),
            _ => self.to_string(),
        }
    }

    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

fn with_flags(conflict: &Conflict) -> String {
    let text = match conflict {
        Conflict::NoRuns => "-r takes a number of runs, from 1",
        Conflict::EndlessRuns => "-r needs a command or --duration, to tell where a run ends",
        Conflict::RunsWithIntervals => "-r averages whole runs, so it does not work with intervals",
        Conflict::RunsPerThread => {
            "-r does not work with --per-thread, since each run has other threads"
        }
        Conflict::CgroupPerThread => "--per-thread does not work with --cgroup; use -p",
        Conflict::FilterWithoutEvent => "--tp-filter belongs after its tracepoint",
        Conflict::BoundOutside { bound, chosen } => {
            return format!("--cpu {bound} lies outside -C {chosen}");
        }
        _ => return conflict.to_string(),
    };
    text.into()
}

impl Advise for counters::Warning {
    fn advice(&self) -> Option<String> {
        match self {
            Self::ThreadsMerged(_) => Some("--no-inherit leaves it out".into()),
            Self::UserSpaceOnly => Some("`perfwhen doctor` says what to change".into()),
            _ => None,
        }
    }
}
