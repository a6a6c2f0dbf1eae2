//! Advice about the timer and its condition.

use super::Advise;

impl Advise for sampler::Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Event(error) => error.advice(),
            Self::Session(error) => error.advice(),
            Self::NotOnCpu { .. } => Some("choose its CPUs with -C".into()),
            _ => None,
        }
    }

    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}
