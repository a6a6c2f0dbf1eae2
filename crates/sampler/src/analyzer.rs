//! What decides whether a tick is a hit.

use std::convert::Infallible;

use condexpr::{Condition, DivideByZero};

use crate::{Context, Tick};

/// An [`Analyzer::Error`] on its way to the caller, who can downcast it.
pub type AnalyzerError = Box<dyn std::error::Error + Send + Sync>;

/// Decides which ticks are hits. Conditions and closures over a [`Tick`] are analyzers.
pub trait Analyzer {
    /// Why a tick could not be judged. Such a tick is no hit, ends its streak, and counts in
    /// [`Tally::errors`](crate::Tally::errors). The run goes on.
    type Error: Into<AnalyzerError>;

    /// Whether `tick` is true. Ticks arrive in time order, from all CPUs or threads.
    fn holds(&mut self, tick: &Tick) -> Result<bool, Self::Error>;

    /// Whether [`holds`](Self::holds) reads this part of the context. The interval, the counts and
    /// the ids of the CPU and the task are there in any case; the rest is measured on demand.
    fn uses(&self, _context: Context) -> bool {
        false
    }

    /// A condition that means the same, which lets the kernel do the judging.
    fn condition(&self) -> Option<&Condition> {
        None
    }
}

impl Analyzer for Condition {
    type Error = DivideByZero;

    fn holds(&mut self, tick: &Tick) -> Result<bool, DivideByZero> {
        self.eval(tick.slots()).map(|value| value != 0)
    }

    fn uses(&self, context: Context) -> bool {
        Condition::uses(self, context.slot())
    }

    fn condition(&self) -> Option<&Condition> {
        Some(self)
    }
}

impl<F: FnMut(&Tick) -> bool> Analyzer for F {
    type Error = Infallible;

    fn holds(&mut self, tick: &Tick) -> Result<bool, Infallible> {
        Ok(self(tick))
    }
}
