//! What real watches leave behind.

use std::process::Command;

use super::*;
use crate::common::json_lines;

/// The groups, without what only a log or only a snapshot knows exactly.
fn outline(folder: &Path, paths: &str) -> Vec<[Value; 5]> {
    let ran = run_in(folder, &format!("--json {paths}")).succeeds();
    let fields = ["count", "total_ns", "cause", "place", "culprit_place"];
    let groups = ran.json("group").into_iter();
    Vec::from_iter(groups.map(|group| fields.map(|name| group[name].clone())))
}

#[test]
fn the_log_and_the_snapshots_of_why_give_the_same_groups() {
    testkit::require_root!();
    testkit::require_programs!("cc");
    let _cpus = testkit::exclusive_cpus();
    let scratch = testkit::scratch();
    let folder = scratch.path();
    let source = include_str!("../../programs/scenes.c");
    testkit::compile_c(folder, "scenes", source, &["-O2", "-pthread"]);
    let words = "why --than 30ms -o log.json --snapshot kept -- ./scenes mutex 2";
    perfwhen_in(folder, words).run().succeeds();

    let log = json_lines(&fs::read_to_string(folder.join("log.json")).unwrap());
    let stalls = log
        .iter()
        .filter(|record| record["type"] == "stall")
        .count();
    let logged = outline(folder, "log.json");
    assert!(logged.iter().any(|group| group[2] == "lock"), "{logged:?}");
    let counts = logged.iter().map(|group| group[0].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), stalls as u64);
    assert_eq!(outline(folder, "kept"), logged);
    assert_eq!(outline(folder, "log.json kept"), logged);
}

#[test]
fn a_snapshot_of_late_ticks_keeps_their_causes() {
    testkit::require_root!();
    let _cpus = testkit::exclusive_cpus();
    let scratch = testkit::scratch();
    let words = "irq-off --period 1ms --than 1000001 --max-hits 20 -o log.json --snapshot kept";
    perfwhen_in(scratch.path(), words).run().succeeds();
    let causes = |paths: &str| {
        let mut totals = std::collections::BTreeMap::<String, u64>::new();
        for [_, total_ns, cause, ..] in outline(scratch.path(), paths) {
            *totals.entry(cause.to_string()).or_default() += total_ns.as_u64().unwrap();
        }
        totals
    };
    let logged = causes("log.json");
    assert!(!logged.is_empty() && !logged.contains_key("null"));
    assert_eq!(causes("kept"), logged);
    assert_eq!(causes("."), logged);
}

#[test]
fn summaries_and_groups_name_the_programs_own_functions() {
    testkit::require_root!();
    testkit::require_programs!("c++");
    let scratch = testkit::scratch();
    let folder = scratch.path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/sorts.cc");
    let mut compiler = Command::new("c++");
    compiler.args(["-O0", "-o", "sorts", source]);
    compiler.current_dir(folder).run().succeeds();
    let watch = "hrtimer --period 10ms --call-graph dwarf --incidents-only";
    let ran = perfwhen_in(folder, &format!("{watch} --record ticks 1 -- ./sorts")).run();
    let text = ran.succeeds().stdout;
    let summary = text.split_once("summary:").unwrap().1;
    assert!(
        summary.contains(" hits at rebuild_index < main"),
        "{summary}"
    );

    perfwhen_in(folder, "hrtimer -i ticks -o log.json 1")
        .run()
        .succeeds();
    assert_eq!(outline(folder, "log.json")[0][3], "rebuild_index");
}
