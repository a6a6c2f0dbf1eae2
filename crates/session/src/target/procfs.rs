//! Processes and threads, as `/proc` shows them.

use std::fs;
use std::os::unix::fs::MetadataExt;

use evspec::explain::{task_file, task_status};
use perfring::Scope;

use crate::Error;

/// The kernel's `TASK_COMM_LEN`, less the terminator.
const LONGEST_COMM: usize = 15;

/// A thread, by the ids of our pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

impl Thread {
    /// The thread's name, while it lives. Bytes that are not UTF-8 become U+FFFD.
    pub fn comm(self) -> Option<String> {
        check_proc().ok()?;
        Some(self.read("comm")?.strip_suffix('\n')?.into())
    }

    /// The thread while it runs on `cpu`.
    pub fn scope_on(self, cpu: u32) -> Scope<'static> {
        Scope::Thread {
            tid: self.tid,
            cpu: Some(cpu),
        }
    }

    pub(super) fn find(tid: u32) -> Option<Self> {
        let pid = task_status(tid, "Tgid:")?.parse().ok()?;
        Some(Self { pid, tid })
    }

    fn read(self, file: &str) -> Option<String> {
        task_file(format_args!("{}/task/{}", self.pid, self.tid), file)
    }

    /// The threads of process `pid`.
    pub fn of_process(pid: u32) -> impl Iterator<Item = Self> {
        numbered(&format!("/proc/{pid}/task")).map(move |tid| Self { pid, tid })
    }

    /// Every thread that `/proc` shows. Those of one process are next to each other.
    pub fn all() -> impl Iterator<Item = Self> {
        numbered("/proc").flat_map(Self::of_process)
    }

    /// The CPU on which it runs or waits to run. `None` if it is asleep or gone.
    pub fn runnable_on(self) -> Option<u32> {
        let stat = self.stat_from_state();
        let mut fields = stat.strip_prefix("R ")?.split(' ');
        fields.nth(35)?.parse().ok()
    }

    /// Its `stat` file, from the third field on.
    fn stat_from_state(self) -> String {
        let stat = self.read("stat").unwrap_or_default();
        stat.rsplit(") ").next().unwrap_or_default().into()
    }

    /// The running processes that it has started.
    pub(super) fn children(self) -> Vec<u32> {
        let list = self.read("children").unwrap_or_default();
        let children = list.split_whitespace();
        children.filter_map(|child| child.parse().ok()).collect()
    }

    /// Whether it has been given a CPU since it started.
    pub(super) fn has_run(self) -> bool {
        let stat = self.stat_from_state();
        let mut times = stat.split(' ').skip(11).take(2);
        let switches = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
        let has_switched = |key| task_status(self.tid, key).is_some_and(|count| count != "0");
        times.any(|time| time != "0") || switches.into_iter().any(has_switched)
    }

    /// A zombie keeps its folder in `/proc`, but no event opens on it.
    pub(super) fn is_alive(self) -> bool {
        task_status(self.tid, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }
}

/// In a new pid namespace, the old `/proc` would name other tasks by the same numbers.
pub(super) fn check_proc() -> Result<(), Error> {
    let own = fs::read_link("/proc/self").ok();
    let agrees = own == Some(std::process::id().to_string().into());
    agrees.then_some(()).ok_or(Error::ForeignProc)
}

pub(super) fn other_processes() -> impl Iterator<Item = u32> {
    let own_pid = std::process::id();
    numbered("/proc").filter(move |&pid| pid != own_pid)
}

/// How many threads process `pid` has. It is far quicker than listing them.
pub(super) fn thread_count(pid: u32) -> usize {
    let folder = fs::metadata(format!("/proc/{pid}/task"));
    folder.map_or(0, |it| it.nlink().saturating_sub(2) as usize)
}

/// The other processes whose name, or whose program's file name, is `name`.
pub(super) fn processes_named(name: &str) -> impl Iterator<Item = u32> {
    other_processes().filter(move |&pid| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let program = words.split(|&byte| byte == 0).next().unwrap_or_default();
        let file = program.rsplit(|&byte| byte == b'/').next();
        let fits = name.len() <= LONGEST_COMM;
        [Some(program), file].contains(&Some(name.as_bytes()))
            || fits && Thread { pid, tid: pid }.comm().as_deref() == Some(name)
    })
}

fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}
