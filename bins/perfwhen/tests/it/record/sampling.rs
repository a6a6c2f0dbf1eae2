//! Which samples are taken, and what they hold.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use testkit::{NOBODY, require, require_perf, require_root};

use super::{Bench, CALLS, count_in, has_frames, number};
use crate::common::{Run, Signal, perfwhen, symbols, unprivileged};

#[test]
fn names_outlive_the_binary_and_need_no_root() {
    require_root!();
    let bench = Bench::new();
    let mut record = bench.perfwhen("record -g --json ./work burn 100 fault 3000");
    let record = record
        .env("SUDO_UID", NOBODY.to_string())
        .env("SUDO_GID", NOBODY.to_string());
    let summary = record.run().succeeds().json("summary").remove(0);
    let file = fs::metadata(bench.path("perf.data")).unwrap();
    assert_eq!(
        (file.mode() & 0o777, file.uid(), file.len()),
        (0o600, NOBODY, number(&summary["bytes"]))
    );

    fs::remove_file(bench.path("work")).unwrap();
    let samples = unprivileged(bench.0.path(), "script --json")
        .run()
        .succeeds()
        .json("sample");
    assert_eq!(summary["samples"], samples.len());
    assert!(count_in(&samples, &["burn", "main"]) > 200);
    assert!(count_in(&samples, &["handle_mm_fault", "fault", "main"]) > 0);
    assert_eq!(bench.info()["complete"], true);
}

#[test]
fn a_binary_that_is_deleted_while_it_runs_keeps_its_names() {
    require_perf!();
    let bench = Bench::new();
    let line = "./work touch ready burn 5000 & until [ -e ready ]; do sleep 0.01; done; rm work
                $PERFWHEN record -e cpu-clock -g -p $! --duration 0.3; kill $!";
    bench.shell(line).run().succeeds();
    let samples = bench.samples();
    assert!(count_in(&samples, &["burn", "main"]) * 10 > samples.len() * 8);
    assert!(samples.iter().all(|sample| sample["comm"] == "work"));
}

#[test]
fn dwarf_stacks_are_unwound_and_their_memory_is_not_stored() {
    require_perf!();
    let bench = Bench::built_with("-fomit-frame-pointer");
    for (flags, holds_memory) in [("", false), ("--keep-stacks", true)] {
        bench.record(&format!(
            "-e cpu-clock -F 1000 --call-graph dwarf {flags} ./work burn 200"
        ));
        let samples = bench.samples();
        let bytes = fs::read(bench.path("perf.data")).unwrap();
        assert!(count_in(&samples, &["burn"]) > 100);
        assert_eq!(
            count_in(&samples, &["burn"]),
            count_in(&samples, &["burn", "main", "_start"])
        );
        assert_eq!(
            bytes.windows(12).any(|it| it == b"zyxzyxzyxzyx"),
            holds_memory
        );
        assert_eq!(bytes.len() / samples.len() > 840, holds_memory);
    }
}

#[test]
fn without_root_it_records_user_space_and_says_so() {
    require!(testkit::paranoid() == 2, "kernel.perf_event_paranoid = 2");
    let bench = Bench::new();
    let record = |words: &str| unprivileged(bench.0.path(), &format!("record {words}")).run();
    for stacks in ["-g", "--call-graph=dwarf"] {
        record(&format!("-F 1000 {stacks} ./work child 100")).exits(0, "user space only");
        assert!(count_in(&bench.samples(), &["burn", "main"]) > 50);
    }
    record("--sched ./work nap 1").exits(0, "own context switches");
    record("-a true").exits(1, "perf_event_paranoid");
    record("-e context-switches true").exits(1, "only in the kernel");
}

#[test]
fn the_period_comes_from_the_event_the_flag_or_the_environment() {
    require_perf!();
    let bench = Bench::new();
    for (words, period) in [
        ("-e faults/period=50/ -c 10", 50),
        ("-e faults -c 10", 10),
        ("-e faults", 20),
    ] {
        let mut record = bench.perfwhen(&format!("record {words} ./work fault 2000"));
        record.env("PERFWHEN_PERIOD", "20").run().succeeds();
        let samples = bench.samples();
        // Each CPU counts towards its own next sample.
        let expected = 2000 / period as usize;
        assert!(
            (expected - 8..=expected + 8).contains(&count_in(&samples, &["fault"])),
            "{words}"
        );
        assert!(samples.iter().all(|sample| sample["period"] == period));
    }
    bench
        .perfwhen("record -e cpu-clock ./work burn 20")
        .env("PERFWHEN_FREQ", "2k")
        .run()
        .succeeds();
    assert_eq!(bench.samples()[0]["period"], 500_000);
}

#[test]
fn a_rate_above_the_kernels_limit_is_lowered() {
    require_perf!();
    let bench = Bench::new();
    for rate in ["-F 5M", "-e cpu-clock -c 1"] {
        bench
            .record(&format!("{rate} ./work burn 5"))
            .exits(0, "perf_event_max_sample_rate");
        let first = bench.samples().remove(0);
        assert!(first["event"] == "cycles" || number(&first["period"]) >= 10_000);
    }
}

#[test]
fn groups_filters_and_tracepoint_fields_are_kept() {
    require_root!();
    let bench = Bench::new();
    let events =
        "{cpu-clock,syscalls:sys_enter_getppid},syscalls:sys_enter_exit_group/error_code==7/";
    bench
        .perfwhen(&format!(
            "record -e {events} ./work call 123 child 20 exit 7"
        ))
        .run()
        .exits(7, "wrote");
    let info = bench.info();
    let samples = bench.samples();
    assert!(number(&info["events"][0]["samples"]) > 20);
    assert_eq!(
        [&info["events"][1]["samples"], &info["events"][2]["samples"]],
        [123, 1]
    );
    assert!(
        samples
            .iter()
            .any(|sample| sample["fields"]["error_code"] == 7)
    );
}

#[test]
fn functions_in_payloads_are_named_for_a_reader_without_root() {
    require_root!();
    let bench = Bench::new();
    bench.record("-e timer:hrtimer_start ./work nap 1");
    bench.shell("chmod a+r perf.data").run().succeeds();
    let text = unprivileged(bench.0.path(), "script")
        .run()
        .succeeds()
        .stdout;
    assert!(text.contains("function=hrtimer_wakeup"), "{text}");
}

#[test]
fn children_named_tasks_and_our_own_samples_can_be_left_out() {
    require_root!();
    let bench = Bench::new();
    bench.record("--no-inherit ./work child 50");
    assert_eq!(count_in(&bench.samples(), &["burn"]), 0);
    for (flag, has_work) in [
        ("-a --exclude-process x,work", false),
        ("--offcpu --exclude-thread work", false),
        ("--exclude-thread wor", true),
    ] {
        bench.record(&format!("{flag} ./work nap 5 child 20"));
        assert_eq!(
            bench
                .samples()
                .iter()
                .any(|sample| sample["comm"] == "work"),
            has_work,
            "{flag}"
        );
    }
    for (flag, has_own) in [("", true), ("--exclude-self", false)] {
        let mut recorder = bench
            .perfwhen(&format!(
                "record -a -e syscalls:sys_enter_ppoll {flag} ./work nap 50"
            ))
            .start();
        let pid = recorder.pid();
        recorder.wait().succeeds();
        assert_eq!(
            bench.samples().iter().any(|sample| sample["pid"] == pid),
            has_own
        );
    }
}

#[test]
fn timestamps_follow_the_chosen_clock() {
    require_perf!();
    let bench = Bench::new();
    let now_ns = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let start_ns = now_ns();
    bench.record("-e cpu-clock -k CLOCK_REALTIME ./work burn 20");
    let samples = bench.samples();
    assert!((start_ns..now_ns()).contains(&number(&samples[0]["time_ns"])));
    assert!(count_in(&samples, &["burn"]) > 20);
}

#[test]
fn samples_and_losses_add_up_when_a_ring_overflows() {
    require_root!();
    let bench = Bench::new();
    let words = format!("record {CALLS} -m 1 --json ./work await go call 50000 child 1 touch done");
    let mut recorder = bench.perfwhen(&words).start();
    bench.wait_for("perf.data");
    recorder.signal(Signal::STOP);
    bench.touch("go");
    bench.wait_for("done");
    recorder.signal(Signal::CONT);
    let summary = recorder
        .wait()
        .exits(0, "0 other records in the kernel's rings")
        .json("summary")
        .remove(0);
    assert!(number(&summary["lost"]) > 40_000);
    assert_eq!(
        number(&summary["samples"]) + number(&summary["losses"]["kernel_samples"]),
        50_000
    );
    let info = bench.info();
    assert_eq!(
        [&info["lost"], &info["losses"]],
        [&summary["lost"], &summary["losses"]]
    );
}

#[test]
fn a_control_fifo_pauses_resumes_and_stops() {
    require_root!();
    let bench = Bench::new();
    let line = r#"
        mkfifo ctl ack; exec 3<>ctl 4<>ack
        $PERFWHEN record -e syscalls:sys_enter_getppid -g -D -1 --control "$CHANNEL" -- bash -c '
            tell() { echo "$1" >&3; read -ru 4; }
            ./work call 1; tell enable; ./work call 20; tell disable; ./work call 300; tell bogus
            tell "enable syscalls:sys_enter_getppid"; ./work call 4000; tell stop; ./work call 50000; exec sleep 60'
        rm ctl ack"#;
    for channel in ["fifo:ctl,ack", "fd:3,4"] {
        bench
            .shell(line)
            .env("CHANNEL", channel)
            .run()
            .exits(0, "unknown control command `bogus`");
        let samples = bench.samples();
        let of_work: Vec<_> = samples
            .iter()
            .filter(|sample| sample["comm"] == "work")
            .collect();
        assert_eq!(of_work.len(), 4020);
        assert!(
            has_frames(of_work[0], &["syscall"]),
            "{:?}",
            symbols(of_work[0])
        );
    }
}

#[test]
fn a_delay_skips_the_start() {
    require_root!();
    let bench = Bench::new();
    bench.record(&format!(
        "{CALLS} --delay 500 ./work call 100 nap 1500 call 7"
    ));
    assert_eq!(bench.info()["samples"], 7);
}

#[test]
fn contradictions_exit_2() {
    let folder = testkit::scratch();
    for (words, message) in [
        ("-F 99 -c 100", "give one"),
        ("-F 0", "positive whole number"),
        ("-e cycels", "did you mean `cycles`"),
        ("-e cpu-clock -b", "need a hardware event"),
        ("-j calls", "no kind of branch"),
        ("--call-graph lbr", "use fp, dwarf"),
        ("--keep-stacks -g", "needs --call-graph dwarf"),
        ("-D -1", "needs --control"),
        ("--control ctl", "fifo:PATH"),
        ("-k sundial", "monotonic_raw"),
        ("-z 23", "1 to 22"),
        ("-o - --json", "both need standard output"),
    ] {
        perfwhen(&format!("record {words} true"))
            .current_dir(&folder)
            .run()
            .exits(2, message);
    }
    perfwhen("record true")
        .current_dir(&folder)
        .env("PERFWHEN_PRECISE_IP", "9")
        .run()
        .exits(2, "PERFWHEN_PRECISE_IP");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
