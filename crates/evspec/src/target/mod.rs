//! Targets: the CPUs, cgroup or tasks that a run measures, and when it is over.

mod attach;
mod cgroup;
mod exits;
mod tasks;
mod tracer;
mod witness;
mod workload;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::ExitStatus;

use perfring::Scope;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use attach::Attached;
pub use cgroup::Cgroup;
use exits::Exits;
pub(crate) use tasks::status;
pub use tasks::{Tasks, Thread};
pub use tracer::Milestone;
pub use workload::Workload;

use crate::{CpuSet, Error};

/// A target as the user gives it. The default is every online CPU.
#[derive(Clone, Debug, Default)]
pub struct TargetSpec {
    /// `-a`: whole CPUs, even beside a command.
    pub all: bool,
    /// `-C`: CPU lists. They narrow tasks and cgroups; otherwise they mean whole CPUs.
    pub cpus: Vec<String>,
    /// `-p`: lists of pids and process names.
    pub pids: Vec<String>,
    /// `-t`: lists of tids.
    pub tids: Vec<String>,
    /// `--cgroup`.
    pub cgroup: Option<PathBuf>,
    /// Leaves out the threads and processes that start later.
    pub no_inherit: bool,
    /// A command to launch. Beside any other target, it only decides how long the run lasts.
    pub command: Vec<OsString>,
}

impl TargetSpec {
    /// A command to launch: a program and its arguments.
    pub fn launch(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            ..Self::default()
        }
    }

    /// The calling thread, for another thread to watch.
    pub fn this_thread() -> Self {
        Self {
            tids: vec![rustix::thread::gettid().as_raw_nonzero().to_string()],
            ..Self::default()
        }
    }
}

/// Whose events count.
#[derive(Debug)]
pub enum Subject {
    /// Whatever runs on the CPUs.
    System,
    /// The tasks of a cgroup.
    Cgroup(Cgroup),
    /// Running tasks, or the launched command.
    Tasks(Tasks),
}

/// A target that has been found, with its command launched but suspended.
#[derive(Debug)]
pub struct Target {
    /// Whose events count.
    pub subject: Subject,
    /// The chosen CPUs, or else all that are online.
    pub cpus: CpuSet,
    /// Whether the user chose `cpus`.
    pub has_chosen_cpus: bool,
    /// Whether events on tasks should be inherited.
    pub inherit: bool,
    command: Vec<OsString>,
    original_descriptors: Rlimit,
    workload: Option<Workload>,
    exits: Option<Exits>,
}

impl Target {
    /// Finds the target, and raises the soft descriptor limit for us but not for the command.
    pub fn open(spec: &TargetSpec) -> Result<Self, Error> {
        let has_tasks = !spec.pids.is_empty() || !spec.tids.is_empty();
        let cpus = match spec.cpus.is_empty() {
            true => CpuSet::online()?,
            false => CpuSet::select(&spec.cpus.join(","))?,
        };
        let subject = match &spec.cgroup {
            Some(_) if has_tasks => return Err(Error::TargetConflict("--cgroup", "-p or -t")),
            None if has_tasks && spec.all => return Err(Error::TargetConflict("-a", "-p or -t")),
            Some(path) => Subject::Cgroup(Cgroup::open(path)?),
            None if has_tasks => Subject::Tasks(Tasks::find(&spec.pids, &spec.tids)?),
            None if spec.all || !spec.cpus.is_empty() || spec.command.is_empty() => Subject::System,
            None => Subject::Tasks(Tasks {
                launched: true,
                ..Tasks::default()
            }),
        };
        let original_descriptors = getrlimit(Resource::Nofile);
        let raised = Rlimit {
            current: original_descriptors.maximum,
            ..original_descriptors
        };
        // If it fails and matters, opening an event says so.
        let _ = setrlimit(Resource::Nofile, raised);
        let mut target = Self {
            subject,
            cpus,
            has_chosen_cpus: !spec.cpus.is_empty(),
            inherit: !spec.no_inherit,
            command: spec.command.clone(),
            original_descriptors,
            workload: None,
            exits: None,
        };
        target.relaunch()?;
        Ok(target)
    }

    /// Prepares another run, with a fresh suspended command.
    pub fn relaunch(&mut self) -> Result<(), Error> {
        if !self.command.is_empty() {
            self.workload = Some(Workload::spawn(&self.command, self.original_descriptors)?);
        }
        let running = match &mut self.subject {
            Subject::Tasks(tasks) if tasks.launched => {
                tasks.pids = Vec::from_iter(self.workload.as_ref().map(Workload::pid));
                None
            }
            Subject::Tasks(tasks) => Some(&*tasks),
            _ => None,
        };
        let workload = self.workload.as_ref();
        self.exits = running.map(|it| Exits::new(it, workload)).transpose()?;
        Ok(())
    }

    /// The tasks, unless the subject is whole CPUs or a cgroup.
    pub fn tasks(&self) -> Option<&Tasks> {
        match &self.subject {
            Subject::Tasks(tasks) => Some(tasks),
            _ => None,
        }
    }

    /// Whether the subject is the launched command, whose events want `ENABLE_ON_EXEC`.
    pub fn starts_at_exec(&self) -> bool {
        self.tasks().is_some_and(|tasks| tasks.launched)
    }

    /// One scope for each CPU. Tasks have none: [attach](Tasks::attach) to them.
    pub fn cpu_scopes(&self) -> impl Iterator<Item = Scope<'_>> {
        self.cpus.iter().filter_map(|cpu| self.scope_on(cpu))
    }

    /// The scope for `cpu`, unless the subject is tasks.
    pub fn scope_on(&self, cpu: u32) -> Option<Scope<'_>> {
        match &self.subject {
            Subject::System => Some(Scope::Cpu(cpu)),
            Subject::Cgroup(cgroup) => Some(cgroup.scope(cpu)),
            Subject::Tasks(_) => None,
        }
    }

    /// The launched command, if there is one.
    pub fn workload(&self) -> Option<&Workload> {
        self.workload.as_ref()
    }

    /// Lets the command execute, if there is one. Call it once the events are open.
    pub fn release(&mut self) -> Result<(), Error> {
        self.workload.iter_mut().try_for_each(Workload::release)
    }

    /// A descriptor to poll: when it is readable, ask [`has_exited`](Self::has_exited).
    pub fn exit_descriptor(&self) -> Option<BorrowedFd<'_>> {
        let of_workload = self.workload.as_ref().map(AsFd::as_fd);
        self.exits.as_ref().map(AsFd::as_fd).or(of_workload)
    }

    /// Whether the run is over, because the command has exited or all the tasks have.
    pub fn has_exited(&self) -> bool {
        self.workload.as_ref().is_some_and(Workload::has_exited)
            || self.exits.as_ref().is_some_and(Exits::are_all_in)
    }

    /// Ends the command if it still runs. Returns its status if it ended by itself.
    pub fn finish(&mut self) -> Option<ExitStatus> {
        self.workload.as_mut()?.finish()
    }
}
