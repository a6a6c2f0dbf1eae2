//! A watch on the running kernel.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use condexpr::Condition;
use perfring::{Record, Sample};
use sampler::{Config, Notice, Sampler, Sink, Streak, Tick, Verdict, monotonic_ns};
use session::{Subject, Target};

use super::journal::Journal;
use super::pipeline::{Origin, Pipeline};
use super::snapshots::{SnapshotSettings, Snapshots};
use super::transcript::Entry;
use super::{Ending, Error, Listener, Totals};
use resolve::{CallGraph, Resolver};

/// How long a tick can take from its ring to the pipeline, with room to spare.
const DELIVERY: Duration = Duration::from_millis(100);

/// What a watch does around its sampler.
#[derive(Debug, Default)]
pub struct Settings {
    /// The stacks that hits carry.
    pub call_graph: CallGraph,
    /// Where names come from.
    pub symbols: ksym::Options,
    /// Keeps the whole aggregate of the hits, and not just enough for a summary.
    pub whole_profile: bool,
    /// Keeps every tick in this file, for a [`Replay`](super::Replay).
    pub record: Option<PathBuf>,
    /// Saves the scheduler's events around each incident.
    pub snapshots: Option<SnapshotSettings>,
}

/// A sampler whose hits are named and joined into incidents.
///
/// Call [`start`](Self::start), then [`step`](Self::step) until [`is_done`](Self::is_done) or
/// some reason of your own, and then [`finish`](Self::finish).
pub struct Watch {
    sampler: Sampler<Condition>,
    state: State,
    /// After this long without a tick, a task's or a cgroup's incident is over. A CPU always ticks.
    pause_ns: Option<u64>,
}

struct State {
    resolver: Resolver,
    pipeline: Pipeline,
    journal: Option<Journal>,
    snapshots: Option<Snapshots>,
}

impl Watch {
    /// Opens everything, and starts nothing.
    pub fn open(
        mut config: Config,
        condition: Condition,
        target: Target,
        settings: Settings,
    ) -> Result<Self, Error> {
        settings.call_graph.configure(&mut config.sample);
        Resolver::request_side_band(&mut config.side_band, settings.call_graph.is_enabled());
        let pause_ns = (!matches!(target.subject, Subject::System)).then(|| config.pause_ns());
        let (period_ns, explains_lateness) = (config.period_ns, config.explain_lateness);
        let counts = config
            .schema
            .events()
            .iter()
            .map(|event| event.variable.clone())
            .collect();
        let shows_every_tick = config.every_tick;
        config.every_tick |= settings.record.is_some();
        config.whole_context |= settings.record.is_some();
        let resolver = Resolver::live(settings.symbols);
        let sampler = Sampler::open(config, condition, target)?;
        let origin = Origin {
            period_ns,
            per_thread: sampler.target().tasks().is_some(),
            explains_lateness,
            has_stacks: settings.call_graph.is_enabled(),
            measured: sampler.measured().to_vec(),
            counts,
            unix_offset_ns: unix_offset_ns(),
        };
        let snapshots = settings
            .snapshots
            .map(|it| Snapshots::open(it, &sampler.target().cpus))
            .transpose()?;
        let journal = settings
            .record
            .map(|path| Journal::create(path, &origin))
            .transpose()?;
        let pipeline = Pipeline::new(origin, shows_every_tick, settings.whole_profile);
        Ok(Self {
            sampler,
            state: State {
                resolver,
                pipeline,
                journal,
                snapshots,
            },
            pause_ns,
        })
    }

    /// The program that runs in the kernel at each tick, if there is one.
    pub fn program(&self) -> Option<&condexpr::bpf::Program> {
        self.sampler.program()
    }

    /// Starts the timers, and lets a launched command run.
    pub fn start(&mut self, listener: &mut impl Listener) -> Result<(), Error> {
        self.sampler.start(&mut Feed(&mut self.state, listener))?;
        self.state.journal.iter_mut().try_for_each(Journal::begin)
    }

    /// Sleeps until there are results, `limit` has passed or one of `others` is readable, and gives
    /// `listener` the results. Returns which of `others` are readable.
    pub fn step<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
        listener: &mut impl Listener,
    ) -> Result<[bool; N], Error> {
        let may_expire = self.pause_ns.is_some() && self.state.pipeline.incidents.any_open();
        let next_snapshot = self.state.snapshots.as_ref().and_then(Snapshots::timeout);
        let limits = [limit, may_expire.then_some(DELIVERY), next_snapshot];
        let ready = self
            .sampler
            .wait(others, limits.into_iter().flatten().min())?;
        // The wall clock can be set at any time.
        self.state.pipeline.origin.unix_offset_ns = unix_offset_ns();
        let delivered_ns = monotonic_ns().saturating_sub(DELIVERY.as_nanos() as u64);
        self.sampler.drain(&mut Feed(&mut self.state, listener))?;
        if let Some(pause_ns) = self.pause_ns {
            let delivered_ns =
                delivered_ns.min(self.sampler.pending_since_ns().unwrap_or(u64::MAX));
            self.state
                .pipeline
                .incidents
                .end_quiet_since(delivered_ns.saturating_sub(pause_ns));
        }
        self.state.report(false, listener)?;
        if let Some(journal) = self
            .state
            .journal
            .as_mut()
            .filter(|journal| journal.is_due())
        {
            journal.checkpoint(self.state.resolver.symbolizer())?;
        }
        Ok(ready)
    }

    /// Whether the target has exited, or a limit has been reached.
    pub fn is_done(&self) -> bool {
        self.sampler.is_done()
    }

    /// How many incidents have begun, and how many have ended. It costs nothing.
    pub fn incidents(&self) -> (u64, u64) {
        let incidents = &self.state.pipeline.incidents;
        (incidents.begun, incidents.lengths.count)
    }

    /// The totals so far.
    pub fn totals(&mut self) -> Totals {
        self.state.pipeline.totals(self.sampler.summary())
    }

    /// Stops the timers, gives `listener` all that is left, and ends a launched command.
    pub fn finish(self, listener: &mut impl Listener) -> Result<Ending, Error> {
        let Self {
            sampler, mut state, ..
        } = self;
        let summary = sampler.finish(&mut Feed(&mut state, listener))?;
        state.pipeline.incidents.end_quiet_since(u64::MAX);
        state.report(true, listener)?;
        if let Some(journal) = state.journal {
            journal.finish(&summary, state.resolver.symbolizer())?;
        }
        Ok(state.pipeline.finish(summary, state.resolver.symbolizer()))
    }
}

fn unix_offset_ns() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (since_epoch.as_nanos() as u64).wrapping_sub(monotonic_ns())
}

impl State {
    /// Passes on the incidents that are due, but for those that wait for their snapshot.
    fn report_incidents(&mut self, listener: &mut impl Listener) -> io::Result<()> {
        for incident in self.pipeline.incidents.due.drain(..) {
            let ready = match &mut self.snapshots {
                Some(snapshots) => snapshots.hold(incident),
                None => Some(incident),
            };
            ready
                .iter()
                .try_for_each(|it| listener.incident(it, self.resolver.symbolizer()))?;
        }
        Ok(())
    }

    fn report(&mut self, is_last: bool, listener: &mut impl Listener) -> io::Result<()> {
        self.report_incidents(listener)?;
        if let Some(snapshots) = &mut self.snapshots {
            let symbolizer = self.resolver.symbolizer();
            let saved = snapshots.tend(is_last, &mut self.pipeline.incidents, symbolizer, listener);
            saved
                .iter()
                .try_for_each(|incident| listener.incident(incident, symbolizer))?;
        }
        self.resolver
            .take_warnings()
            .iter()
            .for_each(|warning| listener.warn(warning));
        Ok(())
    }
}

/// The sampler's sink.
struct Feed<'a, L>(&'a mut State, &'a mut L);

impl<L: Listener> Sink for Feed<'_, L> {
    fn tick(&mut self, tick: &Tick, sample: &Sample<'_>) -> io::Result<()> {
        let State {
            resolver,
            pipeline,
            journal,
            snapshots,
            ..
        } = &mut *self.0;
        let has_task = tick.tid() != 0;
        let cgroup = has_task
            .then(|| {
                resolver
                    .cgroup(tick.pid(), tick.tid(), tick.time_ns())
                    .cloned()
            })
            .flatten();
        let begun = pipeline.incidents.begun;
        pipeline.tick(tick, sample, cgroup.as_ref(), resolver, self.1)?;

        let entry = Entry {
            tick,
            sample,
            comm: &pipeline.task.comm,
            cgroup: cgroup.as_deref(),
            stack: &pipeline.stack,
        };
        if let Some(journal) = journal {
            journal.add(&entry, resolver);
        }
        if let Some(snapshots) = snapshots
            .as_mut()
            .filter(|_| tick.verdict() == Verdict::Hit)
        {
            let is_first = pipeline.incidents.begun > begun;
            if let Some(incident) = pipeline
                .incidents
                .on_lane(tick.streak(pipeline.origin.per_thread).lane)
            {
                snapshots.add(&entry, incident, is_first, resolver.symbolizer());
            }
        }
        self.0.report_incidents(self.1)
    }

    fn streak_end(&mut self, streak: Streak) -> io::Result<()> {
        self.0.pipeline.streak_end(streak);
        self.0.report_incidents(self.1)
    }

    fn side_band(&mut self, record: &Record<'_>, time_ns: u64) -> io::Result<()> {
        self.0.resolver.settle(time_ns);
        self.0
            .journal
            .iter_mut()
            .for_each(|journal| journal.transcript.follow(record));
        self.0
            .snapshots
            .iter_mut()
            .for_each(|snapshots| snapshots.follow(record));
        Ok(())
    }

    fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        self.0.resolver.add(record, time_ns);
    }

    fn notice(&mut self, notice: Notice) {
        self.1.warn(&notice);
        if let (Notice::CpuOnline { cpu, .. }, Some(snapshots)) = (notice, &mut self.0.snapshots)
            && let Err(error) = snapshots.flight.open_cpu(cpu)
        {
            self.1.warn(&Error::from(error));
        }
    }

    fn comm(&mut self, tick: &Tick) -> [i64; 2] {
        let name = self.0.pipeline.comm(tick, &mut self.0.resolver);
        condexpr::text_slots(name.as_deref().unwrap_or_default().as_bytes())
    }
}
