//! Whatever comes in, the totals agree with the tracks.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use timeline::Departure::{Blocked, Dead, Preempted, Sleeping};
use timeline::{Action, Occupant, State, Timeline, TimelineBuilder, TimelineOptions, Wake};

use crate::{Schedule, Who, named};

const WHO: [Who; 6] = [
    (0, "swapper"),
    (1, "a"),
    (1, "b"),
    (2, "c"),
    (3, ""),
    (u32::MAX, ""),
];

fn build(steps: &[(u8, u64, u32, usize, usize)], settings: TimelineOptions) -> Timeline {
    let mut it = Schedule(TimelineBuilder::new(settings));
    let mut now_ns = 1000;
    for &(what, delta_ns, cpu, one, other) in steps {
        now_ns += delta_ns;
        let one = WHO[one];
        let other = WHO[other];
        let departure = [Preempted, Sleeping, Blocked, Dead][usize::from(what % 4)];
        let action = match what {
            0..8 => Action::Switch {
                prev: named(one),
                departure,
                next: named(other),
            },
            8..11 => Action::Wake {
                task: named(other),
                stage: [Wake::Begun, Wake::Done, Wake::New][usize::from(what - 8)],
                cpu: Some(cpu),
            },
            11 => Action::Fork(named(other)),
            12 => Action::Migrate {
                task: named(other),
                cpu,
            },
            13 => Action::SwitchIn,
            14 => Action::SwitchOut(departure),
            15 => Action::Interrupt {
                name: "irq",
                is_soft: cpu == 0,
            },
            16 => {
                it.0.lose(Some(cpu), None);
                continue;
            }
            17 => {
                it.0.rename(now_ns, named(other), None);
                continue;
            }
            _ => Action::Trace,
        };
        if it.0.has_switches() || !matches!(what, 0..8 | 13 | 14) {
            it.add(now_ns, cpu, one.0, "event", "", action);
        }
    }
    it.finish()
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn totals_agree_with_tracks(
        steps in prop::collection::vec((0..20_u8, 0..100_u64, 0..3_u32, 0..6_usize, 0..6_usize), 0..40),
        (start_ns, length_ns) in (0..2000_u64, 0..4000_u64),
        has_switches in prop::bool::weighted(0.9),
    ) {
        let settings = TimelineOptions { has_switches, span_ns: start_ns..=start_ns + length_ns, ..TimelineOptions::default() };
        let timeline = build(&steps, settings.clone());
        let span = timeline.span_ns.clone();
        let mut on_cpus = vec![0; timeline.tasks.len()];
        for cpu in &timeline.cpus {
            let mut busy_ns = 0;
            let mut idle_ns = 0;
            for (run, who) in cpu.occupants.spans(span.end) {
                prop_assert!(run.start >= span.start && run.end <= span.end);
                match who {
                    Occupant::Idle => idle_ns += run.end - run.start,
                    Occupant::Task(task) => {
                        busy_ns += run.end - run.start;
                        on_cpus[task as usize] += run.end - run.start;
                    }
                    _ => {}
                }
            }
            prop_assert_eq!((cpu.busy_ns, cpu.idle_ns), (busy_ns, idle_ns));
            prop_assert_eq!(busy_ns + idle_ns + cpu.unknown_ns, span.end - span.start);
        }
        let totals = build(&steps, TimelineOptions { totals_only: true, ..settings });
        for ((task, total), on_cpus) in timeline.tasks.iter().zip(&totals.tasks).zip(on_cpus) {
            let time = |test: fn(State) -> bool| -> u64 {
                task.states.spans(span.end).filter(|it| test(it.1)).map(|it| it.0.end - it.0.start).sum()
            };
            prop_assert_eq!(task.run_ns, on_cpus);
            prop_assert_eq!(task.run_ns, time(|it| matches!(it, State::Running(_))));
            prop_assert_eq!(task.wait_ns, time(|it| it == State::Waiting));
            prop_assert_eq!((task.run_ns, task.wait_ns), (total.run_ns, total.wait_ns));
        }
        // Packing is slow in a debug build.
        if length_ns % 50 == 0 {
            timeline::html::write(&timeline, std::io::sink())?;
        }
        timeline::perfetto::write(&timeline, std::io::sink())?;
    }
}
