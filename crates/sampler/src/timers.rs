//! The timer groups: one on each CPU, or one on each CPU for each target thread.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use evspec::{CpuSet, Kind, Refusal};
use perfring::{Attr, AttrFlags, Event, ReadFormat, SampleType, Scope};
use session::{Closer, RingKind, RingSet, Session, Subject, Target, Thread, Warning};

use crate::kernel::Kernel;
use crate::rings::{stamped, with_sample};
use crate::{Config, Error};

/// Whose time the timers measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Cpus,
    Cgroup,
    Tasks,
}

impl Reach {
    pub fn of(target: &Target) -> Self {
        match target.subject {
            Subject::System => Self::Cpus,
            Subject::Cgroup(_) => Self::Cgroup,
            Subject::Tasks(_) => Self::Tasks,
        }
    }
}

/// A timer and the events that are counted beside it.
#[derive(Debug)]
pub(crate) struct Group {
    pub cpu: u32,
    pub leader: Event,
    pub members: Vec<Event>,
}

/// What the kernel has counted for the timers of one CPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    /// The CPU time of the target, unless that is whole CPUs.
    pub cpu_time_ns: u64,
    /// Unlike a ring's own reports, this includes what was lost after its last record.
    pub lost: u64,
}

#[derive(Debug)]
pub(crate) struct Timers {
    reach: Reach,
    /// The members of each group.
    events: Vec<evspec::EventSpec>,
    pub leader: Attr,
    pub side_band: Attr,
    pub kernel_hidden: bool,
    /// Whether new threads need timers of their own, since this kernel cannot pass them on.
    pub attaches_at_fork: bool,
    /// By CPU or by thread.
    groups: BTreeMap<u32, Vec<Group>>,
    /// Those of tasks, with their CPUs. They are clocks, so that they also tell the CPU time.
    side_bands: Vec<(u32, Event)>,
    /// The totals of groups that have been closed, by CPU.
    closed: BTreeMap<u32, Totals>,
    closer: Closer,
}

impl Timers {
    /// If there is a `kernel`, its program reads the groups, and no tick makes a sample.
    pub fn new(config: &Config, target: &Target, kernel: Option<&Kernel>) -> Self {
        let is_read_by_program = kernel.is_some();
        let reach = Reach::of(target);
        let kernel_hidden = reach == Reach::Tasks && !evspec::may_count_kernel();
        let events = kernel
            .map_or(config.schema.events(), |it| &it.members)
            .to_vec();
        let mut leader = Attr::cpu_clock(config.period_ns);
        leader.flags = AttrFlags::DISABLED;
        // Multiplexing would cut every interval. A pinned group is on the PMU always, or never.
        let needs_pmu = |event: &evspec::EventSpec| {
            !matches!(event.kind, Kind::Software | Kind::Tracepoint | Kind::Probe)
        };
        leader
            .flags
            .set(AttrFlags::PINNED, events.iter().any(needs_pmu));
        // The kernel walks a leader's stack before it runs the program, so that one asks for none.
        if !is_read_by_program {
            leader.sample_type = SampleType::READ;
            leader.read_format = ReadFormat::GROUP | ReadFormat::ID;
            leader = stamped(with_sample(leader, &config.sample), kernel_hidden);
        }

        let mut side_band = Attr::cpu_clock(0);
        side_band.flags = config.side_band.flags;
        side_band = stamped(side_band, kernel_hidden);
        if reach == Reach::Tasks {
            side_band.flags |= AttrFlags::TASK;
            for attr in [&mut leader, &mut side_band] {
                attr.flags.set(AttrFlags::INHERIT, target.inherit);
                if target.starts_at_exec() {
                    attr.flags |= AttrFlags::DISABLED | AttrFlags::ENABLE_ON_EXEC;
                }
            }
        }

        let scope = target
            .cpus
            .iter()
            .find_map(|cpu| target.subject.scope_on(cpu));
        let scope = scope.unwrap_or(Scope::THIS_THREAD);
        let knows = |attr: Attr| {
            let bare = Attr {
                sample_type: SampleType::TID | attr.sample_type & SampleType::READ,
                ..attr
            };
            Event::open(&bare, scope, None)
                .err()
                .is_none_or(|error| error.kind() != ErrorKind::InvalidInput)
        };
        // Linux 6.12 lets an inherited event read its group, and 6.0 counts an event's losses.
        let attaches_at_fork = leader.flags.contains(AttrFlags::INHERIT) && !knows(leader);
        if attaches_at_fork {
            leader.flags -= AttrFlags::INHERIT;
        }
        let counting_losses = Attr {
            read_format: leader.read_format | ReadFormat::LOST,
            ..leader
        };
        if !is_read_by_program && knows(counting_losses) {
            leader = counting_losses;
        }
        Self {
            reach,
            events,
            leader,
            side_band,
            kernel_hidden,
            attaches_at_fork,
            groups: BTreeMap::new(),
            side_bands: Vec::new(),
            closed: BTreeMap::new(),
            closer: target.closer(),
        }
    }

    fn check_cpu(&self, cpu: u32) -> Result<(), Error> {
        let absent = self.events.iter().find(|it| it.attr(Some(cpu)).is_none());
        absent.map_or(Ok(()), |absent| {
            let event = absent.name.clone();
            Err(Error::NotOnCpu { event, cpu })
        })
    }

    /// Opens the members enabled: one that is enabled later through its group may never count.
    fn open_group(
        &self,
        leader: &Attr,
        scope: Scope<'_>,
        rings: &RingSet,
    ) -> Result<Group, session::Error> {
        let cpu = scope.cpu().expect("every timer has a CPU");
        let mut group = Group {
            cpu,
            leader: session::open_event("the timer", leader, scope)?,
            members: Vec::new(),
        };
        if leader.sample_type.contains(SampleType::READ) {
            rings.connect(&group.leader, RingKind::Samples.on(cpu))?;
        }
        let shared = AttrFlags::INHERIT
            | AttrFlags::USE_CLOCKID
            | AttrFlags::EXCLUDE_KERNEL
            | AttrFlags::EXCLUDE_HV;
        for event in &self.events {
            let mut attr = event.attr(Some(cpu)).expect("the CPU has been checked");
            attr.flags |= leader.flags & shared;
            attr.clockid = leader.clockid;
            let member = event.open(&attr, scope, Some(&mut group.leader))?;
            group.members.push(member);
        }
        Ok(group)
    }

    /// Opens the stopped timer of a CPU that has none, unless the target's cgroup is missing.
    pub fn open_cpu(&mut self, cpu: u32, session: &Session) -> Result<Option<&mut Group>, Error> {
        self.check_cpu(cpu)?;
        let Some(scope) = session.scope_on(cpu) else {
            return Ok(None);
        };
        let group = self.open_group(&self.leader, scope, session.rings())?;
        Ok(self.groups.entry(cpu).or_insert(vec![group]).first_mut())
    }

    /// Follows every target thread on `cpus`, and gives it stopped timers on those that are watched.
    pub fn open_tasks(&mut self, cpus: &CpuSet, session: &Session) -> Result<Vec<Warning>, Error> {
        let tasks = session.tasks().expect("the target is tasks");
        let rings = session.rings();
        let watched = cpus.iter().filter(|&cpu| session.cpus().contains(cpu));
        watched.clone().try_for_each(|cpu| self.check_cpu(cpu))?;
        let inherit = self.side_band.flags.contains(AttrFlags::INHERIT);
        let attached = tasks.attach(inherit, |thread| {
            let side_bands = cpus.iter().map(|cpu| {
                let name = "the event that follows processes";
                let scope = thread.scope_on(cpu);
                Ok((
                    cpu,
                    rings.open(name, &self.side_band, scope, RingKind::SideBand)?,
                ))
            });
            let open = |cpu| self.open_group(&self.leader, thread.scope_on(cpu), rings);
            Ok((
                side_bands.collect::<Result<Vec<_>, session::Error>>()?,
                watched.clone().map(open).collect::<Result<Vec<_>, _>>()?,
            ))
        })?;
        let warnings = attached.warnings();
        for (thread, (side_bands, groups)) in attached.threads {
            self.side_bands.extend(side_bands);
            self.groups.entry(thread.tid).or_default().extend(groups);
        }
        Ok(warnings)
    }

    /// Starts timers on a thread, on each CPU where it has none. One that has gone is no error.
    pub fn attach(&mut self, thread: Thread, session: &Session) -> Result<(), Error> {
        for cpu in session.cpus().iter() {
            let groups = self.groups.get(&thread.tid);
            if groups.is_some_and(|groups| groups.iter().any(|group| group.cpu == cpu)) {
                continue;
            }
            self.check_cpu(cpu)?;
            let mut group =
                match self.open_group(&self.leader, thread.scope_on(cpu), session.rings()) {
                    Err(error) if error.refusal() == Some(Refusal::TaskGone) => break,
                    opened => opened?,
                };
            group.start()?;
            self.groups.entry(thread.tid).or_default().push(group);
        }
        Ok(())
    }

    /// Closes the timers of a CPU or thread, keeping their totals.
    pub fn close(&mut self, cpu_or_tid: u32) {
        for mut group in self.groups.remove(&cpu_or_tid).unwrap_or_default() {
            // A BPF map keeps its events open, and so ticking, for a while after they are replaced.
            drop(group.leader.disable());
            group.add_totals(self.reach, &mut self.closed);
        }
    }

    /// The CPUs or threads that have timers of their own.
    pub fn cpus_or_tids(&self) -> impl Iterator<Item = u32> {
        self.groups.keys().copied()
    }

    /// Starts all timers that are stopped, unless the command's exec is to do that.
    /// `before_start` gets each timer's CPU.
    pub fn start(&mut self, before_start: impl Fn(u32)) -> Result<(), Error> {
        if self.leader.flags.contains(AttrFlags::ENABLE_ON_EXEC) {
            // Events that are opened from now on have no exec to wait for.
            self.leader.flags -= AttrFlags::ENABLE_ON_EXEC;
            self.side_band.flags -= AttrFlags::ENABLE_ON_EXEC | AttrFlags::DISABLED;
            return Ok(());
        }
        // A thread that is being created copies the old state, and misses the first call.
        let calls = 1 + usize::from(self.leader.flags.contains(AttrFlags::INHERIT));
        (0..calls).try_for_each(|_| {
            self.groups.values_mut().flatten().try_for_each(|group| {
                before_start(group.cpu);
                group.start()
            })
        })
    }

    /// Ends the throttling of a CPU's timer, which the kernel does whenever it schedules an event in.
    pub fn unthrottle(&self, cpu: u32) {
        for group in self.groups.get(&cpu).into_iter().flatten() {
            // If this fails, the CPU is gone, or its next scheduler tick does the same.
            drop(group.leader.disable().and_then(|()| group.leader.enable()));
        }
    }

    /// Whether another tool could hide any of the members.
    pub fn has_tracepoints(&self) -> bool {
        self.events.iter().any(|event| event.format().is_some())
    }

    /// Warnings about the events that other tools' BPF programs can hide from us.
    pub fn screened(&self) -> impl Iterator<Item = String> {
        let group = self.groups.values().flatten().take(1);
        let members = group.flat_map(|group| self.events.iter().zip(&group.members));
        members.filter_map(|(event, member)| event.screening_warning(member))
    }

    pub fn stop(&self) {
        let leaders = self.groups.values().flatten().map(|group| &group.leader);
        // One that cannot be stopped has stopped by itself.
        leaders
            .chain(self.side_bands.iter().map(|(_, event)| event))
            .for_each(|event| drop(event.disable()));
    }

    pub fn totals(&mut self) -> BTreeMap<u32, Totals> {
        let mut totals = self.closed.clone();
        if self.reach == Reach::Cgroup || self.leader.read_format.contains(ReadFormat::LOST) {
            for group in self.groups.values_mut().flatten() {
                group.add_totals(self.reach, &mut totals);
            }
        }
        for (cpu, clock) in &mut self.side_bands {
            totals.entry(*cpu).or_default().cpu_time_ns += first_count(clock).value;
        }
        totals
    }
}

impl Drop for Timers {
    fn drop(&mut self) {
        let groups = std::mem::take(&mut self.groups).into_values().flatten();
        let members = groups.flat_map(|group| group.members.into_iter().zip(&self.events));
        let slow = members.filter(|(_, event)| event.is_slow_to_close());
        self.closer.close(slow.map(|(member, _)| member).collect());
    }
}

impl Group {
    pub fn start(&mut self) -> Result<(), Error> {
        self.leader
            .enable()
            .map_err(Error::during("start the timer"))?;
        match self.leader.read() {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Error::PmuBusy(self.cpu)),
            _ => Ok(()),
        }
    }

    fn add_totals(&mut self, reach: Reach, totals: &mut BTreeMap<u32, Totals>) {
        let clock = first_count(&mut self.leader);
        let totals = totals.entry(self.cpu).or_default();
        totals.lost += clock.lost.unwrap_or(0);
        if reach == Reach::Cgroup {
            totals.cpu_time_ns += clock.value;
        }
    }
}

/// Zero for a group that has lost the PMU.
fn first_count(event: &mut Event) -> perfring::Count {
    event
        .read()
        .ok()
        .and_then(|reading| reading.counts.first().copied())
        .unwrap_or_default()
}
