//! The program that runs at each tick. It does what [`crate::user`] does, inside the interrupt.

use condexpr::Condition;
use condexpr::bpf::Register::*;
use condexpr::bpf::{Helper, Jump, Label, Program, Size};

use super::Maps;
use super::code::{ARGUMENT, Code, FIRST_SPILL, KEPT, NOW, SECOND_SPILL, STATE, offset};
use super::context::Reader;
use super::state::{self, Output, Shape, TICK, shared, slot};
use crate::config::{GAP_SHIFT, GAP_SLACK_NS};
use crate::tick::word;
use crate::timers::Reach;
use crate::{Config, Context, Rule, Verdict};

/// What goes into a program.
pub struct Source<'a> {
    pub config: &'a Config,
    pub reach: Reach,
    /// Without one, every tick goes out unjudged.
    pub condition: Option<&'a Condition>,
    /// The context that each delivered tick carries.
    pub delivered: &'a [Context],
    pub reader: &'a Reader,
    pub maps: &'a Maps,
    pub shape: Shape,
}

impl Source<'_> {
    pub fn compile(&self) -> Result<Program, String> {
        let code = &mut Code::default();
        let [unjudged, streak_is_over, deliver, exit] = [(); 4].map(|()| code.label());
        self.find_state(code, exit);
        self.read_counters(code, unjudged);
        self.count_periods(code)?;
        self.check_continuity(code, unjudged)?;
        self.take_means(code);
        match self.condition {
            Some(condition) => self.judge(code, condition, [streak_is_over, deliver, exit])?,
            None => drop(
                code.put(TICK + word::VERDICT, Verdict::Miss as i32)
                    .jump(deliver),
            ),
        }

        code.comment("this tick is only a baseline").bind(unjudged);
        code.put(TICK + word::FOLLOWS_GAP, 1)
            .put(TICK + word::VERDICT, UNJUDGED)
            .bind(streak_is_over);
        end_streak(code);
        code.bind(deliver);
        self.deliver(code)?;
        code.comment("the timer itself never writes a sample")
            .bind(exit)
            .mov(R0, 0)
            .exit();
        std::mem::take(&mut code.0)
            .finish()
            .map_err(|error| error.to_string())
    }

    fn every_tick(&self) -> bool {
        self.config.every_tick || self.condition.is_none()
    }

    fn find_state(&self, code: &mut Code, exit: Label) {
        code.comment("find this CPU's state")
            .mov(ARGUMENT, R1)
            .call(Helper::GetSmpProcessorId);
        code.mov(KEPT, R0).store(Size::U32, R10, FIRST_SPILL, R0);
        code.load_map(R1, &self.maps.states)
            .mov(R2, R10)
            .add(R2, i32::from(FIRST_SPILL));
        code.call(Helper::MapLookupElem)
            .jump_if(R0, Jump::Eq, 0, exit)
            .mov(STATE, R0);
        code.put(slot(Context::Cpu), KEPT)
            .call(Helper::KtimeGetNs)
            .mov(NOW, R0);
        code.put(TICK + word::TIME, NOW);
    }

    fn read_counters(&self, code: &mut Code, unjudged: Label) {
        let (unreadable, done) = (code.label(), code.label());
        code.mul(KEPT, self.shape.counters() as i32);
        for index in 0..self.shape.counters() {
            let name = index.checked_sub(1).map_or("the clock", |event| {
                &self.config.schema.events()[event].variable
            });
            code.comment(format!("count {name}"))
                .load_map(R1, &self.maps.counters);
            code.mov(R2, KEPT)
                .add(R2, index as i32)
                .call(Helper::PerfEventRead);
            code.jump_if(R0, Jump::SignedLt, 0, unreadable);
            code.advance(self.shape.total(index), R0)
                .put(self.shape.delta(index), R1);
        }
        code.jump(done).bind(unreadable);
        code.put(state::WAS_UNREADABLE, 1).jump(unjudged).bind(done);
        if self.config.explain_lateness {
            self.reader.steal(code);
        }
    }

    /// The kernel skips this program while a CPU is inside another one, or inside bpf(2). The timer
    /// knows when it was due, and that tells a skipped tick from a late one exactly.
    fn count_periods(&self, code: &mut Code) -> Result<(), String> {
        code.comment("how often has the timer fired?");
        self.reader.timer(code, "hw.hrtimer._softexpires")?;
        code.mov(R2, NOW).sub(R2, R0);
        at_least(code, R2, 0);
        code.load_constant(R3, self.config.period_ns as i64)
            .mov(R4, R3)
            .rsh(R4, 1);
        code.get(R1, TICK + word::INTERVAL).sub(R1, R2).add(R1, R4);
        code.get(R4, state::PREVIOUS_LATE_NS)
            .add(R1, R4)
            .rem(R2, R3);
        code.put(state::PREVIOUS_LATE_NS, R2);
        at_least(code, R1, 0);
        code.div(R1, R3);
        at_least(code, R1, 1);
        code.put(TICK + word::PERIODS, R1);
        Ok(())
    }

    fn check_continuity(&self, code: &mut Code, unjudged: Label) -> Result<(), String> {
        code.comment("did the timer run all through the interval?");
        self.reader.timer(code, "hw.interrupts")?;
        code.get(R3, state::WAS_THROTTLED)
            .put_whether(state::WAS_THROTTLED, R0, Jump::Eq, -1);
        code.get(R4, state::PREVIOUS_NS)
            .advance(state::PREVIOUS_NS, NOW);
        // R1 is the time on the wall, R0 that on the clock, and R2 the gap between them.
        code.get(R0, TICK + word::INTERVAL).mov(R2, R1).sub(R2, R0);
        at_least(code, R2, 0);
        code.get(R5, state::WAS_UNREADABLE)
            .put(state::WAS_UNREADABLE, 0)
            .jump_if(R5, Jump::Ne, 0, unjudged);
        code.unless(R3, Jump::Eq, 0, |code| {
            code.increase(state::THROTTLED_NS, R2).jump(unjudged);
        });
        code.unless(R4, Jump::Eq, 0, |code| {
            if self.reach == Reach::Cpus {
                code.rsh(R0, GAP_SHIFT)
                    .add(R0, GAP_SLACK_NS)
                    .jump_if(R2, Jump::Gt, R0, unjudged);
            } else {
                code.load_constant(R2, self.config.pause_ns() as i64);
                code.unless(R1, Jump::Le, R2, |code| {
                    code.put(TICK + word::FOLLOWS_GAP, 1);
                });
            }
        });
        Ok(())
    }

    fn take_means(&self, code: &mut Code) {
        code.comment("over several periods, take the mean, rounded up");
        code.copy(slot(Context::Period), TICK + word::INTERVAL)
            .get(R2, TICK + word::PERIODS);
        code.unless(R2, Jump::Eq, 1, |code| {
            let counts = (1..self.shape.counters()).map(|index| self.shape.delta(index));
            for word in counts.chain([slot(Context::Period)]) {
                code.get(R1, word).add(R1, R2).sub(R1, 1).div(R1, R2);
                code.put(word, R1);
            }
        });
    }

    /// Takes one of the `limit` places that all CPUs share, or else leaves for `exit`.
    fn take_place(&self, code: &mut Code, word: usize, limit: Option<u64>, exit: Label) {
        let Some(limit) = limit else { return };
        code.load_map_value(R1, &self.maps.shared, 0)
            .mov(R2, 1)
            .fetch_add(R1, offset(word), R2);
        code.load_constant(R3, limit as i64)
            .jump_if(R2, Jump::Ge, R3, exit);
    }

    fn jump_if_reached(&self, code: &mut Code, word: usize, limit: Option<u64>, target: Label) {
        let Some(limit) = limit else { return };
        code.load_map_value(R1, &self.maps.shared, 0)
            .load(Size::U64, R2, R1, offset(word));
        code.load_constant(R3, limit as i64)
            .jump_if(R2, Jump::Ge, R3, target);
    }

    fn judge(
        &self,
        code: &mut Code,
        condition: &Condition,
        labels: [Label; 3],
    ) -> Result<(), String> {
        let [streak_is_over, deliver, exit] = labels;
        let divided_by_zero = code.label();
        self.jump_if_reached(code, shared::HITS, self.config.max_hits, exit);
        self.take_place(code, shared::TICKS, self.config.max_ticks, exit);
        code.comment("tally the interval");
        code.increase(state::TICKS, 1)
            .get(R1, TICK + word::INTERVAL)
            .increase(state::OBSERVED_NS, R1);
        code.get(R1, TICK + word::PERIODS).sub(R1, 1);
        code.increase(state::SKIPPED, R1)
            .put(TICK + word::VERDICT, Verdict::Miss as i32);
        for context in Context::ALL
            .into_iter()
            .filter(|it| condition.uses(it.slot()))
        {
            self.reader.read(code, context)?;
        }

        code.comment(format!(
            "the condition: {}",
            condition.to_string().escape_debug()
        ));
        condition.emit(code, STATE, offset(TICK + word::SLOTS), divided_by_zero);
        code.jump_if(R0, Jump::Eq, 0, streak_is_over);
        self.extend_streak(code, deliver, exit);

        code.bind(divided_by_zero);
        code.increase(state::ERRORS, 1)
            .put(TICK + word::VERDICT, Verdict::Error as i32)
            .jump(streak_is_over);
        Ok(())
    }

    fn extend_streak(&self, code: &mut Code, deliver: Label, exit: Label) {
        let rule = self.config.rule;
        code.comment("it holds");
        code.get(R1, TICK + word::FOLLOWS_GAP)
            .unless(R1, Jump::Eq, 0, end_streak);
        code.increase(state::TRUE_TICKS, 1)
            .unless(R5, Jump::Ne, 1, |code| {
                code.get(R2, TICK + word::INTERVAL).mov(R1, NOW).sub(R1, R2);
                code.put(TICK + word::STREAK_START, R1)
                    .put(TICK + word::STREAK_HITS, 0);
            });
        code.load_constant(R1, rule.ticks_in_a_row.into())
            .jump_if(R5, Jump::Lt, R1, deliver);
        self.take_place(code, shared::HITS, self.config.max_hits, exit);
        code.increase(state::HITS, 1)
            .increase(TICK + word::STREAK_HITS, 1)
            .put(state::STREAK_END_NS, NOW);
        if let Some(cost_ns) = rule.hit_cost_ns() {
            code.comment("cap the rate");
            code.get(R1, state::ALLOWED_FROM_NS)
                .unless(R1, Jump::Le, NOW, |code| {
                    code.increase(state::CAPPED, 1)
                        .put(TICK + word::VERDICT, Verdict::Capped as i32)
                        .jump(deliver);
                });
            code.mov(R2, NOW).sub(R2, Rule::BURST_NS as i32);
            at_least(code, R1, R2);
            code.add(R1, cost_ns as i32);
            code.put(state::ALLOWED_FROM_NS, R1);
        }
        code.put(state::STREAK_WAS_DELIVERED, 1)
            .put(TICK + word::VERDICT, Verdict::Hit as i32)
            .jump(deliver);
    }

    /// Writes `words` of the state to this CPU's ring, and leaves `R0` zero if they fitted.
    fn output(&self, code: &mut Code, output: Output, first_word: usize, words: usize) {
        code.get(R3, slot(Context::Cpu))
            .mul(R3, Output::ALL.len() as i32)
            .add(R3, output as i32);
        code.address(R4, first_word).mov(R5, words as i32 * 8);
        code.mov(R1, ARGUMENT)
            .load_map(R2, &self.maps.outputs)
            .call(Helper::PerfEventOutput);
    }

    fn deliver(&self, code: &mut Code) -> Result<(), String> {
        let [tick_is_done, wrote, check_limits, wake, done] = [(); 5].map(|()| code.label());
        code.comment("tell of a streak that has ended").mov(R0, 0);
        code.spill(SECOND_SPILL, R0)
            .get(R1, state::NOTE_IS_PENDING)
            .unless(R1, Jump::Eq, 0, |code| {
                self.output(code, Output::Note, state::NOTE_START_NS, state::NOTE_WORDS);
                code.put_whether(state::NOTE_IS_PENDING, R0, Jump::Ne, 0)
                    .spill(SECOND_SPILL, NOW);
            });

        code.get(R1, TICK + word::VERDICT)
            .jump_if(R1, Jump::Eq, UNJUDGED, tick_is_done);
        if !self.every_tick() {
            code.unless(R1, Jump::Eq, Verdict::Hit as i32, |code| {
                code.put(TICK + word::FOLLOWS_GAP, 0).jump(tick_is_done);
            });
        }
        let was_read = |context: Context| self.condition.is_some_and(|it| it.uses(context.slot()));
        for &context in self.delivered.iter().filter(|it| !was_read(**it)) {
            self.reader.read(code, context)?;
        }
        if self.config.explain_lateness {
            self.reader.preceding_code(code);
        }
        code.comment("write the tick, and with it the stack");
        self.output(code, Output::Tick, TICK, self.shape.tick_words());
        code.put(TICK + word::FOLLOWS_GAP, 0)
            .jump_if(R0, Jump::Eq, 0, wrote);
        // Whoever judges the ticks later must know that one is missing.
        code.increase(state::LOST, 1)
            .put(TICK + word::FOLLOWS_GAP, i32::from(self.every_tick()))
            .jump(wrote);

        code.bind(tick_is_done);
        code.fill(R0, SECOND_SPILL)
            .jump_if(R0, Jump::Eq, 0, check_limits)
            .bind(wrote);
        if self.config.watermark_percent.is_none() {
            code.comment("wake the reader after a quiet spell");
            code.advance(state::LAST_OUTPUT_NS, NOW);
            code.load_constant(R2, crate::pace::quiet_ns(self.config.period_ns) as i64)
                .jump_if(R1, Jump::Gt, R2, wake);
        }
        code.bind(check_limits);
        if self.condition.is_some() {
            self.jump_if_reached(code, shared::TICKS, self.config.max_ticks, wake);
            self.jump_if_reached(code, shared::HITS, self.config.max_hits, wake);
        }
        code.jump(done).bind(wake);
        self.output(code, Output::Wake, state::NOTE_IS_PENDING, 1);
        code.bind(done);
        Ok(())
    }
}

/// In place of a [`Verdict`]: the tick never leaves the kernel.
const UNJUDGED: i32 = -1;

/// Raises `register` to `floor`, as signed numbers.
fn at_least(
    code: &mut Code,
    register: condexpr::bpf::Register,
    floor: impl Into<condexpr::bpf::Operand> + Copy,
) {
    code.unless(register, Jump::SignedGe, floor, |code| {
        code.mov(register, floor);
    });
}

fn end_streak(code: &mut Code) {
    code.put(state::TRUE_TICKS, 0)
        .get(R1, state::STREAK_WAS_DELIVERED)
        .unless(R1, Jump::Eq, 0, |code| {
            code.put(state::STREAK_WAS_DELIVERED, 0)
                .put(state::NOTE_IS_PENDING, 1);
            code.copy(state::NOTE_START_NS, TICK + word::STREAK_START);
            code.copy(state::NOTE_END_NS, state::STREAK_END_NS);
            code.copy(state::NOTE_HITS, TICK + word::STREAK_HITS);
        });
}
