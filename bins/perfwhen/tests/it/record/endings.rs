//! What is left when a recording ends, in good order or not.

use std::fs;
use std::time::Duration;

use testkit::{require_perf, require_programs, require_root};

use super::{Bench, CALLS, count_in, number};
use crate::common::{Run, Signal, wait_until};

#[test]
fn the_old_file_moves_only_once_recording_has_begun() {
    require_perf!();
    let bench = Bench::new();
    fs::write(bench.path("perf.data"), "old").unwrap();
    bench
        .perfwhen("record ./missing")
        .run()
        .exits(1, "not found");
    bench
        .perfwhen("record -p 4194304")
        .run()
        .exits(1, "no such process");
    bench
        .perfwhen("record -o no/such ./work touch ran")
        .run()
        .exits(1, "cannot write no/such");
    assert_eq!(fs::read_dir(&bench.0).unwrap().count(), 3);
    assert_eq!(fs::read(bench.path("perf.data")).unwrap(), b"old");

    bench
        .perfwhen("record ./work exit 5")
        .run()
        .exits(5, "wrote");
    assert_eq!(fs::read(bench.path("perf.data.old")).unwrap(), b"old");
}

#[test]
fn signals_end_it_with_a_whole_file() {
    require_root!();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let bench = Bench::new();
        let mut record = std::process::Command::new("env");
        record
            .args(["--default-signal", crate::common::BINARY, "record"])
            .args(CALLS.split(' '));
        let mut recorder = record
            .args("./work call 10 touch ready nap 60000".split(' '))
            .current_dir(&bench.0)
            .start();
        bench.wait_for("ready");
        recorder.signal(signal);
        recorder.wait().exits(0, "wrote 10 samples");
        assert_eq!(bench.info()["complete"], true);
    }
}

#[test]
fn a_second_interrupt_leaves_at_once() {
    require_root!();
    let bench = Bench::new();
    // Nobody reads the pipe, so the first interrupt cannot finish the recording.
    let mut recorder = bench
        .perfwhen(&format!("record {CALLS} -o - ./work call 9000 touch ready"))
        .start();
    bench.wait_for("ready");
    recorder.signal(Signal::INT);
    std::thread::sleep(Duration::from_millis(500));
    assert!(recorder.child().try_wait().unwrap().is_none());
    recorder.signal(Signal::INT);
    assert_eq!(recorder.child().wait().unwrap().code(), Some(130));
}

#[test]
fn after_sigkill_the_samples_keep_their_fields_and_names() {
    require_root!();
    for flag in ["", "-z"] {
        let bench = Bench::new();
        let mut recorder = bench
            .perfwhen(&format!(
                "record {CALLS} {flag} --call-graph dwarf ./work call 77 await over"
            ))
            .start();
        bench.wait_for("perf.data");
        wait_until("the samples are written", || bench.info()["samples"] == 77);
        recorder.signal(Signal::KILL);
        bench.touch("over");
        recorder.wait();
        fs::remove_file(bench.path("work")).unwrap();
        assert_eq!(bench.info()["complete"], false);
        let samples = bench.samples();
        assert_eq!(count_in(&samples, &["syscall", "main"]), 77);
        assert!(samples[76]["fields"]["__syscall_nr"].is_number());
    }
}

#[test]
fn a_write_error_exits_1_and_leaves_what_was_written() {
    require_root!();
    let bench = Bench::new();
    let line = format!(
        "ulimit -f 200; $PERFWHEN record {CALLS} -g ./work call 100 nap 600 call 9000 nap 60000"
    );
    bench.shell(&line).run().exits(1, "File too large");
    assert_eq!(bench.info()["complete"], false);
    assert!(count_in(&bench.samples(), &["syscall"]) > 100);
    bench
        .perfwhen("record -o /dev/full true")
        .run()
        .exits(1, "No space left");
}

#[test]
fn it_stops_at_its_size_limit() {
    require_root!();
    let bench = Bench::new();
    for flag in ["", "-z"] {
        bench
            .record(&format!(
                "{CALLS} -g {flag} --max-size 100K ./work call 9000000000"
            ))
            .exits(0, "size limit");
        let size = fs::metadata(bench.path("perf.data")).unwrap().len();
        assert!((80 << 10..=100 << 10).contains(&size), "{size}");
        assert_eq!(bench.info()["complete"], true);
    }
}

#[test]
fn it_stops_before_the_disk_is_full() {
    require_root!();
    require_programs!("unshare");
    let bench = Bench::new();
    let inside = format!(
        "mount -t tmpfs -o size=1m tmpfs disk; $PERFWHEN record {CALLS} -o disk/perf.data ./work call 9000000000
         status=$?; cp disk/perf.data .; exit $status"
    );
    bench
        .shell(&format!("mkdir disk; unshare -m sh -c '{inside}'"))
        .run()
        .exits(1, "before it filled the disk");
    let info = bench.info();
    assert_eq!(info["complete"], true);
    assert!(number(&info["samples"]) > 10_000);
}

#[test]
fn a_pipe_carries_only_the_recording_and_may_close() {
    require_root!();
    let bench = Bench::new();
    let ran = bench
        .shell(&format!(
            "$PERFWHEN record {CALLS} -g -o - ./work say 0 call 5 | $PERFWHEN script -i - --json"
        ))
        .run();
    assert_eq!(count_in(&ran.succeeds().json("sample"), &["syscall"]), 5);
    let closed = bench
        .shell(&format!(
            "$PERFWHEN record {CALLS} -o - ./work call 9000000000 | head -c 99999 >/dev/null"
        ))
        .run();
    assert_eq!(closed.succeeds().stderr, "");
}

#[test]
fn a_terminal_shows_progress_and_gets_no_recording() {
    require_perf!();
    require_programs!("script");
    let bench = Bench::new();
    let on_terminal = |words: &str| {
        let mut script = bench.shell(&format!(
            "script -qec '$PERFWHEN record {words}' /dev/null </dev/null"
        ));
        script.env("TERM", "xterm").run()
    };
    assert!(
        on_terminal("./work nap 1000")
            .succeeds()
            .stdout
            .contains("samples, ")
    );
    assert_eq!(on_terminal("-q ./work nap 600").succeeds().stdout, "");
    assert!(
        on_terminal("-o - true")
            .exits(2, "")
            .stdout
            .contains("binary")
    );
}
