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

    fn advised(&self) -> String {
        match self {
            Self::Spec(error) => error.advised(),
            Self::Session(error) => error.advised(),
            Self::NoStackCopies => "--keep-stacks needs --call-graph dwarf".into(),
            Self::NoControl => "--delay -1 starts paused, and needs --control to resume".into(),
            Self::Channel(_) => format!("--control {self}"),
            _ => self.to_string(),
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
        let advice = match self {
            Self::OtherKernel => "pass a copy of that machine's /proc/kallsyms with --kallsyms",
            Self::JvmUnnamed { .. } => "a capture with --jvm-perf-map does that by itself",
            _ => return None,
        };
        Some(advice.into())
    }
}
