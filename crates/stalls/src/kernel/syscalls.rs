//! Ends the turns of a busy event loop, which makes its idle call without ever blocking.
//!
//! Watching system calls slows all of them on the machine, so it is done only while a thread needs it.

use ebpf::{Builder, Place, UserRegisters, Value};

use super::hook::{Hook, MS, Plan};
use super::places::{is_idle_call, may_loop, pass_through};
use super::state::{Thread, message};
use super::waits::{call_of, kind_of};

/// A thread with no idle place is tried after running this long, and given up after this many ticks.
const TRY_AFTER_NS: u64 = 200 * MS;
const TRIAL_TICKS: u64 = 100;

/// At `sys_enter`.
pub fn enter(code: &mut Builder<'_>, plan: Plan<'_>) {
    code.block(|code, done| {
        let task = code.current_task_typed();
        let thread = plan.thread(code, task, done);
        code.leave_if(thread.is_target.is_zero(), done);
        let habits = thread.habits;
        let registers = UserRegisters::at(code.keep(code.argument(0)));
        let syscall = code.keep(registers.syscall());
        let call = code.keep(call_of(registers, syscall));
        let sp = code.keep(registers.sp());
        let kind = kind_of(code, registers, syscall);
        code.leave_if(
            !is_idle_call(habits, kind, call, sp, registers.argument(0)),
            done,
        );

        let hook = Hook::begin(code, plan);
        hook.make_sure_it_runs(code, thread);
        hook.account(code, thread, thread.span.parts.running);
        let globals = hook.globals(code);
        let has_not_blocked =
            habits.last_pass.is_set() & (hook.now - habits.woke_ns).above(plan.least_ns() / 4);
        // Written rarely, since all CPUs share the word.
        let is_news = (hook.now - globals.needed_syscalls_ns).signed_above(100 * MS);
        code.when(has_not_blocked & is_news, |code| {
            code.set(globals.needed_syscalls_ns, hook.now)
        });
        code.add(habits.passes, 1);
        code.set(habits.fruitless_ticks, 0);
        code.set(habits.last_pass, pass_through(call, sp));
        hook.end_turn(code, thread, task);
        hook.begin_turn(code, thread, task);
    });
}

impl Hook<'_> {
    /// At a tick of a target thread: asks for system calls to be watched if it may be in such a loop.
    pub fn ask_for_syscalls(&self, code: &mut Builder<'_>, thread: Thread<Place>) {
        let habits = thread.habits;
        let globals = self.globals(code);
        code.block(|code, done| {
            code.branch(
                habits.has_main_place.is_set(),
                |code| {
                    let awake_ns = self.now - habits.woke_ns;
                    code.leave_if(
                        !may_loop(habits) | awake_ns.signed_below(self.plan.least_ns() / 4),
                        done,
                    );
                },
                |code| {
                    let awake_ns =
                        code.keep(self.now - habits.woke_ns.signed_max(habits.observed_since_ns));
                    let is_early = habits.turns.is_zero() & awake_ns.signed_below(TRY_AFTER_NS);
                    code.leave_if(
                        is_early | awake_ns.signed_below(self.plan.least_ns() / 4),
                        done,
                    );
                },
            );
            code.leave_if(habits.fruitless_ticks.above(TRIAL_TICKS), done);
            code.add(habits.fruitless_ticks, globals.watches_syscalls);
            let is_news = code.keep((self.now - globals.wanted_syscalls_ns).signed_above(50 * MS));
            code.leave_if(is_news.is_zero(), done);
            code.set(globals.wanted_syscalls_ns, self.now);
            code.when(globals.watches_syscalls.is_zero(), |code| {
                self.wake_reader(code, message::WANTS_SYSCALLS);
            });
        });
    }
}
