//! Which counters a thread or a CPU needs, and what became of each event when it was opened.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::sync::Arc;

use evspec::{CpuSet, EventSpec, Kind, Refusal};
use perfring::{Attr, AttrFlags, ReadFormat, Scope};
use session::{Target, Thread};

use crate::tally::{Key, Source, Tallies, add};
use crate::{Absence, Conflict, Error, Request, Tally, Warning};

pub(crate) const READ_FORMAT: ReadFormat =
    ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);

/// The kernel checks a whole group each time that it grows.
const LARGEST_BATCH: usize = 32;

#[derive(Clone)]
pub(crate) struct Planned {
    pub event: EventSpec,
    pub group: usize,
    /// Where it has opened; `None` is any CPU.
    pub opened_on: BTreeSet<Option<u32>>,
    is_named: bool,
    refused_on: BTreeSet<Option<u32>>,
    refusal: Option<Arc<evspec::Error>>,
}

impl Planned {
    /// Why it has no counter at all.
    pub fn absence(&self) -> Option<Absence> {
        let refusal = self.refusal.as_ref().and_then(|it| it.refusal());
        self.opened_on.is_empty().then_some(match refusal {
            Some(Refusal::Unsupported) => Absence::NotSupported,
            _ => Absence::NotCounted,
        })
    }
}

#[derive(Clone)]
struct PlannedGroup {
    members: Vec<usize>,
    /// The CPUs that it is bound to, if it is.
    cpus: Option<CpuSet>,
    /// Whether it competes for a PMU. The kernel's own counters never wait.
    may_multiplex: bool,
    /// Whether it is one only to save system calls.
    is_batch: bool,
}

#[derive(Clone)]
pub(crate) struct Plan {
    pub events: Vec<Planned>,
    groups: Vec<PlannedGroup>,
    /// The chosen CPUs, or else all that are present. A thread can have a counter for a CPU that is
    /// offline, and then its descendants inherit that before the CPU comes.
    cpus: CpuSet,
    has_chosen_cpus: bool,
    per_cpu: bool,
    excludes_kernel: bool,
    starts_at_exec: bool,
}

pub(crate) struct Counter {
    pub source: Source,
    pub cpu: Option<u32>,
    pub descriptor: perfring::Event,
    is_leader: bool,
    /// Some tracepoints count for a thread that is asleep, such as its wake-up.
    counts_only_while_running: bool,
}

/// The counters of one thread, or of one CPU.
///
/// Those of presence come first. They start first and are read last, so they span the others.
#[derive(Default)]
pub(crate) struct CounterSet(pub Vec<Counter>);

impl Plan {
    pub fn new(requests: Vec<Request>, target: &Target, per_cpu: bool) -> Result<Self, Error> {
        let mut plan = Self {
            events: Vec::new(),
            groups: Vec::new(),
            cpus: match target.has_chosen_cpus {
                true => target.cpus.clone(),
                false => CpuSet::present()?,
            },
            has_chosen_cpus: target.has_chosen_cpus,
            per_cpu,
            excludes_kernel: !evspec::may_count_kernel(),
            starts_at_exec: target.starts_at_exec(),
        };
        for request in requests {
            let is_chosen = |cpu| plan.cpus.contains(cpu);
            if let Some(cpus) = request.cpus.as_ref().filter(|it| !it.iter().any(is_chosen)) {
                let bound = cpus.clone();
                let chosen = plan.cpus;
                return Err(Conflict::BoundOutside { bound, chosen }.into());
            }
            // The kernel's own counters never compete, so neighbours may as well share a group.
            // Then they start and stop at one instant, and with one system call.
            let is_batch = request.group.events.iter().all(|event| {
                matches!(event.kind, Kind::Software | Kind::Tracepoint)
                    && event.modifiers.as_str().is_empty()
            });
            let has_room = |last: &mut PlannedGroup| {
                is_batch
                    && last.is_batch
                    && last.cpus == request.cpus
                    && last.members.len() < LARGEST_BATCH
            };
            let mut group = plan.groups.pop_if(has_room).unwrap_or(PlannedGroup {
                members: Vec::new(),
                cpus: request.cpus,
                may_multiplex: false,
                is_batch,
            });
            for mut event in request.group.events {
                let is_narrowed = !event.is_clock() && event.counts_without_kernel();
                if plan.excludes_kernel && is_narrowed && !event.modifiers.chooses_privilege() {
                    event.add_modifiers("u")?;
                }
                group.may_multiplex |= matches!(
                    event.kind,
                    Kind::Hardware | Kind::Cache | Kind::Raw | Kind::Pmu
                );
                group.members.push(plan.events.len());
                plan.events.push(Planned {
                    event,
                    group: plan.groups.len(),
                    opened_on: BTreeSet::new(),
                    is_named: request.is_named,
                    refused_on: BTreeSet::new(),
                    refusal: None,
                });
            }
            plan.groups.push(group);
        }
        Ok(plan)
    }

    /// Opens every group on a CPU, or on a cgroup's part of one.
    pub fn open_on_cpu(&mut self, scope: Scope<'_>) -> Result<CounterSet, evspec::Error> {
        let mut set = CounterSet::default();
        for group in 0..self.groups.len() {
            let bound = self.groups[group].cpus.as_ref().zip(scope.cpu());
            if bound.is_none_or(|(cpus, cpu)| cpus.contains(cpu)) {
                self.open_group(group, scope, AttrFlags::empty(), &mut set)?;
            }
        }
        Ok(set)
    }

    /// Opens every group on a thread. `flags` says how they are inherited.
    pub fn open_on_thread(
        &mut self,
        thread: Thread,
        flags: AttrFlags,
    ) -> Result<CounterSet, session::Error> {
        let on = |cpu| Scope::Thread {
            tid: thread.tid,
            cpu,
        };
        let mut counting = CounterSet::default();
        for group in 0..self.groups.len() {
            for cpu in self.places(group, flags) {
                self.open_group(group, on(cpu), flags, &mut counting)?;
            }
        }
        let multiplexed = counting.0.iter().filter(|it| self.may_multiplex(it.source));
        let cpus: CpuSet = multiplexed.filter_map(|counter| counter.cpu).collect();
        let mut set = CounterSet::default();
        for cpu in cpus.iter().map(Some) {
            let attr = counting_attr(Attr::dummy(), flags | AttrFlags::EXCLUDE_KERNEL, true);
            set.0.push(Counter {
                source: Source::Presence,
                cpu,
                descriptor: EventSpec::dummy().open(&attr, on(cpu), None)?,
                is_leader: true,
                counts_only_while_running: true,
            });
        }
        set.0.append(&mut counting.0);
        Ok(set)
    }

    /// Whether the counters on threads were tied to CPUs, and `cpu` was not even present then.
    pub fn misses_threads_on(&self, cpu: u32) -> bool {
        let mut places = self.events.iter().flat_map(|it| &it.opened_on);
        !self.cpus.contains(cpu) && places.any(Option::is_some)
    }

    /// Where a thread needs `group`: on any CPU if that will do, since it takes fewer descriptors.
    fn places(&self, group: usize, flags: AttrFlags) -> Vec<Option<u32>> {
        let PlannedGroup { members, cpus, .. } = &self.groups[group];
        let reaches_anywhere = |&member: &usize| self.events[member].event.cpus().is_none();
        // An inherited counter can have a ring only if it is tied to a CPU.
        let splits =
            self.per_cpu || self.has_chosen_cpus || flags.contains(AttrFlags::INHERIT_STAT);
        if !splits && cpus.is_none() && members.iter().all(reaches_anywhere) {
            return vec![None];
        }
        let is_bound = |&cpu: &u32| cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu));
        self.cpus.iter().filter(is_bound).map(Some).collect()
    }

    /// A member that this machine lacks is left out, and the others still form a group.
    fn open_group(
        &mut self,
        group: usize,
        scope: Scope<'_>,
        mut flags: AttrFlags,
        set: &mut CounterSet,
    ) -> Result<(), evspec::Error> {
        let first = set.0.len();
        let cpu = scope.cpu();
        if self.excludes_kernel {
            flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        }
        for &index in &self.groups[group].members {
            let planned = &mut self.events[index];
            let Some(attr) = planned
                .event
                .attr(cpu)
                .filter(|_| !planned.refused_on.contains(&cpu))
            else {
                continue;
            };
            let flags = match planned.event.modifiers.chooses_privilege() {
                true => flags - AttrFlags::EXCLUDE_KERNEL - AttrFlags::EXCLUDE_HV,
                false => flags,
            };
            let leader = set.0.get_mut(first).map(|leader| &mut leader.descriptor);
            let is_leader = leader.is_none();
            let mut attr = counting_attr(attr, flags, is_leader);
            if !self.starts_at_exec && matches!(planned.event.kind, Kind::Probe | Kind::Tracepoint)
            {
                // The kernel would put a uprobe only into files that are mapped from now on.
                attr.flags -= AttrFlags::ENABLE_ON_EXEC;
            }
            match planned.event.open(&attr, scope, leader) {
                Ok(descriptor) => {
                    planned.opened_on.insert(cpu);
                    set.0.push(Counter {
                        source: Source::Event(index),
                        cpu,
                        descriptor,
                        is_leader,
                        counts_only_while_running: planned.event.kind == Kind::Software,
                    });
                }
                Err(error)
                    if matches!(
                        error.refusal(),
                        Some(Refusal::Unsupported | Refusal::NeedsKernel)
                    ) =>
                {
                    planned.refused_on.insert(cpu);
                    planned.refusal = Some(error.into());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Once all is open: what the user should know. It is an error if privilege leaves nothing.
    pub fn review(&self, online: &CpuSet) -> Result<Vec<Warning>, Error> {
        let needs_kernel = |it: &Planned| {
            it.refusal.as_ref().and_then(|it| it.refusal()) == Some(Refusal::NeedsKernel)
        };
        if self.events.iter().all(needs_kernel)
            && let Some(error) = self.events.first().and_then(|it| it.refusal.as_ref())
        {
            return Err(Error::NothingToCount(error.to_string()));
        }
        let mut warnings = Vec::new();
        for planned in &self.events {
            let name = &planned.event.name;
            let refused_on = planned.refused_on.iter().flatten().copied();
            let lacking: CpuSet = refused_on.filter(|&cpu| online.contains(cpu)).collect();
            warnings.extend(match (&planned.refusal, planned.opened_on.is_empty()) {
                (Some(_), false) if !lacking.is_empty() => Some(format!(
                    "{name} is not counted on CPUs {lacking}, which lack it"
                )),
                (Some(error), true) if planned.is_named => Some(error.to_string()),
                (None, true) => Some(format!("{name} does not count on any of the chosen CPUs")),
                _ if planned.event.is_clock() && planned.event.modifiers.chooses_privilege() => {
                    Some(format!(
                        "{name} counts both user and kernel time: clocks ignore :u and :k"
                    ))
                }
                _ => None,
            });
        }
        let mut warnings = Vec::from_iter(warnings.into_iter().map(Warning::Event));
        if self
            .events
            .iter()
            .any(|it| needs_kernel(it) && !it.is_named)
        {
            warnings.push(Warning::UserSpaceOnly);
        }
        Ok(warnings)
    }

    /// The CPUs that `planned` was bound to.
    pub fn binding(&self, planned: &Planned) -> Option<&CpuSet> {
        self.groups[planned.group].cpus.as_ref()
    }

    fn may_multiplex(&self, source: Source) -> bool {
        matches!(source, Source::Event(index) if self.groups[self.events[index].group].may_multiplex)
    }

    /// Leaves in each enabled time only what is due to multiplexing, and sums over CPUs unless they
    /// are to be shown.
    ///
    /// The kernel's figure includes the time that a task ran on other CPUs. Scaling by that would
    /// give each CPU of a migrating task the task's whole count.
    pub fn settle(&self, readings: &Tallies) -> Tallies {
        // For each event and thread: the enabled time, and the running time on all CPUs together.
        let mut overall = HashMap::new();
        for (key, tally) in readings {
            let (enabled, running) = overall
                .entry((key.source, key.thread))
                .or_insert((u64::MAX, 0));
            *enabled = tally.enabled_ns.min(*enabled);
            *running += tally.running_ns;
        }
        let mut settled = Tallies::new();
        for (&key, &(mut tally)) in readings {
            let source = Source::Presence;
            let presence = readings.get(&Key { source, ..key });
            // Before Linux 6.2, presence runs on another clock than hardware events do. Taking the
            // least of these bounds keeps the difference from passing for multiplexing.
            let here = presence.map_or(tally.enabled_ns, |presence| {
                let elsewhere = presence.enabled_ns.saturating_sub(presence.running_ns);
                let (enabled, running) = overall[&(key.source, key.thread)];
                let with_all_waits = tally.running_ns + enabled.saturating_sub(running);
                let not_elsewhere = tally.enabled_ns.saturating_sub(elsewhere);
                presence.running_ns.min(not_elsewhere).min(with_all_waits)
            });
            tally.enabled_ns = match self.may_multiplex(key.source) {
                true => here.max(tally.running_ns),
                false => tally.running_ns,
            };
            let cpu = key.cpu.filter(|_| self.per_cpu);
            if key.source != Source::Presence {
                add(&mut settled, Key { cpu, ..key }, tally);
            }
        }
        settled
    }
}

fn counting_attr(mut attr: Attr, flags: AttrFlags, is_leader: bool) -> Attr {
    attr.read_format = READ_FORMAT;
    attr.flags |= flags;
    if is_leader {
        // Running targets get ENABLE_ON_EXEC too: without it, Arm leaves a disabled leader out when
        // it checks that a group fits, and a group that is one too large would never run.
        attr.flags |= AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
    }
    attr
}

impl Counter {
    pub fn key(&self, thread: Option<Thread>) -> Key {
        Key {
            source: self.source,
            thread,
            cpu: self.cpu,
        }
    }

    fn read(&mut self) -> io::Result<Tally> {
        match self.descriptor.read() {
            Ok(reading) => Ok(Tally {
                raw: reading.counts[0].value,
                enabled_ns: reading.enabled_ns.unwrap_or(0),
                running_ns: reading.running_ns.unwrap_or(0),
            }),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(io::Error::other(
                "a pinned event (:D) found no room on the PMU; pin fewer",
            )),
            Err(error) => Err(error),
        }
    }
}

impl CounterSet {
    fn leaders(&self) -> impl DoubleEndedIterator<Item = &perfring::Event> {
        let leaders = self.0.iter().filter(|counter| counter.is_leader);
        leaders.map(|counter| &counter.descriptor)
    }

    pub fn enable(&self) -> io::Result<()> {
        self.leaders().try_for_each(perfring::Event::enable)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.leaders().rev().try_for_each(perfring::Event::disable)
    }

    /// Adds the counts to `tallies`, as those of `thread`.
    pub fn read(&mut self, thread: Option<Thread>, tallies: &mut Tallies) -> io::Result<()> {
        for group in self.0.chunk_by_mut(|_, next| !next.is_leader).rev() {
            // Most threads of a large pool never run, and then their leaders speak for the group.
            let mut is_unused = false;
            for counter in group {
                let tally = match is_unused && counter.counts_only_while_running {
                    true => Tally::default(),
                    false => counter.read()?,
                };
                is_unused |= counter.is_leader && tally == Tally::default();
                add(tallies, counter.key(thread), tally);
            }
        }
        Ok(())
    }
}
