//! Judges recorded ticks anew, through the same analyzer and pipeline as a live timer.

use std::collections::BTreeSet;

use condexpr::{Condition, Variables};
use perfring::SampleType;
use recording::{Item, ReadSummary, Recording};
use sampler::{Context, Judge, Rule, Summary, Tally, Tick, TickFormat, Verdict};
use serde::de::DeserializeOwned;

use super::journal::{COVERAGE_BLOB, Coverage, DESCRIPTION_BLOB, Description, EVENT};
use super::percentiles::Spread;
use super::pipeline::{Pipeline, TickSource};
use super::{Timer, TimerError};
use crate::reporter::{ProfileUse, State};
use crate::{Listener, Report, Reporter};

/// The context whose percentiles say something.
const SPREAD_CONTEXT: [Context; 5] = [
    Context::Period,
    Context::NrRunning,
    Context::Idle,
    Context::InKernel,
    Context::NeedResched,
];

/// How a replay judges, and how much of it is kept. The fields are those of a live watch.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct ReplayOptions {
    pub rule: Rule,
    pub max_ticks: Option<u64>,
    pub max_hits: Option<u64>,
    pub every_tick: bool,
    pub explain_lateness: bool,
    pub whole_profile: bool,
}

/// The ticks that [`TimerOptions::record`](super::TimerOptions::record) kept.
pub struct Replay {
    recording: Recording,
    source: TickSource,
    format: TickFormat,
    variables: Variables,
}

impl Replay {
    /// Checks that `recording` holds ticks.
    pub fn new(recording: Recording) -> Result<Self, TimerError> {
        let first = recording.events().first();
        let event = first.filter(|event| event.name == EVENT);
        let event = event.ok_or(TimerError::NotTicks)?;
        let (version, description): (_, Description) =
            blob(&recording, DESCRIPTION_BLOB)?.ok_or(TimerError::NotTicks)?;
        if recording.header().big_endian != cfg!(target_endian = "big")
            || description.counts.len() > sampler::Schema::MAX_EVENTS
        {
            let problem = "another byte order, or too many events";
            return Err(TimerError::UnknownForm(problem.into()));
        }
        let format = TickFormat::of_file(version, &description.context, description.counts.len())
            .map_err(|_| TimerError::UnknownForm(format!("version {version}")))?;
        let variables = Context::variables(description.counts.iter().map(String::as_str))?;
        let was_measured = |it: &Context| description.context.iter().any(|name| name == it.name());
        let source = TickSource {
            period_ns: description.period_ns,
            per_thread: description.per_thread,
            has_one_cpu: description.has_one_cpu,
            explains_lateness: description.explains_lateness,
            has_stacks: event.attr.sample_type.contains(SampleType::CALLCHAIN),
            measured: Context::ALL.into_iter().filter(was_measured).collect(),
            counts: description.counts,
        };
        Ok(Self {
            recording,
            source,
            format,
            variables,
        })
    }

    /// What to parse a condition with.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The variables of the events that were counted.
    pub fn counts(&self) -> &[String] {
        &self.source.counts
    }

    /// The timer's period.
    pub fn period_ns(&self) -> u64 {
        self.source.period_ns
    }

    /// Whether the ticks carry stacks.
    pub fn has_stacks(&self) -> bool {
        self.source.has_stacks
    }

    /// Gives `listener` the hits that a live watch with `condition` would have had, until it is
    /// done. A condition that reads what was not measured is refused first.
    /// There is a summary of the reading if that reached the end.
    pub fn run(
        mut self,
        condition: Condition,
        options: ReplayOptions,
        listener: &mut impl Listener<Timer>,
    ) -> Result<(Report<Timer>, Option<ReadSummary>), TimerError> {
        let mut unmeasured = Context::ALL.into_iter();
        let is_missing =
            |it: &Context| condition.uses(it.slot()) && !self.source.measured.contains(it);
        if let Some(missing) = unmeasured.find(is_missing) {
            return Err(TimerError::NotRecorded(missing.name()));
        }
        let host = &self.recording.header().host;
        let started_ns = host.clock.map_or(0, |clock| clock.started_ns);
        let unix_offset_ns = host.started_unix_ns.wrapping_sub(started_ns);
        let profile_use = match options.whole_profile {
            true => ProfileUse::ReplayDocument,
            false => ProfileUse::Summary,
        };
        let mut state = State::new(profile_use, unix_offset_ns);
        self.source.explains_lateness = options.explain_lateness;
        let mut run = Run {
            spreads: self.spreads(),
            judge: Judge::new(condition, options.rule, self.source.per_thread),
            tick: Tick::new(self.source.counts.len()),
            pipeline: Pipeline::new(self.source, options.rule, options.every_tick),
            format: self.format,
            cpus: BTreeSet::new(),
            options,
        };
        let read = self.recording.for_each(|item, resolver| match item {
            _ if listener.is_done() => Err(Stop::ListenerIsDone),
            Item::Sample(sample) => {
                let taken = run.take(&sample, &mut state.reporter(resolver, listener));
                taken.map_err(Stop::Failed)
            }
            _ => Ok(()),
        });
        let read = match read {
            Ok(read) => Some(read),
            Err(Stop::ListenerIsDone) => None,
            Err(Stop::Failed(error)) => return Err(error),
        };

        let coverage = blob::<Vec<Coverage>>(&self.recording, COVERAGE_BLOB)?;
        let summary = run.summary(&coverage.unwrap_or_default().1);
        let resolver = self.recording.resolver();
        let mut reporter = state.reporter(resolver, listener);
        for streak in run.judge.end_all() {
            run.pipeline.streaks.end(streak, &mut reporter);
        }
        reporter.finish();
        let mut tally = run.pipeline.tally.update(summary);
        let spreads = run.spreads.iter();
        tally.percentiles =
            Vec::from_iter(spreads.filter_map(|it| it.values.percentiles(&it.name)));
        let totals = state.totals(tally, listener.unprinted());
        Ok((state.into_report(totals, resolver), read))
    }

    fn spreads(&self) -> Vec<VariableSpread> {
        let TickSource {
            counts, measured, ..
        } = &self.source;
        let first_count = self.variables.slot_count() - counts.len();
        let context = SPREAD_CONTEXT.iter().filter(|it| measured.contains(it));
        let slots = counts.iter().map(String::as_str).zip(first_count..);
        let slots = slots.chain(context.map(|it| (it.name(), it.slot())));
        let spreads = slots.map(|(name, slot)| VariableSpread {
            name: name.into(),
            slot,
            values: Spread::default(),
        });
        spreads.collect()
    }
}

/// A blob's version and its contents.
fn blob<T: DeserializeOwned>(
    recording: &Recording,
    name: &str,
) -> Result<Option<(u32, T)>, TimerError> {
    let mut blobs = recording.header().blobs.iter();
    let Some(blob) = blobs.find(|blob| blob.name == name) else {
        return Ok(None);
    };
    match serde_json::from_slice(&blob.bytes) {
        Ok(contents) => Ok(Some((blob.version, contents))),
        Err(error) => Err(TimerError::UnknownForm(error.to_string())),
    }
}

enum Stop {
    ListenerIsDone,
    Failed(TimerError),
}

impl From<tracefile::Error> for Stop {
    fn from(error: tracefile::Error) -> Self {
        Self::Failed(error.into())
    }
}

struct VariableSpread {
    name: String,
    slot: usize,
    values: Spread,
}

struct Run {
    judge: Judge<Condition>,
    pipeline: Pipeline,
    options: ReplayOptions,
    format: TickFormat,
    tick: Tick,
    spreads: Vec<VariableSpread>,
    cpus: BTreeSet<u32>,
}

impl Run {
    fn take(
        &mut self,
        sample: &recording::Sample<'_>,
        reporter: &mut Reporter<'_, Timer>,
    ) -> Result<(), TimerError> {
        let options = &self.options;
        if self.judge.has_reached(options.max_ticks, options.max_hits) {
            return Ok(());
        }
        let rest = self.format.decode(sample.payload, &mut self.tick);
        let rest = rest.ok_or_else(|| TimerError::UnknownForm("a tick is cut short".into()))?;
        for spread in &mut self.spreads {
            spread.values.add(self.tick.slots()[spread.slot]);
        }
        self.cpus.insert(self.tick.cpu());
        if let Some(streak) = self.judge.judge(&mut self.tick) {
            self.pipeline.streaks.end(streak, reporter);
        }
        self.pipeline.streaks.expire(self.tick.time_ns(), reporter);
        if options.every_tick || self.tick.verdict() == Verdict::Hit {
            let cgroup = rest.split(|byte| *byte == 0).next();
            let cgroup = cgroup.filter(|path| !path.is_empty());
            let cgroup = cgroup.map(|path| String::from_utf8_lossy(path).into());
            self.pipeline
                .tick(&self.tick, &sample.data, cgroup, reporter);
        }
        Ok(())
    }

    fn summary(&mut self, coverage: &[Coverage]) -> Summary {
        self.cpus.extend(coverage.iter().map(|it| it.cpu));
        let cpus = self.cpus.iter().map(|&cpu| {
            let judged = self.judge.tally(cpu);
            let tally = match coverage.iter().find(|it| it.cpu == cpu) {
                Some(covered) => Tally {
                    lost: covered.lost,
                    watched_ns: covered.watched_ns,
                    throttled_ns: covered.throttled_ns,
                    offline_ns: covered.offline_ns,
                    ..judged
                },
                None => Tally {
                    watched_ns: judged.observed_ns,
                    ..judged
                },
            };
            (cpu, tally)
        });
        Summary {
            cpus: cpus.collect(),
            ..Summary::default()
        }
    }
}
