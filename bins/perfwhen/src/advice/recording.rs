//! Advice about reading recordings.

use printer::script::ScriptError;
use recording::parse::SyntaxError;
use recording::{FilterError, ReadError, ReadProblem, ReadWarning};
use timeline::Note;

use super::Advise;

impl Advise for tracefile::Error {}

impl Advise for calltree::NoCommonEvent {}

impl Advise for ReadError {
    fn advice(&self) -> Option<String> {
        let advice = match self.problem {
            ReadProblem::NoTimes => "`perf record -T` records them",
            ReadProblem::TooManyEvents(_) => "choose a span with --time",
            ReadProblem::NoOffCpu => "record with --offcpu, or with -a -g -e sched:sched_switch",
            ReadProblem::SummedWaits => {
                "leave out --than, or record with `perfwhen record --offcpu`"
            }
            ReadProblem::FilteredText => "only --symbol can filter it",
            ReadProblem::Filter(FilterError::UnknownEvent { hint: None, .. }) => {
                "`perfwhen info` lists its events"
            }
            ReadProblem::Filter(FilterError::NoClock) => {
                "use its own seconds, or record with perfwhen or `perf record -k mono`"
            }
            _ => return None,
        };
        Some(advice.into())
    }

    fn is_usage(&self) -> bool {
        self.problem.is_unsuitable_request()
    }
}

impl Advise for ReadWarning {
    fn advised(&self) -> String {
        match self {
            Self::Symbols(warning) => warning.advised(),
            _ => self.to_string(),
        }
    }
}

impl Advise for Note {
    fn advice(&self) -> Option<String> {
        let advice = match self {
            Self::NoSwitches => {
                "`perfwhen record --sched -a` or `trace-cmd record -e sched` records them"
            }
            Self::MissingSwitches {
                is_patchy: true, ..
            } => "a recording of whole CPUs (-a), without filters, has them all",
            Self::MissingSwitches { .. } => "if records were lost as well, record with a larger -m",
            _ => return None,
        };
        Some(advice.into())
    }
}

impl Advise for ScriptError {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Read(error) => error.advice(),
            Self::Write(_) => None,
        }
    }

    fn is_usage(&self) -> bool {
        matches!(self, Self::Read(error) if error.is_usage())
    }
}

impl Advise for SyntaxError {
    fn advice(&self) -> Option<String> {
        matches!(self, Self::Ids(_)).then(|| "--comm takes names".into())
    }

    fn is_usage(&self) -> bool {
        true
    }
}
