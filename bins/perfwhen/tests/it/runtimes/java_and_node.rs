use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use testkit::{require_perf, require_programs};

use super::{assert_under, build, has, is_whole, record, samples, shell};
use crate::common::{Run, Running, perfwhen_in};

/// A JVM whose hot methods are compiled, and whose files in `/tmp` go with it.
struct Jvm(Running);

impl Jvm {
    fn start(folder: &Path, flag: &str) -> Self {
        let mut java = Command::new("java");
        java.args([
            flag,
            "-XX:+PreserveFramePointer",
            "-XX:-Inline",
            "-XX:-UsePerfData",
            "Work",
            "600",
        ]);
        let mut running = java.current_dir(folder).start();
        BufReader::new(running.child().stdout.as_mut().unwrap())
            .lines()
            .next();
        Self(running)
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        let pid = self.0.pid();
        for name in [
            format!("/tmp/perf-{pid}.map"),
            format!("/tmp/.java_pid{pid}"),
        ] {
            let _ = std::fs::remove_file(name);
        }
    }
}

#[test]
fn the_command_that_the_warning_gives_names_java_frames() {
    require_perf!();
    require_programs!("javac", "jcmd");
    let folder = build("javac Work.java");
    let mut jvm = Jvm::start(folder.path(), "-Xbatch");
    let words = format!("-F 499 -p {} --duration 1", jvm.0.pid());
    let unnamed = perfwhen_in(folder.path(), &format!("record -g {words}")).run();
    assert_eq!(
        unnamed.stderr.matches("jcmd").count(),
        1,
        "{}",
        unnamed.stderr
    );
    shell(folder.path(), unnamed.stderr.split('`').nth(1).unwrap());
    for method in ["fp", "dwarf"] {
        let samples = record(folder.path(), &format!("--call-graph {method} {words}"));
        assert_under(&samples, "Work.grind", |it| {
            is_whole(it) && has(it, "JavaMain")
        });
    }
}

#[test]
fn a_jvm_writes_its_map_when_a_watch_or_a_recording_asks() {
    require_perf!();
    require_programs!("javac");
    let folder = build("javac Work.java");
    for command in [
        "record -F 499",
        "hrtimer -e page-faults --period 2ms --json 1",
    ] {
        let mut jvm = Jvm::start(folder.path(), "-Xbatch");
        let words = format!(
            "{command} -g --jvm-perf-map -p {} --duration 1",
            jvm.0.pid()
        );
        let ran = perfwhen_in(folder.path(), &words).run().succeeds();
        assert!(!ran.stderr.contains("JVM"), "{}", ran.stderr);
        drop(jvm);
        let samples = match command.starts_with("record") {
            true => samples(folder.path()),
            false => ran.json("hit"),
        };
        assert_under(&samples, "JavaMain", |it| has(it, "Work."));
    }
}

#[test]
fn a_jvm_that_sigquit_would_end_is_left_alone() {
    require_perf!();
    require_programs!("javac");
    let folder = build("javac Work.java");
    let mut jvm = Jvm::start(folder.path(), "-Xrs");
    // With that flag it listens from the start, and then needs no signal.
    std::fs::remove_file(format!("/tmp/.java_pid{}", jvm.0.pid())).unwrap();
    let words = format!(
        "record -F 99 --jvm-perf-map -p {} --duration 4",
        jvm.0.pid()
    );
    perfwhen_in(folder.path(), &words)
        .run()
        .exits(0, "does not handle SIGQUIT");
    assert!(jvm.0.child().try_wait().unwrap().is_none());
}

#[test]
fn the_flags_that_the_warning_gives_name_javascript_frames() {
    require_perf!();
    require_programs!("node");
    let folder = build(
        "echo 'function hot(n) { let x = 0; while (n--) x = (x * 31 + n) | 0; return x }
        function calledOnce() { for (let i = 0; i < 60; i++) globalThis.sink = hot(1e6) }
        calledOnce()' >work.js",
    );
    let unnamed = perfwhen_in(folder.path(), "record -g -F 499 -- node work.js").run();
    let (_, rest) = unnamed
        .stderr
        .split_once("start node with ")
        .expect(&unnamed.stderr);
    let flags = rest.lines().next().unwrap();
    for method in ["fp", "dwarf"] {
        let words = format!("record --call-graph {method} -F 499 -- node {flags} work.js");
        let named = perfwhen_in(folder.path(), &words).run().succeeds();
        assert!(!named.stderr.contains("JavaScript"), "{}", named.stderr);
        let samples = samples(folder.path());
        std::fs::remove_file(format!("/tmp/perf-{}.map", samples[0]["pid"])).unwrap();
        assert_under(&samples, "hot ", |it| {
            is_whole(it) && has(it, "calledOnce") && has(it, "node::Start")
        });
    }
}
