//! Targets: the CPUs, cgroup or tasks that a run measures, and when it is over.

mod attach;
mod cgroup;
mod exits;
mod family;
mod markers;
mod procfs;
mod tasks;
mod tracer;
mod workload;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use evspec::CpuSet;
use perfring::Scope;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use attach::Attached;
pub use cgroup::Cgroup;
pub(crate) use exits::Exits;
pub use procfs::Thread;
pub use tasks::Tasks;
pub use tracer::Milestone;
pub use workload::Workload;

use crate::Error;

/// What to measure. The default is every online CPU.
#[derive(Clone, Debug, Default)]
pub struct TargetSpec {
    /// Whose events count. By default that is the command or, without one, everything.
    pub subject: Option<Subject>,
    /// Only these CPUs. By default all count, also those that come online later.
    pub cpus: Option<CpuSet>,
    /// Leaves out the processes' descendants, and the threads that start later.
    pub no_inherit: bool,
    /// A command to launch. Beside another subject, it only decides how long the run lasts.
    pub command: Vec<OsString>,
    /// Raises this process's soft limit on descriptors to the hard one, but not the command's.
    /// Each event takes a descriptor for each CPU or thread.
    pub raise_descriptor_limit: bool,
    /// Lets a run fork a child to close its tracepoints, each of which takes some 50 ms.
    pub close_in_background: bool,
    /// Asked while a command is being ended. If it gives a time, the command has only that much
    /// left to obey SIGTERM, instead of two seconds in all.
    pub grace_left: Option<fn() -> Option<Duration>>,
}

impl TargetSpec {
    /// Everything that `subject` does.
    pub fn of(subject: Subject) -> Self {
        Self {
            subject: Some(subject),
            ..Self::default()
        }
    }

    /// A command to launch: a program and its arguments.
    pub fn launch(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// The calling thread, for another thread to watch.
    pub fn this_thread() -> Self {
        Self::of(Subject::Tasks(Tasks::this_thread()))
    }

    /// The programs and libraries in which to look for functions and USDT probes, as of now.
    #[cfg(feature = "uprobes")]
    pub fn files(&self) -> evspec::TargetFiles {
        use evspec::TargetFiles;
        match &self.subject {
            None if !self.command.is_empty() => TargetFiles::of_command(&self.command),
            None | Some(Subject::System) => TargetFiles::of_machine().and_command(&self.command),
            Some(Subject::Cgroup(cgroup)) => TargetFiles::of_threads(cgroup.threads()),
            Some(Subject::Tasks(tasks)) => {
                let mut tasks = tasks.clone();
                tasks.has_descendants = !self.no_inherit;
                TargetFiles::of_threads(tasks.threads().iter().map(|thread| thread.tid))
            }
        }
    }
}

/// Whose events count.
#[derive(Clone, Debug)]
pub enum Subject {
    /// Whatever runs on the CPUs.
    System,
    /// The tasks of a cgroup.
    Cgroup(Cgroup),
    /// Running tasks, or the launched command.
    Tasks(Tasks),
}

impl Subject {
    /// The tasks, unless this is whole CPUs or a cgroup.
    pub fn tasks(&self) -> Option<&Tasks> {
        match self {
            Self::Tasks(tasks) => Some(tasks),
            _ => None,
        }
    }

    /// The scope for `cpu`. Tasks have none: [attach](Tasks::attach) to them.
    pub fn scope_on(&self, cpu: u32) -> Option<Scope<'_>> {
        match self {
            Self::System => Some(Scope::Cpu(cpu)),
            Self::Cgroup(cgroup) => Some(cgroup.scope(cpu)),
            Self::Tasks(_) => None,
        }
    }
}

/// Closes events in the way that [`TargetSpec::close_in_background`] asks for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Closer {
    may_fork: bool,
}

impl Closer {
    /// Closes events that are [slow to close](evspec::EventSpec::is_slow_to_close). Unmap any
    /// rings of their own first.
    pub fn close(self, events: Vec<perfring::Event>) {
        if self.may_fork && !events.is_empty() {
            forks::close_in_background(events);
        }
    }

    /// Closes other descriptors that can be slow to close, such as the links of BPF programs.
    pub fn close_descriptors(self, descriptors: Vec<std::os::fd::OwnedFd>) {
        if self.may_fork && !descriptors.is_empty() {
            forks::close_descriptors_in_background(descriptors);
        }
    }
}

/// A target that has been found, with its command launched but suspended.
#[derive(Debug)]
pub struct Target {
    /// Whose events count.
    pub subject: Subject,
    /// The chosen CPUs, or else all that were online when it was opened.
    pub cpus: CpuSet,
    /// Whether the user chose `cpus`.
    pub has_chosen_cpus: bool,
    /// Whether events on tasks should be inherited.
    pub inherit: bool,
    command: Vec<OsString>,
    command_is_subject: bool,
    original_descriptors: Rlimit,
    grace_left: fn() -> Option<Duration>,
    closer: Closer,
    workload: Option<Workload>,
    exits: Option<Arc<Exits>>,
}

impl Target {
    /// Launches the command, if there is one, and holds it before its first instruction.
    pub fn open(spec: &TargetSpec) -> Result<Self, Error> {
        let original_descriptors = getrlimit(Resource::Nofile);
        if spec.raise_descriptor_limit {
            let mut raised = original_descriptors;
            raised.current = raised.maximum;
            // If it fails and matters, opening an event says so.
            let _ = setrlimit(Resource::Nofile, raised);
        }
        let mut target = Self {
            subject: spec.subject.clone().unwrap_or(Subject::System),
            cpus: spec.cpus.clone().map_or_else(CpuSet::online, Ok)?,
            has_chosen_cpus: spec.cpus.is_some(),
            inherit: !spec.no_inherit,
            command: spec.command.clone(),
            command_is_subject: spec.subject.is_none() && !spec.command.is_empty(),
            original_descriptors,
            grace_left: spec.grace_left.unwrap_or(|| None),
            closer: Closer {
                may_fork: spec.close_in_background,
            },
            workload: None,
            exits: None,
        };
        target.cpus.check_online()?;
        target.relaunch()?;
        Ok(target)
    }

    /// Prepares another run, with a fresh suspended command.
    pub fn relaunch(&mut self) -> Result<(), Error> {
        if !self.command.is_empty() {
            let limit = self.original_descriptors;
            self.workload = Some(Workload::spawn(&self.command, limit, self.grace_left)?);
        }
        let workload = self.workload.as_ref();
        if self.command_is_subject {
            self.subject = Subject::Tasks(Tasks {
                pids: Vec::from_iter(workload.map(Workload::pid)),
                is_suspended: true,
                ..Tasks::default()
            });
        }
        if let Subject::Tasks(tasks) = &mut self.subject {
            tasks.has_descendants = self.inherit;
        }
        let running = self.subject.tasks().filter(|_| !self.command_is_subject);
        if running.is_some() || workload.is_some() {
            self.exits = Some(Arc::new(Exits::new(running, workload)?));
        }
        Ok(())
    }

    /// The tasks, unless the subject is whole CPUs or a cgroup.
    pub fn tasks(&self) -> Option<&Tasks> {
        self.subject.tasks()
    }

    /// Whether the subject is the launched command, whose events want `ENABLE_ON_EXEC`.
    pub fn starts_at_exec(&self) -> bool {
        self.command_is_subject
    }

    /// The launched command, if there is one.
    pub fn workload(&self) -> Option<&Workload> {
        self.workload.as_ref()
    }

    /// How this target's events are to be closed.
    pub fn closer(&self) -> Closer {
        self.closer
    }

    /// Lets the command execute, if there is one. Call it once the events are open.
    pub fn release(&mut self) -> Result<(), Error> {
        self.workload.iter_mut().try_for_each(Workload::release)?;
        if let Subject::Tasks(tasks) = &mut self.subject {
            tasks.assume_running();
        }
        Ok(())
    }

    pub(crate) fn exits(&self) -> Option<Arc<Exits>> {
        self.exits.clone()
    }

    /// Ends the command if it still runs. Returns its status if it ended by itself.
    pub fn finish(&mut self) -> Option<ExitStatus> {
        self.workload.as_mut()?.finish()
    }
}
