//! A timer on the running kernel.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use condexpr::Condition;
use evspec::CpuSet;
use ksym::now_ns;
use perfring::{Record, Sample};
use resolve::{CallGraph, Resolver};
use sampler::{Config, Notice, Sampler, Sink, Streak, Tick};
use session::{Subject, Target};
use tracefile::perf::Blob;

use super::journal::{Journal, description_blob};
use super::pipeline::{Pipeline, TickSource};
use super::{Hit, Hits, TimerError, TimerTally};
use crate::{Reporter, Trigger};

/// How long a tick can take from its interrupt to its ring, with room to spare.
const DELIVERY_NS: u64 = 20_000_000;
/// How often to look whether a task or a cgroup with an open streak has stopped ticking.
const PAUSE_CHECK: Duration = Duration::from_millis(100);

/// What a timer does around its sampler.
#[derive(Debug, Default)]
pub struct TimerOptions {
    /// The stacks that hits carry.
    pub call_graph: CallGraph,
    /// Where the kernel judges, unwinds hits from a copy of the stack, and leaves `call_graph` for a storm.
    pub unwinds_hits: bool,
    /// Keeps every tick in this file, for a [`Replay`](super::Replay).
    pub record: Option<PathBuf>,
}

/// The [`Trigger`] whose hits are the ticks at which a condition holds.
pub struct Timer {
    sampler: Sampler<Condition>,
    pipeline: Pipeline,
    journal: Option<Journal>,
}

impl Timer {
    /// Opens everything, and starts nothing.
    pub fn open(
        mut config: Config,
        condition: Condition,
        target: Target,
        options: TimerOptions,
    ) -> Result<Self, TimerError> {
        let has_stacks = options.call_graph.is_enabled();
        options.call_graph.configure(&mut config.sample);
        let unwound = options
            .call_graph
            .unwound()
            .filter(|_| options.unwinds_hits);
        if let Some(unwound) = unwound {
            unwound.configure(config.hit_sample.insert(config.sample));
        }
        config.interpreters = options
            .call_graph
            .has_interpreter()
            .then(session::interpreters)
            .flatten();
        Resolver::request_side_band(&mut config.side_band, has_stacks);
        let shows_every_tick = config.every_tick;
        config.every_tick |= options.record.is_some();
        config.whole_context |= options.record.is_some();
        let sampler = Sampler::open(config.clone(), condition, target)?;
        let events = config.schema.events().iter();
        let source = TickSource {
            period_ns: config.period_ns,
            per_thread: sampler.target().tasks().is_some(),
            has_one_cpu: sampler.target().cpus.len() == 1,
            explains_lateness: config.explain_lateness,
            has_stacks,
            measured: sampler.measured().to_vec(),
            counts: events.map(|event| event.variable.clone()).collect(),
        };
        let journal = options.record.map(|path| Journal::create(path, &source));
        Ok(Self {
            sampler,
            journal: journal.transpose()?,
            pipeline: Pipeline::new(source, config.rule, shows_every_tick),
        })
    }

    /// The sampler, for its program and its target.
    pub fn sampler(&self) -> &Sampler<Condition> {
        &self.sampler
    }

    /// The variables of the events that are counted.
    pub fn counts(&self) -> &[String] {
        &self.pipeline.source.counts
    }

    /// Whether a streak is open whose ticks can stop. A whole CPU always ticks.
    fn may_pause(&self) -> bool {
        self.pipeline.streaks.any_open()
            && !matches!(self.sampler.target().subject, Subject::System)
    }
}

impl Trigger for Timer {
    type Hit<'a> = Hit<'a>;
    type Detail = Hits;
    type Tally = TimerTally;
    type Error = TimerError;

    const PROFILE_EVENT: (&'static str, calltree::Unit) = ("hits", calltree::Unit::Samples);

    fn closer(&self) -> session::Closer {
        self.sampler.target().closer()
    }

    fn cpus(&self) -> CpuSet {
        self.sampler.target().cpus.clone()
    }

    fn snapshot_blobs(&self) -> Vec<Blob> {
        vec![description_blob(&self.pipeline.source)]
    }

    fn start(&mut self, reporter: &mut Reporter<'_, Self>) -> Result<(), TimerError> {
        reporter
            .resolver()
            .set_interpreters(self.sampler.interpreters());
        let mut sink = TickSink::new(&mut self.pipeline, &mut self.journal, reporter);
        self.sampler.start(&mut sink)?;
        let journal = self.journal.as_mut();
        journal.map_or(Ok(()), |journal| journal.begin(reporter.resolver()))
    }

    fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], TimerError> {
        let until = |expiry_ns: u64| {
            let left_ns = expiry_ns.saturating_sub(now_ns());
            Duration::from_nanos(left_ns.saturating_add(DELIVERY_NS))
        };
        let limits = [
            limit,
            self.may_pause().then_some(PAUSE_CHECK),
            self.pipeline.streaks.next_expiry_ns().map(until),
            self.journal.as_ref().and_then(Journal::timeout),
        ];
        let limit = limits.into_iter().flatten().min();
        Ok(self.sampler.wait(others, limit)?)
    }

    fn drain(&mut self, reporter: &mut Reporter<'_, Self>) -> Result<(), TimerError> {
        let written_ns = now_ns().saturating_sub(DELIVERY_NS);
        let may_pause = self.may_pause();
        let mut sink = TickSink::new(&mut self.pipeline, &mut self.journal, reporter);
        self.sampler.drain(&mut sink)?;
        let delivered_ns = written_ns.min(self.sampler.pending_since_ns().unwrap_or(u64::MAX));
        if may_pause {
            self.sampler.end_paused_streaks(delivered_ns, &mut sink)?;
        }
        sink.use_journal(|journal, _, resolver| match journal.timeout() {
            Some(Duration::ZERO) => journal.checkpoint(resolver),
            _ => Ok(()),
        });
        self.pipeline.streaks.expire(delivered_ns, reporter);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.sampler.is_done()
    }

    fn tally(&mut self) -> TimerTally {
        self.pipeline.tally.update(self.sampler.summary())
    }

    fn finish(mut self, reporter: &mut Reporter<'_, Self>) -> Result<TimerTally, TimerError> {
        let mut sink = TickSink::new(&mut self.pipeline, &mut self.journal, reporter);
        let summary = self.sampler.finish(&mut sink)?;
        if let Some(journal) = self.journal
            && let Err(error) = journal.finish(&summary, reporter.resolver())
        {
            reporter.fail(error);
        }
        Ok(self.pipeline.tally.update(summary))
    }
}

struct TickSink<'a, 'b> {
    pipeline: &'a mut Pipeline,
    journal: &'a mut Option<Journal>,
    reporter: &'a mut Reporter<'b, Timer>,
}

impl<'a, 'b> TickSink<'a, 'b> {
    fn new(
        pipeline: &'a mut Pipeline,
        journal: &'a mut Option<Journal>,
        reporter: &'a mut Reporter<'b, Timer>,
    ) -> Self {
        Self {
            pipeline,
            journal,
            reporter,
        }
    }

    /// A journal that fails ends the watch, but the ticks that are under way are still judged.
    fn use_journal(
        &mut self,
        write: impl FnOnce(&mut Journal, &mut Pipeline, &mut Resolver) -> Result<(), TimerError>,
    ) {
        if let Some(journal) = self.journal
            && let Err(error) = write(journal, self.pipeline, self.reporter.resolver())
        {
            *self.journal = None;
            self.reporter.fail(error);
        }
    }
}

impl Sink for TickSink<'_, '_> {
    fn tick(&mut self, tick: &Tick, sample: &Sample<'_>) -> io::Result<()> {
        let resolver = self.reporter.resolver();
        let cgroup = match tick.tid() {
            0 => None,
            tid => resolver.cgroup(tick.pid(), tid, tick.time_ns()).cloned(),
        };
        self.pipeline.tick(tick, sample, cgroup, self.reporter);
        self.use_journal(|journal, pipeline, resolver| {
            journal.add(tick, sample, pipeline, resolver)
        });
        Ok(())
    }

    fn streak_end(&mut self, streak: Streak) -> io::Result<()> {
        self.pipeline.streaks.end(streak, self.reporter);
        Ok(())
    }

    fn side_band(&mut self, _record: &Record<'_>, time_ns: u64) -> io::Result<()> {
        self.reporter.resolver().settle(time_ns);
        Ok(())
    }

    fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        self.reporter.resolver().add(record, time_ns);
    }

    fn notice(&mut self, notice: Notice) {
        self.reporter.warn(&notice);
        if let Notice::CpuOnline { cpu, .. } = notice {
            self.reporter.cpu_online(cpu);
        }
    }

    fn comm(&mut self, tick: &Tick) -> [i64; 2] {
        let name = self.pipeline.comm(tick, self.reporter.resolver());
        condexpr::text_slots(name.as_deref().unwrap_or_default().as_bytes())
    }
}
