//! A live run: opens the timers, waits for their rings, and feeds a sink.

mod engine;
mod screening;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
#[cfg(feature = "interpreter")]
use std::sync::Arc;
use std::time::{Duration, Instant};

use evspec::CpuSet;
#[cfg(feature = "interpreter")]
use interpreter::Interpreters;
use perfring::{Layout, Record, Task};
use session::{Change, Release, RingKind, Session, Target, Tasks, Thread, Warning};

use self::engine::Engine;
use self::screening::Screening;
use crate::kernel::Kernel;
use crate::pace::{Pace, STEADY};
use crate::rings;
use crate::timers::{Reach, Timers};
use crate::{Analyzer, Config, Context, Error, Notice, Sink, Summary};

/// The time now, on the clock of [`Tick::time_ns`](crate::Tick::time_ns).
pub fn monotonic_ns() -> u64 {
    perfclock::now_ns(perfclock::ClockId::Monotonic)
}

/// Timers on a target, and the analyzer that judges their ticks.
///
/// [`run`](Self::run) does everything. A caller with more to wait for calls [`start`](Self::start),
/// then [`wait`](Self::wait) and [`drain`](Self::drain) in turn, and then [`finish`](Self::finish).
#[derive(Debug)]
pub struct Sampler<A> {
    engine: Engine<A>,
    timers: Timers,
    session: Session,
    target: Target,
    side_band: Layout,
    pace: Pace,
    #[cfg(feature = "interpreter")]
    interpreters: Option<Arc<Interpreters>>,
    notices: Vec<Notice>,
    screening: Screening,
    has_missed_a_thread: bool,
    last_read_ns: u64,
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
        let kernel = engine::load_kernel(&config, &target, &analyzer, &mut notices)?;
        let timers = Timers::new(&config, &target, kernel.as_ref());
        let kernel_judges = kernel.as_ref().is_some_and(|it| it.judges);
        let rings = rings::plan(&config, &target, timers.attaches_at_fork, kernel_judges);
        let mut sampler = Self {
            session: Session::open(&target, Some(rings))?,
            pace: Pace::new(&config, kernel.is_some()),
            screening: Screening::new(&config, &timers, kernel.is_some()),
            engine: Engine::new(&config, reach, analyzer, kernel, &timers),
            side_band: session::side_band_layout(),
            timers,
            target,
            notices,
            #[cfg(feature = "interpreter")]
            interpreters: config.interpreters.clone(),
            has_missed_a_thread: false,
            last_read_ns: 0,
            started_ns: 0,
            stopped_ns: None,
        };
        if reach == Reach::Tasks {
            sampler.open_tasks()?;
        } else {
            sampler.session.track_all_tasks(config.side_band.flags)?;
            for cpu in sampler.session.cpus().iter() {
                if let Some(group) = sampler.timers.open_cpu(cpu, &sampler.session)? {
                    sampler.engine.add_cpu(group, sampler.session.rings())?;
                }
            }
        }
        Ok(sampler)
    }

    fn open_tasks(&mut self) -> Result<(), Error> {
        let online = self.session.online();
        let warnings = self.timers.open_tasks(&online, &self.session)?;
        self.notices
            .extend(warnings.into_iter().map(Notice::Target));
        self.notices
            .extend(self.timers.kernel_hidden.then_some(Notice::KernelHidden));
        self.timers
            .cpus_or_tids()
            .for_each(|tid| self.engine.add_thread(tid, 0));
        Ok(())
    }

    /// Those of [`Config::interpreters`], for the resolver.
    #[cfg(feature = "interpreter")]
    pub fn interpreters(&self) -> Option<Arc<Interpreters>> {
        self.interpreters.clone()
    }

    /// The target.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The program that runs at each tick, if there is one. It displays as a listing.
    pub fn program(&self) -> Option<&ebpf::Code> {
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
        self.look_for_screening(sink);
        #[cfg(feature = "interpreter")]
        if let Some(interpreters) = self.interpreters.clone() {
            // Without a program of ours, the timers write their samples themselves.
            let source = self
                .engine
                .kernel()
                .is_none()
                .then_some(session::SampleSource::Timer);
            let frames = session::FrameCopier::new(interpreters, source.as_slice());
            self.session.follow_interpreters(frames, &self.target);
        }
        self.started_ns = monotonic_ns();
        let kernel = self.engine.kernel();
        self.timers
            .start(|cpu| kernel.iter().for_each(|it| it.reset(cpu)))?;
        // A suspended command starts no threads.
        if self.timers.attaches_at_fork && !self.target.starts_at_exec() {
            for thread in self.session.tasks().map(Tasks::threads).unwrap_or_default() {
                self.attach(thread, sink);
            }
        }
        Ok(self.target.release()?)
    }

    fn look_for_screening(&mut self, sink: &mut impl Sink) {
        let until_ns = self.screening.look(&self.timers, sink);
        self.engine.set_hidden_until(until_ns);
    }

    /// Sleeps until [`drain`](Self::drain) has work, `limit` has passed, or one of `others` is
    /// readable. Returns which of those are.
    pub fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], Error> {
        let timeout = [
            limit,
            self.pace.timeout(),
            self.screening.must_poll().then_some(STEADY),
        ];
        let timeout = timeout.into_iter().flatten().min();
        Ok(self.session.wait(others, timeout)?)
    }

    /// Whether the target has exited, or a limit has been reached.
    pub fn is_done(&self) -> bool {
        self.session.target_has_exited() || self.engine.has_reached_a_limit()
    }

    /// The time of the oldest record that has been read but not yet delivered or, under a
    /// watermark, that may be waiting in a ring.
    pub fn pending_since_ns(&self) -> Option<u64> {
        let unread_ns = self.pace.awaits_watermark().then_some(self.last_read_ns);
        unread_ns
            .into_iter()
            .chain(self.session.pending_since_ns())
            .min()
    }

    /// Reads the rings, and gives `sink` all that is known to be in order.
    pub fn drain(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        if self.session.was_woken_by_ring() || !self.pace.awaits_watermark() {
            let began = Instant::now();
            let found_ticks = self.read(Release::Settled, sink)?;
            self.pace.after_read(began, found_ticks);
        } else {
            self.look_for_screening(sink);
        }
        while let Some(change) = self.session.next_change() {
            self.follow(change, sink)?;
        }
        for warning in self.session.take_warnings() {
            sink.notice(Notice::Target(warning));
        }
        Ok(())
    }

    /// Ends the streaks of the threads, or of a cgroup's CPUs, that have had no tick for
    /// [`Config::pause_ns`] before `until_ns`. All ticks up to then must have been delivered.
    ///
    /// Without this call, such a streak ends at its next tick.
    pub fn end_paused_streaks(&mut self, until_ns: u64, sink: &mut impl Sink) -> Result<(), Error> {
        if Reach::of(&self.target) == Reach::Cpus {
            return Ok(());
        }
        self.engine.end_paused_streaks(until_ns, sink)
    }

    fn read(&mut self, which: Release, sink: &mut impl Sink) -> Result<bool, Error> {
        self.last_read_ns = monotonic_ns();
        let mut newborn = Vec::new();
        let attaches = self.timers.attaches_at_fork && self.stopped_ns.is_none();
        let kernel = self.engine.kernel();
        let mut throttled =
            Vec::from_iter(kernel.into_iter().flat_map(Kernel::take_throttled_cpus));
        let mut found_ticks = false;
        self.session.read_timed(
            |ring, raw| {
                if ring.kind != RingKind::Samples {
                    return None;
                }
                let time_ns = kernel.and_then(|it| it.merge_time_ns(ring.cpu, raw));
                found_ticks |= time_ns != Some(Kernel::WAKE_TIME_NS);
                self.engine.note_throttling(ring.cpu, raw, &mut throttled);
                time_ns
            },
            |ring, time_ns, raw| {
                let record = match ring.kind {
                    RingKind::Samples => self.engine.sample(ring.cpu, raw).map(Record::Sample),
                    RingKind::SideBand => self.side_band.decode(raw).ok(),
                };
                if let (true, Some(Record::Fork(Task { pid, tid, .. }))) = (attaches, record) {
                    newborn.push(Thread { pid, tid });
                }
                if let Some(record) = record {
                    sink.preview(&record, time_ns);
                }
            },
        )?;
        // An idle CPU has no scheduler ticks, so the kernel could leave its timer stopped for seconds.
        for cpu in throttled.into_iter().filter(|_| self.stopped_ns.is_none()) {
            self.timers.unthrottle(cpu);
        }
        self.look_for_screening(sink);
        for thread in newborn {
            self.attach(thread, sink);
        }
        let mut released_ns = 0;
        self.session.release(which, |ring, time_ns, record| {
            if ring.kind == RingKind::Samples {
                released_ns = time_ns;
                // A copy takes up memory until now, so only now does it make room for another.
                let kernel = self.engine.kernel();
                kernel.inspect(|it| it.note_read(ring.cpu, record));
                return self.engine.take(ring.cpu, record, sink);
            }
            let record = self.side_band.decode(record)?;
            self.engine.follow(&record, sink)?;
            if let (true, Record::Exit(task)) = (self.timers.attaches_at_fork, record) {
                self.timers.close(task.tid);
            }
            Ok(sink.side_band(&record, time_ns)?)
        })?;
        #[cfg(feature = "interpreter")]
        if let Some(interpreters) = &self.interpreters {
            interpreters.forget_before(released_ns);
        }
        Ok(found_ticks)
    }

    fn attach(&mut self, thread: Thread, sink: &mut impl Sink) {
        if let Err(error) = self.timers.attach(thread, &self.session)
            && !std::mem::replace(&mut self.has_missed_a_thread, true)
        {
            sink.notice(Notice::ThreadMissed(error.to_string()));
        }
    }

    fn follow(&mut self, change: Change, sink: &mut impl Sink) -> Result<(), Error> {
        match change {
            Change::CpuOffline { cpu, is_watched } if is_watched => {
                self.read(Release::All, sink)?;
                self.engine.end_streaks([cpu], sink)?;
                sink.notice(Notice::CpuOffline(cpu));
            }
            Change::CpuOffline { .. } => {}
            Change::CpuOnline {
                cpu,
                is_watched,
                is_new,
                gap,
            } => {
                let is_covered = match self.session.tasks() {
                    Some(_) => !is_new || covers(cpu, self.extend_tasks(cpu, sink), sink),
                    None => is_watched && self.restart(cpu, sink)?,
                };
                if let Some(gap) = gap.filter(|_| is_watched && is_covered) {
                    let gap_ns = gap.as_nanos() as u64;
                    sink.notice(Notice::CpuOnline { cpu, gap_ns });
                }
            }
            Change::CgroupRemoved | Change::CgroupReplaced { .. } => {
                self.read(Release::All, sink)?;
                self.engine.end_streaks(self.session.cpus().iter(), sink)?;
                for cpu in Vec::from_iter(self.session.scopes().filter_map(|it| it.cpu())) {
                    self.restart(cpu, sink)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the target's threads events on a CPU that has never been online.
    fn extend_tasks(&mut self, cpu: u32, sink: &mut impl Sink) -> Result<(), Error> {
        let cpus = CpuSet::from_iter([cpu]);
        for warning in self.timers.open_tasks(&cpus, &self.session)? {
            sink.notice(Notice::Target(warning));
        }
        self.timers.start(|_| {})
    }

    /// Gives `cpu` a new timer, and returns whether that worked.
    fn restart(&mut self, cpu: u32, sink: &mut impl Sink) -> Result<bool, Error> {
        // The old timer may still run. None of its ticks must meet the new one's baseline.
        self.timers.close(cpu);
        self.read(Release::All, sink)?;
        let mut start = || {
            let Some(group) = self.timers.open_cpu(cpu, &self.session)? else {
                return Ok(());
            };
            self.engine.add_cpu(group, self.session.rings())?;
            group.start()
        };
        Ok(covers(cpu, start(), sink))
    }

    /// The totals so far.
    pub fn summary(&mut self) -> Summary {
        let now_ns = self.stopped_ns.unwrap_or_else(monotonic_ns);
        let totals = self.timers.totals();
        let cpus = self.session.cpus().iter().map(|cpu| {
            let mut tally = self.engine.tally(cpu, now_ns);
            let totals = totals.get(&cpu).copied().unwrap_or_default();
            // While a cgroup was missing, its successor could have run on every CPU.
            let gap_ns = self.session.cgroup_gap().as_nanos() as u64;
            let watched_ns = match Reach::of(&self.target) {
                Reach::Cpus => now_ns - self.started_ns,
                Reach::Cgroup | Reach::Tasks => totals.cpu_time_ns,
            };
            tally.watched_ns = watched_ns.max(tally.observed_ns) + gap_ns;
            tally.throttled_ns = tally.throttled_ns.min(tally.unobserved_ns());
            tally.lost = tally.lost.max(totals.lost);
            let offline_ns = self.session.offline_time(cpu).as_nanos() as u64;
            tally.offline_ns = offline_ns.min(now_ns - self.started_ns);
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
        self.read(Release::All, sink)?;
        self.engine.end_streaks(self.session.cpus().iter(), sink)?;
        self.engine.end_thread_streaks(sink)?;
        let mut summary = self.summary();
        summary.exit_status = self.target.finish();
        Ok(summary)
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

/// A CPU that cannot be watched does not end the run.
fn covers(cpu: u32, opened: Result<(), Error>, sink: &mut impl Sink) -> bool {
    let missed = |error| sink.notice(Notice::Target(Warning::cpu_missed(cpu, error)));
    opened.map_err(missed).is_ok()
}
