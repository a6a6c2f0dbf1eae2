//! The whole program, run in an interpreter, against user space's measuring and judging.

mod machine;

use std::sync::atomic::Ordering::Relaxed;

use ebpf::btf::{Btf, Detail};
use ebpf::{Builder, Host, Record};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use self::machine::{Machine, PERIOD_NS, Twist};
use super::program::TickProgram;
use super::state::{Maps, Output, StreakEnd};
use super::tracepoints::Counting;
use crate::timers::Reach;
use crate::user::Deltas;
use crate::{Config, Context, Judge, Rule, Schema, Streak, Tally, Tick, Verdict};

const MS: u64 = 1_000_000;
const CPUS: [u32; 2] = [0, 1];
const DELIVERED: [Context; 3] = [Context::Period, Context::Cpu, Context::Idle];

/// A CPU, what is special about its next tick, and the two counts.
type Step = (usize, Twist, [u64; 2]);

#[derive(Debug, Default, PartialEq)]
struct Results {
    ticks: Vec<Tick>,
    streaks: Vec<Streak>,
    tallies: [Tally; 2],
}

impl Results {
    /// Leaves out what only one side keeps, and what means nothing in a tick that is no hit.
    fn comparable(mut self) -> Self {
        for tick in &mut self.ticks {
            tick.set(Context::Tid, 0);
            if matches!(tick.verdict(), Verdict::Miss | Verdict::Error) {
                tick.head.streak_start_ns = 0;
                tick.head.streak_hits = 0;
            }
        }
        self.streaks.sort_by_key(|it| (it.cpu_or_tid, it.end_ns));
        self.tallies.iter_mut().for_each(|it| it.throttled_ns = 0);
        self
    }
}

fn config() -> Config {
    let events = evspec::Catalog::new().events(&["cs", "faults"]).unwrap();
    Config::new(Schema::new(events).unwrap(), PERIOD_NS)
}

/// Runs both sides, asserts that they agree, and returns what they found.
fn agreed(btf: &Btf, config: &Config, reach: Reach, text: &str, steps: &[Step]) -> Results {
    let condition = config.schema.parse(text).unwrap();
    let maps = Maps::new(Host::Simulation, CPUS.len(), 2).unwrap();
    let has_raw_count = reach == Reach::Cpus;
    let first = if has_raw_count {
        Counting::Raw
    } else {
        Counting::Member
    };
    let program = TickProgram {
        config,
        reach,
        condition: Some(&condition),
        delivered: &DELIVERED,
        counting: &[first, Counting::HideableMember],
        maps: &maps,
        #[cfg(feature = "interpreter")]
        interpreters: None,
    };
    let program = program
        .compile(Builder::with_btf(Host::Simulation, btf))
        .unwrap();
    let mut judge = Judge::new(condition, config.rule, false);
    let mut cpus = CPUS.map(|cpu| {
        maps.reset(cpu);
        let mut deltas = Deltas::new(config, reach, false);
        deltas.start(cpu, 0);
        (Machine::new(cpu, has_raw_count), deltas)
    });

    let mut kernel = Results::default();
    let mut user = Results::default();
    for &(cpu, twist, counts) in steps {
        let (machine, deltas) = &mut cpus[cpu];
        machine.advance(twist, counts, deltas);
        maps.event(CPUS[cpu], 0)
            .raw_total
            .store(machine.totals[0], Relaxed);
        machine.run(&program, btf);
        for (index, payload) in machine.written.drain(..) {
            match Output::ALL[index - cpu * Output::ALL.len()] {
                Output::Tick | Output::TickWithCopy => {
                    let mut tick = Tick::new(2);
                    tick.read(&payload).unwrap();
                    kernel.ticks.push(tick);
                }
                Output::StreakEnd => {
                    let end: StreakEnd = Record::from_bytes(&payload).unwrap();
                    kernel.streaks.push(end.on(CPUS[cpu]));
                }
                Output::Wake => {}
            }
        }

        let is_over = judge.has_reached(config.max_ticks, config.max_hits);
        if let Some(mut tick) = machine.measure(deltas).filter(|_| !is_over) {
            user.streaks.extend(judge.judge(&mut tick));
            if config.every_tick || tick.verdict() == Verdict::Hit {
                user.ticks.push(tick);
            }
        }
    }
    kernel
        .streaks
        .extend(CPUS.into_iter().flat_map(|cpu| maps.take_streaks(cpu)));
    kernel.tallies = CPUS.map(|cpu| maps.tally(cpu, 0));
    user.streaks.extend(judge.end_all());
    user.tallies = CPUS.map(|cpu| judge.tally(cpu));
    let kernel = kernel.comparable();
    assert_eq!(kernel, user.comparable());
    kernel
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let twist = prop_oneof![
        12 => Just(Twist::None),
        1 => (1..100 * MS).prop_map(Twist::Late),
        1 => (1..9_u64).prop_map(Twist::Withheld),
        1 => prop_oneof![1..2 * MS, 1..100 * MS].prop_map(Twist::Stopped),
        1 => (1..100 * MS).prop_map(Twist::Throttles),
        1 => (1..9 * MS).prop_map(Twist::Stolen),
        1 => Just(Twist::Hidden),
    ];
    prop::collection::vec((0..CPUS.len(), twist, [0..8_u64, 0..8_u64]), 1..120)
}

fn configs() -> impl Strategy<Value = Config> {
    let limit = || prop::option::weighted(0.2, 1..60_u64);
    let rule = (1..4_u32, prop::option::of(1..80_u32));
    (rule, limit(), limit(), any::<bool>()).prop_map(|(rule, max_ticks, max_hits, every_tick)| {
        Config {
            rule: Rule {
                ticks_in_a_row: rule.0,
                max_rate: rule.1,
            },
            max_ticks,
            max_hits,
            every_tick,
            ..config()
        }
    })
}

#[test]
fn the_program_agrees_with_user_space_on_every_tick_streak_and_total() {
    let btf = Btf::kernel(Detail::Layouts);
    testkit::require!(btf.is_ok(), "a kernel with BTF");
    let btf = btf.unwrap();
    let conditions = [
        "1",
        "cs > 0",
        "cs / faults < 3",
        "period > 15ms || idle",
        "cpu || faults",
    ];
    let reaches = [Reach::Cpus, Reach::Cgroup];
    let cases = (
        configs(),
        prop::sample::select(reaches.to_vec()),
        prop::sample::select(conditions.to_vec()),
        steps(),
    );
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&cases, |(config, reach, text, steps)| {
        agreed(&btf, &config, reach, text, &steps);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn only_a_long_stop_or_hidden_hits_cut_a_stall_in_two() {
    let btf = Btf::kernel(Detail::Layouts);
    testkit::require!(btf.is_ok(), "a kernel with BTF");
    let btf = btf.unwrap();
    let expected: [(Twist, &[u64]); 6] = [
        (Twist::Stolen(7 * MS), &[7]),
        (Twist::Late(90 * MS), &[7]),
        (Twist::Throttles(4 * MS), &[6]),
        (Twist::Stopped(4 * MS), &[6]),
        (Twist::Throttles(90 * MS), &[4, 2]),
        (Twist::Hidden, &[3, 2]),
    ];
    for (twist, hits) in expected {
        let mut steps = [(0, Twist::None, [0; 2]); 7];
        steps[3].1 = twist;
        let found = agreed(&btf, &config(), Reach::Cpus, "cs == 0", &steps);
        assert!(
            found.streaks.iter().map(|it| &it.hits).eq(hits),
            "{twist:?}: {found:?}"
        );
        assert_eq!(found.tallies[0].skipped, 0, "{twist:?}");
    }
}
