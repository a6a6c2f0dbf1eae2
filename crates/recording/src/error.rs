//! Why an input gives no result, and what is missing from one that does.

use calltree::folded;

use crate::FilterError;

/// A problem, and the input that has it.
#[derive(Debug, thiserror::Error)]
#[error("{}{name}: {problem}", if problem.is_unsuitable_request() { "" } else { "cannot read " })]
pub struct ReadError {
    /// The input's name, safe to print.
    pub name: String,
    /// What is wrong.
    pub problem: ReadProblem,
}

impl ReadError {
    /// `name` is safe to print.
    #[cold]
    pub fn new(name: &str, problem: impl Into<ReadProblem>) -> Self {
        Self {
            name: name.into(),
            problem: problem.into(),
        }
    }
}

/// Why an input cannot give what was asked for.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReadProblem {
    #[error(transparent)]
    File(#[from] tracefile::Error),
    #[error("it is no recording, and as folded stacks, {0}")]
    Folded(folded::Error),
    #[error("its samples have no times")]
    NoTimes,
    #[error("it has more than {0} events, which is the most that a page can hold")]
    TooManyEvents(usize),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the recording has no off-CPU time")]
    NoOffCpu,
    #[error(
        "it has sums of waits, as `perf record --off-cpu` writes them, and not each one's length"
    )]
    SummedWaits,
    #[error("it is folded text, which has no events, tasks, CPUs or times to filter by")]
    FilteredText,
    #[error(
        "folded text with two counts on each line is a comparison, and merges only with others like it"
    )]
    MixedComparison,
}

impl ReadProblem {
    /// Whether the input is sound, and the request does not suit it.
    pub fn is_unsuitable_request(&self) -> bool {
        matches!(
            self,
            Self::Filter(_)
                | Self::NoOffCpu
                | Self::SummedWaits
                | Self::FilteredText
                | Self::MixedComparison
        )
    }
}

/// A way in which a result falls short. Escape it before showing it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadWarning {
    /// The input of this name ends early.
    #[error("{0} is cut off or was never finished; its whole records were read")]
    Incomplete(String),
    /// Records are missing or out of place.
    #[error("{name}: {doubt}")]
    #[allow(missing_docs)]
    Doubt { name: String, doubt: String },
    /// Why frames have no names.
    #[error("{0}")]
    Symbols(ksym::Warning),
}

/// Is told how the reading goes. `()` ignores everything, and a vector collects the warnings.
pub trait ReadObserver {
    /// Called after each batch of records. A stream has no `size`.
    fn progress(&mut self, _bytes_read: u64, _size: Option<u64>) {}
    /// Called once an input has been read.
    fn warn(&mut self, _warning: ReadWarning) {}
}

impl ReadObserver for () {}

impl ReadObserver for Vec<ReadWarning> {
    fn warn(&mut self, warning: ReadWarning) {
        self.push(warning);
    }
}
