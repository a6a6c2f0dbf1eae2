//! The process table: who has what mapped, and what each thread is called.

pub(crate) mod jit;
mod jit_log;
mod jit_processes;
mod jvm;
mod lookup;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use self::jit::{History, Jit, MAX_ANCESTORS, Source};
pub use self::jit_processes::JitProcesses;
use self::lookup::Snapshot;
use crate::code::Code;
use crate::files::Files;
use crate::module_id::Binding;
use crate::ranges::RangeMap;
use crate::{Identity, Mapping, procfs};

/// A task is still sampled after its exit record, while the kernel frees its memory.
const REMEMBERED_EXITS: usize = 512;
/// A live table that grows past this is missing exit records, and starts afresh.
const MAX_LIVE_THREADS: usize = 1 << 18;

/// A thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// Its process's id.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

impl Task {
    /// Idle tasks and those outside our pid namespace all have id 0. Reaped ones have -1.
    fn is_identified(self) -> bool {
        self.pid != 0 && self.pid != u32::MAX && self.tid != u32::MAX
    }
}

/// Something that has happened but that the symbolizer will be told of only later, in time order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The process mapped these addresses.
    Mapped(Range<u64>),
    /// The thread changed its name.
    Renamed,
    /// The process ran a new program, or its id went to a new process.
    Replaced,
}

pub(crate) struct Mapped {
    pub mapping: Mapping,
    /// When it was made, or else found in `/proc`.
    pub time_ns: u64,
    pub binding: Binding,
}

pub(crate) type Space = RangeMap<Arc<Mapped>>;

impl Space {
    pub fn map(&mut self, mut mapping: Mapping, time_ns: u64) {
        if let Some(path) = mapping
            .path
            .as_os_str()
            .as_encoded_bytes()
            .strip_suffix(b" (deleted)")
        {
            mapping.path = OsString::from_vec(path.to_vec()).into();
        }
        let range = mapping.range();
        let binding = Binding::default();
        self.insert(
            range,
            Arc::new(Mapped {
                mapping,
                time_ns,
                binding,
            }),
        );
    }
}

#[derive(Default)]
struct Process {
    /// Tells apart the programs that have run under one pid.
    life: u64,
    /// The mappings that records told of. A fork shares them until either side changes.
    space: Arc<Space>,
    /// Whether those are all there are, since the records reach back to an exec.
    complete: bool,
    snapshot: Option<Arc<Snapshot>>,
    /// The thread that forked it, and that process's life then.
    parent: Option<(Task, u64)>,
    /// The processes whose program it has run since its fork, nearest first, and then zeros.
    ancestors: [u32; MAX_ANCESTORS],
    started_ns: Option<u64>,
    /// Whether its mappings are likely to have changed during a suspected loss.
    is_volatile: bool,
    live_threads: u32,
    jit: Option<Box<Jit>>,
}

#[derive(Default)]
struct Thread {
    pid: u32,
    /// The name, and when it was read from `/proc`, or else 0.
    name: Option<(Option<Arc<str>>, u64)>,
    /// When a record gave it that name.
    renamed_ns: u64,
    cgroup: Option<(Option<Arc<str>>, u64)>,
    exited: bool,
}

#[derive(Default)]
pub(crate) struct Processes {
    live: bool,
    procfs_is_ours: OnceLock<bool>,
    processes: FxHashMap<u32, Process>,
    threads: FxHashMap<u32, Thread>,
    exits: VecDeque<Task>,
    lives: u64,
    /// Once names are being exported, a thread of each process that has run generated code.
    with_jit: Option<Vec<Task>>,
    pub jit_processes: JitProcesses,
    /// Changes that are not yet applied, with their times.
    expected: Vec<(u64, Task, Change)>,
    /// The time of the latest change applied.
    applied_ns: u64,
    /// Records before this time have gaps.
    trusted_from_ns: u64,
    /// Records before this time may have gaps.
    suspect_before_ns: u64,
}

impl Processes {
    pub fn new(live: bool) -> Self {
        Self {
            live,
            ..Self::default()
        }
    }

    /// Whether `task` can be looked up in `/proc`.
    pub fn in_procfs(&self, task: Task) -> bool {
        self.live && self.may_be_in_procfs(task)
    }

    /// The same for a recording's task too, whose id may be another's here.
    fn may_be_in_procfs(&self, task: Task) -> bool {
        task.is_identified() && *self.procfs_is_ours.get_or_init(procfs::is_ours)
    }

    pub fn fork(&mut self, parent: Task, child: Task, time_ns: u64) {
        if !self.accepts(child, time_ns) {
            return;
        }
        let name = self
            .threads
            .get(&parent.tid)
            .and_then(|thread| thread.name.clone());
        let name = name.filter(|(name, read_ns)| name.is_some() && *read_ns <= time_ns);
        // The child may have been read from `/proc` for a sample that is still to come.
        let prepared = self
            .threads
            .get(&child.tid)
            .filter(|it| it.pid == child.pid)
            .and_then(|it| it.name.clone());
        let name = name.or(prepared.filter(|(_, read_ns)| *read_ns > time_ns));
        if child.pid != parent.pid {
            let mut process = Process {
                life: self.next_life(),
                started_ns: Some(time_ns),
                ..Process::default()
            };
            if parent.is_identified() {
                self.thread(parent);
            }
            if let Some(source) = self.processes.get(&parent.pid) {
                process.space = source.space.clone();
                process.complete = source.complete;
                process.snapshot = source
                    .snapshot
                    .clone()
                    .filter(|it| it.time_ns <= time_ns && it.space.is_ok());
                process.parent = Some((parent, source.life));
                process.ancestors = source.ancestors;
                process.ancestors.rotate_right(1);
                process.ancestors[0] = parent.pid;
            }
            let prepared = self.processes.remove(&child.pid).and_then(|it| it.snapshot);
            process.snapshot = process
                .snapshot
                .or(prepared.filter(|it| it.time_ns > time_ns && it.space.is_ok()));
            self.threads.remove(&child.tid);
            self.processes.insert(child.pid, process);
        }
        let thread = self.revive(child);
        thread.name = name;
        thread.renamed_ns = time_ns;
        thread.cgroup = None;
    }

    pub fn exec(&mut self, task: Task, time_ns: u64) {
        if !self.accepts(task, time_ns) {
            return;
        }
        self.revive(task);
        let life = self.next_life();
        let Some(process) = self.processes.get_mut(&task.pid) else {
            return;
        };
        // A thread that runs exec takes over the process's id, and its old id gets no exit record.
        if process.live_threads > 1 {
            self.threads
                .retain(|&tid, thread| thread.pid != task.pid || tid == task.tid);
        }
        let parent = process.parent;
        let started_ns = Some(time_ns);
        *process = Process {
            life,
            complete: true,
            parent,
            started_ns,
            live_threads: 1,
            ..Process::default()
        };
    }

    pub fn rename(&mut self, task: Task, name: &[u8], time_ns: u64) {
        if self.accepts(task, time_ns) {
            let thread = self.thread(task);
            thread.name = Some((Some(String::from_utf8_lossy(name).into()), 0));
            thread.renamed_ns = time_ns;
        }
    }

    pub fn map(&mut self, task: Task, mapping: Mapping, time_ns: u64) {
        if self.accepts(task, time_ns) {
            let process = self.process(task);
            let is_other_file = |(_, old): (_, &Arc<Mapped>)| {
                let old = &old.mapping;
                old.identity != mapping.identity && old.identity != Identity::Unknown
            };
            process.is_volatile |= process.space.get(mapping.start).is_some_and(is_other_file);
            Arc::make_mut(&mut process.space).map(mapping, time_ns);
        }
    }

    pub fn exit(&mut self, task: Task, time_ns: u64) {
        // Exits count even among gaps, or the threads would never be dropped.
        self.accepts(task, time_ns);
        if !task.is_identified() || std::mem::replace(&mut self.thread(task).exited, true) {
            return;
        }
        let process = self.process(task);
        process.live_threads = process.live_threads.saturating_sub(1);
        self.exits.push_back(task);
        if self.exits.len() > REMEMBERED_EXITS
            && let Some(old) = self.exits.pop_front()
            && self
                .threads
                .get(&old.tid)
                .is_some_and(|thread| thread.exited)
        {
            self.threads.remove(&old.tid);
            if self
                .processes
                .get(&old.pid)
                .is_some_and(|process| process.live_threads == 0)
            {
                self.processes.remove(&old.pid);
            }
        }
    }

    pub fn expect(&mut self, task: Task, change: Change, time_ns: u64) {
        if self.expected.len() == self.expected.capacity() {
            self.drop_applied();
            self.expected.reserve(self.expected.len());
        }
        self.expected.push((time_ns, task, change));
    }

    pub fn distrust(&mut self, until_ns: u64) {
        self.trusted_from_ns = self.trusted_from_ns.max(until_ns);
        self.forget();
    }

    pub fn suspect_loss(&mut self, time_ns: u64) {
        self.suspect_before_ns = self.suspect_before_ns.max(time_ns);
    }

    /// The process ran code outside its mappings. After a loss, that shows that records of them were lost.
    pub fn note_unmapped_code(&mut self, pid: u32) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.is_volatile |= self.suspect_before_ns > 0;
        }
    }

    /// The tasks whose root folder is likely to hold the files of `task`.
    pub fn relatives(&self, task: Task) -> Vec<u32> {
        let parent = self
            .processes
            .get(&task.pid)
            .and_then(|process| Some(process.parent?.0.pid));
        let relatives = [task.tid, task.pid].into_iter().chain(parent);
        // A recording's id may be another task's by now anyway, so any `/proc` is as good as ours.
        let is_usable = self.in_procfs(task) || !self.live && task.is_identified();
        relatives.filter(|_| is_usable).collect()
    }

    /// The JIT code of `task`'s process, up to date for `time_ns`.
    pub fn jit(
        &mut self,
        task: Task,
        time_ns: u64,
        files: &Files,
        source: Source,
    ) -> Option<&mut Jit> {
        let in_procfs = self.may_be_in_procfs(task);
        let exporting = self.with_jit.is_some();
        let process = self.processes.get_mut(&task.pid)?;
        if let Some(with_jit) = self.with_jit.as_mut().filter(|_| process.jit.is_none()) {
            with_jit.push(task);
        }
        let jit = process.jit.get_or_insert_with(|| {
            let history = History {
                in_procfs,
                started: process
                    .started_ns
                    .filter(|_| files.live)
                    .and_then(procfs::time_of_day),
                ancestors: process.ancestors,
                seen: self.jit_processes.get(task.pid),
            };
            Box::new(Jit::new(task, history, source, exporting, files))
        });
        let snapshot = process
            .snapshot
            .iter()
            .filter_map(|snapshot| snapshot.space.as_ref().ok());
        jit.refresh(time_ns, snapshot.chain([&*process.space]), files);
        Some(jit)
    }

    /// Starts to note which generated code is sampled, for [`Self::late_functions`].
    #[inline]
    pub fn track_jit(&mut self) {
        if self.with_jit.is_none() {
            self.with_jit = Some(Vec::new());
            self.processes
                .values_mut()
                .for_each(|process| process.jit = None);
        }
    }

    /// Generated functions that were named only after they were sampled, each with its pid and start.
    pub fn late_functions(&mut self, files: &Files) -> Vec<(u32, Arc<Code>, u64)> {
        self.jit_processes.drop_old();
        let Some(tasks) = self.with_jit.as_mut().filter(|_| self.live) else {
            return Vec::new();
        };
        tasks.retain(|task| {
            self.processes
                .get(&task.pid)
                .is_some_and(|process| process.jit.is_some())
        });
        let mut late = Vec::new();
        for task in tasks.clone() {
            let has_exited = self.process(task).live_threads == 0;
            let functions = self
                .jit(task, u64::MAX, files, Source::Live)
                .map(|jit| jit.take_late(has_exited))
                .unwrap_or_default();
            late.extend(
                functions
                    .into_iter()
                    .map(|(code, since_ns)| (task.pid, code, since_ns)),
            );
        }
        late
    }

    /// Notes that a change at `time_ns` has had its turn, and says whether to apply it.
    fn accepts(&mut self, task: Task, time_ns: u64) -> bool {
        self.applied_ns = self.applied_ns.max(time_ns);
        task.is_identified() && time_ns >= self.trusted_from_ns
    }

    fn forget(&mut self) {
        self.processes = FxHashMap::default();
        self.threads = FxHashMap::default();
        self.exits.clear();
    }

    fn next_life(&mut self) -> u64 {
        self.lives += 1;
        self.lives
    }

    fn process(&mut self, task: Task) -> &mut Process {
        if !self.processes.contains_key(&task.pid) {
            self.thread(task);
        }
        self.processes.entry(task.pid).or_default()
    }

    /// The entry for `task`, added with its process if need be.
    fn thread(&mut self, task: Task) -> &mut Thread {
        if self
            .threads
            .get(&task.tid)
            .is_none_or(|thread| thread.pid != task.pid)
        {
            if self.live && self.threads.len() > MAX_LIVE_THREADS {
                self.forget();
            }
            let life = self.next_life();
            let process = self.processes.entry(task.pid).or_insert_with(|| Process {
                life,
                ..Process::default()
            });
            process.live_threads += 1;
            self.threads.insert(
                task.tid,
                Thread {
                    pid: task.pid,
                    ..Thread::default()
                },
            );
        }
        self.threads.entry(task.tid).or_default()
    }

    /// As [`Self::thread`], for an id that may have been used before.
    fn revive(&mut self, task: Task) -> &mut Thread {
        if self
            .threads
            .get(&task.tid)
            .is_some_and(|thread| thread.exited)
        {
            self.threads.remove(&task.tid);
        }
        self.thread(task)
    }
}
