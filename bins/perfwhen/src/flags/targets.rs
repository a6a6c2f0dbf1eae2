//! What to measure, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use session::{Target, TargetSpec};

use crate::args::values;
use crate::exit::Result;

/// The CPUs and tasks of a live capture.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Targets {
    /// everything that runs, on all online CPUs
    #[argh(switch, short = 'a')]
    pub all: bool,
    /// only these CPUs, such as 0,2-3
    #[argh(option, short = 'C', arg_name = "LIST")]
    pub cpus: Vec<String>,
    /// these processes, by id or name, with all their threads
    #[argh(option, short = 'p', arg_name = "PIDS")]
    pub pids: Vec<String>,
    /// these threads
    #[argh(option, short = 't', arg_name = "TIDS")]
    pub tids: Vec<String>,
    /// the tasks of this cgroup
    #[argh(option, short = 'G', arg_name = "PATH", from_str_fn(values::path))]
    pub cgroup: Option<PathBuf>,
    /// leave out threads and processes that start later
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
    pub fn spec(&self) -> TargetSpec {
        TargetSpec {
            all: self.all,
            cpus: self.cpus.clone(),
            pids: self.pids.clone(),
            tids: self.tids.clone(),
            cgroup: self.cgroup.clone(),
            no_inherit: self.no_inherit,
            command: self.command.clone(),
        }
    }

    /// Finds the target, and launches its command suspended.
    pub fn open(&self) -> Result<Target> {
        Ok(Target::open(&self.spec())?)
    }
}
