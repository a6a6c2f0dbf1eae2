//! Times waits in the kernel, so that only long ones and a sample of the short ones cost a stack.

mod batches;
mod scheduler;
pub(crate) mod state;
mod targets;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ebpf::btf::{Btf, Detail};
use ebpf::{Builder, Host, Link, Program, ProgramType};
use evspec::CpuSet;
use interpreter::Interpreters;
use resolve::{CallGraph, SleeperCopy};
use session::bpf::Targets;
use session::{Closer, ResumeHook, Subject, Target};

use self::state::{LastState, Maps, Output};
use crate::Clock;

type Emit = fn(&mut Builder<'_>, ProgramPlan<'_>);

/// In the order of attaching: a thread's death is seen before any state is made for it.
const TRACEPOINTS: [(&str, Emit); 5] = [
    ("sched_process_exit", targets::exit),
    ("task_newtask", targets::fork),
    ("task_rename", targets::rename),
    ("sched_wakeup", scheduler::wake_up),
    ("sched_switch", scheduler::switch),
];

/// What the programs are built from.
#[derive(Clone, Copy)]
struct ProgramPlan<'a> {
    maps: &'a Maps,
    targets: Targets,
    threshold_ns: u64,
    starts_at_exec: bool,
    call_graph: CallGraph,
    interpreters: Option<&'a Interpreters>,
}

/// What was open when sampling ended.
pub(crate) struct LastWaits {
    /// By the records' clock.
    pub end_ns: u64,
    pub threads: Vec<Surveyed>,
}

pub(crate) struct Surveyed {
    pub state: LastState,
    /// It may be torn if the thread woke meanwhile. Then the wait was reported as usual.
    pub user: Option<SleeperCopy>,
}

/// The programs, attached. They follow the target's threads, but time no wait until resumed.
pub(crate) struct WaitSampler {
    maps: Maps,
    survey: Program,
    on_resume: ResumeHook,
    links: Vec<Link>,
    closer: Closer,
}

impl WaitSampler {
    pub fn attach(
        target: &Target,
        threshold: Duration,
        starts_at_exec: bool,
        call_graph: CallGraph,
        interpreters: Option<&Interpreters>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            return Err("it takes x86-64 or arm64".into());
        } else if !session::bpf::is_privileged() {
            return Err("it takes root, or CAP_BPF and CAP_PERFMON".into());
        }
        let btf = Btf::kernel(Detail::Everything)?;
        // It came with Linux 6.1, whose allocator lets a tracepoint's program add to a hash map.
        btf.size_of("bpf_mem_alloc").or(Err("it takes Linux 6.1"))?;
        let cpus = CpuSet::possible()?.iter().last().unwrap_or(0) as usize + 1;
        let maps = Maps::new(cpus, target.tasks().is_some())?;
        let threshold_ns = u64::try_from(threshold.as_nanos()).unwrap_or(u64::MAX);
        let plan = ProgramPlan {
            maps: &maps,
            targets: Targets::of(target),
            threshold_ns: threshold_ns.min(batches::LARGEST_THRESHOLD_NS),
            starts_at_exec,
            call_graph,
            interpreters: interpreters.filter(|it| it.prepare(&btf)),
        };
        let load = |name: &str, kind, emit: Emit| {
            let mut code = Builder::with_btf(Host::Kernel, &btf);
            emit(&mut code, plan);
            let name = name.rsplit('_').next().unwrap_or(name);
            Program::load(&format!("pw_off_{name}"), kind, &code.finish()?)
        };
        let over_tasks = ProgramType::iterator(&btf, "task")?;
        let enlist = load("enlist", over_tasks, targets::enlist)?;
        let survey = load("survey", over_tasks, targets::survey)?;
        let mut on_resume = ResumeHook::load(&btf, |kind| match kind {
            ProgramType::Probe => load("resume", kind, scheduler::resume),
            _ => load("resume", kind, scheduler::leave_scheduler),
        })?;
        on_resume.attach(CpuSet::online()?.iter().next().unwrap_or(0))?;
        let mut links = Vec::new();
        for (name, emit) in TRACEPOINTS {
            links.push(load(name, ProgramType::typed_tracepoint(&btf, name)?, emit)?.attach()?);
        }
        let sampler = Self {
            maps,
            survey,
            on_resume,
            links,
            closer: target.closer(),
        };
        sampler.note_subject(&target.subject);
        sampler.enlist(target, &enlist)?;
        Ok(sampler)
    }

    fn enlist(&self, target: &Target, iterator: &Program) -> Result<(), ebpf::Error> {
        let mut wanted = BTreeSet::new();
        // The second pass finds the threads whose parents had no state yet when they were born.
        for is_first in [true, false] {
            let known = wanted.len();
            for thread in target.tasks().iter().flat_map(|it| it.threads()) {
                if wanted.insert(thread.tid) {
                    self.maps.wanted.write(thread.tid.into(), 0)?;
                }
            }
            if is_first || wanted.len() > known {
                iterator.collect::<u64>()?;
            }
        }
        Ok(())
    }

    /// Follows the cgroup that has the target's path now, if the subject is one.
    pub fn note_subject(&self, subject: &Subject) {
        if let Subject::Cgroup(cgroup) = subject {
            let globals = self.maps.globals.shared(0);
            globals.cgroup_id.store(cgroup.id(), SeqCst);
        }
    }

    /// Has the programs on `cpu` write through `event`.
    pub fn connect(
        &self,
        output: Output,
        cpu: u32,
        event: &perfring::Event,
    ) -> Result<(), ebpf::Error> {
        let index = cpu as usize * Output::COUNT + output as usize;
        self.maps.outputs.set(index, event)
    }

    /// Times waits from now on, also those that have begun already.
    pub fn resume(&self) {
        let globals = self.maps.globals.shared(0);
        globals.until_ns.store(i64::MAX as u64, SeqCst);
        globals.since_ns.store(ksym::now_ns(), SeqCst);
    }

    /// Ends the time that counts, and returns that end by `clock`. Call
    /// [`last_waits`](Self::last_waits) next.
    pub fn stop(&self, clock: Clock) -> u64 {
        let globals = self.maps.globals.shared(0);
        globals.until_ns.store(ksym::now_ns(), SeqCst);
        clock.now_ns()
    }

    /// Copies the stacks of the threads that still wait, and then pauses the programs.
    ///
    /// A thread that wakes meanwhile reports its own wait, up to the end.
    pub fn last_waits(
        &self,
        end_ns: u64,
        interpreters: Option<&Interpreters>,
    ) -> Result<LastWaits, ebpf::Error> {
        let with_stack = |state: LastState| {
            let copy = || {
                SleeperCopy::take(
                    state.task(),
                    state.registers,
                    state.thread_pointer,
                    interpreters,
                )
            };
            Surveyed {
                user: (state.registers != [0; 3]).then(copy),
                state,
            }
        };
        let threads = Vec::from_iter(self.survey.collect()?.into_iter().map(with_stack));
        self.maps.globals.shared(0).since_ns.store(0, SeqCst);
        Ok(LastWaits { end_ns, threads })
    }

    /// How many threads the kernel had no room to follow.
    pub fn unfollowed(&self) -> u64 {
        self.maps.globals.read(0).unfollowed
    }
}

impl Drop for WaitSampler {
    fn drop(&mut self) {
        self.on_resume.detach(self.closer);
        // Detaching waits for all CPUs if the tracepoint has another user.
        let links = self.links.drain(..).map(Into::into);
        self.closer.close_descriptors(links.collect());
    }
}
