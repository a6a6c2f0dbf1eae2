//! Which threads are targets, from their births to their deaths.

use ebpf::{Block, Builder, KernelStruct, PF_EXITING, PF_NO_USER_CODE, Place, Value};

use super::hook::{Hook, Plan, Targets};
use super::state::{Thread, activity};

impl Hook<'_> {
    /// Gives `task` a blank state in place of any other. If there is no room, it leaves `failed`.
    pub fn create_thread(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        failed: Block,
    ) -> Thread<Place> {
        let maps = self.plan.maps;
        let host_tid = code.member(task, "pid");
        let blank = maps.blank_thread.first(code);
        let status = maps.threads.insert(code, host_tid, blank);
        code.add(self.cpu.counts.unobserved, status.is_set());
        let thread = maps.threads.get(code, host_tid, failed);
        code.set(thread.since_ns, self.now);
        code.set(thread.habits.observed_since_ns, self.now);
        if self.plan.targets == Targets::All {
            self.target_if_eligible(code, thread, task);
        }
        thread
    }

    /// The kernel's threads, our own and those that we cannot name are never victims.
    pub fn target_if_eligible(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
    ) {
        let flags = code.member(task, "flags");
        let host_pid = code.member(task, "tgid");
        let tid = self.number_of(code, task, "thread_pid");
        let globals = self.globals(code);
        // They have no turns, but a named span may well lie in one of them.
        let excluded = if self.plan.has_named_spans {
            0
        } else {
            PF_NO_USER_CODE
        };
        let has_user_code = !flags.has_any(excluded | PF_EXITING);
        code.set(
            thread.is_target,
            has_user_code & host_pid.differs(globals.host_pid) & tid.is_set(),
        );
    }

    /// With a cgroup as the target, notices that `task` has joined or left it.
    pub fn check_cgroup(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let Targets::Cgroup { is_v2 } = self.plan.targets else {
            return;
        };
        let globals = self.globals(code);
        let cgroups = code.member(task, "cgroups");
        let has_changed = thread.checked_cgroups.differs(cgroups)
            | thread.checked_target_id.differs(globals.target_cgroup_id);
        code.when(has_changed, |code| {
            code.set(thread.checked_cgroups, cgroups);
            code.set(thread.checked_target_id, globals.target_cgroup_id);
            code.set(thread.is_target, 0);
            let is_member = code.is_in_cgroup(task, globals.target_cgroup_id, is_v2);
            code.when(is_member, |code| {
                self.target_if_eligible(code, thread, task)
            });
            code.when(thread.is_target.is_zero(), |code| {
                self.abandon_turn(code, thread)
            });
        });
    }
}

/// Runs once, in our own thread, to note our pid namespace and our pid.
pub fn introduce(code: &mut Builder<'_>, plan: Plan<'_>) {
    let globals = plan.maps.globals.first(code);
    let task = code.current_task();
    let host_pid = code.member(task, "tgid");
    code.set(globals.host_pid, host_pid);
    let namespace = code.current_pid_namespace();
    code.set(globals.pid_namespace, namespace.address);
    let level = code.member(namespace, "level");
    code.set(globals.is_on_host, level.is_zero());
}

/// At `sched_process_fork`.
pub fn fork(code: &mut Builder<'_>, plan: Plan<'_>) {
    let hook = Hook::begin(code, plan);
    let parent = code.task_argument(0);
    let child = code.task_argument(1);
    code.block(|code, done| {
        let thread = hook.create_thread(code, child, done);
        code.set(thread.habits.is_newborn, 1);
        hook.become_ready(code, thread, child);
        hook.check_cgroup(code, thread, child);
        if plan.targets == (Targets::Tasks { inherit: true }) {
            let parent = plan.thread(code, parent, done);
            code.when(parent.is_target.is_set(), |code| {
                hook.target_if_eligible(code, thread, child)
            });
        }
    });
}

/// At `sched_process_exec`: a new program has no habits, and a thread may have taken its leader's id.
pub fn exec(code: &mut Builder<'_>, plan: Plan<'_>) {
    let hook = Hook::begin(code, plan);
    let task = code.task_argument(0);
    let old_tid = code.keep(code.argument(1) & u32::MAX);
    code.block(|code, done| {
        let old = plan.maps.threads.get(code, old_tid, done);
        hook.abandon_turn(code, old);
        let was_target = code.keep(old.is_target);
        plan.maps.threads.remove(code, old_tid);
        let thread = hook.create_thread(code, task, done);
        code.set(thread.habits.is_newborn, 1);
        code.set(thread.is_target, thread.is_target | was_target);
    });
}

/// At `sched_process_exit`. The time that the kernel then takes to free a process is no stall.
pub fn exit(code: &mut Builder<'_>, plan: Plan<'_>) {
    let hook = Hook::begin(code, plan);
    let task = code.task_argument(0);
    code.block(|code, done| {
        let thread = plan.thread(code, task, done);
        code.leave_if(thread.activity.differs(activity::RUNNING), done);
        hook.account(code, thread, thread.span.parts.running);
        // A last turn is unlike the others, so it is not compared with the usual one.
        if plan.than_ns.is_some() && !plan.has_named_spans {
            return hook.end_span(code, thread, task);
        }
        code.when(thread.span.is_announced.is_set(), |code| {
            hook.end_span(code, thread, task)
        });
    });
    code.block(|code, done| {
        let thread = plan.thread(code, task, done);
        hook.abandon_turn(code, thread);
        code.set(thread.is_target, 0);
    });
}
