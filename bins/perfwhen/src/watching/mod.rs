//! What `hrtimer` and `irq-off` share: they differ only in the question that they ask of each tick.

mod flags;
mod hook;
mod live;
mod metrics;
mod outlet;
mod replay;
mod shorthands;
mod usage;

use std::time::Duration;

use condexpr::{Condition, Variables};
use sampler::Schema;

pub use self::flags::Flags;

use crate::exit::{Failure, Outcome, Result};

/// What makes a tick a hit.
pub enum Question {
    /// A condition over these events. With neither, only the timer runs.
    Condition {
        schema: Schema,
        condition: Option<String>,
    },
    /// An interval longer than this, or than two periods.
    Late { than: Option<Duration> },
}

pub fn run(question: &Question, flags: &Flags) -> Result<Outcome> {
    match &flags.actions.input {
        Some(path) => replay::run(path, question, flags),
        None => live::run(question, flags),
    }
}

impl Question {
    fn is_about_lateness(&self) -> bool {
        matches!(self, Self::Late { .. })
    }

    fn command(&self) -> &'static str {
        if self.is_about_lateness() {
            "irq-off"
        } else {
            "hrtimer"
        }
    }

    /// The filter flags and the question as one condition, which is false if nothing is asked.
    fn condition(&self, flags: &Flags, period_ns: u64, variables: &Variables) -> Result<Condition> {
        let mut clauses = flags.shorthands.clauses()?;
        match self {
            Self::Condition { condition, .. } => clauses.extend(condition.clone()),
            Self::Late { than } => {
                let period = Duration::from_nanos(period_ns);
                let than = than.unwrap_or(period.saturating_mul(2));
                if than <= period {
                    return Err(Failure::usage(format_args!(
                        "--than ({than:?}) must be above the period ({period:?}), or every tick would be a hit"
                    )));
                }
                clauses.push(format!(
                    "period > {}",
                    than.as_nanos().min(i64::MAX as u128)
                ));
            }
        }
        let parse = |clause: &str| Condition::parse(clause, variables).map_err(Failure::usage);
        let parsed = clauses
            .iter()
            .map(|clause| parse(clause))
            .collect::<Result<Vec<_>>>()?;
        parsed
            .into_iter()
            .reduce(Condition::and)
            .map_or_else(|| parse("0"), Ok)
    }
}
