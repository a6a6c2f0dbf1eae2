//! A live run: its rings, the wait for them, and the CPUs and cgroups that come and go.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evspec::CpuSet;
use perfring::{Attr, AttrFlags, Event, RawRecord, RecordError, Scope};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

#[cfg(feature = "interpreter")]
use crate::FrameCopier;
use crate::cgroup_watch::CgroupWatch;
use crate::descendants::Descendants;
#[cfg(feature = "interpreter")]
use crate::frames::CopyFilter;
use crate::hotplug::{Announcement, Hotplug};
use crate::order::Order;
use crate::target::Exits;
use crate::{Error, Release, RingId, RingKind, RingPlan, RingSet, RingSize, Subject, Target};
use crate::{RingRecords, Tasks, Warning, stamped};

/// Something that a session's user must answer, by opening or closing events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The kernel has stopped this CPU's own events for good. Events on tasks outlast that.
    CpuOffline {
        /// The CPU.
        cpu: u32,
        /// Whether it is one of the target's.
        is_watched: bool,
    },
    /// A CPU needs new events, and its rings are mapped. Stop its old ones first: they may still
    /// run, if it never left.
    CpuOnline {
        /// The CPU.
        cpu: u32,
        /// Whether it is one of the target's. All are, unless the target's CPUs were chosen.
        is_watched: bool,
        /// Whether it is here for the first time, so that tasks need events on it too.
        is_new: bool,
        /// How long it is known to have been offline.
        gap: Option<Duration>,
    },
    /// The target's cgroup is gone, and its events count nothing more.
    CgroupRemoved,
    /// Another cgroup has taken the path, and needs events on each of [`Session::scopes`].
    CgroupReplaced {
        /// How long there was none.
        gap: Duration,
    },
}

/// When a CPU was offline.
#[derive(Clone, Copy, Debug, Default)]
struct Downtime {
    since: Option<Instant>,
    past: Duration,
}

/// The rings of a run, and its target as that changes.
///
/// Call [`wait`](Self::wait), then [`read`](Self::read) and [`release`](Self::release), and then
/// [`next_change`](Self::next_change) until there is none.
#[derive(Debug)]
pub struct Session {
    subject: Subject,
    descendants: Option<Descendants>,
    cpus: CpuSet,
    has_chosen_cpus: bool,
    /// Every CPU that has been online.
    downtimes: BTreeMap<u32, Downtime>,
    opened_at: Instant,
    exits: Option<Arc<Exits>>,
    has_seen_the_end: bool,
    hotplug: Option<Hotplug>,
    announcements: VecDeque<Announcement>,
    cgroup_watch: Option<CgroupWatch>,
    has_rings: bool,
    rings: RingSet,
    was_woken_by_ring: bool,
    order: Order,
    side_band_gaps: Vec<(RingId, u64)>,
    tracking_attr: Option<Attr>,
    tracking_events: BTreeMap<u32, Event>,
    #[cfg(feature = "interpreter")]
    frames: Option<FrameCopier>,
    warnings: Vec<Warning>,
}

impl Session {
    /// Maps the rings of `plan`, if there is one, and starts to follow `target`.
    pub fn open(target: &Target, plan: Option<RingPlan>) -> Result<Self, Error> {
        // Before the CPUs are listed, so that none can arrive unnoticed.
        let hotplug = Hotplug::listen();
        let online = CpuSet::online()?;
        let mut subject = target.subject.clone();
        let mut cgroup_watch = None;
        match &mut subject {
            Subject::Cgroup(cgroup) => _ = cgroup_watch.insert(CgroupWatch::new()).check(cgroup),
            Subject::Tasks(tasks) if !target.inherit => tasks.leave_out_later_threads(),
            _ => {}
        }
        let unused = || RingPlan::new(RingSize::of_pages(1), RingSize::of_pages(1));
        let inherited = subject.tasks().filter(|_| target.inherit && plan.is_some());
        let mut session = Self {
            descendants: inherited.map(Descendants::new),
            subject,
            cpus: match target.has_chosen_cpus {
                true => target.cpus.clone(),
                false => online.clone(),
            },
            has_chosen_cpus: target.has_chosen_cpus,
            downtimes: online
                .iter()
                .map(|cpu| (cpu, Downtime::default()))
                .collect(),
            opened_at: Instant::now(),
            exits: target.exits(),
            has_seen_the_end: false,
            hotplug,
            announcements: VecDeque::new(),
            cgroup_watch,
            has_rings: plan.is_some(),
            rings: RingSet::new(plan.unwrap_or_else(unused)),
            was_woken_by_ring: false,
            order: Order::new(),
            side_band_gaps: Vec::new(),
            tracking_attr: None,
            tracking_events: BTreeMap::new(),
            #[cfg(feature = "interpreter")]
            frames: None,
            warnings: Vec::new(),
        };
        session.map_rings(&online)?;
        Ok(session)
    }

    fn watches(&self, cpu: u32) -> bool {
        !self.has_chosen_cpus || self.cpus.contains(cpu)
    }

    fn map_rings(&mut self, cpus: &CpuSet) -> Result<(), Error> {
        if !self.has_rings {
            return Ok(());
        }
        let everywhere = self.rings.plan().samples_on_every_cpu;
        let sampled = cpus.iter().filter(|&cpu| everywhere || self.watches(cpu));
        let mut wanted = Vec::from_iter(sampled.map(|cpu| RingKind::Samples.on(cpu)));
        wanted.extend(cpus.iter().map(|cpu| RingKind::SideBand.on(cpu)));
        self.rings.add(&wanted)
    }

    /// Sends the side-band records that `flags` ask for, of every task, to the side-band rings.
    ///
    /// It covers all CPUs, since a process brings its mappings along to another CPU or cgroup.
    pub fn track_all_tasks(&mut self, flags: AttrFlags) -> Result<(), Error> {
        let mut attr = Attr::dummy();
        attr.flags = flags;
        self.tracking_attr = Some(stamped(attr));
        self.online().iter().try_for_each(|cpu| self.track(cpu))
    }

    fn track(&mut self, cpu: u32) -> Result<(), Error> {
        if let Some(attr) = &self.tracking_attr {
            let name = "the event that follows processes";
            let scope = Scope::Cpu(cpu);
            let event = self.rings.open(name, attr, scope, RingKind::SideBand)?;
            self.tracking_events.insert(cpu, event);
        }
        Ok(())
    }

    /// Has `frames` follow the interpreters of `target` from now on. Call it once mappings are
    /// tracked, and before a command is released.
    #[cfg(feature = "interpreter")]
    pub fn follow_interpreters(&mut self, frames: FrameCopier, target: &Target) {
        self.frames.insert(frames).search(target, &self.rings);
    }

    /// What follows the interpreters, if anything does.
    #[cfg(feature = "interpreter")]
    pub fn frames(&mut self) -> Option<&mut FrameCopier> {
        self.frames.as_mut()
    }

    /// Whose events count. A cgroup is the one that has the target's path now.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The tasks, unless the subject is whole CPUs or a cgroup.
    pub fn tasks(&self) -> Option<&Tasks> {
        self.subject.tasks()
    }

    /// The target's CPUs, with those that have joined it and those that are offline for now.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// The CPUs that are online, as of the last change.
    pub fn online(&self) -> CpuSet {
        let online = self.downtimes.iter().filter(|(_, it)| it.since.is_none());
        online.map(|(&cpu, _)| cpu).collect()
    }

    /// The scope for `cpu`, unless the subject is tasks, or a cgroup that is missing.
    pub fn scope_on(&self, cpu: u32) -> Option<Scope<'_>> {
        let is_missing = self
            .cgroup_watch
            .as_ref()
            .is_some_and(CgroupWatch::is_missing);
        self.subject.scope_on(cpu).filter(|_| !is_missing)
    }

    /// A scope for each online CPU of the target. Tasks have none: [attach](Tasks::attach) to them.
    pub fn scopes(&self) -> impl Iterator<Item = Scope<'_>> {
        let online = self.online();
        let cpus = self.cpus.iter().filter(move |&cpu| online.contains(cpu));
        cpus.filter_map(|cpu| self.scope_on(cpu))
    }

    /// How long `cpu` has been offline in all.
    pub fn offline_time(&self, cpu: u32) -> Duration {
        let Downtime { since, past } = self.downtimes.get(&cpu).copied().unwrap_or_default();
        past + since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How long the target's cgroup has been missing in all.
    pub fn cgroup_gap(&self) -> Duration {
        let watch = self.cgroup_watch.as_ref();
        watch.map_or(Duration::ZERO, CgroupWatch::gap)
    }

    /// The rings, to open events into.
    pub fn rings(&self) -> &RingSet {
        &self.rings
    }

    /// [Empties the rings](RingSet::drain), for a user that orders their records elsewhere.
    pub fn drain<E: From<RecordError>>(
        &mut self,
        each: impl FnMut(RingId, RingRecords<'_>, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        drain(
            &mut self.rings,
            &mut self.descendants,
            #[cfg(feature = "interpreter")]
            &mut self.frames,
            each,
        )
    }

    /// Sleeps until a ring passes its watermark, something changes, the target exits, `timeout` has
    /// passed, a signal arrives or one of `others` is readable. Returns which of those are.
    pub fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        timeout: Option<Duration>,
    ) -> Result<[bool; N], Error> {
        #[cfg(feature = "interpreter")]
        let exec_timeout = self.frames.as_mut().and_then(FrameCopier::time_limit);
        let cgroup_watch = self.cgroup_watch.as_ref();
        let own = [
            self.exits.as_ref().map(AsFd::as_fd),
            self.hotplug.as_ref().map(AsFd::as_fd),
            cgroup_watch.and_then(CgroupWatch::descriptor),
            #[cfg(feature = "interpreter")]
            self.frames.as_ref().and_then(FrameCopier::descriptor),
        ];
        let named = others.into_iter().chain(own).flatten();
        let mut polled: Vec<_> = named
            .chain(self.rings.descriptors())
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            .collect();
        let cgroup_timeout = cgroup_watch.and_then(CgroupWatch::timeout);
        let unseen_end =
            (self.target_has_exited() && !self.has_seen_the_end).then_some(Duration::ZERO);
        let timeout = [
            timeout,
            cgroup_timeout,
            #[cfg(feature = "interpreter")]
            exec_timeout,
            unseen_end,
        ]
        .into_iter()
        .flatten()
        .min();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let began = Instant::now();
        match poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(Error::during("wait for events")(errno)),
        }

        let mut ready = polled.iter().map(|polled| !polled.revents().is_empty());
        let mut is_ready = |it: Option<BorrowedFd<'_>>| it.is_some() && ready.next() == Some(true);
        let others = others.map(&mut is_ready);
        let [task_exited, cpu_changed, cgroup_changed, ..] = own.map(&mut is_ready);
        self.was_woken_by_ring = ready.any(|is_ready| is_ready);
        if let Some(watch) = &mut self.cgroup_watch {
            watch.note_wait(began, cgroup_changed);
        }
        if let Some(exits) = self.exits.as_ref().filter(|_| task_exited) {
            exits.collect();
        }
        if let Some(hotplug) = self.hotplug.as_ref().filter(|_| cpu_changed) {
            let announced = std::iter::from_fn(|| hotplug.next());
            self.announcements.extend(announced);
        }
        self.has_seen_the_end = self.target_has_exited();
        Ok(others)
    }

    /// Whether a ring had passed its watermark when the last wait ended.
    pub fn was_woken_by_ring(&self) -> bool {
        self.was_woken_by_ring
    }

    /// Whether the command, or the last of the tasks, had exited when the last wait ended.
    pub fn target_has_exited(&self) -> bool {
        self.exits.as_ref().is_some_and(|exits| exits.are_over())
    }

    /// Empties the rings of [`stamped`] events. Returns whether a ring for samples had records.
    ///
    /// `preview` sees each record with its time, ahead of its turn. Samples come first, so `/proc`
    /// can be consulted about a sample's process, and whatever changed it meanwhile is previewed
    /// before the sample is released. Missing side-band records show as a `Lost` record at once.
    pub fn read(&mut self, preview: impl FnMut(RingId, u64, RawRecord<'_>)) -> Result<bool, Error> {
        self.read_timed(|_, _| None, preview)
    }

    /// The same for a caller that needs no order. No copies are kept, and none need be released.
    pub fn read_unordered(
        &mut self,
        each: impl FnMut(RingId, u64, RawRecord<'_>),
    ) -> Result<bool, Error> {
        self.order.keeps_records = false;
        let found_samples = self.read(each);
        self.order.keeps_records = true;
        found_samples
    }

    /// As [`read`](Self::read), for records that `time_of` knows a better time for than their stamp.
    pub fn read_timed(
        &mut self,
        mut time_of: impl FnMut(RingId, RawRecord<'_>) -> Option<u64>,
        mut preview: impl FnMut(RingId, u64, RawRecord<'_>),
    ) -> Result<bool, Error> {
        let mut gaps = self.take_side_band_gaps();
        let mut found_samples = false;
        drain(
            &mut self.rings,
            &mut self.descendants,
            #[cfg(feature = "interpreter")]
            &mut self.frames,
            |id, records, may_have_dropped| {
                found_samples |= id.kind == RingKind::Samples;
                let latest_ns = self.order.add(id, records, &mut time_of, &mut preview);
                gaps.extend(may_have_dropped.then_some((id, latest_ns)));
                Ok::<_, RecordError>(())
            },
        )?;
        for (id, time_ns) in gaps {
            self.order.add_loss(id, time_ns, &mut preview)?;
        }
        Ok(found_samples)
    }

    /// Hands over the records that have been read, in time order. Call it once after each read.
    pub fn release<E>(
        &mut self,
        which: Release,
        deliver: impl FnMut(RingId, u64, RawRecord<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.order.release(which, deliver)
    }

    /// The time of the oldest record that has been read but not yet released.
    pub fn pending_since_ns(&self) -> Option<u64> {
        self.order.pending_since_ns()
    }

    /// The side-band rings whose CPUs have run without events, each with the time. A read takes
    /// these by itself.
    pub fn take_side_band_gaps(&mut self) -> Vec<(RingId, u64)> {
        std::mem::take(&mut self.side_band_gaps)
    }

    /// What the user should know about the changes so far.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        #[cfg(feature = "interpreter")]
        self.warnings
            .extend(self.frames.iter().flat_map(FrameCopier::take_warnings));
        std::mem::take(&mut self.warnings)
    }

    /// Takes every CPU to have left and come back, as when the kernel's announcements were missed.
    pub fn rescan_cpus(&mut self) {
        let known = self.online();
        let online = CpuSet::online().unwrap_or_else(|_| known.clone());
        let gone = known.iter().filter(|&cpu| !online.contains(cpu));
        self.announcements.extend(gone.map(Announcement::Offline));
        self.announcements
            .extend(online.iter().map(Announcement::Online));
    }

    /// The next change that a wait has noticed.
    pub fn next_change(&mut self) -> Option<Change> {
        while let Some(announcement) = self.announcements.pop_front() {
            match announcement {
                Announcement::Missed => self.rescan_cpus(),
                Announcement::Offline(cpu) => {
                    if let Some(downtime) = self.downtimes.get_mut(&cpu) {
                        downtime.since.get_or_insert_with(Instant::now);
                        let is_watched = self.cpus.contains(cpu);
                        return Some(Change::CpuOffline { cpu, is_watched });
                    }
                }
                Announcement::Online(cpu) => match self.add_cpu(cpu) {
                    Ok(change) => return Some(change),
                    Err(error) => self.warnings.push(Warning::cpu_missed(cpu, error)),
                },
            }
        }
        self.check_cgroup()
    }

    fn add_cpu(&mut self, cpu: u32) -> Result<Change, Error> {
        let announced_ns = perfclock::now_ns(self.rings.plan().clock);
        self.map_rings(&CpuSet::from_iter([cpu]))?;
        self.track(cpu)?;
        #[cfg(feature = "interpreter")]
        if let Some(frames) = &mut self.frames {
            frames.add_cpu(cpu, &self.rings);
        }
        let is_new = !self.downtimes.contains_key(&cpu);
        if self.has_rings && (is_new || self.rings.plan().whole_cpus) {
            let ring = RingKind::SideBand.on(cpu);
            self.side_band_gaps.push((ring, announced_ns));
        }
        let is_watched = self.watches(cpu);
        if is_watched {
            self.cpus = self.cpus.iter().chain([cpu]).collect();
        }
        if let Subject::Tasks(tasks) = &mut self.subject {
            tasks.assume_running();
            tasks.followed = self
                .descendants
                .iter()
                .flat_map(Descendants::threads)
                .collect();
        }
        let downtime = self.downtimes.entry(cpu).or_insert(Downtime {
            since: Some(self.opened_at),
            past: Duration::ZERO,
        });
        let gap = downtime.since.take().map(|since| since.elapsed());
        downtime.past += gap.unwrap_or_default();
        Ok(Change::CpuOnline {
            cpu,
            is_watched,
            is_new,
            gap,
        })
    }

    fn check_cgroup(&mut self) -> Option<Change> {
        let Subject::Cgroup(cgroup) = &mut self.subject else {
            return None;
        };
        let change = self.cgroup_watch.as_mut()?.check(cgroup)?;
        let name = cgroup.name();
        self.warnings.push(match change {
            Change::CgroupReplaced { gap } => Warning::CgroupReplaced { name, gap },
            _ => Warning::CgroupRemoved(name),
        });
        Some(change)
    }
}

fn drain<E: From<RecordError>>(
    rings: &mut RingSet,
    descendants: &mut Option<Descendants>,
    #[cfg(feature = "interpreter")] frames: &mut Option<FrameCopier>,
    mut each: impl FnMut(RingId, RingRecords<'_>, bool) -> Result<(), E>,
) -> Result<(), E> {
    rings.drain(|id, batch, may_have_dropped| {
        if let (RingKind::SideBand, Some(descendants)) = (id.kind, &mut *descendants) {
            descendants.note(batch);
        }
        let records = RingRecords::new(batch);
        #[cfg(feature = "interpreter")]
        let mut scratch = Vec::new();
        #[cfg(feature = "interpreter")]
        let records = records.without_copies(
            frames
                .as_mut()
                .map(|frames| CopyFilter::new(id, batch, frames, &mut scratch)),
        );
        each(id, records, may_have_dropped)
    })?;
    #[cfg(feature = "interpreter")]
    frames.iter_mut().for_each(|frames| frames.update(rings));
    descendants.iter_mut().for_each(Descendants::finish_pass);
    Ok(())
}
