//! The programs that follow the target's threads, from their births to their deaths.

use ebpf::{
    Block, Builder, KernelStruct, PF_EXITING, PF_NO_USER_CODE, Place, THREAD_POINTER,
    UserRegisters, Value, Var,
};

use super::scheduler::{empty_batches, end_batches, measure_wait};
use super::state::Thread;
use super::{ProgramPlan, Targets};

/// An iterator that gives a state to the threads that exist already.
pub fn enlist(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let task = code.iterated_task();
    let globals = plan.maps.globals.first(code);
    code.when(globals.pid_namespace.is_zero(), |code| {
        let namespace = code.current_pid_namespace();
        code.set(globals.pid_namespace, namespace.address);
    });
    let flags = code.member(task, "flags");
    code.exit_if(flags.has_any(PF_EXITING));
    code.block(|code, missing| {
        plan.maps.threads.get(code, task.address, missing);
        code.exit(0);
    });
    code.block(|code, done| {
        if let Targets::Tasks { .. } = plan.targets {
            let tid = number_of(code, plan, task, "thread_pid");
            plan.maps.wanted.get(code, tid, done);
        }
        let thread = create_thread(code, plan, task, done);
        if plan.starts_at_exec {
            code.set(thread.is_target, 0);
            code.set(thread.awaits_exec, 1);
        }
    });
}

/// At `task_newtask`, which unlike `sched_process_fork` also comes for io_uring's threads. The child
/// waits for a CPU from now on.
pub fn fork(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let child = code.task_argument(0);
    code.block(|code, other| {
        match plan.targets {
            Targets::Tasks { inherit } => {
                code.leave_if((!inherit).into(), other);
                let parent = code.current_task();
                plan.maps.threads.get(code, parent.address, other);
            }
            _ => {
                let tid = number_of(code, plan, child, "thread_pid");
                code.leave_if(tid.is_zero(), other);
            }
        }
        let thread = create_thread(code, plan, child, other);
        let now = code.now_ns();
        code.set(thread.is_newborn, 1);
        code.set(thread.left_ns, now);
        code.set(thread.ready_ns, now);
        code.exit(0);
    });
    // A thread that died just as it was enlisted may have left its state at this address.
    plan.maps.threads.remove(code, child.address);
}

/// At `task_rename`. An exec passes here before the records that end its old name and mappings,
/// which the stacks of its batches need.
pub fn rename(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let current = code.current_task();
    let renamed = code.task_argument(0);
    code.block(|code, done| {
        let thread = plan.maps.threads.get(code, renamed.address, done);
        code.leave_if(current.address.differs(thread.header.thread), done);
        code.set(thread.is_target, thread.is_target | thread.awaits_exec);
        end_batches(code, plan, thread);
    });
}

/// At `sched_process_exit`, which comes before the record of the exit.
pub fn exit(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let task = code.task_argument(0);
    code.block(|code, done| {
        let thread = plan.maps.threads.get(code, task.address, done);
        end_batches(code, plan, thread);
        plan.maps.threads.remove(code, task.address);
    });
}

/// An iterator that hands over the waits and the batches that were open when sampling ended.
pub fn survey(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let task = code.iterated_task();
    code.block(|code, done| {
        // Before its times, which a thread that leaves its CPU sets first.
        let is_on_cpu = code.member(task, "on_cpu");
        let thread = plan.maps.threads.get(code, task.address, done);
        let globals = plan.maps.globals.first(code);
        let last = plan.maps.last_state.first(code);
        code.clear(last);
        code.when(is_on_cpu.is_zero(), |code| {
            let now = code.now_ns();
            let state = code.member(task, "__state");
            let lengths = [last.length_ns, last.run_queue_ns];
            measure_wait(code, globals, thread, now, state.is_zero(), lengths);
        });
        code.leave_if(
            last.length_ns.is_zero() & thread.batched_since_ns.is_zero(),
            done,
        );
        code.set(last.thread, thread.header.thread);
        code.set(last.cpu, thread.cpu);
        code.copy(last.batches, thread.batches);
        for (id, path) in [
            (last.tid, "thread_pid"),
            (last.pid, "group_leader.thread_pid"),
        ] {
            let number = number_of(code, plan, task, path);
            code.set(id, number);
        }
        if plan.call_graph.is_enabled() && plan.call_graph.kernel {
            code.copy_kernel_stack(last.kernel_stack, task);
        }
        if plan.call_graph.is_enabled() && plan.call_graph.user {
            let flags = code.member(task, "flags");
            code.when(
                last.length_ns.is_set() & !flags.has_any(PF_NO_USER_CODE),
                |code| {
                    let registers = UserRegisters::of(code, task);
                    code.copy(last.registers, registers.for_unwinding());
                    let pointer = code.member(task, THREAD_POINTER);
                    code.set(last.thread_pointer, pointer);
                },
            );
        }
        let status = code.write_for_iterator(last);
        code.when(status.is_zero(), |code| empty_batches(code, thread));
    });
}

/// With a cgroup as the target, notices that `task` has joined or left it.
pub fn check_cgroup(
    code: &mut Builder<'_>,
    plan: ProgramPlan<'_>,
    thread: Thread<Place>,
    task: KernelStruct,
) {
    let Targets::Cgroup { is_v2 } = plan.targets else {
        return;
    };
    let id = plan.maps.globals.first(code).cgroup_id;
    let cgroups = code.member(task, "cgroups");
    let has_changed =
        thread.checked_cgroups.differs(cgroups) | thread.checked_cgroup_id.differs(id);
    code.when(has_changed, |code| {
        code.set(thread.checked_cgroups, cgroups);
        code.set(thread.checked_cgroup_id, id);
        let is_member = code.is_in_cgroup(task, id, is_v2);
        code.set(thread.is_target, is_member);
    });
}

/// Gives `task` a new state. If there is no room, it leaves `failed`.
fn create_thread(
    code: &mut Builder<'_>,
    plan: ProgramPlan<'_>,
    task: KernelStruct,
    failed: Block,
) -> Thread<Place> {
    let maps = plan.maps;
    let blank = maps.blank_thread.first(code);
    let status = maps.threads.insert(code, task.address, blank);
    code.when(status.is_set(), |code| {
        let globals = maps.globals.first(code);
        code.atomic_add(globals.unfollowed, 1);
        code.leave(failed);
    });
    let thread = maps.threads.get(code, task.address, failed);
    code.set(thread.header.thread, task.address);
    code.set(thread.is_target, 1);
    let cpu = code.member(task.untyped(), "thread_info.cpu");
    code.set(thread.cpu, cpu);
    check_cgroup(code, plan, thread, task);
    thread
}

/// The number in our pid namespace of the `struct pid` at `path`.
fn number_of(code: &mut Builder<'_>, plan: ProgramPlan<'_>, task: KernelStruct, path: &str) -> Var {
    let namespace = plan.maps.globals.first(code).pid_namespace;
    code.task_number(task, path, namespace)
}
