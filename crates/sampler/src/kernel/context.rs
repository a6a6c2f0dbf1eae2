//! Reads the tick's context out of the running kernel's structs.

use ebpf::btf::{self, Btf};
use ebpf::{Builder, Helper, Host, Int, KernelStruct, Test, Value};
use session::bpf::{kernel_release, need_resched_bit};

use super::state::CpuState;
use crate::Context;

/// `task_struct.flags`: the task is running a virtual machine's code.
const PF_VCPU: i32 = 1;

/// Where `struct pt_regs` keeps the instruction pointer and the privilege level, and the level's
/// bits. They are part of the ABI.
struct Registers {
    ip: i32,
    level: i32,
    level_mask: i32,
    user_level_is_zero: bool,
}

const REGISTERS: Option<Registers> = if cfg!(target_arch = "x86_64") {
    Some(Registers {
        ip: 128,
        level: 136,
        level_mask: 3,
        user_level_is_zero: false,
    })
} else if cfg!(target_arch = "aarch64") {
    Some(Registers {
        ip: 256,
        level: 264,
        level_mask: 0xf,
        user_level_is_zero: true,
    })
} else {
    None
};

/// The timer's own `struct perf_event`.
pub fn timer(code: &mut Builder<'_>) -> KernelStruct {
    let data = KernelStruct::probed(code.context(), "bpf_perf_event_data_kern");
    code.pointee(data, "event", "perf_event")
}

pub fn is_idle(code: &mut Builder<'_>) -> Test {
    code.call(Helper::GetCurrentPidTgid, []).is_zero()
}

/// Why this kernel cannot tell `context`, if it cannot.
pub fn why_unavailable(btf: &Btf, context: Context) -> Option<String> {
    let mut code = Builder::with_btf(Host::Simulation, btf);
    let unbuilt = |code: Builder<'_>| Some(code.finish().err()?.to_string());
    let refusal = value(&mut code, context).err().map(String::from);
    refusal.or_else(|| unbuilt(code))
}

/// Fills in one variable of the tick. It must be available.
pub fn read(code: &mut Builder<'_>, state: CpuState, context: Context) {
    // These two are filled in at every tick.
    if matches!(context, Context::Period | Context::Cpu) {
        return;
    }
    code.comment(context.name());
    let slot = state.slot(context);
    if context == Context::Comm {
        code.call(Helper::GetCurrentComm, [slot.address(), 16.into()]);
    } else if let Ok(Some(value)) = value(code, context) {
        code.set(slot, value);
    }
}

/// There is none for the variables that need nothing from the kernel's structs.
fn value(code: &mut Builder<'_>, context: Context) -> Result<Option<Int>, &'static str> {
    Ok(Some(match context {
        Context::Period | Context::Cpu | Context::Comm => return Ok(None),
        Context::Pid => task_id(code, "group_leader.thread_pid"),
        Context::Tid => task_id(code, "thread_pid"),
        Context::Idle => is_idle(code).into(),
        Context::InKernel => {
            let registers = REGISTERS.ok_or("this architecture's registers are not known")?;
            let level = code.context().at(registers.level) & registers.level_mask;
            match registers.user_level_is_zero {
                true => level.is_set().into(),
                false => level.is_zero().into(),
            }
        }
        Context::InGuest if kernel_release() < (5, 10) => return Err("it needs Linux 5.10"),
        Context::InGuest => of_task(code, "flags").has_any(PF_VCPU).into(),
        Context::NrRunning => runnable_tasks(code)?,
        Context::NeedResched => {
            let bit =
                need_resched_bit().ok_or("this kernel's TIF_NEED_RESCHED bit is not known")?;
            of_task(code, "thread_info.flags").has_any(1 << bit).into()
        }
        // A deadline task's priority is -1.
        Context::Policy | Context::Prio => of_task(code, context.name()).sign_extended(),
    }))
}

/// Notes the interrupted task, for [`has_only_waited`] at the next tick.
pub fn note_task(code: &mut Builder<'_>, state: CpuState) {
    let task = code.current_task();
    code.set(state.previous.task, task.address);
    let departures = departures(code, task);
    code.set(state.previous.departures, departures);
    let tid = task_id(code, "thread_pid");
    code.set(state.previous.tid, tid);
}

/// Whether the task of the last tick has been on this CPU's run queue ever since.
pub fn has_only_waited(code: &mut Builder<'_>, state: CpuState) -> Test {
    let task = KernelStruct::probed(code.keep(state.previous.task), "task_struct");
    task.address.is_set() & departures(code, task).equals(state.previous.departures)
}

/// It holds the task's id too, since another task may have the memory of one that has exited.
fn departures(code: &mut Builder<'_>, task: KernelStruct) -> ebpf::Var {
    let id = code.member(task, "pid");
    let sleeps = code.member(task, "nvcsw");
    let moves = code.member(task, "se.nr_migrations");
    code.keep((id << 32) + sleeps + moves)
}

fn of_task(code: &mut Builder<'_>, path: &str) -> ebpf::Var {
    let task = code.current_task();
    code.member(task, path)
}

/// From Linux 6.12, a task that has overrun its share stays in `rq.nr_running` while it sleeps.
fn runnable_tasks(code: &mut Builder<'_>) -> Result<Int, &'static str> {
    if !code.has_member("task_struct", "se.cfs_rq.rq") {
        return Err("the kernel was built without CONFIG_FAIR_GROUP_SCHED");
    }
    let queue = KernelStruct::probed(of_task(code, "se.cfs_rq.rq"), "rq");
    let queued = code.member(queue, "nr_running");
    let asleep = if code.has_member("cfs_rq", "h_nr_delayed") {
        code.member(queue, "cfs.h_nr_delayed").into()
    } else if code.has_member("cfs_rq", "h_nr_runnable") {
        code.member(queue, "cfs.h_nr_queued") - code.member(queue, "cfs.h_nr_runnable")
    } else if code.has_member("sched_entity", "sched_delayed") {
        return Err("this kernel counts sleeping tasks as runnable; later updates of 6.12 do not");
    } else {
        return Ok(queued.into());
    };
    Ok(code.keep(queued - asleep).signed_max(0))
}

/// The task's number in the pid namespace of the timer's owner.
fn task_id(code: &mut Builder<'_>, path: &str) -> Int {
    let pid = KernelStruct::probed(of_task(code, path), "pid");
    let timer = timer(code);
    let namespace = code.pointee(timer, "ns", "pid_namespace");
    code.pid_number(pid, namespace).into()
}

/// Notes how much time KVM has taken since the last tick. Other hypervisors go unnoticed.
pub fn read_steal(code: &mut Builder<'_>, state: CpuState) {
    let from_run_queue = |btf: &Btf| -> Result<i64, btf::Error> {
        btf.member("task_struct", "se.cfs_rq.rq")?;
        let steal = btf.member("kvm_steal_time", "steal")?.offset;
        let steal = i64::from(btf.per_cpu_variable("steal_time")?.offset + steal);
        Ok(steal - i64::from(btf.per_cpu_variable("runqueues")?.offset))
    };
    let Some(distance) = code.ask(|btf| Ok(from_run_queue(btf).ok())) else {
        return;
    };
    code.comment("stolen time");
    let run_queue = of_task(code, "se.cfs_rq.rq");
    let total_ns = code.read_kernel(run_queue + distance, 8);
    let before_ns = state.previous.steal_ns;
    let steal = before_ns.is_set().select(total_ns - before_ns + 1, 0);
    code.set(state.tick.steal, steal);
    code.set(before_ns, total_ns);
}

/// Copies the code before the interrupted instruction. A user address reads as zeros.
pub fn read_preceding_code(code: &mut Builder<'_>, state: CpuState) {
    if let Some(registers) = REGISTERS {
        code.comment("the code that was interrupted");
        code.copy_from_kernel(state.tick.code, code.context().at(registers.ip) - 16);
    }
}
