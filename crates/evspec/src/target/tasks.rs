//! Processes and threads, as `/proc` shows them.

use std::fs;
use std::path::Path;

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
        let comm = fs::read(format!("/proc/{}/task/{}/comm", self.pid, self.tid)).ok()?;
        Some(String::from_utf8_lossy(comm.strip_suffix(b"\n")?).into_owned())
    }

    pub(super) fn find(tid: u32) -> Option<Self> {
        let pid = status(tid, "Tgid:")?.parse().ok()?;
        Some(Self { pid, tid })
    }

    /// Whether it has been given a CPU since it started.
    pub(super) fn has_run(self) -> bool {
        let path = format!("/proc/{}/task/{}/stat", self.pid, self.tid);
        let stat = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let times = after_name
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(String::from);
        let switches = ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"];
        let switches = switches.into_iter().filter_map(|key| status(self.tid, key));
        times.chain(switches).any(|count| count != "0")
    }

    /// A zombie keeps its folder in `/proc`, but no event opens on it.
    fn is_alive(self) -> bool {
        status(self.tid, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
    }
}

/// Whole processes and single threads.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    pub(super) pids: Vec<u32>,
    /// Only those outside `pids`.
    pub(super) threads: Vec<Thread>,
    /// Whether this is a suspended command, with one thread for sure.
    pub(super) launched: bool,
}

impl Tasks {
    /// Finds `processes`, by pid or by name, and `threads`, by tid. Each item may be a comma list.
    pub fn find(processes: &[String], threads: &[String]) -> Result<Self, Error> {
        check_proc()?;
        let mut tasks = Self::default();
        for process in items(processes) {
            let found = match process.parse() {
                Ok(pid) => Vec::from_iter(Thread::find(pid).map(|thread| thread.pid)),
                Err(_) => named(process)?,
            };
            let known = tasks.pids.len();
            let lives = |&pid: &u32| threads_of(pid).any(Thread::is_alive);
            tasks.pids.extend(found.into_iter().filter(lives));
            if tasks.pids.len() == known {
                return Err(Error::NoSuchProcess(process.into()));
            }
        }
        for tid in items(threads) {
            let tid = tid.parse().map_err(|_| Error::TaskList(tid.into()))?;
            let thread = Thread::find(tid).filter(|thread| thread.is_alive());
            tasks.threads.push(thread.ok_or(Error::NoSuchThread(tid))?);
        }
        tasks.pids.sort_unstable();
        tasks.pids.dedup();
        tasks.threads.sort_unstable();
        tasks.threads.dedup();
        tasks.threads.retain(|it| !tasks.pids.contains(&it.pid));
        if tasks.pids.is_empty() && tasks.threads.is_empty() {
            return Err(Error::TaskList(String::new()));
        }
        Ok(tasks)
    }

    /// All the other processes that run now.
    pub fn all() -> Result<Self, Error> {
        check_proc()?;
        Ok(Self {
            pids: other_processes()?.collect(),
            ..Self::default()
        })
    }

    /// Every process that is a target or has a thread that is one.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = self.pids.clone();
        pids.extend(self.threads.iter().map(|thread| thread.pid));
        pids.sort_unstable();
        pids.dedup();
        pids
    }

    /// The threads that are there at this moment.
    pub fn threads(&self) -> Vec<Thread> {
        if self.launched {
            return Vec::from_iter(self.pids.iter().map(|&pid| Thread { pid, tid: pid }));
        }
        let whole = self.pids.iter().flat_map(|&pid| threads_of(pid));
        whole.chain(self.threads.iter().copied()).collect()
    }
}

/// In a new pid namespace, the old `/proc` would name other tasks by the same numbers.
pub(super) fn check_proc() -> Result<(), Error> {
    let own = fs::read_link("/proc/self").ok();
    let agrees = own == Some(std::process::id().to_string().into());
    agrees.then_some(()).ok_or(Error::ForeignProc)
}

fn other_processes() -> Result<impl Iterator<Item = u32>, Error> {
    let path = Path::new("/proc");
    let all = numbered(fs::read_dir(path).map_err(Error::file(path))?);
    Ok(all.filter(|&pid| pid != std::process::id()))
}

fn items(lists: &[String]) -> impl Iterator<Item = &str> {
    let items = lists.iter().flat_map(|list| list.split(','));
    // `pidof` and `pgrep` part their pids with blanks, which a name may hold as well.
    let items = items.flat_map(|item| {
        let numbers = item
            .chars()
            .all(|it| it.is_ascii_digit() || it.is_whitespace());
        item.split(move |it: char| numbers && it.is_whitespace())
    });
    items.map(str::trim).filter(|item| !item.is_empty())
}

/// The other processes whose name, or whose program's file name, is `name`.
fn named(name: &str) -> Result<Vec<u32>, Error> {
    let answers = |&pid: &u32| {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let program = words.split(|&byte| byte == 0).next().unwrap_or_default();
        let file = program.rsplit(|&byte| byte == b'/').next();
        let fits = name.len() <= LONGEST_COMM;
        [Some(program), file].contains(&Some(name.as_bytes()))
            || fits && Thread { pid, tid: pid }.comm().as_deref() == Some(name)
    };
    Ok(other_processes()?.filter(answers).collect())
}

fn threads_of(pid: u32) -> impl Iterator<Item = Thread> {
    let folder = fs::read_dir(format!("/proc/{pid}/task")).into_iter();
    folder
        .flat_map(numbered)
        .map(move |tid| Thread { pid, tid })
}

fn numbered(folder: fs::ReadDir) -> impl Iterator<Item = u32> {
    folder.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// One value of `/proc/TID/status`.
pub(crate) fn status(task: impl std::fmt::Display, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.trim().to_owned())
}
