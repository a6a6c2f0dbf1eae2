//! Advice about events, targets and counters.

use super::Advise;

impl Advise for evspec::Error {
    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

impl Advise for counters::Error {
    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}
