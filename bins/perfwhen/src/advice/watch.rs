//! Advice about watches.

use super::Advise;

impl Advise for watch::Error {
    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}
