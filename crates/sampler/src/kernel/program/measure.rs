//! Measures the interval, and drops it if it cannot be trusted.

use ebpf::{Block, Builder, KernelStruct, Value, Var};

use super::TickProgram;
use crate::Context;
use crate::config::{GAP_SHIFT, GAP_SLACK_NS};
use crate::kernel::context;
use crate::kernel::state::CpuState;
use crate::kernel::tracepoints::Counting;
use crate::timers::Reach;

/// Where to go with an interval that is not judged.
#[derive(Clone, Copy)]
pub struct Exits {
    pub streak_goes_on: Block,
    pub streak_is_over: Block,
}

impl TickProgram<'_> {
    pub(super) fn measure(
        &self,
        code: &mut Builder<'_>,
        state: CpuState,
        must_wake: Var,
        exits: Exits,
    ) {
        let now_ns = code.now_ns();
        code.set(state.tick.time_ns, now_ns);
        let is_incomplete = code.keep(state.previous.was_unreadable);
        self.read_counters(code, state);
        code.set(is_incomplete, is_incomplete | state.previous.was_unreadable);
        if self.config.explain_lateness {
            context::read_steal(code, state);
        }
        let timer = context::timer(code);
        self.find_hidden_hits(code, state, timer, is_incomplete, must_wake);

        // The first interval has no start on the wall, so the clock stands in.
        let previous_ns = state.previous.time_ns;
        let wall_ns = state.tick.time_ns - previous_ns;
        let wall_ns = code.keep(previous_ns.is_set().select(wall_ns, state.tick.interval_ns));
        code.set(previous_ns, state.tick.time_ns);
        self.count_periods(code, state, timer, wall_ns);
        let was_stopped = self.was_stopped(code, state, timer, wall_ns, must_wake);

        let pause_ns = self.config.pause_ns();
        let has_paused = match self.reach {
            Reach::Cpus => was_stopped.is_set() & wall_ns.above(pause_ns - self.config.period_ns),
            _ => {
                let has_paused = code.keep(wall_ns.above(pause_ns));
                code.when(has_paused.is_set(), |code| {
                    let has_only_waited = context::has_only_waited(code, state);
                    code.when(has_only_waited, |code| code.set(has_paused, 0));
                });
                has_paused.is_set()
            }
        };
        code.when(is_incomplete.is_set() | has_paused, |code| {
            code.set(state.tick.follows_gap, 1);
            code.leave_if((is_incomplete | was_stopped).is_set(), exits.streak_is_over);
        });
        code.leave_if(was_stopped.is_set(), exits.streak_goes_on);
        self.take_means(code, state);
    }

    fn read_counters(&self, code: &mut Builder<'_>, state: CpuState) {
        let first = code.keep(state.slot(Context::Cpu) * (1 + self.maps.events));
        // An error is a negative count, which leaves its sign here.
        let signs = code.keep(0);
        let mut next_counter = 0..;
        let mut read_next = |code: &mut Builder<'_>| {
            let index = first + next_counter.next().unwrap_or(0);
            let total = self.maps.counters.count(code, index);
            code.set(signs, signs | total);
            total
        };
        code.comment("read the clock");
        let total_ns = read_next(code);
        let interval_ns = code.advance(state.clock_total_ns, total_ns);
        code.set(state.tick.interval_ns, interval_ns);
        for (index, event) in self.config.schema.events().iter().enumerate() {
            code.comment(format!("count {}", event.variable));
            let total = match self.counting[index] {
                Counting::Raw => code.keep(state.event(index).raw_total),
                Counting::Member | Counting::HideableMember => read_next(code),
            };
            let count = code.advance(state.event(index).total, total);
            code.set(state.count(index), count);
        }
        code.set(state.previous.was_unreadable, signs >> 63);
    }

    /// Sets `is_incomplete` if some hits may not have been counted.
    fn find_hidden_hits(
        &self,
        code: &mut Builder<'_>,
        state: CpuState,
        timer: KernelStruct,
        is_incomplete: Var,
        must_wake: Var,
    ) {
        let is_first = state.previous.time_ns.is_zero();
        if self.reach == Reach::Cgroup && self.counting.iter().any(|it| *it != Counting::Member) {
            code.comment("raw tracepoints count for a cgroup once they know its timer");
            code.when(is_first.clone(), |code| {
                code.set(state.previous.timer, timer.address);
                if self.counting.contains(&Counting::Raw) {
                    code.set(is_incomplete, 1);
                }
            });
        }
        let is_hideable = |index: &usize| self.counting[*index] == Counting::HideableMember;
        let Some(last) = (0..self.counting.len()).rfind(is_hideable) else {
            return;
        };
        code.comment("has another tool a program on one of our tracepoints?");
        code.when(is_first, |code| {
            let link_offset = code.layout("perf_event", "sibling_list").offset;
            let mut member = timer;
            for index in (0..=last).filter(|index| self.counting[*index] != Counting::Raw) {
                let link = code.member(member, "sibling_list.next");
                member.address = code.keep(link - link_offset);
                if is_hideable(&index) {
                    let list = code.member_address(member, "tp_event.prog_array");
                    code.set(state.event(index).program_list, list);
                }
            }
        });
        let programs = code.keep(0);
        for index in (0..=last).filter(is_hideable) {
            let list = code.read_kernel(state.event(index).program_list, 8);
            code.set(programs, programs | list);
        }
        let earlier = state.previous.had_other_program;
        code.when(programs.is_set() & earlier.is_zero(), |code| {
            code.set(must_wake, 1)
        });
        code.set(
            is_incomplete,
            is_incomplete | programs | earlier | state.hit_met_other_program,
        );
        code.set(earlier, programs);
        code.set(state.hit_met_other_program, 0);
    }

    /// The kernel skips this program while a CPU is inside another one, or inside bpf(2). The timer
    /// knows when it was due, and that tells a skipped tick from a late one exactly.
    fn count_periods(
        &self,
        code: &mut Builder<'_>,
        state: CpuState,
        timer: KernelStruct,
        wall_ns: Var,
    ) {
        code.comment("how often has the timer fired?");
        let period_ns = self.config.period_ns;
        let due_ns = code.member(timer, "hw.hrtimer._softexpires");
        let late_ns = code.keep(state.tick.time_ns - due_ns).signed_max(0);
        let late_ns = code.keep(late_ns);
        // The clock outruns the wall only by time that was stolen between our reads of the two.
        let run_ns = state.tick.interval_ns.signed_min(wall_ns);
        let due_apart_ns = code.keep(run_ns - late_ns + state.previous.late_ns + period_ns / 2);
        code.set(state.previous.late_ns, late_ns % period_ns);
        let periods = due_apart_ns
            .signed_above(period_ns)
            .select(due_apart_ns / period_ns, 1);
        code.set(state.tick.periods, periods);
    }

    /// 1 if the timer did not run all through the interval.
    fn was_stopped(
        &self,
        code: &mut Builder<'_>,
        state: CpuState,
        timer: KernelStruct,
        wall_ns: Var,
        must_wake: Var,
    ) -> Var {
        code.comment("did the timer run all through the interval?");
        let previous = state.previous;
        let clock_ns = state.tick.interval_ns;
        let was_stopped = code.keep(previous.was_throttled);
        code.when(was_stopped.is_set(), |code| {
            let stop_ns = code.keep(wall_ns - clock_ns.signed_min(self.config.period_ns));
            code.add(state.counted.throttled_ns, stop_ns.signed_max(0));
            code.clear([previous.was_throttled, previous.needs_restart]);
        });
        let interrupts = code.member(timer, "hw.interrupts");
        code.when(interrupts.equals(u64::MAX), |code| {
            code.set(previous.was_throttled, 1);
            let is_idle = context::is_idle(code);
            code.when(is_idle, |code| {
                code.set(previous.needs_restart, 1);
                code.set(must_wake, 1);
            });
        });
        if self.reach == Reach::Cpus {
            let most_ns = clock_ns + previous.lead_ns + (clock_ns >> GAP_SHIFT) + GAP_SLACK_NS;

            code.when(wall_ns.above(most_ns), |code| code.set(was_stopped, 1));
            let lead_ns = code.keep(clock_ns - wall_ns);
            code.set(previous.lead_ns, lead_ns.signed_max(0));
        }
        was_stopped
    }

    fn take_means(&self, code: &mut Builder<'_>, state: CpuState) {
        code.comment("over several periods, take the mean, rounded up");
        let period = state.slot(Context::Period);
        code.set(period, state.tick.interval_ns);
        let periods = code.keep(state.tick.periods);
        code.when(periods.differs(1), |code| {
            let counts = (0..self.maps.events).map(|index| state.count(index));
            for word in counts.chain([period]) {
                code.set(word, (word + periods - 1) / periods);
            }
        });
    }
}
