//! `--off-cpu-thresh`: short waits are sampled, and counts and totals stay right.

use testkit::{require_programs, require_root};

use super::{Bench, has_frames, number};
use crate::common::{Run, Value};

const MS: u64 = 1_000_000;
const ROUNDS: u64 = 100;

/// Returns the waits of the program's busy thread, and how often the kernel has switched it out.
fn record(bench: &Bench, flags: &str, ending: &str) -> (Vec<Value>, u64) {
    let source = include_str!("short_waits.c");
    testkit::compile_c(bench.0.path(), "naps", source, &["-O1", "-g", "-pthread"]);
    let words = format!("--offcpu -F 99 --call-graph dwarf,4096 {flags} ./naps {ROUNDS} {ending}");
    let thread = bench.record(&words).json("thread").remove(0);
    let mut samples = bench.samples();
    samples.retain(|it| it["event"] == "offcpu-time" && it["tid"] == thread["tid"]);
    (samples, number(&thread["switches"]))
}

fn sum(samples: &[Value], field: &str, frames: &[&str]) -> u64 {
    let chosen = samples.iter().filter(|it| has_frames(it, frames));
    chosen.map(|it| number(&it[field])).sum()
}

/// No batch fills under this threshold, so each is written because of how the thread ends.
#[test]
fn no_wait_is_lost_at_an_exit_an_exec_or_the_end() {
    require_root!();
    let bench = Bench::new();
    for ending in ["exit", "exec", "sleep"] {
        let (samples, switches) = record(&bench, "--off-cpu-thresh 5s", ending);
        // The kernel's own count begins before the exec, and ends a little before the thread.
        let waits = sum(&samples, "waits", &[]);
        assert!(
            waits.abs_diff(switches) <= 30,
            "{ending}: {waits} of {switches}"
        );
        assert!(samples.len() as u64 <= waits / 2, "{ending}: {samples:?}");
        // Which stack a batch gets is chance, but it must be named by the program that waited.
        let batches = Vec::from_iter(samples.iter().filter(|it| it["estimated"] == true));
        let fullest = batches
            .iter()
            .max_by_key(|it| number(&it["waits"]))
            .unwrap();
        let frames = fullest["stack"].as_array().unwrap();
        let leaf = frames.iter().find(|it| it["kernel"] == false).unwrap();
        assert!(
            fullest["comm"] == "naps" && leaf["module"] != "[unknown]",
            "{ending}: {fullest}"
        );
        assert!(
            sum(&samples, "period", &[]) >= 190 * MS,
            "{ending}: {samples:?}"
        );
    }
}

#[test]
fn every_output_counts_the_waits_and_marks_the_estimates() {
    require_root!();
    require_programs!("perf");
    let bench = Bench::new();
    let (samples, _) = record(&bench, "--off-cpu-thresh 100", "exit");
    let long = samples
        .iter()
        .find(|it| has_frames(it, &["do_nanosleep", "longest"]));
    let long = long.unwrap_or_else(|| panic!("{samples:?}"));
    assert_eq!(
        (&long["waits"], &long["estimated"]),
        (&1.into(), &false.into())
    );
    assert_eq!(
        long["stack"][0]["symbol"]
            .as_str()
            .map(|it| it.contains("bpf")),
        Some(false)
    );

    let run = |words: &str| bench.perfwhen(words).run().succeeds();
    let report = run(&format!("report --offcpu --json -t {}", long["tid"]));
    let rows = run("report --offcpu --json -S brief").json("row");
    assert_eq!(sum(&rows, "waits", &[]), sum(&samples, "waits", &["brief"]));
    assert_eq!(
        sum(&rows, "total", &[]),
        sum(&samples, "period", &["brief"])
    );
    assert!(rows.iter().any(|it| it["estimated"] == true), "{rows:?}");
    let heading = report.json("report").remove(0);
    assert_eq!(heading["samples"], sum(&samples, "waits", &[]));
    assert!(heading["warnings"].to_string().contains("estimate"));
    // A batch is no long wait, however much it adds up to.
    let long_rows = run(&format!(
        "report --offcpu --json --than 10ms -t {}",
        long["tid"]
    ));
    let is_long = |it: &&Value| number(&it["period"]).div_ceil(number(&it["waits"])) > 10 * MS;
    let long_ns: u64 = samples
        .iter()
        .filter(is_long)
        .map(|it| number(&it["period"]))
        .sum();
    assert_eq!(long_rows.json("report")[0]["weight"], long_ns);

    assert!(run("report --offcpu").stdout.contains(" ~"));
    assert!(run("script").stdout.contains(" waits=~"));
    let theirs = bench
        .shell("perf script -F event,period -G")
        .run()
        .succeeds()
        .stdout;
    let periods = theirs.lines().filter(|line| line.contains("offcpu-time"));
    let periods = periods.map(|line| {
        line.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    });
    let ours = run("report --offcpu --json").json("report").remove(0);
    assert_eq!(ours["weight"], periods.sum::<u64>());
}

#[test]
fn a_threshold_of_zero_keeps_every_wait() {
    require_root!();
    let bench = Bench::new();
    let (samples, switches) = record(&bench, "--off-cpu-thresh 0", "exit");
    assert!(samples.iter().all(|it| it["waits"].is_null()));
    assert!(
        samples.len() as u64 >= switches * 8 / 10,
        "{} of {switches}",
        samples.len()
    );
    // A timer wakes these from another task, and no thread runs within 100 ns of its wake-up.
    let rows = bench
        .perfwhen("report --offcpu --json -S brief")
        .run()
        .json("row");
    let least_ns = 100 * sum(&rows, "waits", &[]);
    assert!(sum(&rows, "run_queue_ns", &[]) > least_ns, "{rows:?}");
}

#[test]
fn a_threshold_needs_offcpu() {
    let bench = Bench::new();
    let ran = bench.perfwhen("record --off-cpu-thresh 5 true").run();
    ran.exits(2, "goes with --offcpu");
}
