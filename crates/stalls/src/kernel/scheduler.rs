//! The programs on the scheduler's tracepoints. They run at every switch, so their usual paths are short.

use ebpf::{Builder, KernelStruct, Place, UserRegisters, Value, Var};

use super::deadlines::NOTHING_OVERDUE;
use super::hook::{Budget, Hook, Plan};
use super::maps::Output;
use super::places::pass_through;
use super::state::{
    Observation, PLACES, Stay, Thread, activity, doubt, message, span_kind, wait_kind,
};
use super::waits::{TASK_INTERRUPTIBLE, call_of, describe_wait};

const TASK_DEAD: u64 = 0x80;

const STACKS: [Budget; 2] = [Budget::VictimStack, Budget::OtherStack];
const NOTES: [Budget; 2] = [Budget::VictimNote, Budget::OtherNote];

/// How we know that a thread has got a CPU.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Switch {
    Traced,
    /// Some kernels leave a switch untraced now and then. It shows when the thread resumes.
    Untraced,
}

/// At `sched_switch`.
pub fn switch(code: &mut Builder<'_>, plan: Plan<'_>) {
    let hook = Hook::begin(code, plan);
    code.block(|code, done| {
        let previous = code.task_argument(1);
        let host_tid = code.member(previous, "pid");
        code.leave_if(host_tid.is_zero(), done);
        let state = code.member(previous, "__state");
        code.when(state.has_any(TASK_DEAD), |code| {
            plan.maps.threads.remove(code, host_tid);
            code.leave(done);
        });
        code.block(|code, missing| {
            let thread = plan.maps.threads.get(code, host_tid, missing);
            let is_ready = code.argument(0).is_set() | state.is_zero();
            hook.switch_out(code, thread, previous, is_ready);
            code.leave(done);
        });
        let thread = hook.create_thread(code, previous, done);
        code.set(thread.activity, activity::BLOCKED);
        code.when(code.argument(0).is_set() | state.is_zero(), |code| {
            hook.become_ready(code, thread, previous);
        });
    });
    let next = code.task_argument(2);
    code.block(|code, done| {
        let thread = plan.thread(code, next, done);
        hook.switch_in(code, thread, next, Switch::Traced);
    });
    hook.note_switch(code, next);
}

/// At `sched_waking`, which runs in the waker.
pub fn waking(code: &mut Builder<'_>, plan: Plan<'_>) {
    code.block(|code, done| {
        let task = code.task_argument(0);
        let thread = plan.thread(code, task, done);
        code.leave_if(thread.activity.differs(activity::BLOCKED), done);
        let hook = Hook::begin(code, plan);
        let waited_ns = hook.account(code, thread, thread.span.parts.blocked);
        hook.observe_wake_up(code, thread, task, waited_ns);
        hook.become_ready(code, thread, task);
        code.when(thread.is_target.is_set(), |code| {
            hook.note_handover(code, thread, waited_ns);
            hook.end_wait(code, thread, task, waited_ns);
            hook.begin_wait(code, thread, task);
        });
    });
}

/// At `sched_migrate_task`, which comes before the task's CPU changes.
pub fn migrate(code: &mut Builder<'_>, plan: Plan<'_>) {
    code.block(|code, done| {
        let task = code.task_argument(0);
        let thread = plan.thread(code, task, done);
        code.leave_if(thread.activity.differs(activity::READY), done);
        let now = code.now_ns();
        let cpu = code.member(task, "thread_info.cpu");
        end_stay(code, thread, cpu, now);
    });
}

/// In a thread that has just been switched to. Its stack is still the one that it waited in.
pub fn resume(code: &mut Builder<'_>, plan: Plan<'_>) {
    let task = code.current_task_typed();
    let host_tid = code.member(task, "pid");
    code.block(|code, _| {
        let cpu_index = code.cpu();
        let cpu = plan.maps.cpus.get(code, cpu_index);
        code.exit_if(cpu.owes_stack.is_zero() & cpu.running_tid.equals(host_tid));
    });
    let hook = Hook::begin(code, plan);
    code.block(|code, done| {
        let thread = plan.thread(code, task, done);
        code.when(
            hook.cpu.running_tid.differs(host_tid) & thread.activity.differs(activity::RUNNING),
            |code| hook.switch_in(code, thread, task, Switch::Untraced),
        );
        let since_ns = thread.readiness.owes_stack_since_ns;
        code.leave_if(since_ns.is_zero(), done);
        let observation = hook.observe(code, message::RESUME, task);
        code.set(observation.since_ns, since_ns);
        code.set(since_ns, 0);
        hook.write_with_stack(code, observation);
    });
    code.when(hook.cpu.running_tid.differs(host_tid), |code| {
        hook.note_switch(code, task)
    });
    code.set(hook.cpu.owes_stack, 0);
}

/// Notes the time that a ready thread has spent in the queue of `cpu`.
pub fn end_stay(code: &mut Builder<'_>, thread: Thread<Place>, cpu: Var, now: Var) {
    let arrived_ns = thread.readiness.arrived_ns;
    let Stay { length_ns, .. } = thread.readiness.longest_stay;
    code.when((now - arrived_ns).signed_above(length_ns), |code| {
        code.set(thread.readiness.longest_stay.cpu, cpu);
        code.set(thread.readiness.longest_stay.start_ns, arrived_ns);
        code.set(length_ns, now - arrived_ns);
    });
    code.set(arrived_ns, now);
}

impl Hook<'_> {
    fn switch_out(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        is_ready: ebpf::Test,
    ) {
        self.make_sure_it_runs(code, thread);
        code.comment("if it did not give its stack on resuming, that stack is gone");
        code.set(thread.readiness.owes_stack_since_ns, 0);
        let ran_ns = self.account(code, thread, thread.span.parts.running);
        self.check_cgroup(code, thread, task);
        code.block(|code, done| {
            code.branch(
                is_ready,
                |code| {
                    self.become_ready(code, thread, task);
                    self.observe_throttling(code, thread, task, ran_ns);
                    code.leave_if(thread.is_target.is_zero(), done);
                    self.begin_wait(code, thread, task);
                },
                |code| {
                    code.set(thread.activity, activity::BLOCKED);
                    code.leave_if(thread.is_target.is_zero(), done);
                    self.block(code, thread, task);
                },
            );
        });
    }

    /// A target thread has blocked.
    pub fn block(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let Thread {
            wait, habits, span, ..
        } = thread;
        if self.plan.has_named_spans {
            // Inside such a span no wait is idle, and outside it none matters.
            code.set(wait.is_idle, 1);
            return code.when(span.start_ns.is_set(), |code| {
                let registers = UserRegisters::of(code, task);
                let syscall = code.keep(registers.syscall());
                describe_wait(code, self.plan.interpreters, wait, task, registers, syscall);
                self.ensure_slot(code, span);
            });
        }
        self.learn_wait(code, thread, task);
        code.branch(
            wait.is_idle.is_set(),
            |code| {
                code.when(habits.last_pass.is_set(), |code| {
                    // The turn ended on the way into this very call.
                    let registers = UserRegisters::of(code, task);
                    let syscall = code.keep(registers.syscall());
                    code.when(
                        habits
                            .last_pass
                            .equals(pass_through(call_of(registers, syscall), registers.sp())),
                        |code| {
                            self.abandon_turn(code, thread);
                        },
                    );
                    code.set(habits.last_pass, 0);
                    code.set(habits.passes, 0);
                });
                self.end_turn(code, thread, task);
            },
            |code| {
                self.begin_wait(code, thread, task);
                code.set(span.doubt, span.doubt.signed_max(wait.doubt));
                code.set(habits.turn_doubt, habits.turn_doubt.signed_max(wait.doubt));
            },
        );
    }

    /// A target thread's wait is over. If it was idle, a turn begins.
    fn end_wait(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        waited_ns: Var,
    ) {
        if self.plan.has_named_spans {
            return;
        }
        let habits = thread.habits;
        let wait = thread.wait;
        // A thread that sleeps with a lock held is a culprit, whatever else it does.
        let has_rested = (wait.is_idle.is_set() | wait.doubt.equals(doubt::PROBABLY_IDLE))
            & wait.kind.differs(wait_kind::SLEEP);
        code.when(habits.place.below(PLACES), |code| {
            let place = code.element(&habits.places, habits.place);
            code.add(place.waited_ns, waited_ns);
            code.when(has_rested.clone(), |code| {
                code.set(habits.rested_in, place.call)
            });
        });
        code.when(has_rested, |code| code.set(habits.rested_ns, self.now));
        code.when(thread.wait.is_idle.is_set(), |code| {
            code.set(habits.woke_ns, self.now);
            code.set(habits.fruitless_ticks, 0);
            self.begin_turn(code, thread, task);
        });
    }

    fn note_switch(&self, code: &mut Builder<'_>, next: KernelStruct) {
        let host_tid = code.member(next, "pid");
        code.set(self.cpu.running_tid, host_tid);
        code.set(self.cpu.switched_ns, self.now);
    }

    fn switch_in(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        switch: Switch,
    ) {
        let span = thread.span;
        code.block(|code, done| {
            code.when(thread.activity.equals(activity::READY), |code| {
                let waited_ns = self.account(code, thread, span.parts.run_queue);
                code.when(
                    waited_ns.at_least(self.plan.step_ns() / 4) | self.is_overdue(span),
                    |code| {
                        self.observe_switch_in(code, thread, task, waited_ns, switch);
                    },
                );
                code.leave(done);
            });
            code.when(thread.activity.equals(activity::BLOCKED), |code| {
                code.comment("it was woken while still leaving its CPU, or that was not traced");
                let waited_ns = self.account(code, thread, span.parts.blocked);
                self.observe_unseen_wake_up(code, thread, task, waited_ns);
                code.when(thread.is_target.is_set(), |code| {
                    self.end_wait(code, thread, task, waited_ns)
                });
                code.leave(done);
            });
            code.comment("its switch out was not traced, and may have ended its turn");
            self.account(code, thread, span.parts.unobserved);
            if !self.plan.has_named_spans {
                code.add(self.cpu.counts.unobserved, span.start_ns.is_set());
                self.abandon_turn(code, thread);
            }
        });
        code.set(thread.activity, activity::RUNNING);
        code.when(thread.readiness.owes_stack_since_ns.is_set(), |code| {
            code.set(self.cpu.owes_stack, 1)
        });
        code.when(span.kind.equals(span_kind::SINGLE_WAIT), |code| {
            self.end_span(code, thread, task)
        });
    }

    /// For a thread whose switch to this CPU was missed altogether.
    pub fn make_sure_it_runs(&self, code: &mut Builder<'_>, thread: Thread<Place>) {
        code.when(thread.activity.differs(activity::RUNNING), |code| {
            self.account(code, thread, thread.span.parts.unobserved);
            code.set(thread.activity, activity::RUNNING);
            code.when(thread.span.kind.equals(span_kind::SINGLE_WAIT), |code| {
                self.abandon_turn(code, thread)
            });
        });
    }

    pub fn become_ready(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        code.set(thread.activity, activity::READY);
        code.set(thread.readiness.arrived_ns, self.now);
        code.set(thread.readiness.longest_stay.length_ns, 0);
        super::quota::note_throttled_time(code, thread, task);
    }

    /// Adds a wait to those that are `unreported`, and leaves `skip` unless an observation of them
    /// is due. Returns the time that it stands for, and whether the thread is a victim.
    fn weigh_wait(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        unreported: Place,
        waited_ns: Var,
        skip: ebpf::Block,
    ) -> [Var; 2] {
        let span = thread.span;
        let is_victim = code.keep(self.is_overdue(span));
        let overdue_ns = code.keep(self.now - span.deadline_ns);
        code.when(is_victim.is_zero(), |code| {
            code.leave_if(waited_ns.below(self.plan.step_ns() / 4), skip);
            let least_ns = self.least_overdue_ns(code);
            code.leave_if(least_ns.at_least(NOTHING_OVERDUE), skip);
            code.set(overdue_ns, least_ns);
        });
        code.add(unreported, waited_ns);
        code.leave_if(unreported.below(self.interval_ns(overdue_ns)), skip);
        let weight_ns = code.keep(unreported);
        code.set(unreported, 0);
        self.spend_for(code, is_victim, NOTES, skip);
        code.block(|code, spent| {
            self.spend_for(code, is_victim, STACKS, spent);
            code.set(thread.readiness.owes_stack_since_ns, self.now - waited_ns);
        });
        [weight_ns, is_victim]
    }

    /// A new observation of a wait that ends now.
    fn observe_wait(
        &self,
        code: &mut Builder<'_>,
        message: u64,
        task: KernelStruct,
        waited_ns: Var,
        weight_ns: Var,
    ) -> Observation<Place> {
        let observation = self.observe(code, message, task);
        code.set(observation.since_ns, self.now - waited_ns);
        code.set(observation.weight_ns, weight_ns);
        observation
    }

    fn observe_wake_up(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        waited_ns: Var,
    ) {
        let span = thread.span;
        code.block(|code, skip| {
            // Most threads of a machine wake all the time. Only a long wait of theirs can matter.
            let state = code.member(task, "__state");
            let may_be_idle = state.has_any(TASK_INTERRUPTIBLE) & !self.is_overdue(span);
            code.leave_if(
                may_be_idle & waited_ns.below(self.plan.least_ns() / 3),
                skip,
            );
            let [weight_ns, is_victim] =
                self.weigh_wait(code, thread, span.unreported_blocked_ns, waited_ns, skip);

            let observation = self.observe_wait(code, message::WAKE_UP, task, waited_ns, weight_ns);
            self.describe_current_wait(code, observation.wait, thread, task);
            let waker = code.current_task();
            self.identify(code, observation.other, waker);
            code.block(|code, spent| {
                code.leave_if(
                    is_victim.is_zero() | observation.other.host_tid.is_zero(),
                    spent,
                );
                code.leave_if(waited_ns.below(span.threshold_ns >> 2), spent);
                self.spend(code, Budget::OtherStack, spent);
                self.write_with_stack(code, observation);
                code.leave(skip);
            });
            self.write(code, Output::KernelStack, observation);
        });
    }

    /// A victim's wait has ended, and nobody knows its waker.
    fn observe_unseen_wake_up(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        waited_ns: Var,
    ) {
        let span = thread.span;
        code.block(|code, skip| {
            code.leave_if(!self.is_overdue(span) | thread.wait.is_idle.is_set(), skip);
            let [weight_ns, _] =
                self.weigh_wait(code, thread, span.unreported_blocked_ns, waited_ns, skip);
            let observation = self.observe_wait(code, message::WAKE_UP, task, waited_ns, weight_ns);
            code.copy(observation.wait, thread.wait);
            self.write(code, Output::Plain, observation);
        });
    }

    /// Only a target's wait is described when it begins.
    pub fn describe_current_wait(
        &self,
        code: &mut Builder<'_>,
        wait: super::state::Wait<Place>,
        thread: Thread<Place>,
        task: KernelStruct,
    ) {
        code.branch(
            thread.is_target.is_set() & thread.wait.is_idle.is_zero(),
            |code| code.copy(wait, thread.wait),
            |code| {
                let registers = UserRegisters::of(code, task);
                let syscall = code.keep(registers.syscall());
                describe_wait(code, self.plan.interpreters, wait, task, registers, syscall);
            },
        );
    }

    fn observe_switch_in(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        waited_ns: Var,
        switch: Switch,
    ) {
        let span = thread.span;
        let throttled_ns = self.account_throttling(code, thread, task, waited_ns);
        code.block(|code, skip| {
            let [weight_ns, _] =
                self.weigh_wait(code, thread, span.unreported_ready_ns, waited_ns, skip);
            let observation =
                self.observe_wait(code, message::SWITCH_IN, task, waited_ns, weight_ns);
            code.set(observation.throttled_ns, throttled_ns);
            end_stay(code, thread, self.cpu_index, self.now);
            code.copy(observation.longest_stay, thread.readiness.longest_stay);
            code.set(observation.other_since_ns, self.now);
            if switch == Switch::Traced {
                let previous = code.task_argument(1);
                self.identify(code, observation.other, previous);
                code.set(observation.other_since_ns, self.cpu.switched_ns);
            }
            self.write(code, Output::Plain, observation);
        });
    }
}
