//! Advice about watches.

use watch::timer::TimerError;

use super::Advise;

impl Advise for watch::Error {
    fn advice(&self) -> Option<String> {
        match self {
            Self::FlightRecorder(session::Error::Event(error)) => error.advice(),
            _ => None,
        }
    }
}

impl Advise for TimerError {
    fn is_usage(&self) -> bool {
        match self {
            Self::Sampler(error) => Advise::is_usage(error),
            _ => matches!(
                self,
                Self::Condition(_) | Self::AlwaysLate { .. } | Self::NotRecorded(_)
            ),
        }
    }

    fn advised(&self) -> String {
        match self {
            Self::Sampler(error) => error.advised(),
            Self::NotTicks => format!("{self}; make one with `perfwhen hrtimer --record FILE`"),
            Self::AlwaysLate { than, period } => format!(
                "--than ({than:?}) must be above the period ({period:?}), or every tick would be a hit"
            ),
            _ => self.to_string(),
        }
    }
}
