//! Which samples of a recording are used.

use argh::{ArgsInfo, FromArgs};
use recording::Filter;

use crate::exit::{Failure, Result};

/// Filters on a recording's samples. Each takes a list with commas, and may be repeated.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Filters {
    /// only these events
    #[argh(option, short = 'e', arg_name = "NAMES")]
    pub event: Vec<String>,
    /// only these CPUs, such as 0,2-3
    #[argh(option, short = 'C', arg_name = "LIST")]
    pub cpus: Vec<String>,
    /// only these processes
    #[argh(option, short = 'p', arg_name = "PIDS")]
    pub pids: Vec<String>,
    /// only these threads
    #[argh(option, short = 't', arg_name = "TIDS")]
    pub tids: Vec<String>,
    /// only tasks with these names
    #[argh(option, arg_name = "NAMES")]
    pub comm: Vec<String>,
    /// only this span, in seconds as the recording's timestamps give them; either end may be empty
    #[argh(option, arg_name = "START,END")]
    pub time: Option<String>,
}

impl Filters {
    pub fn parse(&self) -> Result<Filter> {
        let (pids, tids, span) = (&self.pids, &self.tids, self.time.as_deref());
        Filter::parse(&self.event, &self.cpus, pids, tids, &self.comm, span).map_err(Failure::usage)
    }
}
