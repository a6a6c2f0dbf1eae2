//! A live run: opens the timers, waits for their rings, and feeds a sink.

mod engine;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use evspec::CpuSet;
use perfring::{Layout, Record, Task};
use rustix::event::{PollFd, PollFlags, Timespec};
use session::Target;
use session::hotplug::{Change, Hotplug};

use self::engine::Engine;
use crate::pace::Pace;
use crate::rings::{Rings, Stream};
use crate::timers::{Reach, Timers};
use crate::{Analyzer, Config, Context, Error, Notice, Sink, Summary};

/// The time now, on the clock of [`Tick::time_ns`](crate::Tick::time_ns).
pub fn monotonic_ns() -> u64 {
    perfclock::now_ns(perfclock::ClockId::Monotonic)
}

/// When a watched CPU was offline.
#[derive(Clone, Copy, Debug, Default)]
struct Absence {
    since_ns: Option<u64>,
    past_ns: u64,
}

/// Timers on a target, and the analyzer that judges their ticks.
///
/// [`run`](Self::run) does everything. A caller with more to wait for calls [`start`](Self::start),
/// then [`wait`](Self::wait) and [`drain`](Self::drain) in turn, and then [`finish`](Self::finish).
#[derive(Debug)]
pub struct Sampler<A> {
    engine: Engine<A>,
    rings: Rings,
    timers: Timers,
    target: Target,
    side_band: Layout,
    pace: Pace,
    hotplug: Option<Hotplug>,
    /// Whether a CPU that first comes online during the run is watched too.
    takes_new_cpus: bool,
    cpus: BTreeMap<u32, Absence>,
    notices: Vec<Notice>,
    /// The warnings of [`Notice::EventScreened`] that have been given.
    screened: BTreeSet<String>,
    has_missed_a_thread: bool,
    target_has_exited: bool,
    started_ns: u64,
    stopped_ns: Option<u64>,
}

impl<A: Analyzer> Sampler<A> {
    /// Opens everything, and starts nothing.
    pub fn open(config: Config, analyzer: A, target: Target) -> Result<Self, Error> {
        match config.period_ns {
            ..Config::MIN_PERIOD_NS => return Err(Error::PeriodTooShort(config.period_ns)),
            Config::MIN_PERIOD_NS..=Config::MAX_PERIOD_NS => {}
            _ => return Err(Error::PeriodTooLong(config.period_ns)),
        }
        let reach = Reach::of(&target);
        let mut notices = Vec::new();
        let kernel = engine::load_kernel(&config, reach, &analyzer, &mut notices)?;
        let timers = Timers::new(&config, &target, kernel.is_some());
        let mut rings = Rings::new(&config, target.cpus.len(), reach == Reach::Tasks);
        rings.side_band_wakes = timers.attaches_at_fork;
        let online = CpuSet::online()?;
        let ticks = target.cpus.iter().map(|cpu| (cpu, Stream::Ticks));
        let side_bands = online.iter().map(|cpu| (cpu, Stream::SideBand));
        rings.add(&ticks.chain(side_bands).collect::<Vec<_>>())?;

        let mut sampler = Self {
            pace: Pace::new(&config, kernel.is_some()),
            engine: Engine::new(&config, reach, analyzer, kernel, &timers),
            side_band: Layout::new(&timers.side_band),
            hotplug: (reach != Reach::Tasks).then(Hotplug::listen).flatten(),
            takes_new_cpus: target.cpus == online,
            cpus: target
                .cpus
                .iter()
                .map(|cpu| (cpu, Absence::default()))
                .collect(),
            rings,
            timers,
            target,
            notices,
            screened: BTreeSet::new(),
            has_missed_a_thread: false,
            target_has_exited: false,
            started_ns: 0,
            stopped_ns: None,
        };
        if reach == Reach::Tasks {
            sampler.open_tasks(&online)?;
        } else {
            for cpu in online.iter() {
                sampler.timers.follow_cpu(cpu, &sampler.rings)?;
            }
            for cpu in sampler.target.cpus.clone().iter() {
                let group = sampler
                    .timers
                    .open_cpu(cpu, &sampler.target, &sampler.rings)?;
                sampler.engine.add_cpu(group, &sampler.rings)?;
            }
        }
        let screened = sampler.timers.screened().next();
        match screened {
            Some(warning) if !config.allow_screened => Err(Error::Screened(warning)),
            _ => Ok(sampler),
        }
    }

    fn open_tasks(&mut self, online: &CpuSet) -> Result<(), Error> {
        let uncertain = self.timers.open_tasks(&self.target, online, &self.rings)?;
        self.notices
            .extend((uncertain > 0).then_some(Notice::UncertainThreads(uncertain)));
        self.notices
            .extend(self.timers.kernel_hidden.then_some(Notice::KernelHidden));
        self.timers
            .lanes()
            .for_each(|tid| self.engine.add_thread(tid, 0));
        Ok(())
    }

    /// The target.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The program that runs at each tick, if there is one. It displays as a listing.
    pub fn program(&self) -> Option<&condexpr::bpf::Program> {
        self.engine.kernel().map(|kernel| &kernel.listing)
    }

    /// The parts of the context that delivered ticks really hold.
    pub fn measured(&self) -> &[Context] {
        self.engine.measured()
    }

    /// Starts the timers, and lets a launched command run.
    pub fn start(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        self.notices
            .drain(..)
            .for_each(|notice| sink.notice(notice));
        self.warn_of_screening(sink);
        self.started_ns = monotonic_ns();
        self.timers.start()?;
        if self.timers.attaches_at_fork {
            for thread in self
                .target
                .tasks()
                .map(|tasks| tasks.threads())
                .unwrap_or_default()
            {
                self.attach(thread.tid, sink);
            }
        }
        Ok(self.target.release()?)
    }

    fn warn_of_screening(&mut self, sink: &mut impl Sink) {
        for warning in self.timers.screened() {
            if self.screened.insert(warning.clone()) {
                sink.notice(Notice::EventScreened(warning));
            }
        }
    }

    /// Sleeps until [`drain`](Self::drain) has work, `limit` has passed, or one of `others` is
    /// readable. Returns which of those are.
    pub fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], Error> {
        let exit = self.target.exit_descriptor();
        let named = others.into_iter().chain([exit]).flatten();
        let ours = self
            .rings
            .descriptors()
            .chain(self.hotplug.as_ref().map(AsFd::as_fd));
        let mut polled: Vec<_> = named
            .chain(ours)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = limit.into_iter().chain(self.pace.timeout()).min();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match rustix::event::poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(Error::during("wait for the rings")(error)),
        }
        let mut ready = polled.iter().map(|polled| !polled.revents().is_empty());
        let mut is_ready = |fd: Option<_>| fd.is_some() && ready.next() == Some(true);
        let others = others.map(&mut is_ready);
        self.target_has_exited |= is_ready(exit) && self.target.has_exited();
        Ok(others)
    }

    /// Whether the target has exited, or a limit has been reached.
    pub fn is_done(&self) -> bool {
        self.target_has_exited || self.engine.has_reached_a_limit()
    }

    /// The time of the oldest record that has been read but not yet delivered.
    pub fn pending_since_ns(&self) -> Option<u64> {
        self.rings.pending_since_ns()
    }

    /// Reads the rings, and gives `sink` all that is known to be in order.
    pub fn drain(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        let began = Instant::now();
        let found_ticks = self.read(false, sink)?;
        self.pace.after_read(began, found_ticks);
        while let Some(change) = self.hotplug.as_ref().and_then(Hotplug::next) {
            self.follow(change, sink)?;
        }
        Ok(())
    }

    fn read(&mut self, all: bool, sink: &mut impl Sink) -> Result<bool, Error> {
        let mut newborn = Vec::new();
        let attaches = self.timers.attaches_at_fork && self.stopped_ns.is_none();
        let found_ticks = self
            .rings
            .read(self.engine.kernel(), |cpu, stream, time_ns, raw| {
                let record = match stream {
                    Stream::Ticks => self.engine.sample(cpu, raw).map(Record::Sample),
                    Stream::SideBand => self.side_band.decode(raw).ok(),
                };
                if let (true, Some(Record::Fork(task))) = (attaches, record) {
                    newborn.push(task.tid);
                }
                if let Some(record) = record {
                    sink.preview(&record, time_ns);
                }
            })?;
        for tid in newborn {
            self.attach(tid, sink);
        }
        let Self {
            engine,
            timers,
            side_band,
            ..
        } = self;
        self.rings.release(all, |cpu, stream, time_ns, record| {
            if stream == Stream::Ticks {
                return engine.take(cpu, record, sink);
            }
            let record = side_band.decode(record)?;
            engine.follow(&record, sink)?;
            if let (true, Record::Exit(Task { tid, .. })) = (timers.attaches_at_fork, record) {
                timers.close(tid);
            }
            Ok(sink.side_band(&record, time_ns)?)
        })?;
        Ok(found_ticks)
    }

    fn attach(&mut self, tid: u32, sink: &mut impl Sink) {
        if let Err(error) = self.timers.attach(tid, &self.target, &self.rings)
            && !std::mem::replace(&mut self.has_missed_a_thread, true)
        {
            sink.notice(Notice::ThreadMissed(error.to_string()));
        }
    }

    /// The kernel drops a CPU's events when it goes offline, and does not bring them back.
    fn follow(&mut self, change: Change, sink: &mut impl Sink) -> Result<(), Error> {
        let now_ns = monotonic_ns();
        match change {
            Change::Offline(cpu) => {
                let Some(absence) = self.cpus.get_mut(&cpu) else {
                    return Ok(());
                };
                absence.since_ns.get_or_insert(now_ns);
                self.read(true, sink)?;
                self.engine.end_streaks([cpu], sink)?;
                sink.notice(Notice::CpuOffline(cpu));
            }
            Change::Online(cpu) => {
                // The old timer may still run. None of its ticks must meet the new one's baseline.
                self.timers.close(cpu);
                self.read(true, sink)?;
                match self.restart(cpu) {
                    Ok(Some(gap_ns)) => sink.notice(Notice::CpuOnline { cpu, gap_ns }),
                    Ok(None) => {}
                    Err(error) => sink.notice(Notice::CpuMissed {
                        cpu,
                        reason: error.to_string(),
                    }),
                }
                // What processes did there before we were back is unknown.
                sink.preview(&Record::Lost { id: 0, count: 0 }, now_ns);
            }
            Change::Missed => {
                for cpu in CpuSet::online()?.iter() {
                    self.follow(Change::Online(cpu), sink)?;
                }
            }
        }
        Ok(())
    }

    /// Gives `cpu` new events. Returns how long it was known to be offline, if it is watched.
    fn restart(&mut self, cpu: u32) -> Result<Option<u64>, Error> {
        self.rings.add(&[(cpu, Stream::SideBand)])?;
        self.timers.follow_cpu(cpu, &self.rings)?;
        if !self.takes_new_cpus && !self.cpus.contains_key(&cpu) {
            return Ok(None);
        }
        let never_seen = Absence {
            since_ns: Some(self.started_ns),
            past_ns: 0,
        };
        self.cpus.entry(cpu).or_insert(never_seen);
        self.rings.add(&[(cpu, Stream::Ticks)])?;
        let group = self.timers.open_cpu(cpu, &self.target, &self.rings)?;
        self.engine.add_cpu(group, &self.rings)?;
        group.start()?;
        let absence = self.cpus.entry(cpu).or_default();
        let gap_ns = absence
            .since_ns
            .take()
            .map(|since_ns| monotonic_ns() - since_ns);
        absence.past_ns += gap_ns.unwrap_or(0);
        Ok(gap_ns)
    }

    /// The totals so far.
    pub fn summary(&mut self) -> Summary {
        let now_ns = self.stopped_ns.unwrap_or_else(monotonic_ns);
        let totals = self.timers.totals();
        let cpus = self.cpus.iter().map(|(&cpu, absence)| {
            let (mut tally, totals) = (
                self.engine.tally(cpu, now_ns),
                totals.get(&cpu).copied().unwrap_or_default(),
            );
            let watched_ns = match Reach::of(&self.target) {
                Reach::Cpus => now_ns - self.started_ns,
                Reach::Cgroup | Reach::Tasks => totals.cpu_time_ns,
            };
            tally.watched_ns = watched_ns.max(tally.observed_ns);
            tally.throttled_ns = tally.throttled_ns.min(tally.unobserved_ns());
            tally.lost = tally.lost.max(totals.lost);
            tally.offline_ns = absence.past_ns
                + absence
                    .since_ns
                    .map_or(0, |since_ns| now_ns.saturating_sub(since_ns));
            (cpu, tally)
        });
        let in_kernel = self.engine.kernel().is_some_and(|kernel| kernel.judges);
        Summary {
            in_kernel,
            cpus: cpus.collect(),
            exit_status: None,
        }
    }

    /// Stops the timers, gives `sink` all that is left, and ends a launched command.
    pub fn finish(mut self, sink: &mut impl Sink) -> Result<Summary, Error> {
        self.timers.stop();
        self.stopped_ns = Some(monotonic_ns());
        self.read(true, sink)?;
        self.engine.end_streaks(self.cpus.keys().copied(), sink)?;
        self.engine.end_thread_streaks(sink)?;
        self.warn_of_screening(sink);
        Ok(Summary {
            exit_status: self.target.finish(),
            ..self.summary()
        })
    }

    /// Runs until the target exits or a limit is reached.
    pub fn run(mut self, sink: &mut impl Sink) -> Result<Summary, Error> {
        self.start(sink)?;
        while !self.is_done() {
            self.wait([], None)?;
            self.drain(sink)?;
        }
        self.finish(sink)
    }
}
