//! Gives the threads that start during a run their own counts.
//!
//! Reading an inherited counter gives the sum over a thread and all its descendants. The kernel
//! tells a descendant's exact share only when it exits, in a READ record. To report before that,
//! each thread also gets counters of its own as soon as we hear of it. They miss its first moments,
//! which stay unassigned on kernels that write no READ records.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use evspec::{CpuSet, EventSpec};
use perfring::{Attr, AttrFlags, Layout, Record, Ring, SampleType, Scope};
use rustix::event::{Timespec, epoll};
use session::{Tasks, Thread, explain_ring};

use crate::Tally;
use crate::plan::{CounterSet, Plan, READ_FORMAT};
use crate::tally::{Key, Tallies, add};

/// What all rings together may take, unless one page each is more.
const RINGS_BYTES: usize = 4 << 20;
const MOST_PAGES: usize = 32;
/// Half of the mappings that a process may have by default.
pub(crate) const MOST_RINGS: usize = 32768;

/// How the threads of one run are followed.
pub(crate) struct Method {
    /// Whether the kernel writes READ records.
    pub has_exit_counts: bool,
    /// About how many rings it takes.
    pub rings: usize,
    /// Whether threads get counters of their own.
    is_live: bool,
    cpus: CpuSet,
}

impl Method {
    /// `reports_early` says whether counts are wanted before all threads have exited.
    pub fn new(plan: &Plan, tasks: &Tasks, reports_early: bool) -> Result<Self, session::Error> {
        let online = CpuSet::online()?;
        let cpus = CpuSet::present()?;
        let has_exit_counts = online.iter().next().and_then(writes_exit_counts) == Some(true);
        let per_cpu = 1 + if has_exit_counts {
            plan.events.len()
        } else {
            0
        };
        Ok(Self {
            has_exit_counts,
            rings: tasks.threads().len().max(1) * cpus.len() * per_cpu,
            is_live: reports_early || !has_exit_counts,
            cpus,
        })
    }
}

/// An uninherited event, which keeps the kernel from swapping a thread's counters with its child's.
fn anchor(tid: u32) -> Result<perfring::Event, session::Error> {
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::EXCLUDE_KERNEL;
    session::open_event("dummy", &attr, Scope::Thread { tid, cpu: None })
}

/// Lets a thread of ours exit, and sees whether its READ record comes.
fn writes_exit_counts(cpu: u32) -> Option<bool> {
    let _anchor = anchor(0).ok()?;
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::EXCLUDE_KERNEL | AttrFlags::INHERIT | AttrFlags::INHERIT_STAT;
    let cpu = Some(cpu);
    let event = perfring::Event::open(&attr, Scope::Thread { tid: 0, cpu }, None).ok()?;
    let ring = Ring::map(&event, 1).ok()?;
    let own_folder = || std::fs::read_link("/proc/thread-self");
    let thread = std::thread::Builder::new().spawn(own_folder).ok()?;
    let folder = Path::new("/proc").join(thread.join().ok()?.ok()?);
    // `join` returns before the kernel has finished with the thread.
    for _ in (0..1000).take_while(|_| ring.is_empty() && folder.exists()) {
        std::thread::sleep(Duration::from_micros(100));
    }
    Some(!ring.is_empty())
}

/// A thread that was there at the start, and the rings that tell of its descendants.
pub(crate) struct Root {
    /// Counts the thread and its descendants.
    family: CounterSet,
    /// Counts the thread alone.
    own: Option<CounterSet>,
    /// One for each counter of `family`. Threads exit on any CPU, and the kernel keeps their
    /// writes apart only if they are for the same counter.
    exits: Vec<Ring>,
    /// Births and renamings, for each CPU.
    task_records: Vec<(perfring::Event, Ring)>,
    _anchor: perfring::Event,
}

impl Root {
    pub fn open(plan: &mut Plan, thread: Thread, method: &Method) -> Result<Self, session::Error> {
        let Method {
            is_live,
            has_exit_counts,
            rings,
            ref cpus,
        } = *method;
        let dummy = EventSpec::dummy();
        let on = |cpu| Scope::Thread {
            tid: thread.tid,
            cpu,
        };
        let anchor = anchor(thread.tid)?;
        let mut flags = AttrFlags::INHERIT;
        flags.set(AttrFlags::INHERIT_STAT, has_exit_counts);
        let family = plan.open_on_thread(thread, flags)?;
        let share = RINGS_BYTES / perfring::page_size() / rings;
        let pages = 1 << share.clamp(1, MOST_PAGES).ilog2();
        let no_ring = |cause| explain_ring(pages, cause);

        let exits = family
            .0
            .iter()
            .filter(|_| has_exit_counts)
            .map(|it| Ring::map(&it.descriptor, pages).map_err(no_ring));
        let task_records = cpus.iter().map(|cpu| {
            let event = dummy.open(&task_records_attr(is_live), on(Some(cpu)), None)?;
            let ring = Ring::map(&event, pages).map_err(no_ring)?;
            Ok((event, ring))
        });
        Ok(Self {
            exits: exits.collect::<Result<_, session::Error>>()?,
            task_records: task_records.collect::<Result<_, session::Error>>()?,
            own: is_live
                .then(|| plan.open_on_thread(thread, AttrFlags::empty()))
                .transpose()?,
            family,
            _anchor: anchor,
        })
    }
}

fn task_records_attr(wakes_at_once: bool) -> Attr {
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::EXCLUDE_KERNEL | AttrFlags::INHERIT | AttrFlags::SAMPLE_ID_ALL;
    attr.flags |= AttrFlags::TASK | AttrFlags::COMM | AttrFlags::WATERMARK;
    attr.wakeup = wakes_at_once.into();
    attr.sample_type = SampleType::TIME;
    attr.set_monotonic_clock();
    attr
}

/// A READ record: one of the `parts` that make up an exited thread's counts.
struct Exit {
    thread: Thread,
    part: (Key, Tally),
    parts: usize,
}

enum TaskRecord {
    Born { parent: Thread },
    Named(String),
    Exited,
}

/// A descendant whose exact counts are not all in yet.
#[derive(Default)]
struct Descendant {
    own: Option<CounterSet>,
    /// Its READ records so far.
    parts: Vec<(Key, Tally)>,
}

pub(crate) struct InheritedCounters {
    roots: Vec<(Thread, Root)>,
    living: BTreeMap<Thread, Descendant>,
    /// The exact counts of those that have exited.
    exited: Tallies,
    pub names: HashMap<Thread, String>,
    wakeups: OwnedFd,
    is_live: bool,
    has_exit_counts: bool,
    is_counting: bool,
    /// Whether some counts may belong to no thread that we know of.
    has_gaps: bool,
}

impl InheritedCounters {
    pub fn new(roots: Vec<(Thread, Root)>, method: &Method) -> io::Result<Self> {
        let wakeups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (_, root) in &roots {
            let counters = root.family.0.iter().take(root.exits.len());
            let counters = counters.map(|counter| &counter.descriptor);
            for event in counters.chain(root.task_records.iter().map(|(event, _)| event)) {
                // Edge-triggered, since an event whose tasks have all exited stays ready.
                let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
                epoll::add(&wakeups, event, epoll::EventData::new_u64(0), flags)?;
            }
        }
        let named = |&(thread, _): &(Thread, Root)| Some((thread, thread.comm()?));
        Ok(Self {
            names: roots.iter().filter_map(named).collect(),
            roots,
            living: BTreeMap::new(),
            exited: Tallies::new(),
            wakeups,
            is_live: method.is_live,
            has_exit_counts: method.has_exit_counts,
            is_counting: true,
            has_gaps: false,
        })
    }

    /// Each family comes before its root's own counters.
    pub fn sets(&self) -> impl DoubleEndedIterator<Item = &CounterSet> {
        let roots = self
            .roots
            .iter()
            .flat_map(|(_, root)| [&root.family].into_iter().chain(&root.own));
        roots.chain(self.living.values().flat_map(|it| &it.own))
    }

    pub fn into_sets(self) -> Vec<CounterSet> {
        self.roots
            .into_iter()
            .map(|(_, root)| root.family)
            .collect()
    }

    /// Threads that start from now on get no counters.
    pub fn stop(&mut self) {
        self.is_counting = false;
    }

    /// Takes in what the rings hold.
    pub fn read_rings(&mut self, plan: &mut Plan) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); 256];
        while let Ok(([_, ..], _)) =
            epoll::wait(&self.wakeups, &mut space, Some(&Timespec::default()))
        {}
        // Exits first, so that the birth of each is among the task records that follow.
        let exits = self.read_exits()?;
        for (_, thread, task_records) in self.read_task_records()? {
            let name = match task_records {
                TaskRecord::Born { parent } => {
                    self.living.entry(thread).or_default();
                    self.has_gaps |= !self.has_exit_counts;
                    self.names.get(&parent).cloned()
                }
                TaskRecord::Named(name) => Some(name),
                TaskRecord::Exited if self.has_exit_counts => None,
                TaskRecord::Exited => {
                    let own = self.living.remove(&thread).and_then(|it| it.own);
                    own.map(|mut own| own.read(Some(thread), &mut self.exited))
                        .transpose()?;
                    None
                }
            };
            self.names.extend(name.map(|name| (thread, name)));
        }
        for Exit {
            thread,
            part,
            parts,
        } in exits
        {
            let descendant = self.living.entry(thread).or_default();
            descendant.parts.push(part);
            if descendant.parts.len() == parts {
                for (key, tally) in descendant.parts.drain(..) {
                    add(&mut self.exited, key, tally);
                }
                self.living.remove(&thread);
            }
        }
        if self.is_live && self.is_counting {
            for (&thread, Descendant { own, .. }) in
                self.living.iter_mut().filter(|(_, it)| it.own.is_none())
            {
                // If it has exited, or descriptors have run out, its READ records still come.
                let set = plan.open_on_thread(thread, AttrFlags::empty());
                own.insert(set.unwrap_or_default()).enable()?;
            }
        }
        Ok(())
    }

    fn read_exits(&mut self) -> io::Result<Vec<Exit>> {
        let layout = Layout::new(&Attr {
            read_format: READ_FORMAT,
            ..Attr::default()
        });
        let mut exits = Vec::new();
        for (_, root) in &mut self.roots {
            for (counter, ring) in root.family.0.iter().zip(&mut root.exits) {
                self.has_gaps |= ring.may_have_overflowed();
                for raw in ring.batch().map_err(io::Error::other)?.records() {
                    let Ok(Record::Read { pid, tid, counts }) = layout.decode(raw) else {
                        continue;
                    };
                    let tally = Tally {
                        raw: counts.iter().map(|count| count.value).sum(),
                        enabled_ns: counts.enabled_ns().unwrap_or(0),
                        running_ns: counts.running_ns().unwrap_or(0),
                    };
                    let thread = Thread { pid, tid };
                    exits.push(Exit {
                        thread,
                        part: (counter.key(Some(thread)), tally),
                        parts: root.family.0.len(),
                    });
                }
            }
        }
        Ok(exits)
    }

    /// In time order.
    fn read_task_records(&mut self) -> io::Result<Vec<(Option<u64>, Thread, TaskRecord)>> {
        let layout = Layout::new(&task_records_attr(false));
        let mut all = Vec::new();
        for (_, ring) in self
            .roots
            .iter_mut()
            .flat_map(|(_, root)| &mut root.task_records)
        {
            self.has_gaps |= ring.may_have_overflowed();
            for raw in ring.batch().map_err(io::Error::other)?.records() {
                let (pid, tid, task_records) = match layout.decode(raw) {
                    Ok(Record::Fork(task)) => {
                        let parent = Thread {
                            pid: task.parent_pid,
                            tid: task.parent_tid,
                        };
                        (task.pid, task.tid, TaskRecord::Born { parent })
                    }
                    Ok(Record::Exit(task)) => (task.pid, task.tid, TaskRecord::Exited),
                    Ok(Record::Comm(comm)) => (
                        comm.pid,
                        comm.tid,
                        TaskRecord::Named(String::from_utf8_lossy(comm.name).into()),
                    ),
                    _ => continue,
                };
                all.push((layout.time_ns(raw), Thread { pid, tid }, task_records));
            }
        }
        all.sort_by_key(|&(time_ns, ..)| time_ns);
        Ok(all)
    }

    /// Each thread's counts so far. Once stopped, what belongs to no known thread is there too.
    pub fn read(&mut self, plan: &mut Plan) -> io::Result<Tallies> {
        self.read_rings(plan)?;
        let mut readings = Tallies::new();
        let roots = self
            .roots
            .iter_mut()
            .map(|(thread, root)| (&*thread, &mut root.own));
        let living = self
            .living
            .iter_mut()
            .map(|(thread, it)| (thread, &mut it.own));
        for (&thread, own) in roots.chain(living) {
            own.iter_mut()
                .try_for_each(|own| own.read(Some(thread), &mut readings))?;
        }
        let mut tallies = plan.settle(&self.exited);
        for (key, tally) in plan.settle(&readings) {
            add(&mut tallies, key, tally);
        }
        let is_all_assigned = self.living.is_empty() && !self.has_gaps;
        if self.is_counting || is_all_assigned && self.is_live {
            return Ok(tallies);
        }
        let mut whole = Tallies::new();
        let mut parts = Tallies::new();
        for (_, root) in &mut self.roots {
            root.family.read(None, &mut whole)?;
        }
        for (&key, &tally) in &tallies {
            add(
                &mut parts,
                Key {
                    thread: None,
                    ..key
                },
                tally,
            );
        }
        // Only a launched command, which is one thread, is left without counters of its own.
        let thread = self
            .roots
            .first()
            .map(|root| root.0)
            .filter(|_| is_all_assigned);
        for (key, tally) in plan.settle(&whole) {
            let mut rest = tally.less(parts.get(&key).copied().unwrap_or_default());
            if self.is_live && !tally.is_unscaled() {
                // Counters that took turns on the PMU cannot be subtracted from each other.
                rest.raw = 0;
                rest.running_ns = 0;
            }
            if thread.is_some() || rest.scaled() != Some(0) {
                add(&mut tallies, Key { thread, ..key }, rest);
            }
        }
        Ok(tallies)
    }
}

/// Readable when [`InheritedCounters::read_rings`] has work to do.
impl AsFd for InheritedCounters {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }
}
