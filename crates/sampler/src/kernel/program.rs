//! The program that runs at each tick. It does what [`crate::user`] does, inside the interrupt.

mod deliver;
mod judge;
mod measure;

use condexpr::Condition;
use ebpf::{Builder, Code, Test, Value};
#[cfg(feature = "interpreter")]
use interpreter::Interpreters;

use super::context;
use super::state::Maps;
use super::tracepoints::Counting;
use crate::timers::Reach;
use crate::{Config, Context, Verdict};

/// In place of a [`Verdict`]: the tick is only a baseline, and never leaves the kernel.
const UNJUDGED: u32 = 4;

/// What goes into the program.
pub struct TickProgram<'a> {
    pub config: &'a Config,
    pub reach: Reach,
    /// Without one, every tick goes out unjudged.
    pub condition: Option<&'a Condition>,
    /// The context that each delivered tick carries.
    pub delivered: &'a [Context],
    /// For each event.
    pub counting: &'a [Counting],
    pub maps: &'a Maps,
    /// Whose frames go out with each tick.
    #[cfg(feature = "interpreter")]
    pub interpreters: Option<&'a Interpreters>,
}

impl TickProgram<'_> {
    /// It returns 0, so the timer itself never writes a sample.
    pub fn compile(&self, mut code: Builder<'_>) -> Result<Code, ebpf::Error> {
        code.comment("find this CPU's state");
        let (state, cpu) = self.maps.this_cpu(&mut code);
        code.set(state.slot(Context::Cpu), cpu);
        code.set(state.tick.verdict, UNJUDGED);
        let must_wake = code.keep(0);
        code.block(|code, streak_goes_on| {
            code.block(|code, streak_is_over| {
                let exits = measure::Exits {
                    streak_goes_on,
                    streak_is_over,
                };
                self.measure(code, state, must_wake, exits);
                code.set(state.tick.verdict, Verdict::Miss as u32);
                if let Some(condition) = self.condition {
                    self.judge(code, state, condition, streak_is_over);
                }
                code.leave(streak_goes_on);
            });
            judge::end_streak(code, state);
        });
        if self.reach == Reach::Cgroup {
            code.comment("note the task, if the next tick could go on with a streak");
            code.branch(
                Test::from(self.every_tick()) | state.true_ticks.is_set(),
                |code| context::note_task(code, state),
                |code| code.set(state.previous.task, 0),
            );
        }
        self.deliver(&mut code, state, must_wake);
        code.finish()
    }
}
