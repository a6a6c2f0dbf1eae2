//! Advice about recording, and about naming frames.

use super::Advise;

impl Advise for recorder::Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Spec(error) => error.advice(),
            Self::Session(error) => error.advice(),
            _ => None,
        }
    }

    fn is_usage(&self) -> bool {
        Self::is_usage(self)
    }
}

impl Advise for recorder::Notice {
    fn advice(&self) -> Option<String> {
        match self {
            Self::Symbols(warning) => warning.advice(),
            _ => None,
        }
    }
}

impl Advise for ksym::Warning {
    fn advice(&self) -> Option<String> {
        let advice = "pass a copy of that machine's /proc/kallsyms with --kallsyms";
        (*self == Self::OtherKernel).then(|| advice.into())
    }
}
