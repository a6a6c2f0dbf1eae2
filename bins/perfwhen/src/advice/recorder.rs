//! Advice about recording, and about naming frames.

use super::Advise;

impl Advise for recorder::Error {
    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

impl Advise for recorder::Notice {}

impl Advise for ksym::Warning {}
