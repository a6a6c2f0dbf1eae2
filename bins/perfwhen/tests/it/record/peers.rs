//! perf and samply read what we write.

use std::fs;

use testkit::{require_programs, require_root};

use super::{Bench, number};
use crate::common::{Run, Value};

fn lines_with(text: &str, word: &str) -> u64 {
    text.lines().filter(|line| line.contains(word)).count() as u64
}

#[test]
fn perf_sees_the_same_samples_with_their_callers() {
    require_root!();
    require_programs!("perf");
    let bench = Bench::new();
    for flags in [
        "-g",
        "-g -z",
        "--call-graph dwarf",
        "--call-graph dwarf --keep-stacks",
        "-g -o - >perf.data",
    ] {
        let line =
            format!("$PERFWHEN record -e cpu-clock -F 1000 {flags} ./work burn 100 fault 5000");
        bench.shell(&line).run().succeeds();
        let script = bench
            .shell("perf script --no-inline -i perf.data")
            .run()
            .succeeds()
            .stdout;
        assert_eq!(
            lines_with(&script, "cpu-clock:"),
            number(&bench.info()["samples"]),
            "{flags}"
        );
        assert!(
            lines_with(&script, " main+") > 50 && script.contains(" handle_mm_fault+"),
            "{flags}"
        );
        let report = bench
            .shell("perf report --stdio --no-children -g none -q -i perf.data")
            .run()
            .succeeds()
            .stdout;
        assert!(
            report
                .trim_start()
                .lines()
                .next()
                .unwrap()
                .contains("[.] burn"),
            "{flags}: {report}"
        );
    }
    let line = "./work touch ready burn 9000 & until [ -e ready ]; do sleep 0.01; done
                $PERFWHEN record --call-graph dwarf --keep-stacks -F 200 -p $! --duration 0.3; kill $!; perf script";
    assert!(bench.shell(line).run().succeeds().stdout.contains(" main+"));

    bench.record("./work burn 20");
    let build_ids = bench.shell("perf buildid-list").run().succeeds().stdout;
    assert!(
        build_ids.contains("/work\n") && build_ids.contains("[kernel.kallsyms]"),
        "{build_ids}"
    );
}

#[test]
fn perf_reads_scheduler_events_and_off_cpu_time() {
    require_root!();
    require_programs!("perf");
    let bench = Bench::new();
    bench.record("--sched --irq ./work nap 10 nap 10 nap 10 child 1");
    let (info, script) = (
        bench.info(),
        bench.shell("perf script").run().succeeds().stdout,
    );
    for event in info["events"].as_array().unwrap() {
        let name = event["name"].as_str().unwrap();
        assert_eq!(
            lines_with(&script, &format!(" {name}:")),
            number(&event["samples"]),
            "{name}"
        );
    }
    for text in [
        "next_comm=work",
        "sched_waking: comm=work",
        "child_comm=work",
        "filename=./work",
        "softirq_exit",
    ] {
        assert!(script.contains(text), "{text}");
    }
    assert!(
        lines_with(
            &bench.shell("perf sched timehist").run().succeeds().stdout,
            "work["
        ) >= 4
    );
    assert!(
        bench
            .shell("perf sched latency")
            .run()
            .succeeds()
            .stdout
            .contains(" work:")
    );

    bench.record("--offcpu --call-graph dwarf ./work nap 100");
    let report = bench
        .shell("perf report --stdio -g none")
        .run()
        .succeeds()
        .stdout;
    assert!(
        report
            .split_once("'offcpu-time'")
            .unwrap()
            .1
            .contains("[.] nap"),
        "{report}"
    );
}

#[test]
fn samply_imports_every_sample() {
    require_root!();
    require_programs!("samply");
    let bench = Bench::new();
    for flags in [
        "-g",
        "--call-graph dwarf",
        "--call-graph dwarf --keep-stacks",
        "--offcpu",
    ] {
        bench.record(&format!("-e cpu-clock -F 1000 {flags} ./work burn 100"));
        bench
            .shell("samply import --save-only -o profile.json perf.data")
            .run()
            .succeeds();
        let profile: Value =
            serde_json::from_slice(&fs::read(bench.path("profile.json")).unwrap()).unwrap();
        let threads = profile["threads"].as_array().unwrap().iter();
        let imported: u64 = threads
            .map(|thread| number(&thread["samples"]["length"]))
            .sum();
        assert_eq!(
            imported,
            number(&bench.info()["events"][0]["samples"]),
            "{flags}"
        );
        assert!(
            profile["libs"]
                .as_array()
                .unwrap()
                .iter()
                .any(|library| library["name"] == "work")
        );
    }
}
