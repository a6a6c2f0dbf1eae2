//! Who is who, through forks, exits and new names, and what each thread does.

use super::{Runner, TimelineBuilder};
use crate::{Named, Occupant, State, Task};

/// The kernel keeps this many bytes of a name.
const LONGEST_COMM: usize = 15;
/// What perf records for a thread that has been reaped.
const NO_TID: u32 = u32::MAX;

/// One life of a thread id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ThreadId(pub u32);

#[derive(Debug)]
pub(super) struct Thread {
    tid: u32,
    /// The task under whose name it goes now.
    task: u32,
    comm: Vec<u8>,
    /// Whether the name comes from an event, and not from a list made at another time.
    is_named: bool,
    pub life: Life,
    pub state: State,
    pub since_ns: u64,
    /// When it last left a CPU, or was born.
    pub left_ns: u64,
    /// Its last event without a CPU, and how far it may be assumed to run on.
    pub last_event_ns: u64,
    pub reach_ns: u64,
    pub last_core: Option<usize>,
    /// The CPU that it waits for.
    pub queue: Option<usize>,
    /// When it last joined a CPU's queue.
    pub queued_ns: u64,
    /// Whether it did so by being preempted there.
    pub is_preempted: bool,
    /// Whether it has been seen under a CPU quota.
    pub was_throttled: bool,
    /// When a wake-up came while it still ran, if none came since.
    pub early_wake_ns: Option<u64>,
}

impl Thread {
    #[inline(always)]
    pub fn join_queue(&mut self, queue: Option<usize>, now_ns: u64, is_preempted: bool) {
        self.queue = queue;
        self.queued_ns = now_ns;
        self.is_preempted = is_preempted;
    }

    /// Whether it is the kernel's thread that takes a CPU offline, and with it the CPU's events.
    pub fn is_hotplug_thread(&self) -> bool {
        self.comm.starts_with(b"cpuhp/")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Newborn,
    Alive,
    Dead,
}

impl TimelineBuilder {
    /// Gives a name and a process for a thread, to use unless an event says otherwise.
    pub fn suggest(&mut self, thread: Named<'_>, pid: Option<u32>) {
        self.hints.insert(thread.tid, (thread.comm.into(), pid));
    }

    /// The thread took this name at `time_ns`.
    pub fn rename(&mut self, time_ns: u64, named: Named<'_>, pid: Option<u32>) {
        if !self.thread_of_tid.contains_key(&named.tid) {
            return self.suggest(named, pid);
        }
        if let Runner::Thread(id) = self.live_runner(Named::new(named.tid, b"")) {
            if self.first_ns.is_some() {
                self.advance(time_ns);
            }
            // A wait stays in one piece.
            let Thread {
                state, since_ns, ..
            } = *self.thread(id);
            let at_ns = if state == State::Waiting {
                since_ns
            } else {
                self.now_ns
            };
            self.thread_mut(id).is_named |= !self.thread(id).comm.is_empty();
            self.name(id, named.comm, at_ns);
        }
    }

    /// The thread `parent` started the thread `child`, of the process `pid`.
    pub fn fork(&mut self, time_ns: u64, parent: u32, child: u32, pid: u32) {
        if self.first_ns.is_some() {
            self.advance(time_ns);
        }
        let parent = self.runner(Named::new(parent, b""));
        if let Runner::Thread(id) = self.start_thread(parent, Named::new(child, b"")) {
            self.task_mut(id).pid = Some(pid);
        }
    }

    /// Whether an event has shown this thread on a CPU.
    pub fn knows(&self, tid: u32) -> bool {
        let thread = self.thread_of_tid.get(&tid).map(|&id| self.thread(id));
        thread.is_some_and(|thread| thread.last_core.is_some() || thread.state != State::Absent)
    }

    #[inline]
    pub(super) fn thread(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }

    #[inline]
    pub(super) fn thread_mut(&mut self, id: ThreadId) -> &mut Thread {
        &mut self.threads[id.0 as usize]
    }

    #[inline]
    pub(super) fn task_mut(&mut self, id: ThreadId) -> &mut Task {
        &mut self.timeline.tasks[self.threads[id.0 as usize].task as usize]
    }

    #[inline]
    pub(super) fn occupant(&self, runner: Runner) -> Occupant {
        match runner {
            Runner::Unknown => Occupant::Unknown,
            Runner::Idle => Occupant::Idle,
            Runner::Thread(id) => Occupant::Task(self.thread(id).task),
        }
    }

    /// As [`runner`](Self::runner), but quick for the thread that `core` is known to run.
    #[inline(always)]
    pub(super) fn runner_on(&mut self, core: usize, named: Named<'_>) -> Runner {
        match self.cpu_states[core].runner {
            Runner::Thread(id) if self.thread(id).tid == named.tid => {
                self.with_name(id, named.comm)
            }
            current if named.tid == NO_TID => current,
            _ => self.runner(named),
        }
    }

    /// The latest thread with this id. A dead one still logs a few events.
    #[inline(always)]
    pub(super) fn runner(&mut self, named: Named<'_>) -> Runner {
        match named.tid {
            0 => return Runner::Idle,
            NO_TID => return Runner::Unknown,
            _ => {}
        }
        let known = self.thread_of_tid.get(&named.tid).copied();
        let id = known.unwrap_or_else(|| self.new_thread(named.tid));
        self.with_name(id, named.comm)
    }

    /// A thread that is about to run. Where forks go unseen, a dead one's id must have been reused.
    #[inline(always)]
    pub(super) fn live_runner(&mut self, named: Named<'_>) -> Runner {
        let Some(&(mut id)) = self.thread_of_tid.get(&named.tid) else {
            return self.runner(named);
        };
        let thread = self.thread(id);
        if thread.life == Life::Dead && (!self.seen.forks || thread.left_ns < self.patchy_until_ns)
        {
            id = self.new_thread(named.tid);
        }
        self.with_name(id, named.comm)
    }

    /// Up to three events announce one birth.
    pub(super) fn start_thread(&mut self, parent: Runner, child: Named<'_>) -> Runner {
        self.seen.forks = true;
        let id = match self.thread_of_tid.get(&child.tid).copied() {
            _ if matches!(child.tid, 0 | NO_TID) => return self.runner(child),
            Some(id) if self.thread(id).life == Life::Newborn => {
                return self.with_name(id, child.comm);
            }
            Some(earlier) => {
                self.end_replaced_thread(earlier);
                self.new_thread(child.tid)
            }
            None => self.new_thread(child.tid),
        };
        if let Runner::Thread(parent) = parent {
            self.set_comm(id, &self.thread(parent).comm.clone());
        }
        let now_ns = self.now_ns;
        let thread = self.thread_mut(id);
        thread.life = Life::Newborn;
        thread.left_ns = now_ns;
        self.with_name(id, child.comm)
    }

    /// Ends a thread whose id is taken by another. Its own end may have gone unseen.
    fn end_replaced_thread(&mut self, id: ThreadId) {
        self.end_inferred_run(id);
        match *self.thread(id) {
            Thread {
                state: State::Absent,
                ..
            } => return,
            Thread {
                state: State::Running(core),
                ..
            } => self.forget(core.into(), 0),
            Thread { since_ns, .. } => self.set_state(id, State::Unknown, since_ns),
        }
        self.set_state(id, State::Absent, self.now_ns);
    }

    #[cold]
    fn new_thread(&mut self, tid: u32) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        let (comm, pid) = self.hints.remove(&tid).unwrap_or_default();
        let task = self.new_task(id, tid, pid);
        self.threads.push(Thread {
            tid,
            task,
            comm: Vec::new(),
            is_named: false,
            life: Life::Alive,
            state: State::Absent,
            since_ns: 0,
            left_ns: 0,
            last_event_ns: 0,
            reach_ns: 0,
            last_core: None,
            queue: None,
            queued_ns: 0,
            is_preempted: false,
            was_throttled: false,
            early_wake_ns: None,
        });
        self.set_comm(id, &comm);
        self.thread_of_tid.insert(tid, id);
        id
    }

    fn new_task(&mut self, id: ThreadId, tid: u32, pid: Option<u32>) -> u32 {
        self.timeline.tasks.push(Task {
            tid,
            pid,
            thread: id.0,
            ..Task::default()
        });
        self.timeline.tasks.len() as u32 - 1
    }

    fn set_comm(&mut self, id: ThreadId, comm: &[u8]) {
        self.thread_mut(id).comm = comm.into();
        self.task_mut(id).comm = String::from_utf8_lossy(comm).into();
    }

    /// Nothing says when a name that differs was taken, so it gets all of the current state.
    #[inline(always)]
    fn with_name(&mut self, id: ThreadId, comm: &[u8]) -> Runner {
        let thread = self.thread(id);
        if !(comm.is_empty() || thread.is_named && is_same_name(&thread.comm, comm)) {
            self.name(id, comm, thread.since_ns);
        }
        Runner::Thread(id)
    }

    #[cold]
    fn name(&mut self, id: ThreadId, comm: &[u8], at_ns: u64) {
        let thread = self.thread(id);
        let comm = &comm[..comm.len().min(LONGEST_COMM)];
        let tid = thread.tid;
        let state = thread.state;
        let old_task = thread.task;
        if thread.is_named && thread.comm != comm {
            self.task_of_name
                .insert((id, thread.comm.clone()), old_task);
            let earlier = self.task_of_name.get(&(id, comm.into())).copied();
            let pid = self.task_mut(id).pid;
            self.set_state(id, State::Absent, at_ns);
            self.thread_mut(id).task = earlier.unwrap_or_else(|| self.new_task(id, tid, pid));
            self.set_state(id, state, at_ns);
            if let State::Running(core) = state
                && self.cpu_states[usize::from(core)].runner == Runner::Thread(id)
            {
                self.set_runner(core.into(), Runner::Thread(id), at_ns);
            }
        }
        self.set_comm(id, comm);
        self.thread_mut(id).is_named = true;
    }

    /// Ends the thread's state at `at_ns`, which may lie in the past, and starts another.
    #[inline(always)]
    pub(super) fn set_state(&mut self, id: ThreadId, state: State, at_ns: u64) {
        let thread = self.thread_mut(id);
        let before = std::mem::replace(&mut thread.state, state);
        let since_ns = std::mem::replace(&mut thread.since_ns, at_ns);
        if let State::Running(core) = before
            && self.timeline.cpus[usize::from(core)].is_selected
        {
            self.task_mut(id).run_ns += self.clip(at_ns).saturating_sub(self.clip(since_ns));
        }
        if let Some(time_ns) = self.track_time(at_ns) {
            let task = self.task_mut(id);
            task.states.set(time_ns, state);
            // A run that is taken back no longer tells which CPU the wait before it was for.
            if let State::Running(core) = before
                && at_ns <= since_ns
            {
                task.queues.push((time_ns, core));
            }
        }
    }
}

/// As `==`, whose call to `memcmp` costs more than comparing a name's two ends.
#[inline(always)]
fn is_same_name(known: &[u8], comm: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(name: &[u8]) -> Option<(&[u8; N], &[u8; N])> {
        Some((name.first_chunk()?, name.last_chunk()?))
    }
    known.len() == comm.len()
        && match comm.len() {
            4..8 => ends::<4>(known) == ends(comm),
            8..=16 => ends::<8>(known) == ends(comm),
            _ => known == comm,
        }
}

#[cfg(test)]
mod tests {
    use super::is_same_name;

    #[test]
    fn names_differ_by_any_byte_and_by_length() {
        for length in 0..20 {
            let name = vec![b'a'; length];
            assert!(is_same_name(&name, &name));
            assert!(!is_same_name(&name, &vec![b'a'; length + 1]));
            for position in 0..length {
                let mut other = name.clone();
                other[position] = b'b';
                assert!(!is_same_name(&name, &other));
            }
        }
    }
}
