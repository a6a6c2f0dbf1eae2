//! The programs that walk over all tasks, to find the targets and the stalls that do not end.

use ebpf::{Block, Builder, KernelStruct, Place, UserRegisters, Value};

use super::hook::{Hook, Plan, Targets};
use super::quota::throttled_ns;
use super::scheduler::end_stay;
use super::state::{Identity, Surveyed, Thread, activity, message};
use crate::ANNOUNCE_AFTER;

/// In place of one thread's id: those whose spans are due to be announced, or those whose spans were.
pub const DUE: u32 = 0;
pub const ANNOUNCED: u32 = u32::MAX;

fn each_task(code: &mut Builder<'_>, body: impl FnOnce(&mut Builder<'_>, KernelStruct, Block)) {
    let task = code.iterated_task();
    code.block(|code, skip| body(code, task, skip));
}

/// Marks the targets, and looks at the waits that they are in already.
pub fn enlist(code: &mut Builder<'_>, plan: Plan<'_>) {
    each_task(code, |code, task, skip| {
        let hook = Hook::begin(code, plan);
        if let Targets::Tasks { .. } = plan.targets {
            let tid = hook.number_of(code, task, "thread_pid");
            plan.maps.wanted.get(code, tid, skip);
            plan.maps.wanted.remove(code, tid);
        }
        let exit_state = code.member(task, "exit_state");
        code.leave_if(exit_state.is_set(), skip);
        code.block(|code, known| {
            code.block(|code, missing| {
                plan.thread(code, task, missing);
                code.leave(known);
            });
            let thread = hook.create_thread(code, task, skip);
            let state = code.member(task, "__state");
            let on_cpu = code.member(task, "on_cpu");
            code.when(on_cpu.is_zero(), |code| {
                hook.become_ready(code, thread, task)
            });
            code.when(on_cpu.is_zero() & state.is_set(), |code| {
                code.set(thread.activity, activity::BLOCKED)
            });
        });
        let thread = plan.thread(code, task, skip);
        match plan.targets {
            Targets::Cgroup { .. } => hook.check_cgroup(code, thread, task),
            _ => hook.target_if_eligible(code, thread, task),
        }
        let is_unseen = thread.wait.is_idle.is_zero() & thread.span.start_ns.is_zero();
        code.when(
            thread.is_target.is_set() & thread.activity.equals(activity::BLOCKED) & is_unseen,
            |code| {
                hook.block(code, thread, task);
                code.set(thread.span.began_earlier, 1);
            },
        );
    });
}

/// Describes the threads that user space has asked for.
pub fn survey(code: &mut Builder<'_>, plan: Plan<'_>) {
    each_task(code, |code, task, skip| {
        let hook = Hook::begin(code, plan);
        let globals = hook.globals(code);
        let surveyed = plan.maps.surveyed.first(code);
        code.when(!globals.surveyed_tid.is_one_of([DUE, ANNOUNCED]), |code| {
            let tid = hook.number_of(code, task, "thread_pid");
            code.leave_if(tid.differs(globals.surveyed_tid), skip);
            code.block(|code, known| {
                code.block(|code, missing| {
                    plan.thread(code, task, missing);
                    code.leave(known);
                });
                // It has not left a CPU since we started.
                let thread = hook.create_thread(code, task, skip);
                let state = code.member(task, "__state");
                code.set(
                    thread.activity,
                    state.is_set().select(activity::BLOCKED, activity::RUNNING),
                );
            });
        });
        let thread = plan.thread(code, task, skip);
        let span = thread.span;
        code.leave_if(
            globals.surveyed_tid.equals(ANNOUNCED) & span.is_announced.is_zero(),
            skip,
        );
        code.when(globals.surveyed_tid.equals(DUE), |code| {
            code.leave_if(span.start_ns.is_zero() | span.is_announced.is_set(), skip);
            let due_ns = code.keep(
                span.start_ns
                    + span
                        .threshold_ns
                        .signed_max(ANNOUNCE_AFTER.as_nanos() as u64),
            );
            code.when(due_ns.above(hook.now), |code| {
                // Younger spans are found through their deadlines.
                let is_old =
                    (hook.now - span.start_ns).signed_above(ANNOUNCE_AFTER.as_nanos() as u64 / 2);
                code.when(
                    is_old & due_ns.below(globals.next_announcement_ns),
                    |code| {
                        code.set(globals.next_announcement_ns, due_ns);
                    },
                );
                code.leave(skip);
            });
        });
        hook.describe_thread(code, surveyed, thread, task);
        let status = code.write_for_iterator(surveyed);
        // A task that did not fit into this read comes again.
        code.when(
            status.is_zero() & globals.surveyed_tid.equals(DUE),
            |code| code.set(span.is_announced, 1),
        );
    });
}

impl Hook<'_> {
    fn describe_thread(
        &self,
        code: &mut Builder<'_>,
        surveyed: Surveyed<Place>,
        thread: Thread<Place>,
        task: KernelStruct,
    ) {
        let Surveyed { long, state, .. } = surveyed;
        code.clear(surveyed);
        self.describe_span(code, long, thread, task);
        self.describe(code, state, task);
        let cpu = code.member(task, "thread_info.cpu");
        let elapsed_ns = code.keep((self.now - thread.since_ns).signed_max(0));
        code.add(long.end_ns, elapsed_ns);
        code.set(long.cpu, cpu);
        code.set(state.cpu, cpu);
        code.set(state.since_ns, self.now - elapsed_ns);
        code.set(state.weight_ns, elapsed_ns);
        let parts = long.span.parts;
        code.when(thread.activity.equals(activity::RUNNING), |code| {
            code.set(state.message, message::SAMPLE);
            code.add(parts.running, elapsed_ns);
        });
        code.when(thread.activity.equals(activity::READY), |code| {
            code.set(state.message, message::SWITCH_IN);
            let throttled_ns = throttled_ns(code, thread, task, elapsed_ns);
            code.set(state.throttled_ns, throttled_ns);
            code.add(parts.throttled, throttled_ns);
            code.add(parts.run_queue, elapsed_ns - throttled_ns);
            end_stay(code, thread, cpu, self.now);
            code.copy(state.longest_stay, thread.readiness.longest_stay);
        });
        code.when(thread.activity.equals(activity::BLOCKED), |code| {
            code.set(state.message, message::WAKE_UP);
            code.add(parts.blocked, elapsed_ns);
            self.describe_current_wait(code, state.wait, thread, task);
            self.identify_mmap_writer(code, state.other, task);
            self.identify_lock_owner(code, surveyed.owner, task);
        });
        let registers = UserRegisters::of(code, task);
        code.copy(surveyed.registers, registers.for_unwinding());
        code.copy_kernel_stack(surveyed.kernel_stack, task);
    }

    /// Some kernels note which of their locks a task waits for.
    fn identify_lock_owner(
        &self,
        code: &mut Builder<'_>,
        owner: Identity<Place>,
        task: KernelStruct,
    ) {
        const FLAGS: u64 = 7;
        for path in ["pi_blocked_on.lock.owner", "blocked_on.owner"] {
            if code.has_member("task_struct", path) {
                let word = code.member(task.untyped(), path);
                code.when(word.above(FLAGS), |code| {
                    let holder = KernelStruct::probed(code.keep(word & !FLAGS), "task_struct");
                    self.identify(code, owner, holder);
                });
            }
        }
    }
}
