//! perf and samply read what we write.

use std::fs;

use testkit::{require_programs, require_root};

use super::{Bench, count_in, number};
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
    let info = bench.info();
    let script = bench.shell("perf script").run().succeeds().stdout;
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

#[test]
fn perf_inject_rewrites_each_kind_of_recording() {
    require_root!();
    require_programs!("perf");
    let bench = Bench::new();
    let record = |flags| format!("$PERFWHEN record {flags} -o in.data ./work burn 50");
    let watch = |flags| format!("$PERFWHEN hrtimer -g -F 200 {flags} 1 -- ./work burn 50");
    for line in [
        record("-g"),
        record("-g -z"),
        record("-g --sched"),
        record("--call-graph dwarf --keep-stacks"),
        watch("--record in.data"),
        watch("--snapshot all") + "; cp $(ls all/* | head -1) in.data",
    ] {
        bench.shell(&line).run().succeeds();
        let samples = |path| {
            let mut script = bench.perfwhen(&format!("script --json -i {path}"));
            script.run().succeeds().json("sample")
        };
        let inject = "rm -f out.data; perf inject -b -i in.data -o out.data";
        bench.shell(inject).run().succeeds();
        let rewritten = samples("out.data");
        assert_eq!(rewritten.len(), samples("in.data").len(), "{line}");
        assert!(count_in(&rewritten, &["burn"]) > 0, "{line}");
    }
    let piped = "$PERFWHEN record -g -o - ./work burn 50 | perf inject -b | perf script -i -";
    let script = bench.shell(piped).run().succeeds().stdout;
    assert!(script.contains(" burn+"));
}

#[test]
fn builds_that_perf_lists_at_one_path_keep_their_own_names() {
    require_root!();
    require_programs!("perf", "unshare");
    let bench = Bench::new();
    for (name, alignment) in [("alpha", 16), ("beta", 16), ("gamma", 8192)] {
        let source = format!(
            "#include <stdio.h>\n#include <unistd.h>
             __attribute__((noinline)) void {name}(void) {{ for (;;) __asm__ volatile(\"\"); }}
             int main(void) {{ alarm(20); fclose(fopen(\"{name}.ready\", \"w\")); {name}(); }}"
        );
        let flags = ["-O1", &format!("-falign-functions={alignment}")];
        testkit::compile_c(bench.0.path(), name, &source, &flags);
    }
    let line = r#"mkdir m; trap 'kill $(jobs -p)' EXIT
        for name in alpha beta gamma; do
            unshare -m sh -c "mount -t tmpfs m m && cp $name m/app && exec m/app" & echo $!
            until [ -e $name.ready ]; do sleep 0.01; done
        done
        perf record -q --no-bpf-event -o perf.data -e cpu-clock:u -F 499 -p $(jobs -p | paste -sd,) -- sleep 0.5"#;
    let pids = bench.shell(line).run().succeeds().stdout;
    let mut script = bench.perfwhen("script --json");
    let samples = script
        .env("HOME", bench.0.path())
        .run()
        .succeeds()
        .json("sample");
    for (pid, name) in pids.lines().zip(["alpha", "beta", "gamma"]) {
        let pid: u64 = pid.parse().unwrap();
        let own = samples.iter().filter(|sample| sample["pid"] == pid);
        let names: Vec<_> = own.map(|sample| &sample["stack"][0]["symbol"]).collect();
        assert!(!names.is_empty());
        // Only the size of its code tells a build from the others.
        let is_right = |it: &&Value| *it == name || it.is_null() && name != "gamma";
        assert!(names.iter().all(is_right), "{name}: {names:?}");
    }
}
