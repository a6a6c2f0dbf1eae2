//! Judges recorded ticks anew, through the same analyzer and pipeline as a live watch.

use std::collections::BTreeSet;
use std::sync::Arc;

use condexpr::{Condition, Variables};
use perfring::SampleType;
use sampler::{Context, Judge, Rule, Summary, Tally, Tick, Verdict};
use serde::de::DeserializeOwned;

use super::journal::{COVERAGE_BLOB, Coverage, DESCRIPTION_BLOB, Description, EVENT, VERSION};
use super::percentiles::Spread;
use super::pipeline::{Origin, Pipeline};
use super::{Ending, Error, Listener};
use recording::{self, Item, Recording};
use resolve::Resolver;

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
pub struct Limits {
    pub rule: Rule,
    pub max_ticks: Option<u64>,
    pub max_hits: Option<u64>,
    pub every_tick: bool,
    pub explain_lateness: bool,
    pub whole_profile: bool,
}

/// The ticks that [`Settings::record`](super::Settings::record) kept.
pub struct Replay {
    recording: Recording,
    origin: Origin,
    variables: Variables,
}

impl Replay {
    /// Checks that `recording` holds ticks.
    pub fn new(recording: Recording) -> Result<Self, Error> {
        let event = recording
            .events()
            .first()
            .filter(|event| event.name == EVENT)
            .ok_or(Error::NotTicks)?;
        let description: Description =
            blob(&recording, DESCRIPTION_BLOB)?.ok_or(Error::NotTicks)?;
        let header = recording.header();
        if header.big_endian != cfg!(target_endian = "big")
            || description.counts.len() > sampler::Schema::MAX_EVENTS
        {
            return Err(Error::UnknownForm(
                "another byte order, or too many events".into(),
            ));
        }
        let variables = Context::variables(description.counts.iter().map(String::as_str))?;
        let was_measured = |context: &Context| {
            description
                .context
                .iter()
                .any(|name| name == context.name())
        };
        let origin = Origin {
            period_ns: description.period_ns,
            per_thread: description.per_thread,
            explains_lateness: description.explains_lateness,
            has_stacks: event.attr.sample_type.contains(SampleType::CALLCHAIN),
            measured: Context::ALL.into_iter().filter(was_measured).collect(),
            counts: description.counts,
            unix_offset_ns: header
                .host
                .started_unix_ns
                .wrapping_sub(header.host.clock.map_or(0, |clock| clock.started_ns)),
        };
        Ok(Self {
            recording,
            origin,
            variables,
        })
    }

    /// What to parse a condition with.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// The variables of the events that were counted.
    pub fn counts(&self) -> &[String] {
        &self.origin.counts
    }

    /// The timer's period.
    pub fn period_ns(&self) -> u64 {
        self.origin.period_ns
    }

    /// Whether the ticks carry stacks.
    pub fn has_stacks(&self) -> bool {
        self.origin.has_stacks
    }

    /// Refuses a condition that reads what was not measured.
    pub fn check(&self, condition: &Condition) -> Result<(), Error> {
        let is_missing =
            |it: &Context| condition.uses(it.slot()) && !self.origin.measured.contains(it);
        Context::ALL
            .into_iter()
            .find(is_missing)
            .map_or(Ok(()), |missing| Err(Error::NotRecorded(missing.name())))
    }

    /// Gives `listener` the hits that a live watch with `condition` would have had.
    pub fn run(
        mut self,
        condition: Condition,
        limits: Limits,
        listener: &mut impl Listener,
    ) -> Result<(Ending, recording::ReadSummary), Error> {
        self.check(&condition)?;
        let origin = Origin {
            explains_lateness: limits.explain_lateness,
            ..self.origin
        };
        let counts = origin
            .counts
            .iter()
            .cloned()
            .zip(self.variables.slot_count() - origin.counts.len()..);
        let context = SPREAD_CONTEXT
            .into_iter()
            .filter(|it| origin.measured.contains(it));
        let slots = counts.chain(context.map(|it| (it.name().to_owned(), it.slot())));
        let mut run = Run {
            spreads: slots
                .map(|(name, slot)| (name, slot, Spread::default()))
                .collect(),
            judge: Judge::new(condition, limits.rule, origin.per_thread),
            tick: Tick::new(origin.counts.len()),
            pipeline: Pipeline::new(origin, limits.every_tick, limits.whole_profile),
            cpus: BTreeSet::new(),
            limits,
        };
        let read = self.recording.for_each(|item, resolver| match item {
            Item::Sample(sample) => run.take(&sample, resolver, listener),
            _ => Ok(()),
        })?;

        let coverage: Vec<Coverage> = blob(&self.recording, COVERAGE_BLOB)?.unwrap_or_default();
        let resolver = self.recording.resolver();
        run.judge
            .end_all()
            .into_iter()
            .for_each(|streak| run.pipeline.streak_end(streak));
        run.report_incidents(resolver, listener)?;
        resolver
            .take_warnings()
            .iter()
            .for_each(|warning| listener.warn(warning));
        let summary = run.summary(&coverage);
        let percentiles = run
            .spreads
            .iter()
            .filter_map(|(name, _, spread)| spread.percentiles(name))
            .collect();
        Ok((
            Ending {
                percentiles,
                ..run.pipeline.finish(summary, resolver.symbolizer())
            },
            read,
        ))
    }
}

fn blob<T: DeserializeOwned>(recording: &Recording, name: &str) -> Result<Option<T>, Error> {
    let found = recording
        .header()
        .blobs
        .iter()
        .find(|blob| blob.name == name);
    let parsed = found.map(|blob| match blob.version {
        VERSION => serde_json::from_slice(&blob.bytes).map_err(|error| error.to_string()),
        version => Err(format!("version {version}")),
    });
    parsed.transpose().map_err(Error::UnknownForm)
}

struct Run {
    judge: Judge<Condition>,
    pipeline: Pipeline,
    limits: Limits,
    tick: Tick,
    /// Each variable's name, slot and values.
    spreads: Vec<(String, usize, Spread)>,
    cpus: BTreeSet<u32>,
}

impl Run {
    fn take(
        &mut self,
        sample: &recording::Sample<'_>,
        resolver: &mut Resolver,
        listener: &mut impl Listener,
    ) -> Result<(), Error> {
        if self
            .judge
            .has_reached(self.limits.max_ticks, self.limits.max_hits)
        {
            return Ok(());
        }
        let too_short = || Error::UnknownForm("a tick is cut short".into());
        let cgroup = self.tick.read(sample.payload).ok_or_else(too_short)?;
        for (_, slot, spread) in &mut self.spreads {
            spread.add(self.tick.slots()[*slot]);
        }
        self.cpus.insert(self.tick.cpu());
        if let Some(streak) = self.judge.judge(&mut self.tick) {
            self.pipeline.streak_end(streak);
            self.report_incidents(resolver, listener)?;
        }
        if self.limits.every_tick || self.tick.verdict() == Verdict::Hit {
            let cgroup = cgroup
                .split(|byte| *byte == 0)
                .next()
                .filter(|path| !path.is_empty());
            let cgroup: Option<Arc<str>> = cgroup.map(|path| String::from_utf8_lossy(path).into());
            self.pipeline.tick(
                &self.tick,
                &sample.data,
                cgroup.as_ref(),
                resolver,
                listener,
            )?;
            self.report_incidents(resolver, listener)?;
        }
        Ok(())
    }

    fn report_incidents(
        &mut self,
        resolver: &mut Resolver,
        listener: &mut impl Listener,
    ) -> std::io::Result<()> {
        self.pipeline
            .incidents
            .due
            .drain(..)
            .try_for_each(|it| listener.incident(&it, resolver.symbolizer()))
    }

    fn summary(&mut self, coverage: &[Coverage]) -> Summary {
        self.cpus.extend(coverage.iter().map(|it| it.cpu));
        let cpus = self.cpus.iter().map(|&cpu| {
            let judged = self.judge.tally(cpu);
            let tally = match coverage.iter().find(|it| it.cpu == cpu) {
                Some(&Coverage {
                    lost,
                    watched_ns,
                    throttled_ns,
                    offline_ns,
                    ..
                }) => Tally {
                    lost,
                    watched_ns,
                    throttled_ns,
                    offline_ns,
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
