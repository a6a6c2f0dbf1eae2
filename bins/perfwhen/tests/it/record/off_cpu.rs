//! `--offcpu`: time on and off the CPU adds up to wall time.

use std::process::Command;

use testkit::{require, require_root};

use super::{Bench, has_frames, number};
use crate::common::{Run, Value, unprivileged};

const MS: u64 = 1_000_000;

fn total_ms<'a>(samples: impl Iterator<Item = &'a Value>) -> u64 {
    samples.map(|sample| number(&sample["period"])).sum::<u64>() / MS
}

fn off_cpu_in(samples: &[Value], names: &[&str]) -> u64 {
    total_ms(
        samples
            .iter()
            .filter(|it| it["event"] == "offcpu-time" && has_frames(it, names)),
    )
}

/// Time that a hypervisor takes is in neither event.
#[track_caller]
fn assert_near(measured_ms: u64, wall_ms: u64) {
    assert!(
        (wall_ms * 8 / 10..=wall_ms * 11 / 10 + 20).contains(&measured_ms),
        "{measured_ms} of {wall_ms} ms"
    );
}

#[test]
fn a_launched_commands_time_adds_up_and_says_where_it_slept() {
    require_root!();
    let bench = Bench::new();
    let ran = bench.record("--offcpu --call-graph dwarf -F 1000 ./work sleeper 9000 burn 100 nap 200 burn 50 nap 100 say 0");
    let wall_ms = ran.stdout.trim().parse::<u64>().unwrap() / MS;
    let samples = bench.samples();
    assert_near(
        total_ms(samples.iter().filter(|it| it["pid"] == it["tid"])),
        wall_ms,
    );
    assert_near(
        total_ms(samples.iter().filter(|it| it["pid"] != it["tid"])),
        wall_ms,
    );
    assert!(off_cpu_in(&samples, &["do_nanosleep", "nap", "main"]) >= 299);
    assert!(off_cpu_in(&samples, &["nap", "sleeper"]) >= 400);
}

#[test]
fn sleeps_that_cross_either_end_count() {
    require_root!();
    let bench = Bench::built_with("-fomit-frame-pointer");
    for is_wide in [false, true] {
        let words = "sleeper 9000 nap 100 touch ready nap 250 burn 50 nap 9000".split(' ');
        let _ = std::fs::remove_file(bench.path("ready"));
        let mut work = Command::new(bench.path("work"))
            .args(words)
            .current_dir(&bench.0)
            .start();
        bench.wait_for("ready");
        let pid = work.pid();
        let target = if is_wide {
            "-a".into()
        } else {
            format!("-p {pid}")
        };
        bench.record(&format!("--offcpu -F 1000 {target} --duration 0.6"));
        let samples = bench
            .perfwhen(&format!("script --json -p {pid}"))
            .run()
            .succeeds()
            .json("sample");
        let sleeper_ms = off_cpu_in(&samples, &["nap", "sleeper"]);
        assert!(sleeper_ms >= 600, "{sleeper_ms}");
        assert_near(
            total_ms(samples.iter().filter(|it| it["tid"] == pid)),
            sleeper_ms,
        );
    }
}

#[test]
fn threads_that_are_not_followed_get_no_time() {
    require_root!();
    let bench = Bench::new();
    bench.record("--offcpu --sched --no-inherit ./work sleeper 9000 child 20 nap 50");
    let mut samples = bench.samples();
    samples.retain(|sample| sample["event"] == "offcpu-time");
    assert!(total_ms(samples.iter()) >= 70);
    assert!(
        samples
            .iter()
            .all(|sample| sample["tid"] == samples[0]["pid"])
    );
}

#[test]
fn without_root_the_lengths_are_still_right() {
    require!(testkit::paranoid() == 2, "kernel.perf_event_paranoid = 2");
    let bench = Bench::new();
    let ran = unprivileged(
        bench.0.path(),
        "record --offcpu ./work burn 100 nap 200 say 0",
    )
    .run();
    let wall_ms = ran
        .exits(0, "no stacks")
        .stdout
        .trim()
        .parse::<u64>()
        .unwrap()
        / MS;
    assert_near(total_ms(bench.samples().iter()), wall_ms);
}
