//! `--record` and `-i`.

use super::*;
use crate::common::{Run, Signal, unprivileged};

/// The hits and incidents, less their times on the wall clock.
fn results(ran: &Ran) -> Vec<Value> {
    let mut objects = [ran.json("hit"), ran.json("incident")].concat();
    for object in &mut objects {
        object
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !name.ends_with("unix_ns"));
    }
    objects
}

#[test]
fn a_replay_without_root_or_the_binary_gives_exactly_the_live_hits() {
    let lab = root_lab!();
    let condition = r#"page_faults>20&&comm=="worker""#;
    let live = [("kernel", "-g"), ("user", "-g"), ("kernel", "--call-graph=dwarf")].map(|(eval, stacks)| {
        let words = format!("hrtimer -e page-faults,sched:sched_switch --period 5ms {stacks} --eval {eval} --record {eval}{stacks}");
        let steps = "fifo=1 name=worker repeat=3 spin=20 faults=70";
        (format!("{eval}{stacks}"), lab.watch(&format!("{words} --for 2 --max-rate 60"), condition, steps).run().succeeds())
    });
    std::fs::remove_file(lab.file("phases")).unwrap();
    for (file, live) in live {
        std::os::unix::fs::chown(lab.file(&file), Some(testkit::NOBODY), None).unwrap();
        let replay = |words: &str| {
            unprivileged(lab.path(), &format!("hrtimer -i {file} --json {words}"))
                .run()
                .succeeds()
        };
        let again = replay(&format!("--for 2 --max-rate 60 {condition}"));
        assert!(count_in(&live.json("hit"), "faults") >= 5);
        assert_eq!(results(&again), results(&live), "{file}");
        for field in ["ticks", "hits", "capped", "observed_ns", "unobserved_ns"] {
            assert_eq!(
                summary(&again)[field],
                summary(&live)[field],
                "{file} {field}"
            );
        }

        let other = replay(r#"page_faults==0&&comm=="worker""#);
        assert!(count_in(&other.json("hit"), "spin") >= 3, "{file}");
        let spread = other
            .json("variable")
            .into_iter()
            .find(|it| it["name"] == "page_faults")
            .unwrap();
        assert!(
            spread["min"] == 0
                && number(&spread, "p90") > 20
                && number(&spread, "max") >= number(&spread, "p99")
        );
    }
}

#[test]
fn a_replay_names_what_was_not_recorded() {
    testkit::require_perf!();
    let folder = testkit::scratch();
    let run = |words: &str| perfwhen_in(folder.path(), words).run();
    run("hrtimer -e page-faults -F 1000 --record ticks 0 -- sh -c :").succeeds();
    run("hrtimer -i ticks sched_switch==0")
        .exits(2, "`sched_switch`")
        .exits(2, "counted page_faults");
    run("hrtimer -i ticks nr_running>1").exits(2, "lacks `nr_running`");
    run("hrtimer -i ticks -g 1").exits(2, "lacks stacks");
    run("record -o other -- true").succeeds();
    run("hrtimer -i other 1").exits(1, "--record");
}

#[test]
fn the_ticks_of_a_killed_watch_can_be_replayed() {
    let lab = root_lab!();
    let mut watch = perfwhen_in(lab.path(), "hrtimer -F 200 --record ticks").start();
    let replay = || perfwhen_in(lab.path(), "hrtimer -i ticks --json 1").run();
    wait_until("ticks in the file", || replay().stdout.contains("\"hit\""));
    watch.signal(Signal::KILL);
    watch.wait();
    assert!(number(&summary(&replay().exits(0, "cut off")), "ticks") > 0);
}

#[test]
fn a_replay_refuses_each_flag_that_it_would_ignore() {
    for flags in [
        "--before 1s",
        "--snapshot-size 1M",
        "--watermark 50",
        "-m 16",
        "--usage-self 1s",
        "--force",
        "--call-graph dwarf",
        "-e cs",
        "--exec true",
        "--record other",
        "-- true",
    ] {
        let mut replay = crate::common::perfwhen(&format!("hrtimer -i ticks 1 {flags}"));
        replay.run().exits(2, "does not go with -i");
    }
}
