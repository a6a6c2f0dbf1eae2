//! Reads the tick's context out of the running kernel's structs.

use condexpr::bpf::Register::*;
use condexpr::bpf::{Helper, Jump, Size};

use super::code::{ARGUMENT, Code, FIRST_SPILL, KEPT, SECOND_SPILL};
use super::state::{self, slot};
use crate::Context;
use crate::btf::{self, Btf, Member};
use crate::tick::word;

/// `task_struct.flags`: the task is running a virtual machine's code.
const PF_VCPU: i32 = 1;

/// Where `struct pt_regs` keeps the instruction pointer and the privilege level, and the level's
/// bits. They are part of the ABI.
struct Registers {
    ip: i16,
    level: i16,
    level_mask: i32,
    /// How the masked level compares with zero in the kernel.
    in_kernel: Jump,
}

const REGISTERS: Option<Registers> = if cfg!(target_arch = "x86_64") {
    Some(Registers {
        ip: 128,
        level: 136,
        level_mask: 3,
        in_kernel: Jump::Eq,
    })
} else if cfg!(target_arch = "aarch64") {
    Some(Registers {
        ip: 256,
        level: 264,
        level_mask: 0xf,
        in_kernel: Jump::Ne,
    })
} else {
    None
};

/// Emits the reads, from the kernel's BTF. An error says why something cannot be had here.
pub struct Reader {
    btf: Btf,
}

impl Reader {
    pub fn new() -> Result<Self, String> {
        Btf::kernel()
            .map(|btf| Self { btf })
            .map_err(|error| error.to_string())
    }

    fn find(&self, structure: &str, path: &str) -> Result<Member, String> {
        self.btf
            .member(structure, path)
            .map_err(|error| error.to_string())
    }

    /// `R0` = a member of the timer's own `struct perf_event`.
    pub fn timer(&self, code: &mut Code, path: &str) -> Result<(), String> {
        code.member(
            ARGUMENT,
            &self.find("bpf_perf_event_data_kern", &format!("event.{path}"))?,
        );
        Ok(())
    }

    /// `R0` = a member of the interrupted task.
    fn task(&self, code: &mut Code, path: &str) -> Result<(), String> {
        let member = self.find("task_struct", path)?;
        code.call(Helper::GetCurrentTask);
        code.member(R0, &member);
        Ok(())
    }

    pub fn why_unavailable(&self, context: Context) -> Option<String> {
        self.read(&mut Code::default(), context).err()
    }

    /// Fills in one slot of the tick. It overwrites [`KEPT`] and the spill slots.
    pub fn read(&self, code: &mut Code, context: Context) -> Result<(), String> {
        let slot = slot(context);
        match context {
            // These two are filled in at every tick.
            Context::Period | Context::Cpu => return Ok(()),
            _ => code.comment(context.name()),
        };
        match context {
            Context::Period | Context::Cpu => {}
            Context::Pid => self.task_id(code, "group_leader.thread_pid", slot)?,
            Context::Tid => self.task_id(code, "thread_pid", slot)?,
            Context::Idle => {
                code.call(Helper::GetCurrentPidTgid);
                code.put_whether(slot, R0, Jump::Eq, 0);
            }
            Context::InKernel => {
                let registers = REGISTERS.ok_or("this architecture's registers are not known")?;
                code.load(Size::U64, R0, ARGUMENT, registers.level)
                    .and(R0, registers.level_mask);
                code.put_whether(slot, R0, registers.in_kernel, 0);
            }
            Context::InGuest => {
                if release() < (5, 10) {
                    return Err("it needs Linux 5.10".into());
                }
                self.task(code, "flags")?;
                code.put_whether(slot, R0, Jump::AnyBits, PF_VCPU);
            }
            Context::NrRunning => {
                self.task(code, "se.cfs_rq.rq.nr_running")
                    .map_err(|_| "the kernel was built without CONFIG_FAIR_GROUP_SCHED")?;
                code.put(slot, R0);
            }
            Context::NeedResched => {
                let bit = need_resched_bit(release())
                    .ok_or("this kernel's TIF_NEED_RESCHED bit is not known")?;
                self.task(code, "thread_info.flags")?;
                code.put_whether(slot, R0, Jump::AnyBits, 1 << bit);
            }
            Context::Policy | Context::Prio => {
                self.task(code, context.name())?;
                // A deadline task's priority is -1.
                code.lsh(R0, 32).arsh(R0, 32);
                code.put(slot, R0);
            }
            Context::Comm => {
                code.address(R1, slot)
                    .mov(R2, 16)
                    .call(Helper::GetCurrentComm);
            }
        }
        Ok(())
    }

    /// The task's number in the pid namespace of the timer's owner, as `pid_nr_ns` finds it.
    ///
    /// `bpf_get_ns_current_pid_tgid` would miss the tasks of nested namespaces.
    fn task_id(&self, code: &mut Code, path: &str, slot: usize) -> Result<(), String> {
        let (our_level, its_level) = (
            self.find("pid_namespace", "level")?,
            self.find("pid", "level")?,
        );
        let numbers = self.find("pid", "numbers")?.offset as i32;
        let (number, namespace) = (self.find("upid", "nr")?, self.find("upid", "ns")?);
        let upid_size = (namespace.offset + namespace.size) as i32;
        let done = code.label();

        self.task(code, path)?;
        code.put(slot, 0).mov(KEPT, R0);
        self.timer(code, "ns")?;
        code.spill(FIRST_SPILL, R0)
            .member(R0, &our_level)
            .spill(SECOND_SPILL, R0);
        code.member(KEPT, &its_level)
            .fill(R1, SECOND_SPILL)
            .jump_if(R0, Jump::Lt, R1, done);
        code.mul(R1, upid_size).add(R1, numbers).add(KEPT, R1);
        code.member(KEPT, &namespace)
            .fill(R1, FIRST_SPILL)
            .jump_if(R0, Jump::Ne, R1, done);
        code.member(KEPT, &number).put(slot, R0).bind(done);
        Ok(())
    }

    /// Notes how much time KVM has taken since the last tick. Other hypervisors go unnoticed.
    pub fn steal(&self, code: &mut Code) {
        let places = || -> Result<_, btf::Error> {
            let per_cpu = |name| {
                self.btf
                    .per_cpu_variable(name)
                    .map(|variable| variable.offset as i32)
            };
            let steal = self.btf.member("kvm_steal_time", "steal")?.offset as i32;
            let from_run_queue = per_cpu("steal_time")? + steal - per_cpu("runqueues")?;
            Ok((
                self.btf.member("task_struct", "se.cfs_rq.rq")?,
                from_run_queue,
            ))
        };
        let Ok((run_queue, from_run_queue)) = places() else {
            return;
        };
        code.comment("stolen time").call(Helper::GetCurrentTask);
        code.member(R0, &run_queue).peek(R0, from_run_queue, 8);
        code.get(R2, state::PREVIOUS_STEAL_NS)
            .advance(state::PREVIOUS_STEAL_NS, R0)
            .add(R1, 1);
        code.put(state::TICK + word::STEAL, 0)
            .unless(R2, Jump::Eq, 0, |code| {
                code.put(state::TICK + word::STEAL, R1);
            });
    }

    /// Copies the code before the interrupted instruction. A user address reads as zeros.
    pub fn preceding_code(&self, code: &mut Code) {
        let Some(registers) = REGISTERS else { return };
        code.comment("the code that was interrupted")
            .load(Size::U64, R3, ARGUMENT, registers.ip)
            .sub(R3, 16);
        code.address(R1, state::TICK + word::CODE)
            .mov(R2, 16)
            .call(Helper::ProbeReadKernel);
    }
}

/// The running kernel's major and minor version.
fn release() -> (u32, u32) {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release
        .split(|letter: char| !letter.is_ascii_digit())
        .map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The flag is a macro, which BTF does not describe. Linux 6.18 began to move architectures to
/// common numbers, x86 first; a later arm64 kernel's configuration says whether it has followed.
fn need_resched_bit(release: (u32, u32)) -> Option<u32> {
    const COMMON: u32 = 4;
    let has_common_numbers = || {
        let path = format!(
            "/boot/config-{}",
            rustix::system::uname().release().to_string_lossy()
        );
        Some(
            std::fs::read_to_string(path)
                .ok()?
                .contains("CONFIG_HAVE_GENERIC_TIF_BITS=y"),
        )
    };
    match (std::env::consts::ARCH, release >= (6, 18)) {
        ("x86_64", true) => Some(COMMON),
        ("x86_64", false) => Some(3),
        ("aarch64", true) => has_common_numbers().map(|common| if common { COMMON } else { 1 }),
        ("aarch64", false) => Some(1),
        _ => None,
    }
}
