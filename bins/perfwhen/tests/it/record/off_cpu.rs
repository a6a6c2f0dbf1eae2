//! `--offcpu`: time on and off the CPU adds up to wall time.

use std::process::Command;

use testkit::{require, require_root};

use super::{Bench, has_frames, number};
use crate::common::{Run, Value, unprivileged};

const MS: u64 = 1_000_000;

/// Waits that are timed in the kernel, and waits that are made from context switches.
const SOURCES: [&str; 2] = ["--offcpu", "--offcpu --off-cpu-thresh 0"];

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
    for (is_wide, source) in [false, true]
        .into_iter()
        .flat_map(|it| SOURCES.map(|source| (it, source)))
    {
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
        bench.record(&format!("{source} -F 1000 {target} --duration 0.6"));
        let samples = bench
            .perfwhen(&format!("script --json -p {pid}"))
            .run()
            .succeeds()
            .json("sample");
        let sleeper_ms = off_cpu_in(&samples, &["nap", "sleeper"]);
        let waits = Vec::from_iter(
            samples
                .iter()
                .filter(|it| it["event"] == "offcpu-time")
                .map(Value::to_string),
        );
        assert!(
            sleeper_ms >= 600,
            "{source} {target}: {sleeper_ms} ms in {waits:#?}"
        );
        assert_near(
            total_ms(samples.iter().filter(|it| it["tid"] == pid)),
            sleeper_ms,
        );
    }
}

/// While a thread sleeps, it stops the recorder, overflows the ring of mappings, and ends the recording.
const OVERFLOW: &str = r#"
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <sched.h>
    #include <signal.h>
    #include <sys/mman.h>
    #include <unistd.h>
    static pthread_barrier_t started;
    static void *sleeper(void *unused) {
        pthread_barrier_wait(&started);
        for (;;) pause();
    }
    int main(void) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_barrier_init(&started, 0, 2);
        pthread_create(&(pthread_t){0}, 0, sleeper, 0);
        pthread_barrier_wait(&started);
        usleep(200000);
        kill(getppid(), SIGSTOP);
        usleep(200000);
        for (int i = 0; i < 4000; i++) munmap(mmap(0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        kill(getppid(), SIGINT);
        kill(getppid(), SIGCONT);
        pause();
    }
"#;

#[test]
fn a_sleeper_keeps_its_names_if_mappings_are_lost_just_before_the_end() {
    require_root!();
    let bench = Bench::new();
    testkit::compile_c(bench.0.path(), "overflow", OVERFLOW, &["-O1", "-pthread"]);
    for source in SOURCES {
        bench.record(&format!("{source} -F 99 --call-graph dwarf ./overflow"));
        let samples = bench.samples();
        assert!(
            off_cpu_in(&samples, &["sleeper"]) >= 200,
            "{source}: {samples:?}"
        );
    }
}

#[test]
fn a_pause_is_left_out_of_a_sleep() {
    require_root!();
    let bench = Bench::new();
    for source in SOURCES {
        let line = format!(
            "rm -f ctl ack; mkfifo ctl ack; exec 3<>ack
            say() {{ echo $1 >ctl; read -r -t 20 <&3; }}
            $PERFWHEN record {source} --delay -1 --control fifo:ctl,ack ./work touch ready nap 60000 &
            until [ -e ready ]; do sleep 0.01; done; rm ready; sleep 0.1
            say enable; sleep 0.1; say disable; sleep 0.3
            say enable; sleep 0.1; say stop; wait"
        );
        bench.shell(&line).run().succeeds();
        let mut waits = bench.samples();
        waits.retain(|it| it["event"] == "offcpu-time");
        let span =
            |it: &Value| number(&it["time_ns"]) - number(&it["period"])..number(&it["time_ns"]);
        let spans = Vec::from_iter(waits.iter().map(span));
        let has_pause = spans
            .windows(2)
            .any(|it| it[1].start >= it[0].end + 290 * MS);
        assert!(
            has_pause && total_ms(waits.iter()) >= 190,
            "{source}: {spans:?}"
        );
    }
}

#[test]
fn waits_that_are_open_at_the_size_limit_count() {
    require_root!();
    let bench = Bench::new();
    for source in SOURCES {
        bench.record(&format!(
            "{source} --max-size 200K ./work sleeper 20000 nap 100 burn 20000"
        ));
        let samples = bench.samples();
        let time_ns = |it: &Value| number(&it["time_ns"]);
        let mut ran = samples.iter().filter(|it| it["event"] != "offcpu-time");
        let last_ns = time_ns(ran.next_back().unwrap());
        let sleep = samples.iter().rfind(|it| it["pid"] != it["tid"]).unwrap();
        assert!(time_ns(sleep) >= last_ns, "{source}: {sleep}");
        assert!(number(&sleep["period"]) >= 100 * MS, "{source}: {sleep}");
    }
}

#[test]
fn a_thread_that_io_uring_starts_has_its_time() {
    require_root!();
    let bench = Bench::new();
    let source = "#include <linux/io_uring.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int main(void) { struct io_uring_params it = {.flags = IORING_SETUP_SQPOLL, .sq_thread_idle = 1};\n\
        return syscall(SYS_io_uring_setup, 4, &it) < 0 || usleep(300000); }";
    let program = testkit::compile_c(bench.0.path(), "ring", source, &[]);
    require!(Command::new(program).run().code == Some(0), "io_uring");
    bench.record("--offcpu ./ring");
    let mut samples = bench.samples();
    samples.retain(|it| it["pid"] != it["tid"]);
    assert!(off_cpu_in(&samples, &[]) >= 200, "{samples:?}");
}

#[test]
fn threads_that_are_not_followed_get_no_time() {
    require_root!();
    let bench = Bench::new();
    for source in SOURCES {
        bench.record(&format!(
            "{source} --sched --no-inherit ./work sleeper 9000 child 20 nap 50"
        ));
        let mut samples = bench.samples();
        samples.retain(|sample| sample["event"] == "offcpu-time");
        assert!(total_ms(samples.iter()) >= 70);
        assert!(
            samples
                .iter()
                .all(|sample| sample["tid"] == samples[0]["pid"])
        );
    }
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
