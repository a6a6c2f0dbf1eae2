//! Tells whether any span on the machine is overdue. Evidence is gathered only then.
//!
//! A blocked victim runs no code, and its culprit may be on any CPU. So each open span puts its
//! deadline in a small table, which some CPU scans about once a millisecond.

use ebpf::{Builder, Int, Place, Test, Value, Var};

use super::hook::{Hook, MS};
use super::state::{NO_SLOT, SLOTS_PER_SHARD, Span, WOKEN_WITHIN_NS};

/// A span this far overdue has been announced, and may lose its slot.
const EXPIRED_NS: u64 = 2000 * MS;
/// An overdue time at or above this means that nothing is overdue.
pub const NOTHING_OVERDUE: u64 = 1 << 62;

impl Hook<'_> {
    pub fn take_slot(&self, code: &mut Builder<'_>, span: Span<Place>) {
        let maps = self.plan.maps;
        let deadlines = maps.deadlines.first(code);
        let first = code.keep(self.cpu_index % maps.shards() * SLOTS_PER_SHARD);
        code.block(|code, taken| {
            code.repeat(SLOTS_PER_SHARD as u32, |code, index, _| {
                code.set(span.slot, first + index);
                let slot = code.element(&deadlines, span.slot);
                code.when(
                    slot.is_zero() | (slot + EXPIRED_NS).below(self.now),
                    |code| {
                        code.set(slot, span.deadline_ns);
                        code.leave(taken);
                    },
                );
            });
            code.set(span.slot, NO_SLOT);
            let globals = self.globals(code);
            code.set(globals.overflowed_ns, self.now);
        });
    }

    /// Tries again for a span that found no slot.
    pub fn ensure_slot(&self, code: &mut Builder<'_>, span: Span<Place>) {
        code.when(span.slot.equals(NO_SLOT), |code| self.take_slot(code, span));
    }

    pub fn release_slot(&self, code: &mut Builder<'_>, span: Span<Place>) {
        let deadlines = self.plan.maps.deadlines.first(code);
        let slot = code.element(&deadlines, span.slot);
        code.when(slot.equals(span.deadline_ns), |code| code.set(slot, 0));
    }

    /// Goes on gathering evidence for a moment, for the wake-up that follows a keyed span's end.
    pub fn await_wake_up(&self, code: &mut Builder<'_>) {
        let globals = self.globals(code);
        code.set(globals.scanned_ns, self.now + WOKEN_WITHIN_NS);
        code.set(globals.overdue_ns, 0);
    }

    pub fn is_overdue(&self, span: Span<Place>) -> Test {
        span.start_ns.is_set() & self.now.at_least(span.deadline_ns)
    }

    /// By how much the least overdue span has passed its deadline.
    pub fn least_overdue_ns(&self, code: &mut Builder<'_>) -> Var {
        let maps = self.plan.maps;
        let globals = self.globals(code);
        code.when(
            (self.now - globals.scanned_ns).signed_above(self.plan.step_ns()),
            |code| {
                code.set(globals.scanned_ns, self.now);
                let deadlines = maps.deadlines.first(code);
                let least = code.keep(u64::MAX >> 1);
                // Without branches, so that the verifier has one path. An empty slot or a deadline in
                // the future comes out huge.
                code.repeat(
                    (maps.shards() * SLOTS_PER_SHARD) as u32,
                    |code, index, _| {
                        let slot = code.element(&deadlines, index);
                        let deadline_ns = code.keep(slot);
                        let overdue = (self.now - deadline_ns) | (deadline_ns - 1).signed_shr(63);
                        let excess = code.keep((overdue & u64::MAX >> 1) - least);
                        code.add(least, excess & excess.signed_shr(63));
                    },
                );
                code.set(globals.overdue_ns, least);
            },
        );
        code.keep(globals.overdue_ns)
    }

    /// How much time one observation stands for. It grows with the stall, so a long one costs little.
    pub fn interval_ns(&self, overdue_ns: impl Into<Int>) -> Int {
        (overdue_ns.into() >> 4) + self.plan.step_ns()
    }
}
