//! Advice about watching for stalls.

use super::Advise;

impl Advise for stalls::Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::NoPrivilege => Some(
                "run it with sudo. Without that, `perfwhen record --offcpu -p PID` shows where your own \
                 processes wait, and `perfwhen hrtimer -p PID` where they run for too long"
                    .into(),
            ),
            Self::Unsupported(_) | Self::NoResumeHook(_) => {
                Some("`perfwhen record --offcpu` and `perfwhen timeline` show waits on any kernel".into())
            }
            Self::EventAsSpan(_) => Some("name both, with --from and --to".into()),
            Self::Session(error) => error.advice(),
            _ => None,
        }
    }

    fn is_usage(&self) -> bool {
        match self {
            Self::Session(error) => Advise::is_usage(error),
            _ => matches!(self, Self::BadSpan { .. } | Self::EventAsSpan(_)),
        }
    }
}
