//! Works out a tracepoint's `common_flags` and `common_preempt_count` in a program.
//!
//! They tell a wake-up by an interrupt from one by the task that was interrupted.

use ebpf::btf::{self, Btf};
use ebpf::{Builder, Int, KernelStruct, Test, Value, Var};

const IRQS_OFF: u32 = 0x01;
const NEED_RESCHED: u32 = 0x04;
const HARDIRQ: u32 = 0x08;
const SOFTIRQ: u32 = 0x10;
const PREEMPT_RESCHED: u32 = 0x20;
const BH_OFF: u32 = 0x80;

/// Parts of the kernel's preemption count.
const DEPTH_MASK: u32 = 0xff;
const SERVING_SOFTIRQ: u32 = 0x100;
const BH_DISABLE_MASK: u32 = 0xfe00;

/// The two bytes, for the `current` task. Interrupts are known to be off if `irqs_off` holds.
pub(super) fn read(code: &mut Builder<'_>, current: KernelStruct, irqs_off: Test) -> [Var; 2] {
    let (count, wants_resched) = preempt_count(code, current);
    if code.has_member("task_struct", "softirq_disable_cnt") {
        // A real-time kernel counts softirqs in the task.
        let softirqs = code.member(current, "softirq_disable_cnt");
        code.set(count, count | softirqs);
    }
    // Kernels that count how often interrupts are disabled keep that where hardirqs used to be.
    let has_disable_count = code.ask(|btf| {
        Ok(btf
            .per_cpu_variable("local_interrupt_disable_state")
            .is_ok())
    });
    let in_hardirq = count.has_any(0xf << if has_disable_count { 24 } else { 16 });
    let thread_flags = code.member(current, "thread_info.flags");
    let need_resched = session::bpf::need_resched_bit().map_or(0, |bit| 1 << bit);
    let flags = code.keep(0);
    for (flag, test) in [
        (IRQS_OFF, irqs_off | in_hardirq.clone()),
        (NEED_RESCHED, thread_flags.has_any(need_resched)),
        (HARDIRQ, in_hardirq),
        (SOFTIRQ, count.has_any(SERVING_SOFTIRQ)),
        (PREEMPT_RESCHED, wants_resched),
        (BH_OFF, count.has_any(BH_DISABLE_MASK)),
    ] {
        code.when(test, |code| code.set(flags, flags | flag));
    }
    let pinned = code.member(current, "migration_disabled");
    let digit = |depth: Int| depth.signed_min(15);
    [
        flags,
        code.keep(digit(count & DEPTH_MASK) | digit(pinned.into()) << 4),
    ]
}

/// The count, and whether its inverted `PREEMPT_NEED_RESCHED` bit is clear.
fn preempt_count(code: &mut Builder<'_>, current: KernelStruct) -> (Var, Test) {
    if code.has_member("thread_info", "preempt_count") {
        let count = code.member(current, "thread_info.preempt_count");
        return (count, (count >> 32).is_zero());
    }
    // Kallsyms may lack the variables' addresses, so one is found from the CPU's run queue.
    let (distance, bytes) = code.ask(|btf| {
        let (offset, bytes) = per_cpu_preempt_count(btf)?;
        let run_queue = btf.per_cpu_variable("runqueues")?.offset;
        Ok((i64::from(offset) - i64::from(run_queue), bytes))
    });
    let bytes = bytes.max(4);
    let run_queue = code.member(current, "se.cfs_rq.rq");
    let count = code.read_kernel(run_queue + distance, bytes);
    (count, (count >> (8 * bytes - 1)).is_zero())
}

/// Its offset and size on x86, where Linux 6.2 to 6.14 keep it in a struct.
fn per_cpu_preempt_count(btf: &Btf) -> Result<(u32, u32), btf::Error> {
    if let Ok(variable) = btf.per_cpu_variable("__preempt_count") {
        return Ok((variable.offset, variable.size));
    }
    let member = btf.member("pcpu_hot", "preempt_count")?;
    let holder = btf.per_cpu_variable("pcpu_hot")?;
    Ok((holder.offset + member.offset, member.size))
}
