//! Writes ticks and the ends of streaks to the ring, and wakes the reader.

use ebpf::{Builder, Span, Value, Var};

use super::judge::{HITS, TICKS};
use super::{TickProgram, UNJUDGED};
use crate::kernel::context;
use crate::kernel::state::{CpuState, Output};
use crate::{Context, Verdict};

/// Copies of stacks come at 250 a second on each CPU, after a burst of 100.
const COPY_COST_NS: u64 = 4_000_000;
const COPY_BURST_NS: u64 = 100 * COPY_COST_NS;

impl TickProgram<'_> {
    pub(super) fn deliver(&self, code: &mut Builder<'_>, state: CpuState, must_wake: Var) {
        code.comment("tell of a streak that has ended");
        let has_written = code.keep(state.has_ended);
        code.when(has_written.is_set(), |code| {
            let failure = self.output(code, state, Output::StreakEnd, state.ended.into());
            code.set(state.has_ended, failure.is_set());
        });
        code.when(state.tick.verdict.differs(UNJUDGED), |code| {
            let is_wanted = state.tick.verdict.equals(Verdict::Hit as u32);
            code.branch(
                ebpf::Test::from(self.every_tick()) | is_wanted,
                |code| {
                    self.write_tick(code, state);
                    code.set(has_written, 1);
                },
                |code| code.set(state.tick.follows_gap, 0),
            );
        });

        if self.config.watermark_percent.is_some() {
            code.set(must_wake, 0);
        } else {
            code.comment("wake the reader after a quiet spell");
            code.when(has_written.is_set(), |code| {
                let now_ns = code.keep(state.tick.time_ns);
                let quiet_ns = code.advance(state.last_output_ns, now_ns);
                let is_long = quiet_ns.above(crate::pace::quiet_ns(self.config.period_ns));
                code.when(is_long, |code| code.set(must_wake, 1));
            });
        }
        let mut wakes = must_wake.is_set();
        if self.condition.is_some() {
            wakes = wakes | self.has_reached(code, TICKS, self.config.max_ticks);
            wakes = wakes | self.has_reached(code, HITS, self.config.max_hits);
        }
        code.when(wakes, |code| {
            self.output(code, state, Output::Wake, state.has_ended.into());
        });
    }

    pub(super) fn every_tick(&self) -> bool {
        self.config.every_tick || self.condition.is_none()
    }

    fn write_tick(&self, code: &mut Builder<'_>, state: CpuState) {
        let was_read = |context: Context| self.condition.is_some_and(|it| it.uses(context.slot()));
        for &context in self.delivered.iter().filter(|it| !was_read(**it)) {
            context::read(code, state, context);
        }
        if self.config.explain_lateness {
            context::read_preceding_code(code, state);
        }
        code.comment("write the tick, and with it the stack");
        let output = code.keep(Output::Tick as u32);
        let may_copy = self
            .config
            .usable_hit_sample(self.condition.is_some())
            .is_some();
        if may_copy {
            let time_ns = state.tick.time_ns;
            let has_room = state.copies_allowed.above(state.copies);
            code.when(has_room & time_ns.above(state.copy_from_ns), |code| {
                let from_ns = state.copy_from_ns.signed_max(time_ns - COPY_BURST_NS);
                code.set(state.copy_from_ns, from_ns + COPY_COST_NS);
                code.set(output, Output::TickWithCopy as u32);
            });
        }
        let index = state.slot(Context::Cpu) * Output::ALL.len() + output;
        let failure = match self {
            #[cfg(feature = "interpreter")]
            Self {
                interpreters: Some(it),
                ..
            } => it.output(code, &self.maps.outputs, index, state.whole_tick()),
            _ => self.maps.outputs.output(code, index, state.whole_tick()),
        };
        if may_copy {
            let has_copied = output.equals(Output::TickWithCopy as u32) & failure.equals(0);
            code.when(has_copied, |code| code.add(state.copies, 1));
        }
        code.set(state.tick.follows_gap, 0);
        code.when(failure.is_set(), |code| {
            code.add(state.counted.lost, 1);
            // Whoever judges the ticks later must know that one is missing.
            code.set(state.tick.follows_gap, u32::from(self.every_tick()));
        });
    }

    /// Writes to this CPU's ring. The result is 0 if it fitted.
    fn output(&self, code: &mut Builder<'_>, state: CpuState, output: Output, words: Span) -> Var {
        let index = state.slot(Context::Cpu) * Output::ALL.len() + output as usize;
        self.maps.outputs.output(code, index, words)
    }
}
