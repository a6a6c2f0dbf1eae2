//! Turns a measured tick into a hit and a streak.

use condexpr::Condition;
use ebpf::{Block, Builder, Place, Test, Value};

use super::TickProgram;
use crate::kernel::context;
use crate::kernel::state::{CpuState, Taken};
use crate::{Context, Rule, Verdict};

/// One of the words of [`Taken`].
type Limited = fn(Taken<Place>) -> Place;

pub const TICKS: Limited = |taken| taken.ticks;
pub const HITS: Limited = |taken| taken.hits;

impl TickProgram<'_> {
    /// Leaves `streak_is_over` unless the condition holds.
    pub(super) fn judge(
        &self,
        code: &mut Builder<'_>,
        state: CpuState,
        condition: &Condition,
        streak_is_over: Block,
    ) {
        let has_all_hits = self.has_reached(code, HITS, self.config.max_hits);
        code.exit_if(has_all_hits);
        self.take_one_or_exit(code, TICKS, self.config.max_ticks);
        code.comment("tally the interval");
        code.add(state.counted.ticks, 1);
        code.add(state.counted.observed_ns, state.tick.interval_ns);
        code.add(state.counted.skipped, state.tick.periods - 1);
        for context in Context::ALL {
            if condition.uses(context.slot()) {
                context::read(code, state, context);
            }
        }

        code.comment(format!(
            "the condition: {}",
            condition.to_string().escape_debug()
        ));
        code.block(|code, holds| {
            code.block(|code, divided_by_zero| {
                let value = condition.emit(code, state.first_slot(), divided_by_zero);
                code.leave_if(value.is_zero(), streak_is_over);
                code.leave(holds);
            });
            code.add(state.counted.errors, 1);
            code.set(state.tick.verdict, Verdict::Error as u32);
            code.leave(streak_is_over);
        });
        code.block(|code, done| self.extend_streak(code, state, done));
    }

    fn extend_streak(&self, code: &mut Builder<'_>, state: CpuState, done: Block) {
        let rule = self.config.rule;
        let tick = state.tick;
        code.comment("it holds");
        code.when(tick.follows_gap.is_set(), |code| end_streak(code, state));
        code.when(state.true_ticks.is_zero(), |code| {
            code.set(tick.streak_start_ns, tick.time_ns - tick.interval_ns);
            code.set(tick.streak_hits, 0);
        });
        code.add(state.true_ticks, 1);
        code.leave_if(state.true_ticks.below(rule.ticks_in_a_row), done);

        self.take_one_or_exit(code, HITS, self.config.max_hits);
        code.add(state.counted.hits, 1);
        code.add(tick.streak_hits, 1);
        code.set(state.streak_end_ns, tick.time_ns);
        code.set(state.streak_has_hits, 1);
        if let Some(cost_ns) = rule.hit_cost_ns() {
            code.comment("cap the rate");
            code.when(state.allowed_from_ns.above(tick.time_ns), |code| {
                code.add(state.counted.capped, 1);
                code.set(tick.verdict, Verdict::Capped as u32);
                code.leave(done);
            });
            let from_ns = state
                .allowed_from_ns
                .signed_max(tick.time_ns - Rule::BURST_NS);
            code.set(state.allowed_from_ns, from_ns + cost_ns);
        }
        code.set(tick.verdict, Verdict::Hit as u32);
    }

    /// Takes one of the `limit` ticks or hits that all CPUs share. If none is left, the program ends.
    fn take_one_or_exit(&self, code: &mut Builder<'_>, word: Limited, limit: Option<u64>) {
        if let Some(limit) = limit {
            let taken = word(self.maps.taken.first(code));
            let before = code.fetch_add(taken, 1);
            code.exit_if(before.at_least(limit));
        }
    }

    pub(super) fn has_reached(
        &self,
        code: &mut Builder<'_>,
        word: Limited,
        limit: Option<u64>,
    ) -> Test {
        limit.map_or(false.into(), |limit| {
            word(self.maps.taken.first(code)).at_least(limit)
        })
    }
}

pub fn end_streak(code: &mut Builder<'_>, state: CpuState) {
    code.set(state.true_ticks, 0);
    code.when(state.streak_has_hits.is_set(), |code| {
        code.set(state.streak_has_hits, 0);
        code.set(state.has_ended, 1);
        code.set(state.ended.start_ns, state.tick.streak_start_ns);
        code.set(state.ended.end_ns, state.streak_end_ns);
        code.set(state.ended.hits, state.tick.streak_hits);
    });
}
