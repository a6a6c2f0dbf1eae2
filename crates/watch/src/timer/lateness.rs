//! Late ticks: which ones count, and why they were late.

use std::sync::Arc;
use std::time::Duration;

use condexpr::{Condition, Variables};
use ksym::{Frame, Stack};
use perfring::{CpuMode, Sample};
use resolve::Resolver;
use sampler::{Cause, Context, Tick, Verdict};

use super::TimerError;

/// The question that finds stretches with interrupts off: did a tick come late?
///
/// Judge with its [`condition`](Self::condition), and set [`sampler::Config::explain_lateness`].
#[derive(Clone, Copy, Debug, Default)]
pub struct LateTicks {
    /// An interval longer than this is a hit. The default is two periods.
    pub than: Option<Duration>,
}

impl LateTicks {
    /// A period that costs little, and finds stretches of 20 ms.
    pub const PERIOD_NS: u64 = 10_000_000;

    /// The condition for a timer with this period, over a schema's or a replay's `variables`.
    pub fn condition(self, period_ns: u64, variables: &Variables) -> Result<Condition, TimerError> {
        let period = Duration::from_nanos(period_ns);
        let than = self.than.unwrap_or(period.saturating_mul(2));
        if than <= period {
            return Err(TimerError::AlwaysLate { than, period });
        }
        let than_ns = than.as_nanos().min(i64::MAX as u128);
        let text = format!("{} > {than_ns}", Context::Period.name());
        Ok(Condition::parse(&text, variables)?)
    }
}

/// How late a tick was, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lateness {
    /// By how much the interval exceeded its periods.
    pub late_ns: u64,
    /// Why.
    pub cause: Cause,
    /// The function that let interrupts in again, under [`Cause::IrqsOff`].
    pub enabled_in: Option<Arc<str>>,
}

impl Lateness {
    pub(super) fn of(
        tick: &Tick,
        period_ns: u64,
        sample: &Sample<'_>,
        stack: &Stack,
        resolver: &mut Resolver,
    ) -> Self {
        let mut functions: Vec<Option<Arc<str>>> = Vec::new();
        if sample.cpu_mode() == CpuMode::Kernel && tick.verdict() == Verdict::Hit {
            let mut leaf = Stack::default();
            resolver.leaf(sample, &mut leaf);
            let callers = stack.locations().iter().take(8);
            for &location in leaf.locations().iter().chain(callers) {
                let frames = resolver.frames(location).iter();
                functions.extend(frames.filter(|frame| frame.kernel).map(|frame| {
                    let name = frame.symbol.clone().ok();
                    name.filter(|name| &**name != Frame::HIDDEN_KERNEL)
                }));
            }
        }
        let cause = tick.cause(period_ns, functions.first().and_then(Option::as_deref));
        let named: Vec<_> = functions.into_iter().map_while(|name| name).collect();
        Self {
            late_ns: tick.late_ns(period_ns),
            cause,
            enabled_in: enabler(&named).filter(|_| cause == Cause::IrqsOff).cloned(),
        }
    }
}

/// Of a late tick's kernel `functions`, innermost first, the one that had held interrupts off.
fn enabler(mut functions: &[Arc<str>]) -> Option<&Arc<str>> {
    let has = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
    // Another interrupt was served first, and the tick came on its way out.
    if has(functions.first()?, &["preempt_schedule_irq"]) {
        let entries = ["asm_sysvec_", "asm_common_interrupt", "el1h_64_irq"];
        let entry = functions.iter().rposition(|name| has(name, &entries))?;
        functions = &functions[entry + 1..];
    }
    // These only do the unmasking, for their caller.
    let unlocks = ["spin_unlock", "read_unlock", "write_unlock", "local_irq_"];
    functions.iter().find(|name| !has(name, &unlocks))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_enabler_lies_beneath_unlocks_and_beneath_an_earlier_interrupt() {
        let enabler = |stack: &str| {
            let functions: Vec<_> = stack.split(' ').map(Into::into).collect();
            super::enabler(&functions).map(ToString::to_string)
        };
        for stack in [
            "hold caller",
            "_raw_spin_unlock_irqrestore hold caller",
            "preempt_schedule_irq asm_sysvec_reschedule_ipi hold caller",
        ] {
            assert_eq!(enabler(stack).as_deref(), Some("hold"));
        }
        assert_eq!(enabler("preempt_schedule_irq"), None);
    }
}
