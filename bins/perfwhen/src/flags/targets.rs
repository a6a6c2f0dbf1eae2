//! What to measure, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use evspec::{Catalog, CpuSet};
use session::{Cgroup, Subject, Target, TargetSpec, Tasks};

use crate::args::values;
use crate::exit::{Failure, Result};
use crate::signals;

/// Of the time that a SIGTERM leaves us, a launched command may not use up this last part.
const OWN_ENDING: Duration = Duration::from_millis(400);

/// The CPUs and tasks of a live capture.
#[derive(FromArgs, ArgsInfo, Clone, Debug)]
pub struct Targets {
    /// everything that runs, on all online CPUs
    #[argh(switch, short = 'a')]
    pub all: bool,
    /// only these CPUs, such as 0,2-3
    #[argh(option, short = 'C', arg_name = "LIST")]
    pub cpus: Vec<String>,
    /// these processes, by id or name, with their threads and descendants
    #[argh(option, short = 'p', arg_name = "PIDS")]
    pub pids: Vec<String>,
    /// these threads
    #[argh(option, short = 't', arg_name = "TIDS")]
    pub tids: Vec<String>,
    /// the processes of this user, by name or id, with their threads and descendants
    #[argh(option, short = 'u', arg_name = "USER", from_str_fn(super::users::uid))]
    pub uid: Option<u32>,
    /// the tasks of this cgroup
    #[argh(option, short = 'G', arg_name = "PATH", from_str_fn(values::path))]
    pub cgroup: Option<PathBuf>,
    /// leave out child processes, and threads that start later
    #[argh(switch)]
    pub no_inherit: bool,
    /// stop after this time; a bare number is in seconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    pub duration: Option<Duration>,
    /// a command to start and measure until it ends
    #[argh(positional, greedy, arg_name = "COMMAND", from_str_fn(values::word))]
    pub command: Vec<OsString>,
}

impl Targets {
    /// Finds the target, and launches its command suspended.
    pub fn open(&self) -> Result<Target> {
        Ok(Target::open(&self.spec()?)?)
    }

    /// This machine's events, with the functions and USDT probes of the target's files.
    pub fn catalog(&self) -> Catalog {
        let targets = self.clone();
        Catalog::new().with_files(move || match targets.spec() {
            Ok(spec) => Ok(spec.files()),
            Err(Failure::Failed(message) | Failure::Usage(message)) => Err(message),
        })
    }

    /// What the flags mean.
    pub fn spec(&self) -> Result<TargetSpec> {
        let cpus = (!self.cpus.is_empty()).then(|| CpuSet::select(&self.cpus.join(",")));
        Ok(TargetSpec {
            cpus: cpus.transpose()?,
            subject: self.subject()?,
            no_inherit: self.no_inherit,
            command: self.command.clone(),
            raise_descriptor_limit: true,
            close_in_background: true,
            grace_left: Some(|| Some(signals::time_left()?.saturating_sub(OWN_ENDING))),
        })
    }

    /// Whether anything but CPUs is named.
    pub fn is_chosen(&self) -> bool {
        let has_lists = !(self.pids.is_empty() && self.tids.is_empty() && self.command.is_empty());
        has_lists || self.all || self.uid.is_some() || self.cgroup.is_some()
    }

    /// The target in a few words, for a heading.
    pub fn title(&self) -> String {
        let list = |label: &str, items: &[String]| {
            (!items.is_empty()).then(|| format!("{label} {}", items.join(",")))
        };
        let parts = [
            list("process", &self.pids),
            list("thread", &self.tids),
            self.uid.map(|uid| format!("user {uid}")),
            self.cgroup
                .as_ref()
                .map(|path| format!("cgroup {}", path.display())),
            list("CPU", &self.cpus),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        match self.command.first() {
            _ if !parts.is_empty() => parts.join(", "),
            Some(program) if !self.all => program.display().to_string(),
            _ => "all CPUs".into(),
        }
    }

    fn subject(&self) -> Result<Option<Subject>> {
        let has_tasks = !self.pids.is_empty() || !self.tids.is_empty();
        let conflict = |flag| {
            Failure::usage(format!(
                "{flag} and -p or -t are different targets; choose one"
            ))
        };
        match self.uid {
            Some(_) if has_tasks => return Err(conflict("--uid")),
            Some(_) if self.cgroup.is_some() => {
                return Err(Failure::usage(
                    "--uid and --cgroup are different targets; choose one",
                ));
            }
            Some(uid) => return Ok(Some(Subject::Tasks(Tasks::of_user(uid)?))),
            None => {}
        }
        Ok(match &self.cgroup {
            Some(_) if has_tasks => return Err(conflict("--cgroup")),
            None if has_tasks && self.all => return Err(conflict("-a")),
            Some(path) => Some(Subject::Cgroup(Cgroup::open(path)?)),
            None if has_tasks => Some(Subject::Tasks(Tasks::parse(&self.pids, &self.tids)?)),
            None => (self.all || !self.cpus.is_empty()).then_some(Subject::System),
        })
    }
}
