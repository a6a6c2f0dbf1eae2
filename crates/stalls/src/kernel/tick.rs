//! Samples what runs while a span is overdue.
//!
//! It rides on the timer interrupts that the kernel takes anyway, above all the scheduler's tick.
//! So it adds no interrupt, and an idle CPU stays asleep.

use ebpf::{Builder, KernelStruct, Place, Value};

use super::deadlines::NOTHING_OVERDUE;
use super::hook::{Budget, Hook, MS, Plan};
use super::state::{Identity, message};

/// The scheduler's tick comes at least this often on a busy CPU.
const LONGEST_TICK_NS: u64 = 10 * MS;

/// At `hrtimer_expire_entry`.
pub fn tick(code: &mut Builder<'_>, plan: Plan<'_>) {
    let hook = Hook::begin(code, plan);
    let cpu = hook.cpu;
    code.exit_if((hook.now - cpu.ticked_ns).below(plan.step_ns() * 3 / 4));
    code.set(cpu.ticked_ns, hook.now);
    code.block(|code, done| {
        let task = code.current_task_typed();
        let host_tid = code.member(task, "pid");
        code.leave_if(host_tid.is_zero(), done);
        let overdue_ns = hook.least_overdue_ns(code);
        let is_victim = code.keep(0);
        code.block(|code, other| {
            let thread = plan.maps.threads.get(code, host_tid, other);
            hook.make_sure_it_runs(code, thread);
            code.leave_if(thread.is_target.is_zero(), other);
            if !plan.has_named_spans {
                hook.ask_for_syscalls(code, thread);
            }
            code.leave_if(!hook.is_overdue(thread.span), other);
            code.set(is_victim, 1);
            code.set(
                overdue_ns,
                overdue_ns.signed_min(hook.now - thread.span.deadline_ns),
            );
            hook.ensure_slot(code, thread.span);
        });
        let is_suspect = hook.shares_a_throttled_quota(code, task);
        code.when(is_suspect, |code| code.set(overdue_ns, 0));
        code.leave_if(overdue_ns.at_least(NOTHING_OVERDUE), done);

        let interval_ns = code.keep(hook.interval_ns(overdue_ns) * 3 / 4);
        let unsampled_ns = code.keep(hook.now - cpu.sampled_ns);
        code.leave_if(unsampled_ns.below(interval_ns), done);
        hook.spend_for(
            code,
            is_victim,
            [Budget::VictimStack, Budget::OtherStack],
            done,
        );
        code.set(cpu.sampled_ns, hook.now);
        let observation = hook.observe(code, message::SAMPLE, task);
        let is_first = unsampled_ns.above(interval_ns + LONGEST_TICK_NS);
        code.set(
            observation.weight_ns,
            is_first.select(interval_ns, unsampled_ns),
        );
        code.set(observation.since_ns, cpu.switched_ns);
        hook.identify_mmap_writer(code, observation.other, task);
        hook.write_with_stack(code, observation);
    });
}

impl Hook<'_> {
    /// Names the task that holds the `mmap_lock` of `task`'s process for writing, if one does.
    pub fn identify_mmap_writer(
        &self,
        code: &mut Builder<'_>,
        writer: Identity<Place>,
        task: KernelStruct,
    ) {
        const READER_OWNED: u64 = 1;
        const FLAGS: u64 = 7;
        // A real-time kernel has another kind of lock.
        if !code.has_member("task_struct", "mm.mmap_lock.owner") {
            return;
        }
        let owner = code.member(task.untyped(), "mm.mmap_lock.owner");
        code.when(owner.above(FLAGS) & !owner.has_any(READER_OWNED), |code| {
            let owner = KernelStruct::probed(code.keep(owner & !FLAGS), "task_struct");
            self.identify(code, writer, owner);
        });
    }
}
