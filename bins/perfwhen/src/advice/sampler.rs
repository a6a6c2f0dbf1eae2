//! Advice about the timer and its condition.

use super::Advise;

impl Advise for sampler::Error {
    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}
