//! The programs that time waits. They run at every switch, so their usual paths are short.

use ebpf::{Builder, KernelStruct, Place, Test, Value, Var};

use super::state::{Cpu, Globals, Output, Thread, due, message};
use super::{ProgramPlan, batches, targets};

/// At `sched_switch`.
pub fn switch(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let globals = plan.maps.globals.first(code);
    code.exit_if(globals.since_ns.is_zero());
    let cpu_index = code.cpu();
    let cpu = plan.maps.cpus.get(code, cpu_index);
    let now = code.now_ns();
    code.when(cpu.due.is_set(), |code| {
        code.comment("the kernel skips a kprobe's program while it runs another");
        write_what_is_due(code, plan, cpu, Output::Plain);
    });
    code.block(|code, done| {
        let task = code.task_argument(1);
        let thread = plan.maps.threads.get(code, task.address, done);
        let state = code.member(task, "__state");
        let is_preempted = code.argument(0).is_set() | state.is_zero();
        code.set(thread.left_ns, now);
        code.set(thread.ready_ns, is_preempted.select(now, 0));
        code.set(thread.cpu, cpu_index);
        targets::check_cgroup(code, plan, thread, task);
    });
    let next = code.task_argument(2);
    switch_in(code, plan, cpu, next, now);
}

fn switch_in(
    code: &mut Builder<'_>,
    plan: ProgramPlan<'_>,
    cpu: Cpu<Place>,
    task: KernelStruct,
    now: Var,
) {
    code.set(cpu.switched_to, task.address);
    code.block(|code, done| {
        let thread = plan.maps.threads.get(code, task.address, done);
        let globals = plan.maps.globals.first(code);
        let report = cpu.report;
        // Without a switch or a wake-up since the start, it has been ready all along.
        let was_ready = thread.left_ns.below(globals.since_ns);
        let lengths = [report.length_ns, report.run_queue_ns];
        measure_wait(code, globals, thread, now, was_ready, lengths);
        code.set(thread.resumed_ns, now);
        code.set(report.is_newborn, thread.is_newborn);
        code.set(thread.is_newborn, 0);
        code.leave_if(report.length_ns.is_zero(), done);
        code.set(report.header.thread, thread.header.thread);
        code.set(report.header.late_ns, lateness(globals, now));
        code.set(report.cpu, thread.cpu);
        batches::add_wait(code, plan.threshold_ns, thread, cpu, now);
    });
}

/// At `sched_wakeup`, which comes only once the thread has left its CPU, or if it never does.
pub fn wake_up(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let globals = plan.maps.globals.first(code);
    code.exit_if(globals.since_ns.is_zero());
    code.block(|code, done| {
        let task = code.task_argument(0);
        let thread = plan.maps.threads.get(code, task.address, done);
        code.leave_if(thread.ready_ns.at_least(globals.since_ns), done);
        let now = code.now_ns();
        code.set(thread.ready_ns, now);
    });
}

/// At `sched_exit_tp`, which also fires if the scheduler has kept the thread on its CPU.
pub fn leave_scheduler(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let has_switched = code.argument(0).is_set();
    code.when(has_switched, |code| resume(code, plan));
}

/// In a thread that has just been switched to. Its stack is still the one that it waited in.
pub fn resume(code: &mut Builder<'_>, plan: ProgramPlan<'_>) {
    let cpu_index = code.cpu();
    let cpu = plan.maps.cpus.get(code, cpu_index);
    let globals = plan.maps.globals.first(code);
    let task = code.current_task();
    code.when(
        globals.since_ns.is_set() & task.address.differs(cpu.switched_to),
        |code| {
            code.comment("some kernels leave a switch untraced now and then");
            let now = code.now_ns();
            switch_in(code, plan, cpu, task, now);
        },
    );
    code.exit_if(cpu.due.is_zero());
    write_what_is_due(code, plan, cpu, Output::WithStack);
}

/// Sets the length of the thread's wait up to `now`, and the part of it in a run queue. Only the
/// time of sampling counts. `was_ready` decides if neither a wake-up nor a preemption was seen.
pub fn measure_wait(
    code: &mut Builder<'_>,
    globals: Globals<Place>,
    thread: Thread<Place>,
    now: Var,
    was_ready: Test,
    [length_ns, run_queue_ns]: [Place; 2],
) {
    code.set(length_ns, 0);
    let since_ns = code.keep(globals.since_ns);
    let start_ns = code.keep(thread.left_ns.signed_max(since_ns));
    let end_ns = code.keep(now.signed_min(globals.until_ns));
    // If it has run since, its switch out was not traced, and nobody knows when the wait began.
    let is_known = since_ns.is_set() & thread.resumed_ns.at_most(start_ns);
    code.when(
        thread.is_target.is_set() & is_known & start_ns.below(end_ns),
        |code| {
            code.set(length_ns, end_ns - start_ns);
            let is_seen = thread.ready_ns.at_least(start_ns);
            let ready_ns =
                code.keep(is_seen.select(thread.ready_ns, was_ready.select(start_ns, end_ns)));
            code.set(run_queue_ns, (end_ns - ready_ns).signed_max(0));
        },
    );
}

/// Writes the current thread's batches, if it has any, and empties them.
pub fn end_batches(code: &mut Builder<'_>, plan: ProgramPlan<'_>, thread: Thread<Place>) {
    code.when(thread.batched_since_ns.is_set(), |code| {
        let globals = plan.maps.globals.first(code);
        let now = code.now_ns();
        code.set(thread.header.message, message::ALL_BATCHES);
        code.set(thread.header.late_ns, lateness(globals, now));
        let index = output_index(code, Output::Plain);
        plan.maps.outputs.output(code, index, thread);
        empty_batches(code, thread);
    });
}

pub fn empty_batches(code: &mut Builder<'_>, thread: Thread<Place>) {
    code.clear(thread.batches);
    code.set(thread.batched_since_ns, 0);
}

fn write_what_is_due(code: &mut Builder<'_>, plan: ProgramPlan<'_>, cpu: Cpu<Place>, best: Output) {
    let outputs = &plan.maps.outputs;
    let report = cpu.report;
    code.block(|code, done| {
        // A record bears the current thread's id, which an untraced switch would make another's.
        let task = code.current_task();
        code.leave_if(task.address.differs(report.header.thread), done);
        code.block(|code, written| {
            if let Output::WithStack = best {
                code.when(cpu.due.has_any(due::REPORT_WITH_STACK), |code| {
                    let index = output_index(code, Output::WithStack);
                    let status = match plan.interpreters {
                        Some(it) => it.output(code, outputs, index, report),
                        None => outputs.output(code, index, report),
                    };
                    code.leave_if(status.is_zero(), written);
                });
            }
            // A ring without room for a stack may still have room for the time.
            code.leave_if(
                !cpu.due.has_any(due::REPORT_WITH_STACK | due::REPORT),
                written,
            );
            let index = output_index(code, Output::Plain);
            outputs.output(code, index, report);
        });
        code.leave_if(!cpu.due.has_any(due::ALL_BATCHES), done);
        let thread = plan.maps.threads.get(code, report.header.thread, done);
        end_batches(code, plan, thread);
    });
    code.set(cpu.due, 0);
}

fn output_index(code: &mut Builder<'_>, output: Output) -> Var {
    let cpu_index = code.cpu();
    code.keep(cpu_index * Output::COUNT + output as usize)
}

fn lateness(globals: Globals<Place>, now: Var) -> ebpf::Int {
    (now - globals.until_ns).signed_max(0)
}
