//! The processes and threads of a target.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use super::family::FamilyTree;
use super::procfs::{self, Thread, check_proc};
use crate::Error;

/// Whole processes and single threads.
#[derive(Clone, Debug, Default)]
pub struct Tasks {
    /// In order.
    pub(super) pids: Vec<u32>,
    /// In order, and only those outside `pids`.
    pub(super) threads: Vec<Thread>,
    /// Descendants that are known from their births, and that `/proc` may not show as such.
    pub(crate) followed: Vec<Thread>,
    /// Whether the running descendants of `pids` and `threads` belong to it.
    pub(super) has_descendants: bool,
    /// Whether this is a command that has not started, with one thread for sure.
    pub(super) is_suspended: bool,
}

impl Tasks {
    /// These processes and these threads, all of which must be running.
    pub fn new(pids: &[u32], tids: &[u32]) -> Result<Self, Error> {
        check_proc()?;
        let process = |&id: &u32| {
            let pid = Thread::find(id).map(|thread| thread.pid);
            pid.filter(is_running)
                .ok_or(Error::NoSuchProcess(id.to_string()))
        };
        let thread = |&tid: &u32| {
            let thread = Thread::find(tid).filter(|thread| thread.is_alive());
            thread.ok_or(Error::NoSuchThread(tid))
        };
        let pids: BTreeSet<_> = pids.iter().map(process).collect::<Result<_, _>>()?;
        let mut threads: BTreeSet<_> = tids.iter().map(thread).collect::<Result<_, _>>()?;
        threads.retain(|thread| !pids.contains(&thread.pid));
        if pids.is_empty() && threads.is_empty() {
            return Err(Error::TaskList(String::new()));
        }
        Ok(Self {
            pids: Vec::from_iter(pids),
            threads: Vec::from_iter(threads),
            ..Self::default()
        })
    }

    /// Finds `processes`, by pid or by name, and `threads`, by tid. Each item may be a comma list.
    pub fn parse(processes: &[String], threads: &[String]) -> Result<Self, Error> {
        check_proc()?;
        let mut pids = Vec::new();
        for item in items(processes) {
            let found = match item.parse() {
                Ok(pid) => vec![pid],
                Err(_) => procfs::processes_named(item).filter(is_running).collect(),
            };
            if found.is_empty() {
                return Err(Error::NoSuchProcess(item.into()));
            }
            pids.extend(found);
        }
        let tids = items(threads).map(|tid| tid.parse().map_err(|_| Error::TaskList(tid.into())));
        Self::new(&pids, &tids.collect::<Result<Vec<_>, _>>()?)
    }

    /// The calling thread.
    pub fn this_thread() -> Self {
        let thread = Thread {
            pid: std::process::id(),
            tid: rustix::thread::gettid().as_raw_pid().unsigned_abs(),
        };
        Self {
            threads: vec![thread],
            ..Self::default()
        }
    }

    /// All the other processes that run now.
    pub fn all() -> Result<Self, Error> {
        check_proc()?;
        Ok(Self {
            pids: Vec::from_iter(BTreeSet::from_iter(procfs::other_processes())),
            ..Self::default()
        })
    }

    /// Those of them that the user `uid` owns and that we may look into.
    pub fn of_user(uid: u32) -> Result<Self, Error> {
        let mut tasks = Self::all()?;
        tasks.pids.retain(|pid| {
            // The kernel guards this file as it guards events on a process.
            let refusal = File::open(format!("/proc/{pid}/environ")).err();
            fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == uid)
                && refusal.is_none_or(|it| it.kind() != ErrorKind::PermissionDenied)
        });
        match tasks.pids.is_empty() {
            true => Err(Error::NoProcessOfUser(uid)),
            false => Ok(tasks),
        }
    }

    /// Every process that is a target at this moment, or has a thread that is one, in order.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = self.whole_processes(&mut FamilyTree::default());
        pids.extend(
            self.threads
                .iter()
                .chain(&self.followed)
                .map(|thread| thread.pid),
        );
        Vec::from_iter(pids)
    }

    /// The threads that are there at this moment, in order.
    pub fn threads(&self) -> Vec<Thread> {
        self.threads_in(&mut FamilyTree::default())
    }

    pub(super) fn threads_in(&self, tree: &mut FamilyTree) -> Vec<Thread> {
        if self.is_suspended {
            return Vec::from_iter(self.pids.iter().map(|&pid| Thread { pid, tid: pid }));
        }
        let whole = self
            .whole_processes(tree)
            .into_iter()
            .flat_map(Thread::of_process);
        let single = self.threads.iter().chain(&self.followed).copied();
        Vec::from_iter(BTreeSet::from_iter(whole.chain(single)))
    }

    fn whole_processes(&self, tree: &mut FamilyTree) -> BTreeSet<u32> {
        match self.has_descendants && !self.is_suspended {
            true => tree.with_descendants(&self.pids, &self.threads),
            false => self.pids.iter().copied().collect(),
        }
    }

    /// Whether `thread` or its process was asked for, as opposed to a descendant.
    pub(super) fn names(&self, thread: Thread) -> bool {
        self.pids.binary_search(&thread.pid).is_ok() || self.threads.binary_search(&thread).is_ok()
    }

    pub(crate) fn leave_out_later_threads(&mut self) {
        *self = Self {
            threads: self.threads(),
            ..Self::default()
        };
    }

    /// From now on a launched command is looked up in `/proc`, if that is our pid namespace's.
    pub(crate) fn assume_running(&mut self) {
        self.is_suspended &= check_proc().is_err();
    }
}

fn is_running(&pid: &u32) -> bool {
    // Its first thread may have exited before the others.
    Thread { pid, tid: pid }.is_alive() || Thread::of_process(pid).any(Thread::is_alive)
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
