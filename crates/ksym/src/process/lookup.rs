//! Answers about a task at the time of a sample.
//!
//! Processes that began before the records did are read from `/proc` when first needed. `/proc`
//! shows the present, while a sample is from the past, so a reading is trusted only where no change
//! lies between the two: see [`Change`].

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;

use super::{Change, Mapped, Process, Processes, Space, Task};
use crate::Reason;
use crate::procfs::{self, now_ns};

/// No record tells of a move to another cgroup.
const CGROUP_LIFETIME_NS: u64 = 200_000_000;

/// What `/proc` listed at one time.
pub(super) struct Snapshot {
    pub space: Result<Space, Reason>,
    pub time_ns: u64,
    /// The thread that was asked. If it had gone, another may still answer.
    tid: u32,
}

impl Processes {
    /// Reads from `/proc` what the records will not tell about `task`, before it can exit or change.
    pub fn prepare(&mut self, task: Task, mappings: bool) {
        if self.in_procfs(task) {
            self.read_name(task);
            if mappings {
                self.read_mappings(task);
            }
        }
    }

    pub fn name(&mut self, task: Task, time_ns: u64) -> Option<&Arc<str>> {
        if self.in_procfs(task) {
            self.read_name(task);
            self.drop_applied();
            // A fork that was never seen under a name of its own has its parent's.
            if self.known_name(task, time_ns).is_none() {
                let parent = self.parent(task.pid).filter(|_| task.pid == task.tid)?;
                self.read_name(parent);
                let is_original = self.threads.get(&parent.tid)?.name.as_ref()?.1 > 0;
                return self.known_name(parent, time_ns).filter(|_| is_original);
            }
        }
        self.known_name(task, time_ns)
    }

    fn known_name(&self, task: Task, time_ns: u64) -> Option<&Arc<str>> {
        let thread = self
            .threads
            .get(&task.tid)
            .filter(|it| it.pid == task.pid || !task.is_identified())?;
        if self.live && thread.renamed_ns > time_ns {
            return None;
        }
        let (name, read_ns) = thread.name.as_ref()?;
        let outdates = |(at, changed, change): &(u64, Task, Change)| {
            (time_ns..=*read_ns).contains(at)
                && changed.tid == task.tid
                && !matches!(change, Change::Mapped(_))
        };
        name.as_ref()
            .filter(|_| *read_ns <= time_ns || !self.expected.iter().any(outdates))
    }

    /// The thread that forked `pid`, if it still runs the program that it ran then.
    /// Each parent's life began before its child's, so following them cannot loop.
    fn parent(&self, pid: u32) -> Option<Task> {
        let (parent, life) = self.processes.get(&pid)?.parent?;
        (self.processes.get(&parent.pid)?.life == life).then_some(parent)
    }

    pub fn cgroup(&mut self, task: Task, time_ns: u64) -> Option<&Arc<str>> {
        if !self.in_procfs(task) {
            return None;
        }
        let thread = self.thread(task);
        if thread
            .cgroup
            .as_ref()
            .is_none_or(|(_, read_ns)| read_ns + CGROUP_LIFETIME_NS < time_ns)
        {
            let last_known = thread.cgroup.take().and_then(|(path, _)| path);
            thread.cgroup = Some((procfs::cgroup(task.pid, task.tid).or(last_known), now_ns()));
        }
        thread.cgroup.as_ref()?.0.as_ref()
    }

    /// The mapping that held `address` at `time_ns`, and the addresses around it for which that holds too.
    pub fn find(
        &mut self,
        task: Task,
        address: u64,
        time_ns: u64,
    ) -> Result<(Range<u64>, &Arc<Mapped>), Reason> {
        if time_ns < self.trusted_from_ns {
            return Err(Reason::RecordsLost);
        }
        let known = self.processes.get(&task.pid);
        let is_told = |process: &Process| process.complete || process.space.get(address).is_some();
        if self.in_procfs(task) && !known.is_some_and(is_told) {
            self.read_mappings(task);
            self.drop_applied();
        }
        let missing = if self.live {
            Reason::ProcessGone
        } else if self.trusted_from_ns > 0 {
            Reason::RecordsLost
        } else {
            Reason::Unmapped
        };
        let process = self.processes.get(&task.pid).ok_or(missing)?;
        if self.live && process.started_ns > Some(time_ns) {
            return Err(Reason::ProcessGone);
        }
        if let Some((range, mapped)) = process.space.get(address) {
            return if self.live && mapped.time_ns > time_ns {
                Err(Reason::ProcessGone)
            } else if process.is_volatile && mapped.time_ns < self.suspect_before_ns {
                Err(Reason::RecordsLost)
            } else {
                Ok((range, mapped))
            };
        }
        let snapshot = process
            .snapshot
            .as_ref()
            .filter(|_| !process.complete)
            .ok_or(Reason::Unmapped)?;
        let own = self.find_in(snapshot, task.pid, process, address, time_ns);
        // A fork that has gone ran its parent's code, unless the parent has changed there since.
        own.or_else(|reason| {
            let pid = self
                .parent(task.pid)
                .filter(|_| reason == Reason::ProcessGone)
                .ok_or(reason)?
                .pid;
            let parent = self.processes.get(&pid).ok_or(reason)?;
            let snapshot = parent
                .snapshot
                .as_ref()
                .filter(|_| parent.space.get(address).is_none());
            let (_, mapped) = self
                .find_in(snapshot.ok_or(reason)?, pid, parent, address, time_ns)
                .or(Err(reason))?;
            Ok((address..address + 1, mapped))
        })
    }

    fn find_in<'a>(
        &self,
        snapshot: &'a Snapshot,
        pid: u32,
        process: &Process,
        address: u64,
        time_ns: u64,
    ) -> Result<(Range<u64>, &'a Arc<Mapped>), Reason> {
        let found = snapshot
            .space
            .as_ref()
            .map_err(|reason| *reason)?
            .get(address);
        let mut exact = false;
        if snapshot.time_ns > time_ns {
            let between = |at: &u64| (time_ns..=snapshot.time_ns).contains(at);
            for (.., change) in self
                .expected
                .iter()
                .filter(|(at, task, _)| task.pid == pid && between(at))
            {
                match change {
                    Change::Mapped(range) if !range.contains(&address) => exact = true,
                    Change::Renamed => {}
                    _ => return Err(Reason::ProcessGone),
                }
            }
        }
        let (range, mapped) = found.ok_or(Reason::Unmapped)?;
        let exact = exact || process.space.last_overlap(&range).is_some();
        Ok((if exact { address..address + 1 } else { range }, mapped))
    }

    fn read_name(&mut self, task: Task) {
        let name = &mut self.thread(task).name;
        name.get_or_insert_with(|| (procfs::name(task.pid, task.tid), now_ns()));
    }

    fn read_mappings(&mut self, task: Task) {
        let process = self.process(task);
        let is_settled = |it: &Arc<Snapshot>| {
            it.tid == task.tid || !matches!(it.space, Err(Reason::ProcessGone))
        };
        if process.complete || process.snapshot.as_ref().is_some_and(is_settled) {
            return;
        }
        let listed = |tid| {
            procfs::mappings(tid).and_then(|all| match all.is_empty() {
                true => Err(ErrorKind::NotFound.into()),
                false => Ok(all),
            })
        };
        let mappings = listed(task.tid).or_else(|_| listed(task.pid));
        let time_ns = now_ns();
        let mut space = Space::default();
        let space = match mappings {
            Ok(mappings) => {
                mappings
                    .into_iter()
                    .for_each(|mapping| space.map(mapping, time_ns));
                Ok(space)
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Reason::Denied),
            Err(_) => Err(Reason::ProcessGone),
        };
        let has_failed = space.is_err();
        process.snapshot = Some(Arc::new(Snapshot {
            space,
            time_ns,
            tid: task.tid,
        }));
        if let Some(parent) = self.parent(task.pid).filter(|_| has_failed) {
            self.read_mappings(parent);
        }
    }

    pub(super) fn drop_applied(&mut self) {
        if self
            .expected
            .first()
            .is_some_and(|(time_ns, ..)| *time_ns <= self.applied_ns)
        {
            self.expected
                .retain(|(time_ns, ..)| *time_ns > self.applied_ns);
        }
    }
}
