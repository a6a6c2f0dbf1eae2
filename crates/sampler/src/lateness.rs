//! Why a tick came late. Each cause needs evidence of its own; without any, it is unknown.

use crate::{Context, Tick};

/// Why a tick came late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The tick arrived the moment that the kernel let interrupts in again.
    IrqsOff,
    /// The hypervisor ran something else.
    Steal,
    /// A sleeping CPU woke late.
    Idle,
    /// Nothing says why.
    Unknown,
}

impl Cause {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::IrqsOff => "irqs-off",
            Self::Steal => "steal",
            Self::Idle => "idle",
            Self::Unknown => "unknown",
        }
    }
}

impl Tick {
    /// Why the tick was late, under [`Config::explain_lateness`](crate::Config::explain_lateness).
    ///
    /// `function` names the interrupted kernel function, if that is known.
    pub fn cause(&self, period_ns: u64, function: Option<&str>) -> Cause {
        let stolen_ns = self.head.steal.saturating_sub(1);
        let code = self.head.code.map(u64::to_ne_bytes);
        let names =
            |parts: &[&str]| function.map(|name| parts.iter().any(|part| name.contains(part)));
        if stolen_ns > 0 && stolen_ns >= self.late_ns(period_ns) / 2 {
            Cause::Steal
        } else if self.get(Context::Idle) != 0 && names(&["idle", "halt", "softirq"]) != Some(false)
        {
            Cause::Idle
        } else if enables_interrupts(code.as_flattened())
            && names(&["do_softirq", "handle_softirqs", "exit_to_user_mode"]) != Some(true)
        {
            // Those let interrupts in on the way out of whichever one ended a stall of any kind.
            Cause::IrqsOff
        } else {
            Cause::Unknown
        }
    }
}

/// Whether `code`, which ends at the interrupted instruction, has just let interrupts in.
fn enables_interrupts(code: &[u8]) -> bool {
    if cfg!(target_arch = "aarch64") {
        arm64_unmasks(code)
    } else {
        x86_unmasks(code)
    }
}

/// `popf` acts at once. `sti` acts after one more instruction, which may have up to 8 bytes.
fn x86_unmasks(code: &[u8]) -> bool {
    const STI: u8 = 0xfb;
    const POPF: u8 = 0x9d;
    code.last() == Some(&POPF) || code.iter().rev().skip(1).take(8).any(|byte| *byte == STI)
}

/// The interrupt may come a few instructions after the write that unmasks it.
fn arm64_unmasks(code: &[u8]) -> bool {
    const MSR_DAIFCLR: u32 = 0xd503_40ff;
    const MSR_DAIF: u32 = 0xd51b_4220;
    const MSR_ICC_PMR: u32 = 0xd518_4600;
    let mut instructions = code
        .as_chunks()
        .0
        .iter()
        .map(|bytes| u32::from_le_bytes(*bytes));
    instructions
        .any(|it| it & !0xf00 == MSR_DAIFCLR || matches!(it & !0x1f, MSR_DAIF | MSR_ICC_PMR))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_NS: u64 = 10_000_000;

    /// A tick that is 40 ms late.
    fn late_tick(idle: bool, stolen_ms: u64, unmasked: bool) -> Tick {
        let mut tick = Tick::new(0);
        tick.head.interval_ns = 50_000_000;
        tick.head.periods = 1;
        tick.head.steal = stolen_ms * 1_000_000 + 1;
        tick.set(Context::Idle, idle.into());
        // `msr daifclr, #3` for arm64, then `sti; xor eax, eax` for x86.
        let code = [0xff, 0x43, 0x03, 0xd5, 0x90, 0xfb, 0x31, 0xc0];
        tick.head.code[1] = if unmasked {
            u64::from_ne_bytes(code)
        } else {
            0
        };
        tick
    }

    #[test]
    fn each_cause_needs_its_evidence() {
        let cause = |tick: Tick, function| tick.cause(PERIOD_NS, function);
        assert_eq!(
            cause(late_tick(false, 1, true), Some("hold")),
            Cause::IrqsOff
        );
        assert_eq!(
            cause(late_tick(false, 30, true), Some("hold")),
            Cause::Steal
        );
        assert_eq!(
            cause(late_tick(false, 0, false), Some("clear_page")),
            Cause::Unknown
        );
        assert_eq!(
            cause(late_tick(false, 0, true), Some("handle_softirqs")),
            Cause::Unknown
        );
        assert_eq!(
            cause(late_tick(true, 0, true), Some("pv_native_safe_halt")),
            Cause::Idle
        );
        assert_eq!(cause(late_tick(true, 0, true), None), Cause::Idle);
    }

    #[test]
    fn a_stall_inside_a_switch_to_the_idle_task_is_not_idleness() {
        let cause = late_tick(true, 0, true).cause(PERIOD_NS, Some("finish_task_switch"));
        assert_eq!(cause, Cause::IrqsOff);
    }
}
