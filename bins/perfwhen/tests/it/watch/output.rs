//! What a watch writes, and how it ends.

use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::common::{Run, Signal, json_lines, perfwhen};

#[test]
fn a_hit_keeps_the_fields_of_perf_prof_in_order() {
    let lab = root_lab!();
    let script = "TZ=UTC $PERFWHEN hrtimer -e sched:sched_switch -C$CPU --period=5ms -g --max-hits 2 \
                  'comm == \"worker\"' --exclude-user -- ./phases cpu=$CPU name=worker kernel=9000";
    let ran = lab.shell("", script).run().succeeds();
    let shapes: Vec<String> = ran
        .stdout
        .lines()
        .map(|line| line.replace(|it: char| it.is_ascii_digit(), "0"))
        .collect();
    let words: Vec<_> = shapes[0].split_whitespace().collect();
    assert_eq!(
        words[..4],
        ["0000-00-00", "00:00:00.000000", "worker", "pid"]
    );
    assert_eq!(
        [words[5], words[7], words[9], words[10], words[12]],
        ["tid", "[000]", "hrtimer:", "cpu-clock", "ns"]
    );
    assert!(words[8].ends_with(".000000:") && shapes[1].starts_with("    sched_switch 0"));
    assert!(
        shapes[2].starts_with("    ffff")
            && shapes[2].contains("+0x")
            && shapes[2].contains(" ([kernel.kallsyms])")
    );
    for expected in [
        "summary: 2 hits in ",
        "judged in the kernel",
        "observed ",
        "2 hits in worker pid ",
        " at ",
    ] {
        assert!(
            ran.stdout.contains(expected),
            "no {expected:?} in {}",
            ran.stdout
        );
    }
}

#[test]
fn hits_of_all_cpus_come_in_time_order_and_limits_are_exact() {
    let lab = root_lab!();
    let _busy = lab.phases("spin=9000").start();
    for eval in EVALUATIONS {
        let ran = perfwhen(&format!(
            "hrtimer --period 200us --max-hits 1500 --json --eval {eval} 1"
        ))
        .run()
        .succeeds();
        let times: Vec<_> = ran
            .json("hit")
            .iter()
            .map(|hit| number(hit, "time_ns"))
            .collect();
        assert_eq!(
            times.len() as u64 + number(&summary(&ran), "lost") * u64::from(eval == "kernel"),
            1500
        );
        assert!(times.is_sorted(), "{eval}");
        let ran = perfwhen(&format!("hrtimer -F 1000 --exit-N 77 --json --eval {eval}"))
            .run()
            .succeeds();
        let per_cpu = summary(&ran)["cpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(|cpu| number(cpu, "ticks"))
            .sum::<u64>();
        assert_eq!((number(&summary(&ran), "ticks"), per_cpu), (77, 77));
    }
}

#[test]
fn a_lone_hit_is_written_at_once_and_a_signal_ends_with_the_summary() {
    let lab = root_lab!();
    for (eval, signal) in EVALUATIONS.into_iter().zip([Signal::INT, Signal::TERM]) {
        let mut watch = perfwhen_in(
            lab.path(),
            &format!("hrtimer -F 100 -g --json -o {eval} --eval {eval} comm==\"brief\""),
        )
        .start();
        wait_until("the output", || lab.file(eval).exists());
        lab.phases("sleep=200 fifo=1 name=brief spin=30")
            .run()
            .succeeds();
        lab.wait_for(eval, "\"incident\"");
        watch.signal(signal);
        watch.wait().succeeds();
        let lines = json_lines(&lab.wait_for(eval, "summary"));
        assert_eq!(
            (&lines[0]["type"], &lines.last().unwrap()["type"]),
            (&"hit".into(), &"summary".into())
        );
        assert_eq!(
            lab.file(eval).metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn with_a_watermark_no_hit_is_missed() {
    let lab = root_lab!();
    let ran = lab
        .watch(
            "hrtimer -F 500 --watermark 100 --usage-self 50",
            "1",
            "spin=200",
        )
        .run()
        .succeeds();
    assert_eq!(
        ran.json("hit").len() as u64,
        number(&summary(&ran), "ticks")
    );
    assert!(ran.stderr.contains("% CPU"), "{}", ran.stderr);
}

#[test]
fn a_false_condition_wakes_nobody_even_with_a_closed_input() {
    let lab = root_lab!();
    let script = "true | $PERFWHEN hrtimer -e cs -F 2000 -g 'cs < 0' -- sh -c \
                  'sleep 0.1; grep ^vol /proc/$PPID/status; sleep 0.5; grep ^vol /proc/$PPID/status' -C 0";
    let ran = lab
        .shell("", &script.replace("-e cs", "-a -e cs"))
        .run()
        .succeeds();
    let counts: Vec<u64> = ran
        .stdout
        .lines()
        .filter_map(|line| {
            line.strip_prefix("voluntary_ctxt_switches:")?
                .trim()
                .parse()
                .ok()
        })
        .collect();
    // Other tests' processes fill the side band now and then.
    assert!(counts[1] - counts[0] <= 10, "{counts:?}");
}

#[test]
fn a_full_disk_fails_and_a_closed_pipe_ends_quietly() {
    testkit::require_root!();
    perfwhen("hrtimer -F 200 -o /dev/full 1")
        .run()
        .exits(1, "No space left");
    perfwhen("hrtimer -F 200 -o /dev/full --duration 0.05")
        .run()
        .exits(1, "No space left");
    for condition in ["!idle||idle", "0"] {
        let mut watch = perfwhen(&format!("hrtimer -F 200 {condition}")).start();
        let pipe = BufReader::new(watch.child().stdout.take().unwrap());
        assert_eq!(
            pipe.lines().take(usize::from(condition != "0")).count(),
            usize::from(condition != "0")
        );
        assert_eq!(watch.wait().succeeds().stderr, "");
    }
}

#[test]
fn a_strange_task_name_stays_text() {
    let lab = root_lab!();
    let name = std::ffi::OsStr::from_bytes(b"name=a b\n\x1b[2J\"\xff");
    for eval in EVALUATIONS {
        let run = |format| {
            let words = format!(
                "hrtimer -F 200 {format} --eval {eval} -C {0} comm~\"a?b*\" -- ./phases cpu={0}",
                lab.cpu
            );
            perfwhen_in(lab.path(), &words)
                .arg(name)
                .arg("spin=150")
                .run()
                .succeeds()
        };
        assert_eq!(
            run("--json").json("hit")[0]["comm"],
            "a b\n\x1b[2J\"\u{fffd}"
        );
        let text = run("").stdout;
        assert!(
            text.contains("a b\\n\\u{1b}[2J\"\u{fffd} pid ") && !text.contains('\x1b'),
            "{text}"
        );
    }
}

#[test]
fn verbose_shows_the_program_and_idle_hits_get_a_hint() {
    let lab = root_lab!();
    let ran = lab
        .watch(
            "hrtimer -e sched:sched_switch -F 100 -v",
            "sched_switch==7",
            "sleep=50",
        )
        .run()
        .succeeds();
    assert!(
        ran.stderr.contains("the condition: sched_switch==7")
            && ran.stderr.contains("call PerfEventOutput")
    );
    // Only an idle CPU has pid 0.
    let ran = perfwhen("hrtimer -F 500 --max-hits 3 --duration 20 pid==0")
        .run()
        .succeeds();
    assert!(ran.stderr.contains("add `&& !idle`"), "{}", ran.stderr);
}

#[test]
fn help_gives_the_fields_and_a_command_to_fill_in() {
    testkit::require_root!();
    let ran = perfwhen("hrtimer -e sched:sched_switch,page-faults help")
        .run()
        .succeeds();
    assert!(
        ran.stdout.contains("prev_state")
            && ran
                .stdout
                .contains("-e 'sched:sched_switch/FILTER/,page-faults'")
    );
}

#[test]
fn help_refuses_the_flags_that_it_would_ignore() {
    for flags in ["--json", "--period 5ms", "--exec true", "--duration 1"] {
        let ran = perfwhen(&format!("hrtimer -e page-faults {flags} help")).run();
        let flag = flags.split(' ').next().unwrap();
        let refusal = format!("{flag} would do nothing beside `help`");
        assert!(ran.stderr.contains(&refusal), "{}", ran.stderr);
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn a_format_gives_the_aggregate_of_the_hits() {
    let lab = root_lab!();
    let script = "for to in '--format folded' '-o hits.html'; do \
                  $PERFWHEN hrtimer -F 500 -C $CPU $to --max-hits 20 'comm == \"worker\"' -- ./phases cpu=$CPU name=worker spin=9000; done";
    let ran = lab.shell("", script).run().succeeds();
    let weights = ran
        .stdout
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(weights.sum::<u64>(), 20);
    assert!(ran.stdout.contains("main;run;spin") && ran.stderr.contains("summary: 20 hits"));
    assert!(
        lab.wait_for("hits.html", "")
            .to_lowercase()
            .starts_with("<!doctype html")
    );
}

#[test]
fn capped_hits_are_not_called_lost() {
    let lab = root_lab!();
    let words = "hrtimer -F 500 --max-rate 20 --format table 1 -- ./phases spin=200";
    let ran = perfwhen_in(lab.path(), words).run().succeeds();
    let table = ran.stdout;
    assert!(
        table.contains("beyond the rate limit") && !table.contains(" lost"),
        "{table}"
    );
}
