//! Builds, loads and attaches the programs, and reads what they keep.

mod deadlines;
pub(crate) mod descriptors;
pub(crate) mod hook;
pub(crate) mod maps;
mod places;
mod queue_lock;
mod quota;
mod scheduler;
pub(crate) mod spans;
pub(crate) mod state;
mod survey;
mod syscalls;
mod targets;
mod tick;
pub(crate) mod waits;

use std::sync::atomic::Ordering::Relaxed;

use ebpf::btf::{Btf, Detail};
use ebpf::{Builder, Host, Link, Program, ProgramType};
use evspec::CpuSet;
use interpreter::Interpreters;
use session::{ResumeError, ResumeHook};

use self::hook::Plan;
pub(crate) use self::hook::Targets;
use self::maps::Maps;
pub(crate) use self::maps::Output;
use self::state::{SLOTS_PER_SHARD, Surveyed};
use crate::named::NamedSpans;
use crate::{Error, StallConfig};

type Emit = fn(&mut Builder<'_>, Plan<'_>);

/// In the order of attaching: a thread's death is seen before any state is made for it.
const TRACEPOINTS: [(&str, Emit); 7] = [
    ("sched_process_exit", targets::exit),
    ("sched_process_exec", targets::exec),
    ("sched_migrate_task", scheduler::migrate),
    ("sched_waking", scheduler::waking),
    ("sched_switch", scheduler::switch),
    ("sched_process_fork", targets::fork),
    ("hrtimer_expire_entry", tick::tick),
];

#[derive(Debug)]
pub(crate) struct Kernel {
    pub maps: Maps,
    on_tracepoints: Vec<Program>,
    pub on_resume: ResumeHook,
    on_syscalls: Program,
    enlist: Program,
    survey: Program,
    links: Vec<Link>,
    /// Until the monitor takes them.
    pub named: Option<NamedSpans>,
}

impl Kernel {
    /// Loads the programs, and attaches none.
    pub fn load(
        targets: Targets,
        config: &StallConfig,
        interpreters: Option<&Interpreters>,
    ) -> Result<Self, Error> {
        if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
            return Err(Error::Unsupported(format!(
                "this is {}",
                std::env::consts::ARCH
            )));
        }
        let cpus = CpuSet::possible()?
            .iter()
            .last()
            .map_or(0, |last| last as usize + 1);
        let maps = Maps::new(cpus, matches!(targets, Targets::Tasks { .. }))?;
        let btf = Btf::kernel(Detail::Everything).map_err(ebpf::Error::from)?;
        // It came with Linux 6.1, whose allocator lets a hash map grow under the scheduler's locks.
        btf.size_of("bpf_mem_alloc").map_err(ebpf::Error::from)?;
        let plan = Plan {
            maps: &maps,
            targets,
            interpreters: interpreters.filter(|it| it.prepare(&btf)),
            than_ns: config.threshold_ns(),
            condition: config.condition.as_ref(),
            has_named_spans: config.span.is_some(),
        };
        let load = |name: &str, kind: ProgramType, emit: Emit| {
            let mut code = Builder::with_btf(Host::Kernel, &btf);
            emit(&mut code, plan);
            Program::load(
                &format!("why_{}", name.trim_start_matches("sched_")),
                kind,
                &code.finish()?,
            )
        };
        let on = |name: &str, emit| load(name, ProgramType::typed_tracepoint(&btf, name)?, emit);

        load("introduce", ProgramType::RawTracepoint, targets::introduce)?.test_run()?;
        let mut on_tracepoints = Vec::new();
        for (name, emit) in TRACEPOINTS {
            on_tracepoints.push(on(name, emit)?);
        }
        let over_tasks = ProgramType::iterator(&btf, "task")?;
        let named = config
            .span
            .clone()
            .map(|it| NamedSpans::load(it, plan, &btf));
        Ok(Self {
            named: named.transpose()?,
            on_tracepoints,
            on_resume: ResumeHook::load(&btf, |kind| load("resume", kind, scheduler::resume))?,
            on_syscalls: on("sys_enter", syscalls::enter)?,
            enlist: load("enlist", over_tasks, survey::enlist)?,
            survey: load("survey", over_tasks, survey::survey)?,
            links: Vec::new(),
            maps,
        })
    }

    /// `cpu` is any that is online.
    pub fn attach(&mut self, cpu: u32) -> Result<(), Error> {
        self.on_resume.attach(cpu).map_err(|error| match error {
            ResumeError::Bpf(error) => error.into(),
            ResumeError::NoProbe(reason) => Error::NoResumeHook(reason),
        })?;
        for program in &self.on_tracepoints {
            self.links.push(program.attach()?);
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }

    pub fn watch_syscalls(&self) -> Result<Link, Error> {
        Ok(self.on_syscalls.attach()?)
    }

    /// Makes targets of these threads or, unless the targets are tasks, of all that qualify.
    pub fn enlist(&self, tids: impl IntoIterator<Item = u32>) -> Result<(), Error> {
        for tid in tids {
            self.maps.wanted.write(tid.into(), 0)?;
        }
        self.enlist.collect::<u64>()?;
        Ok(())
    }

    /// The threads whose spans are due to be announced. Each span comes once.
    pub fn due_announcements(&self) -> Result<Vec<Surveyed>, Error> {
        self.maps
            .globals
            .shared(0)
            .next_announcement_ns
            .store(u64::MAX, Relaxed);
        self.surveyed(survey::DUE)
    }

    /// The threads whose spans have been announced and are still open.
    pub fn announced(&self) -> Result<Vec<Surveyed>, Error> {
        self.surveyed(survey::ANNOUNCED)
    }

    /// What one thread of our pid namespace is doing now.
    pub fn look_at(&self, tid: u32) -> Option<Surveyed> {
        self.surveyed(tid).ok()?.pop()
    }

    fn surveyed(&self, tid: u32) -> Result<Vec<Surveyed>, Error> {
        self.maps
            .globals
            .shared(0)
            .surveyed_tid
            .store(tid.into(), Relaxed);
        Ok(self.survey.collect()?)
    }

    /// The deadlines of the spans that are open.
    pub fn deadlines(&self) -> impl Iterator<Item = u64> {
        let slots = self.maps.deadlines.shared(0).into_iter();
        let used = slots.take(self.maps.shards() * SLOTS_PER_SHARD);
        used.map(|slot| slot.load(Relaxed))
            .filter(|deadline_ns| *deadline_ns > 0)
    }
}
