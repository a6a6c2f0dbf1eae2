use std::collections::BTreeMap;

use perfring::Sample;
use session::TargetSpec;

use super::*;
use crate::{Evaluation, Schema, Tick};

/// After missed announcements every CPU is restarted, although most timers never stopped.
#[test]
fn restarting_a_running_timer_gives_no_false_interval() {
    const PERIOD_NS: u64 = 250_000;
    testkit::require_root!();
    let _cpus = testkit::exclusive_cpus();
    for evaluation in [Evaluation::Auto, Evaluation::User] {
        let schema = Schema::new(Vec::new()).unwrap();
        let always = schema.parse("1").unwrap();
        let config = Config {
            evaluation,
            ..Config::new(schema, PERIOD_NS)
        };
        let target = Target::open(&TargetSpec::default()).unwrap();
        let mut sampler = Sampler::open(config, always, target).unwrap();
        let mut ticks = Vec::new();
        let mut sink = |tick: &Tick, _: &Sample<'_>| ticks.push(tick.clone());
        sampler.start(&mut sink).unwrap();
        for _ in 0..30 {
            let began = Instant::now();
            while began.elapsed() < Duration::from_millis(5) {}
            sampler.session.rescan_cpus();
            sampler.drain(&mut sink).unwrap();
        }
        sampler.finish(&mut sink).unwrap();

        // Only the tick after a late one is short, and no two intervals of a CPU overlap.
        let is_short = |tick: &&Tick| tick.interval_ns() < PERIOD_NS * 3 / 4;
        let short = ticks.iter().filter(is_short).count();
        assert!(ticks.len() > 100, "{evaluation:?}");
        assert!(short * 5 < ticks.len(), "{short} of {}", ticks.len());
        let mut ends = BTreeMap::new();
        for tick in &ticks {
            let previous_ns = ends.insert(tick.cpu(), tick.time_ns()).unwrap_or(0);
            let room_ns = tick.time_ns() - previous_ns + 16 * PERIOD_NS;
            assert!(tick.interval_ns() < room_ns, "{tick:?}");
        }
    }
}

/// Two CPUs' ticks can be closer than the time that the program takes to write one out.
#[test]
fn ticks_are_merged_by_their_own_time_and_not_by_their_records() {
    testkit::require_root!();
    let _cpus = testkit::exclusive_cpus();
    let schema = Schema::new(Vec::new()).unwrap();
    let always = schema.parse("1").unwrap();
    let target = Target::open(&TargetSpec::default()).unwrap();
    let mut sampler = Sampler::open(Config::new(schema, 1_000_000), always, target).unwrap();
    sampler.start(&mut |_: &Tick, _: &Sample<'_>| ()).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    let mut tick = Tick::new(0);
    let mut sink = Times(Vec::new());
    sampler.drain(&mut sink).unwrap();
    assert!(!sink.0.is_empty());
    for (time_ns, payload) in sink.0 {
        tick.read(&payload).unwrap();
        assert_eq!(time_ns, tick.time_ns());
    }
}

/// The time that each previewed sample is merged by, with its payload.
struct Times(Vec<(u64, Vec<u8>)>);

impl Sink for Times {
    fn tick(&mut self, _: &Tick, _: &Sample<'_>) -> std::io::Result<()> {
        Ok(())
    }

    fn preview(&mut self, record: &Record<'_>, time_ns: u64) {
        if let Record::Sample(sample) = record {
            self.0.push((time_ns, sample.raw().into()));
        }
    }
}

/// Fails on every tick.
struct Broken;

impl Analyzer for Broken {
    type Error = std::fmt::Error;

    fn holds(&mut self, _: &Tick) -> Result<bool, Self::Error> {
        Err(std::fmt::Error)
    }
}

struct Errors(Vec<crate::AnalyzerError>);

impl Sink for Errors {
    fn tick(&mut self, _: &Tick, _: &Sample<'_>) -> std::io::Result<()> {
        panic!("a tick that failed is no hit")
    }

    fn analyzer_error(&mut self, _: &Tick, error: crate::AnalyzerError) {
        self.0.push(error);
    }
}

#[test]
fn an_analyzers_own_error_reaches_the_sink_and_the_run_goes_on() {
    testkit::require_perf!();
    let config = Config {
        max_ticks: Some(3),
        ..Config::new(Schema::new(Vec::new()).unwrap(), 1_000_000)
    };
    let target = Target::open(&TargetSpec::launch(["sh", "-c", "while :; do :; done"])).unwrap();
    let mut errors = Errors(Vec::new());
    let summary = Sampler::open(config, Broken, target)
        .unwrap()
        .run(&mut errors);
    assert_eq!(summary.unwrap().total().errors, 3);
    assert_eq!(
        errors
            .0
            .iter()
            .filter(|it| it.is::<std::fmt::Error>())
            .count(),
        3
    );
}
