//! Programs at raw tracepoints, which see the hits that other tools can hide from perf events.
//!
//! The kernel hides a hit from all perf events if a program that is attached to any of them
//! returns zero. A raw tracepoint's program counts the hit anyway. It cannot apply a filter, so
//! for a filtered event it only notes that another tool's program was there.

use std::collections::BTreeMap;

use ebpf::btf::Btf;
use ebpf::{Builder, Host, KernelStruct, Link, Program, ProgramType, Test, Value, Var};
use evspec::EventSpec;
use session::{Closer, Target};

use super::state::{CpuState, Maps};
use crate::Config;
use crate::timers::Reach;

/// `PERF_EVENT_STATE_ACTIVE`. A cgroup's timer has it while one of the cgroup's tasks runs.
const ACTIVE: u32 = 1;

/// How the tick's program gets an event's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// From a member of the timer's group.
    Member,
    /// The same, but the time for which another tool may hide it is not judged.
    HideableMember,
    /// From a raw tracepoint's program. The group has no member for it.
    Raw,
}

/// One event's work at a raw tracepoint.
#[derive(Clone, Copy)]
struct Job {
    /// The system call that it is limited to.
    syscall: Option<u32>,
    event: usize,
    counting: Counting,
}

/// Keeps the programs attached.
#[derive(Debug)]
pub struct Links {
    links: Vec<Link>,
    closer: Closer,
}

impl Drop for Links {
    /// Detaching waits for all CPUs if the tracepoint has another user.
    fn drop(&mut self) {
        self.closer
            .close_descriptors(self.links.drain(..).map(Into::into).collect());
    }
}

/// Attaches the programs, and returns how each event is counted.
pub fn attach(config: &Config, target: &Target, maps: &Maps, btf: &Btf) -> (Vec<Counting>, Links) {
    let reach = Reach::of(target);
    let mut counting = Vec::new();
    let mut jobs_by_name = BTreeMap::<_, Vec<_>>::new();
    for (event, spec) in config.schema.events().iter().enumerate() {
        let as_member = match spec.format() {
            Some(_) if !config.allow_screened => Counting::HideableMember,
            _ => Counting::Member,
        };
        counting.push(as_member);
        let wanted = if counts_every_hit_once(spec) {
            Counting::Raw
        } else {
            as_member
        };
        if let Some((name, syscall)) = raw_tracepoint(spec).filter(|_| wanted != Counting::Member) {
            let job = Job {
                syscall,
                event,
                counting: wanted,
            };
            jobs_by_name.entry(name).or_default().push(job);
        }
    }
    let mut links = Vec::new();
    for (name, mut jobs) in jobs_by_name {
        jobs.sort_by_key(|job| job.syscall);
        let mut code = Builder::with_btf(Host::Kernel, btf);
        HitProgram { name, reach, maps }.build(&mut code, &jobs);
        let link = code.finish().and_then(|code| {
            Program::load("perfwhen_hit", ProgramType::RawTracepoint, &code)?
                .attach_raw_tracepoint(name)
        });
        // Some events, such as `ftrace:function`, have no raw tracepoint. They stay members.
        if let Ok(link) = link {
            links.push(link);
            jobs.iter()
                .for_each(|job| counting[job.event] = job.counting);
        }
    }
    let closer = target.closer();
    (counting, Links { links, closer })
}

/// The scheduler's statistics add nanoseconds to a perf event, not one for each hit.
fn counts_every_hit_once(spec: &EventSpec) -> bool {
    let adds_time = spec
        .format()
        .is_some_and(|it| it.name.starts_with("sched_stat_"));
    spec.filter().is_none() && spec.modifiers.as_str().is_empty() && !adds_time
}

/// The raw tracepoint behind an event, with the system call that the event is limited to.
fn raw_tracepoint(spec: &EventSpec) -> Option<(&str, Option<u32>)> {
    let format = spec.format()?;
    // Events that users define have none, though they may have the name of one.
    let is_probe = format
        .fields
        .iter()
        .any(|it| it.name.starts_with("__probe_"));
    match format.system.as_str() {
        "synthetic" | "user_events" | "eprobes" => None,
        "syscalls" => ["sys_enter", "sys_exit"].into_iter().find_map(|name| {
            let call = format.name.strip_prefix(name)?.strip_prefix('_')?;
            Some((name, Some(syscall_number(call)?)))
        }),
        _ => (!is_probe).then_some((&format.name, None)),
    }
}

/// Events have the names of the kernel's functions, a few of which differ from their calls'.
fn syscall_number(function: &str) -> Option<u32> {
    let call = match function {
        "newstat" | "newlstat" | "newfstat" | "newuname" => &function["new".len()..],
        "sendfile64" => "sendfile",
        "fadvise64_64" => "fadvise64",
        "umount" => "umount2",
        _ => function,
    };
    let number = call.parse::<syscalls::Sysno>().ok()?.id();
    let is_known = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    number.try_into().ok().filter(|_| is_known)
}

struct HitProgram<'a> {
    name: &'a str,
    reach: Reach,
    maps: &'a Maps,
}

impl HitProgram<'_> {
    /// `jobs` are in the order of their system calls.
    fn build(&self, code: &mut Builder<'_>, jobs: &[Job]) {
        let (always, by_call) = jobs.split_at(jobs.partition_point(|job| job.syscall.is_none()));
        if !always.is_empty() {
            let state = self.state_or_exit(code);
            work(code, state, always);
        }
        if by_call.is_empty() {
            return;
        }
        let number = self.syscall_number(code);
        // Two searches keep the calls of helpers to one place, which the verifier is slow to patch.
        code.block(|code, found| search(code, number, by_call, &|code, _| code.leave(found)));
        let is_32_bit = is_32_bit_call(code);
        code.exit_if(is_32_bit);
        let state = self.state_or_exit(code);
        search(code, number, by_call, &|code, jobs| work(code, state, jobs));
    }

    fn syscall_number(&self, code: &mut Builder<'_>) -> Var {
        let number = if self.name == "sys_enter" {
            code.keep(code.argument(1))
        } else {
            let registers = KernelStruct::probed(code.keep(code.argument(0)), "pt_regs");
            let is_x86 = cfg!(target_arch = "x86_64");
            code.member(registers, if is_x86 { "orig_ax" } else { "syscallno" })
        };
        // The kernel looks at the low half only.
        code.keep(number & u32::MAX)
    }

    /// The program ends if the hit is not the target's.
    fn state_or_exit(&self, code: &mut Builder<'_>) -> CpuState {
        let (state, _) = self.maps.this_cpu(code);
        if self.reach == Reach::Cgroup {
            let timer = KernelStruct::probed(code.keep(state.previous.timer), "perf_event");
            let timer_state = code.member(timer, "state");
            code.exit_if(timer_state.differs(ACTIVE));
        }
        state
    }
}

/// Runs `found` with the jobs of system call `number`, if there are any, and ends the program.
///
/// It is a binary search, since it runs at every system call.
fn search(
    code: &mut Builder<'_>,
    number: Var,
    jobs: &[Job],
    found: &dyn Fn(&mut Builder<'_>, &[Job]),
) {
    let middle = jobs[jobs.len() / 2].syscall;
    let (lower, rest) = jobs.split_at(jobs.partition_point(|job| job.syscall < middle));
    let (equal, higher) = rest.split_at(rest.partition_point(|job| job.syscall == middle));
    let middle = middle.unwrap_or(0);
    for (side, test) in [
        (lower, number.below(middle)),
        (higher, number.above(middle)),
    ] {
        if !side.is_empty() {
            code.when(test, |code| search(code, number, side, found));
        }
    }
    code.when(number.equals(middle), |code| found(code, equal));
    code.exit(0);
}

fn work(code: &mut Builder<'_>, state: CpuState, jobs: &[Job]) {
    for job in jobs {
        let event = state.event(job.event);
        if job.counting == Counting::Raw {
            code.atomic_add(event.raw_total, 1);
        } else {
            let programs = code.read_kernel(event.program_list, 8);
            code.when(programs.is_set(), |code| {
                code.set(state.hit_met_other_program, 1)
            });
        }
    }
}

/// Those have other numbers, and the events of system calls leave them out.
fn is_32_bit_call(code: &mut Builder<'_>) -> Test {
    const X86_TS_COMPAT: u32 = 2;
    const ARM64_TIF_32BIT: u32 = 1 << 22;
    let (path, flag) = match cfg!(target_arch = "x86_64") {
        true => ("thread_info.status", X86_TS_COMPAT),
        false => ("thread_info.flags", ARM64_TIF_32BIT),
    };
    let task = code.current_task();
    code.member(task, path).has_any(flag)
}
