//! From judged ticks to named hits and their incidents. Live timers and replays share it.

use std::sync::Arc;

use perfring::{Sample, SampleFields, SampleId};
use resolve::Resolver;
use sampler::{Context, Rule, Tick, TickFormat, Verdict};

use super::streaks::{Migration, Streaks};
use super::{Hit, Hits, Lateness, Timer, TimerTally};
use crate::{ANNOUNCE_AFTER_NS, Reporter, Thread};

/// What a pipeline must know about its ticks.
#[derive(Clone, Debug)]
pub(super) struct TickSource {
    pub period_ns: u64,
    pub per_thread: bool,
    pub has_one_cpu: bool,
    pub explains_lateness: bool,
    pub has_stacks: bool,
    pub measured: Vec<Context>,
    /// The events' variables.
    pub counts: Vec<String>,
}

pub(super) struct Pipeline {
    pub source: TickSource,
    pub streaks: Streaks,
    pub tally: TimerTally,
    /// The last tick's thread. Most ticks share it, so its name is rarely made anew.
    thread: Thread,
    shows_every_tick: bool,
    format: TickFormat,
    chain: Vec<u64>,
    payload: Vec<u8>,
}

impl Pipeline {
    pub fn new(source: TickSource, rule: Rule, shows_every_tick: bool) -> Self {
        let mut streaks = Streaks::default();
        if !source.per_thread && !source.has_one_cpu {
            streaks.migration = Some(Migration::new(source.period_ns, rule));
        }
        Self {
            format: TickFormat::new(&source.measured, source.counts.len()),
            source,
            streaks,
            tally: TimerTally::default(),
            thread: Thread::default(),
            shows_every_tick,
            chain: Vec::new(),
            payload: Vec::new(),
        }
    }

    /// The name of the tick's thread: the one that the tick saw, or else the side band's.
    pub fn comm(&self, tick: &Tick, resolver: &mut Resolver) -> Option<Arc<str>> {
        let mut buffer = [0; 16];
        let last = self.thread.comm.as_ref();
        match tick.comm(&mut buffer) {
            [] if tick.tid() != 0 => resolver
                .thread_name(tick.pid(), tick.tid(), tick.time_ns())
                .cloned(),
            [] => self
                .is_idle(tick)
                .then(|| format!("swapper/{}", tick.cpu()).into()),
            name if last.is_some_and(|last| last.as_bytes() == name) => last.cloned(),
            name => Some(String::from_utf8_lossy(name).into()),
        }
    }

    fn is_idle(&self, tick: &Tick) -> bool {
        tick.get(Context::Idle) != 0 && self.source.measured.contains(&Context::Idle)
    }

    /// Names a tick and passes it on. If it is a hit, it joins its incident and the profile.
    pub fn tick(
        &mut self,
        tick: &Tick,
        sample: &Sample<'_>,
        cgroup: Option<Arc<str>>,
        reporter: &mut Reporter<'_, Timer>,
    ) {
        let is_hit = tick.verdict() == Verdict::Hit;
        let streak = tick.streak(self.source.per_thread);
        if is_hit {
            self.streaks.end_before(streak, reporter);
        }

        let resolver = reporter.resolver();
        if self.source.has_stacks {
            resolver.stack(sample, &mut self.thread.stack);
        }
        self.thread.comm = self.comm(tick, resolver);
        self.thread.cgroup = cgroup;
        self.thread.pid = tick.pid();
        self.thread.tid = tick.tid();
        self.thread.host_tid = tick.tid();
        let period_ns = self.source.period_ns;
        let explain = || Lateness::of(tick, period_ns, sample, &self.thread.stack, resolver);
        let lateness = self.source.explains_lateness.then(explain);
        let hit = Hit {
            tick,
            unix_ns: reporter.unix_ns(tick.time_ns()),
            thread: &self.thread,
            lateness: lateness.as_ref(),
        };
        if is_hit || self.shows_every_tick {
            reporter.hit(&hit);
        }
        if !is_hit {
            return;
        }

        self.tally.delivered_hits += 1;
        self.tally.idle_hits += u64::from(self.is_idle(tick));
        reporter.add_to_profile(&self.thread, tick.cpu(), 1);
        let key = self.streaks.add(tick, streak, reporter);
        let stack_key = Hits::stack_key(&self.thread.stack, reporter.resolver());
        if let Some(incident) = reporter.incident_mut(key) {
            incident.detail.add(&hit, stack_key);
            if incident.length_ns() >= ANNOUNCE_AFTER_NS {
                reporter.announce(key);
            }
        }
        if reporter.takes_snapshots() {
            let (fields, thread) = self.stored(tick, sample);
            reporter.add_to_snapshot(key, &fields, thread);
        }
    }

    /// The latest tick as files keep it, and its thread. The payload is the tick and then its cgroup.
    pub fn stored(&mut self, tick: &Tick, sample: &Sample<'_>) -> (SampleFields<'_>, &Thread) {
        Resolver::call_chain(sample, &self.thread.stack, &mut self.chain);
        self.payload.clear();
        self.format.encode(tick, &mut self.payload);
        let cgroup = self.thread.cgroup.as_deref().unwrap_or_default();
        self.payload.extend(cgroup.bytes());
        let fields = SampleFields {
            mode: sample.cpu_mode(),
            id: SampleId {
                pid: Some(tick.pid()),
                tid: Some(tick.tid()),
                time_ns: Some(tick.time_ns()),
                cpu: Some(tick.cpu()),
                ..SampleId::default()
            },
            ip: sample.ip().unwrap_or(0),
            period: tick.interval_ns(),
            callchain: &self.chain,
            raw: &self.payload,
            ..SampleFields::default()
        };
        (fields, &self.thread)
    }
}
