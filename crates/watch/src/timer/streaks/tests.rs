//! Made-up ticks go through the real judge.

use std::collections::BTreeMap;
use std::fmt::Display;

use ksym::Symbolizer;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use resolve::Resolver;
use sampler::{Context, Judge, TickFormat, Verdict};

use super::*;
use crate::Listener;
use crate::reporter::State;

const PERIOD_NS: u64 = 10_000_000;
const CPUS: u32 = 3;

#[derive(Clone, Copy, Debug)]
struct Step {
    tid: u32,
    holds: bool,
    follows_gap: bool,
    /// Whether the end of a streak that this tick ends is lost.
    loses_end: bool,
}

/// By start and first CPU, each incident's end and hits.
#[derive(Debug, Default, PartialEq)]
struct Ended(BTreeMap<(u64, u32), (u64, u64)>);

impl Listener<Timer> for Ended {
    fn incident(&mut self, incident: &Incident<Hits>, _: &mut Symbolizer) {
        let facts = (incident.end_ns, incident.detail.count);
        let earlier = self.0.insert((incident.start_ns, incident.cpu), facts);
        assert_eq!(earlier, None, "an incident was reported twice");
    }

    fn warn(&mut self, warning: &dyn Display) {
        panic!("{warning}");
    }
}

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    ended: Ended,
    /// Each delivered hit's time, and the incident that it was put in.
    hits: Vec<(u64, (u64, u32))>,
    /// The hits of the streaks, as far as they became known.
    streak_hits: u64,
    judged_hits: u64,
}

/// The CPUs tick in turn, one step each. `is_prompt` tells the time at each tick, not only at hits.
fn run(steps: &[Step], rule: Rule, per_thread: bool, is_prompt: bool) -> Outcome {
    let mut judge = Judge::new(|tick: &Tick| tick.counts()[0] != 0, rule, per_thread);
    let format = TickFormat::new(&[Context::Cpu, Context::Tid], 1);
    let mut streaks = Streaks {
        migration: (!per_thread).then(|| Migration::new(PERIOD_NS, rule)),
        ..Streaks::default()
    };
    let mut ended = Ended::default();
    let mut state = State::new(crate::reporter::ProfileUse::Summary, 0);
    let mut resolver = Resolver::recorded(Default::default(), Default::default(), None);
    let reporter = &mut state.reporter(&mut resolver, &mut ended);
    let mut hits = Vec::new();
    let mut known = BTreeMap::new();
    let mut tick = Tick::new(1);
    for (index, step) in (0..).zip(steps) {
        let time_ns = PERIOD_NS + u64::from(index) * PERIOD_NS / u64::from(CPUS);
        let measured = [step.follows_gap.into(), time_ns, PERIOD_NS, 1, 0, 0, 0];
        let variables = [index % CPUS, step.tid, step.holds.into()].map(u64::from);
        let words = measured.into_iter().chain(variables);
        format.decode(&Vec::from_iter(words.flat_map(u64::to_ne_bytes)), &mut tick);

        if let Some(streak) = judge.judge(&mut tick).filter(|_| !step.loses_end) {
            known.insert(streak.start_ns, streak.hits);
            streaks.end(streak, reporter);
        }
        if is_prompt {
            streaks.expire(time_ns, reporter);
        }
        if tick.verdict() == Verdict::Hit {
            let streak = tick.streak(per_thread);
            known.insert(streak.start_ns, streak.hits);
            streaks.end_before(streak, reporter);
            let key = streaks.add(&tick, streak, reporter);
            let incident = reporter.incident_mut(key).expect("it is open");
            hits.push((time_ns, (incident.start_ns, incident.cpu)));
        }
    }
    for streak in judge.end_all() {
        known.insert(streak.start_ns, streak.hits);
        streaks.end(streak, reporter);
    }
    reporter.finish();
    Outcome {
        ended,
        hits,
        streak_hits: known.values().sum(),
        judged_hits: (0..CPUS).map(|cpu| judge.tally(cpu).hits).sum(),
    }
}

fn step() -> impl Strategy<Value = Step> {
    let rarely = || prop::bool::weighted(0.05);
    let parts = (0..4u32, prop::bool::weighted(0.6), rarely(), rarely());
    parts.prop_map(|(tid, holds, follows_gap, loses_end)| Step {
        tid,
        holds,
        follows_gap,
        loses_end,
    })
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_hit_is_in_exactly_one_incident(
        steps in prop::collection::vec(step(), 0..200),
        ticks_in_a_row in 1..4u32,
        max_rate in prop::option::of(5..100u32),
        per_thread: bool,
    ) {
        let rule = Rule { ticks_in_a_row, max_rate };
        let outcome = run(&steps, rule, per_thread, true);
        let incidents = &outcome.ended.0;
        prop_assert_eq!(incidents.values().map(|(_, hits)| hits).sum::<u64>(), outcome.streak_hits);
        for (key, &(end_ns, count)) in incidents {
            let times = outcome.hits.iter().filter(|hit| hit.1 == *key).map(|hit| hit.0);
            prop_assert!(times.clone().all(|time_ns| (key.0..=end_ns).contains(&time_ns)));
            let delivered = times.count() as u64;
            prop_assert!(count > 0 && (delivered == count || max_rate.is_some() && delivered < count));
        }
        prop_assert!(outcome.hits.iter().all(|(_, key)| incidents.contains_key(key)));
        let lossless = Vec::from_iter(steps.iter().map(|&step| Step { loses_end: false, ..step }));
        let whole = run(&lossless, rule, per_thread, true);
        prop_assert_eq!(whole.ended.0.values().map(|(_, hits)| hits).sum::<u64>(), whole.judged_hits);
        // A live watch learns the time later than a replay does.
        prop_assert_eq!(outcome, run(&steps, rule, per_thread, false));
    }

    /// A stay is some periods on one CPU. The thread moves between any two ticks.
    #[test]
    fn a_stall_that_moves_between_cpus_is_one_incident(
        stalls in prop::collection::vec(prop::collection::vec((1..CPUS, 3 * CPUS..9 * CPUS), 1..6), 1..5),
        ticks_in_a_row in 1..4u32,
    ) {
        let mut places = Vec::new();
        let mut cpu = 0;
        for stays in &stalls {
            for &(hop, length) in stays {
                cpu = (cpu + hop) % CPUS;
                places.extend((0..length).map(|_| Some(cpu)));
            }
            places.extend([None; 4 * CPUS as usize]);
        }
        let steps = (0..).zip(places).map(|(index, place)| {
            let holds = place == Some(index % CPUS);
            Step { tid: if holds { 7 } else { 8 }, holds, follows_gap: false, loses_end: false }
        });
        let rule = Rule { ticks_in_a_row, max_rate: None };
        prop_assert_eq!(run(&Vec::from_iter(steps), rule, false, true).ended.0.len(), stalls.len());
    }
}

#[test]
fn a_false_tick_or_another_thread_makes_another_incident() {
    // A digit is a true tick of that thread. Each word is one period.
    let incidents = |ticks: &str| {
        let steps = ticks.replace(' ', "").into_bytes().into_iter();
        let steps = steps.map(|letter| Step {
            tid: letter.into(),
            holds: letter != b'.',
            follows_gap: false,
            loses_end: false,
        });
        let outcome = run(&Vec::from_iter(steps), Rule::default(), false, true);
        outcome.ended.0.len()
    };
    assert_eq!(incidents("1.. 1.. .1. .1."), 1);
    assert_eq!(incidents("1.. 1.. .2. .2."), 2);
    assert_eq!(incidents("1.. ... 1.. 1.."), 2);
    assert_eq!(incidents("1.. ... ... ... .1."), 2);
}
