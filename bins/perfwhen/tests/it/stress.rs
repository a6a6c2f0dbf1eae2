//! Fork storms, pauses, tight limits and odd surroundings: the count is right, or we say why not.

use std::process::Command;
use std::time::{Duration, SystemTime};

use testkit::{TempDir, require, require_programs, require_root};

use crate::common::{BINARY, Ran, Run, Signal, perfwhen, perfwhen_in};

const EVENT: &str = "syscalls:sys_enter_getsid";
/// How often the storm hits [`EVENT`], for each unit of its argument.
const CALLS: u64 = 12;

macro_rules! storm {
    () => {{
        require_root!();
        require_programs!("cc", "prlimit");
        let folder = testkit::scratch();
        let source = include_str!("../programs/storm.c");
        testkit::compile_c(folder.path(), "storm", source, &[]);
        (folder, testkit::exclusive_cpus())
    }};
}

/// `perfwhen WORDS` behind a `wrapper` command.
fn wrapped(folder: &TempDir, wrapper: &str, words: &str) -> Command {
    let mut wrapper = wrapper.split(' ');
    let mut command = Command::new(wrapper.next().unwrap());
    command.args(wrapper).arg(BINARY).args(words.split(' '));
    command.current_dir(folder).env_remove("DEBUGINFOD_URLS");
    command
}

fn sum(ran: &Ran, kind: &str, field: &str) -> u64 {
    let objects = ran.json(kind).into_iter();
    objects.map(|it| it[field].as_u64().unwrap()).sum()
}

#[test]
fn a_fork_storm_is_accounted_for_while_we_are_stopped_again_and_again() {
    let (folder, _cpus) = storm!();
    let run = |words: &str| {
        let words = format!("{words} --json -o out -e {EVENT} -- ./storm 100");
        let mut running = perfwhen_in(folder.path(), &words).start();
        while running.child().try_wait().unwrap().is_none() {
            for (signal, ms) in [(Signal::STOP, 40), (Signal::CONT, 10)] {
                running.signal(signal);
                std::thread::sleep(Duration::from_millis(ms));
            }
        }
        running.wait().succeeds()
    };
    for words in ["stat", "stat --per-thread", "stat --per-thread -I 20"] {
        let ran = run(words);
        let stdout = std::fs::read_to_string(folder.path().join("out")).unwrap();
        let total = sum(&Ran { stdout, ..ran }, "count", "count");
        assert_eq!(total, 100 * CALLS, "{words}");
    }
    let ran = run("record -g -m 1");
    let losses = &ran.json("summary")[0]["losses"];
    let lost = ["kernel_samples", "buffer_samples"].map(|it| losses[it].as_u64().unwrap());
    let kept = sum(&ran, "summary", "samples");
    assert_eq!(kept + lost[0] + lost[1], 100 * CALLS);
}

#[test]
fn any_limit_on_descriptors_gives_the_right_count_or_its_cause() {
    let (folder, _cpus) = storm!();
    for (words, kind, field) in [
        ("stat", "count", "count"),
        ("stat --per-thread", "count", "count"),
        ("record -g", "summary", "samples"),
    ] {
        for limit in (4..24).chain([1024]) {
            let words = format!("{words} --json -e {EVENT} -- ./storm 2");
            let ran = wrapped(&folder, &format!("prlimit --nofile={limit}"), &words).run();
            assert!(!ran.stderr.contains("not found"), "{limit}: {ran:?}");
            if ran.code == Some(0) || limit == 1024 {
                assert_eq!(sum(&ran, kind, field), 2 * CALLS, "{words} at {limit}");
            } else {
                ran.exits(1, "oo many open files");
            }
        }
    }
}

#[test]
fn a_limit_on_file_size_is_an_error_from_the_first_byte() {
    testkit::require_perf!();
    require_programs!("prlimit");
    let folder = testkit::scratch();
    for words in ["hrtimer -F 100 --record ticks 1 -- true", "list -o list"] {
        let mut command = wrapped(&folder, "prlimit --fsize=10", words);
        command.run().exits(1, "File too large");
    }
}

#[test]
fn a_time_namespace_does_not_shift_the_time_of_day() {
    require_root!();
    require_programs!("unshare");
    require!(
        std::path::Path::new("/proc/self/ns/time").exists(),
        "time namespaces"
    );
    let folder = testkit::scratch();
    let now_ns = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let live = "hrtimer -F 100 --json --max-hits 1 --record ticks 1 -- sha1sum /dev/zero";
    let began_ns = now_ns();
    for words in [live, "hrtimer --json --max-hits 1 -i ticks 1"] {
        let mut command = wrapped(&folder, "unshare --time --fork --monotonic 90000", words);
        let unix_ns = sum(&command.run().succeeds(), "hit", "unix_ns");
        assert!((began_ns..now_ns()).contains(&unix_ns), "{words}");
    }
}

#[test]
fn a_tracepoint_that_a_bpf_program_hides_gets_a_warning() {
    require_root!();
    // No other test counts it.
    let name = "syscalls:sys_enter_getpgrp";
    testkit::require!(evspec::Catalog::new().events(&[name]).is_ok(), name);
    let commands = ["stat", "record -o /dev/null", "hrtimer -F 100 --force 0"];
    let warnings = |words| {
        let ran = perfwhen(&format!("{words} -e {name} -- true")).run();
        ran.succeeds()
            .stderr
            .matches("may count too little")
            .count()
    };
    // bash asks for its process group.
    let count = || {
        let ran = perfwhen(&format!("stat --json -e {name} -- bash -c :")).run();
        sum(&ran, "count", "count")
    };
    assert_eq!(commands.map(warnings), [0; 3]);
    assert!(count() > 0);

    let _hidden = crate::common::hide_tracepoint(name);
    assert_eq!(commands.map(warnings), [1; 3]);
    assert_eq!(count(), 0);
    let watch = format!("hrtimer -F 100 -e {name} sys_enter_getpgrp==0 -- true");
    perfwhen(&watch).run().exits(0, "the time is unobserved");
}

#[test]
fn a_limit_on_threads_gives_the_result_or_its_cause() {
    testkit::require_root!();
    require_programs!("prlimit", "setpriv");
    let folder = testkit::scratch();
    let record = "record -q -g --sched -o data -- sleep 0.05";
    perfwhen_in(folder.path(), record).run().succeeds();
    let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    std::fs::set_permissions(folder.path().join("data"), readable).unwrap();
    testkit::unprivileged(BINARY, folder.path());
    for words in [
        "report -i data",
        "script -i data",
        "timeline -i data -o page.html",
        "stat --per-thread -- true",
        "record -g -o own -- true",
        "hrtimer -F 100 -g 1 -- true",
    ] {
        for limit in [1, 2, 3, 4, 64] {
            // A user of its own, since the limit counts all of a user's threads.
            let user = "--reuid 64999 --regid 64999 --clear-groups";
            let line = format!("{user} prlimit --nproc={limit} ./perfwhen {words}");
            let mut command = Command::new("setpriv");
            let ran = command.args(line.split(' ')).current_dir(&folder).run();
            if ran.code != Some(0) || limit == 64 {
                match limit {
                    64 => ran.succeeds(),
                    _ => ran.exits(1, "Resource temporarily unavailable"),
                };
            }
        }
    }
}

#[test]
fn a_limit_on_memory_gives_the_result_or_status_1() {
    testkit::require_perf!();
    require_programs!("prlimit");
    let folder = testkit::scratch();
    let mut refusals = 0;
    for words in [
        "record --call-graph dwarf -e page-faults -c 1 -- true",
        "hrtimer -F 1000 -g 1 -- sleep 0.01",
        "report -i whole",
        "timeline -i whole -o page.html",
    ] {
        // The program's own code does not count as data, but a debug build's tables take 1 MB.
        for megabytes in [1024, 2, 3, 4, 6, 8, 12] {
            let wrapper = format!("prlimit --data={}", megabytes << 20);
            let ran = wrapped(&folder, &wrapper, words).run();
            refusals += usize::from(ran.stderr.contains("out of memory"));
            match ran.code {
                Some(1) if megabytes < 1024 => drop(ran.exits(1, "error:")),
                _ => drop(ran.succeeds()),
            }
            if !folder.path().join("whole").exists() {
                std::fs::rename(folder.path().join("perf.data"), folder.path().join("whole"))
                    .unwrap();
            }
        }
    }
    assert!(refusals > 0);
}
