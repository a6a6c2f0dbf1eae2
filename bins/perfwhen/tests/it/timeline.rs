//! `timeline`, on real recordings from perfwhen and perf.

use std::path::Path;

use serde_json::Value;
use tracefile::perf::{Blame, BlamedTask, Blob};

use crate::common::{Ran, Run, perfwhen_in, unprivileged};
use crate::recordings::{MadeUp, shell};

const MS: u64 = 1_000_000;

/// Under the name `napper`, runs for 5 ms and sleeps for 2, twenty times.
const NAPPER: &str = r#"
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>
static long used(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}
int main(int count, char **words) {
    prctl(PR_SET_NAME, "napper");
    for (int round = 0; round < 20; round++) {
        for (long end = used() + 5000000; used() < end;) {}
        usleep(2000);
    }
    puts("napped");
    return count - 1;
}"#;

fn with_napper() -> tempfile::TempDir {
    let folder = testkit::scratch();
    testkit::compile_c(folder.path(), "program", NAPPER, &[]);
    folder
}

fn number(object: &Value, field: &str) -> u64 {
    object[field]
        .as_u64()
        .unwrap_or_else(|| panic!("no {field} in {object}"))
}

#[track_caller]
pub fn assert_times_add_up(summary: &Ran) {
    let whole = &summary.json("summary")[0];
    for cpu in summary.json("cpu") {
        let times = ["busy_ns", "idle_ns", "unknown_ns"].map(|field| number(&cpu, field));
        assert_eq!(
            times.iter().sum::<u64>(),
            number(whole, "end_ns") - number(whole, "start_ns")
        );
    }
}

/// Where switches are missing, any task may have run.
fn unknown_ns(summary: &Ran) -> u64 {
    let cpus = summary.json("cpu");
    match summary.stderr.contains("switches are missing") {
        true => cpus.iter().map(|cpu| number(cpu, "unknown_ns")).sum(),
        false => 0,
    }
}

/// Other tests' nappers may be in a recording of whole CPUs; the one that it holds whole ran longest.
#[track_caller]
fn napper(summary: &Ran) -> Value {
    assert_times_add_up(summary);
    let mut tasks = summary.json("task").into_iter();
    let task = tasks
        .find(|task| task["comm"] == "napper")
        .expect("a napper ran");
    let run_ns = number(&task, "run_ns");
    assert!(
        run_ns + unknown_ns(summary) >= 80 * MS && (40 * MS..400 * MS).contains(&run_ns),
        "{task}"
    );
    assert!(number(&task, "switches") >= 20, "{task}");
    task
}

#[test]
fn a_command_is_recorded_and_summed_in_one_step() {
    testkit::require_root!();
    testkit::require_programs!("cc");
    let folder = with_napper();
    let _cpus = testkit::exclusive_cpus();
    let ran = perfwhen_in(folder.path(), "timeline --json --irq -- ./program fail").run();
    let summary = ran.exits(1, "napped");
    let task = napper(&summary);
    assert!(
        number(&task, "waits") >= 10 && number(&task, "max_wait_ns") > 0,
        "{task}"
    );
    let is_earlier_name = |it: &Value| it["tid"] == task["tid"] && it["comm"] == "program";
    assert!(summary.json("task").iter().any(is_earlier_name));
}

#[test]
fn without_privileges_a_commands_own_switches_are_shown() {
    testkit::require_perf!();
    testkit::require_programs!("cc");
    let folder = with_napper();
    let _cpus = testkit::exclusive_cpus();
    let ran = unprivileged(folder.path(), "timeline --json -- ./program").run();
    napper(&ran.succeeds());
}

#[test]
fn run_times_agree_with_perf_sched_timehist() {
    testkit::require_root!();
    testkit::require_programs!("cc", "perf");
    let folder = with_napper();
    let _cpus = testkit::exclusive_cpus();
    let line = "perf sched record -o perf.data -q --no-bpf-event -B -N -m 4M ./program; perf sched timehist -s";
    let theirs = shell(folder.path(), line).stdout;
    let summary = perfwhen_in(folder.path(), "timeline --json")
        .run()
        .succeeds();
    let tid = napper(&summary)["tid"].clone();
    let tasks = summary
        .json("task")
        .into_iter()
        .filter(|task| task["tid"] == tid);
    let ours_ms = tasks.map(|task| number(&task, "run_ns")).sum::<u64>() as f64 / MS as f64;
    let row = theirs
        .lines()
        .find_map(|line| line.split_once(&format!("[{tid}]")))
        .unwrap()
        .1;
    let theirs_ms: f64 = row.split_whitespace().nth(2).unwrap().parse().unwrap();
    // perf credits a stretch with missing switches to its last task, and drops a dead task's last run.
    let slack_ms = 1.0 + unknown_ns(&summary) as f64 / MS as f64;
    assert!(
        (ours_ms - theirs_ms).abs() < slack_ms,
        "{ours_ms} against {theirs_ms}"
    );
}

#[test]
fn perfs_context_switch_records_are_enough() {
    testkit::require_root!();
    testkit::require_programs!("cc", "perf");
    let folder = with_napper();
    let _cpus = testkit::exclusive_cpus();
    for (flags, has_cpus) in [("-a", true), ("--sample-cpu", true), ("", false)] {
        let line = format!(
            "perf record -o perf.data -q --no-bpf-event -B -N -e dummy --switch-events {flags} ./program"
        );
        shell(folder.path(), &line);
        let summary = perfwhen_in(folder.path(), "timeline --json")
            .run()
            .succeeds();
        napper(&summary);
        assert_eq!(!summary.json("cpu").is_empty(), has_cpus, "{flags}");
    }
}

/// Thread 10 on CPU 0 and thread 21 on CPU 1, from 1 s on, with a sample every 400 ns.
fn samples_alone(folder: &Path) {
    let mut recording = MadeUp::new(folder);
    recording.name(10, b"ten", 0).name(21, b"\x1b[2J", 0);
    for time_ns in (0..=4000).step_by(400) {
        recording.fault(1000 * MS + time_ns, time_ns + 1, 0);
    }
    recording.tick(21, 1000 * MS + 4000);
    recording.finish();
}

#[test]
fn without_switches_runs_are_inferred_and_filters_apply() {
    let folder = testkit::scratch();
    samples_alone(folder.path());
    let run = |flags: &str| perfwhen_in(folder.path(), &format!("timeline {flags}")).run();
    let summary = run("--json").exits(0, "record --sched");
    assert_times_add_up(&summary);
    let task = &summary.json("task")[0];
    assert_eq!(
        (&task["comm"], number(task, "run_ns")),
        (&"ten".into(), 4000)
    );
    let clipped = run("--json --time 1.000001000,1.000001500 -C 0").succeeds();
    assert_eq!(
        (
            number(&clipped.json("task")[0], "run_ns"),
            clipped.json("cpu").len()
        ),
        (500, 1)
    );
    assert!(run("--json -t 21").succeeds().json("task").is_empty());
    run("--summary --time 5,6").exits(0, "nothing to show");
    run("--summary -e page-fault").exits(2, "did you mean `page-faults`");
}

#[test]
fn the_format_follows_the_flag_or_the_extension() {
    let folder = testkit::scratch();
    samples_alone(folder.path());
    let run = |flags: &str| perfwhen_in(folder.path(), &format!("timeline {flags}")).run();
    for (flags, name, first) in [
        ("", "a.HTML", b'<'),
        ("", "a.pftrace", 0x0a),
        ("--format perfetto", "b", 0x0a),
        ("-s", "c", b'0'),
    ] {
        run(&format!("{flags} -o {name}")).succeeds();
        assert_eq!(
            std::fs::read(folder.path().join(name)).unwrap()[0],
            first,
            "{name}"
        );
    }
    run("--format svg").exits(2, "html and perfetto");
    run("--summary -o a.html").exits(2, "does not suit");
    run("-i perf.data -- true").exits(2, "one or the other");
    run("--irq").exits(2, "how to record");
    run("-i missing -o kept.html").exits(1, "cannot read missing");
    assert!(!folder.path().join("kept.html").exists());
}

#[test]
fn a_capture_needs_no_temporary_file() {
    testkit::require_perf!();
    let folder = testkit::scratch();
    let mut command = perfwhen_in(folder.path(), "timeline --json --duration 0.3 -- sleep 0.1");
    let summary = command.env("TMPDIR", "/dev/full").run().succeeds();
    assert!(
        summary
            .json("task")
            .iter()
            .any(|task| task["comm"] == "sleep")
    );
    let run = |flags| perfwhen_in(folder.path(), flags).run();
    run("timeline -o a.html -e no_such_event -- sleep 0.3").exits(2, "no event `no_such_event`");
    let failed = run("timeline --json -- ./missing");
    assert!(
        failed.stderr.contains("missing") && !failed.stderr.contains("cut off"),
        "{}",
        failed.stderr
    );
}

/// Spins for a second on CPU 0 with 5 ms of each 25, and prints the cgroup's statistics.
const UNDER_A_QUOTA: &str = r#"
    if [ -e /sys/fs/cgroup/cpu/cpu.cfs_quota_us ]; then
        group=/sys/fs/cgroup/cpu/perfwhen-quota-$$
        limit() { echo 25000 >$group/cpu.cfs_period_us && echo 5000 >$group/cpu.cfs_quota_us; }
    else
        group=/sys/fs/cgroup/perfwhen-quota-$$
        limit() { echo 5000 25000 >$group/cpu.max; }
    fi
    mkdir $group 2>/dev/null && trap 'rmdir $group' EXIT && limit || exit 0
    cp /bin/sh limited
    $PERFWHEN record -q --sched -a -- timeout 1 taskset -c 0 \
        ./limited -c "echo \$\$ >$group/cgroup.procs; while :; do :; done" || [ $? = 124 ]
    # The kernel adds a period's throttled time when the period ends.
    sleep 0.15
    cat $group/cpu.stat
"#;

#[test]
fn time_under_a_quota_is_throttled_and_no_wait() {
    testkit::require_root!();
    testkit::require_programs!("taskset", "timeout");
    let folder = testkit::scratch();
    let _cpus = testkit::exclusive_cpus();
    let statistics = shell(folder.path(), UNDER_A_QUOTA).stdout;
    let statistic = |name| {
        statistics
            .lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
    };
    let Some(kernels_ns) =
        statistic("throttled_time").or(statistic("throttled_usec").map(|us| us * 1000))
    else {
        return testkit::skip("the cgroup CPU controller");
    };
    let run = |flags| perfwhen_in(folder.path(), flags).run().succeeds();
    let summary = run("timeline --json -C 0 --comm limited");
    let task = &summary.json("task")[0];
    let cpu = &summary.json("cpu")[0];
    let throttled_ns = number(task, "throttled_ns");
    // Other programs may use the CPU meanwhile, and only their time can be waited for.
    let others_ns = number(cpu, "busy_ns") + number(cpu, "unknown_ns") - number(task, "run_ns");
    assert!(
        number(task, "wait_ns") < others_ns + 20 * MS,
        "{task} {cpu}"
    );
    // The last period is cut short, and each switch that the kernel did not log can hide another.
    let gaps = summary.stderr.split_once("switches are missing in ");
    let gaps: u64 = gaps.map_or(0, |(_, rest)| {
        rest.split(' ').next().unwrap().parse().unwrap()
    });
    let missed_ns = 25 * MS * (1 + gaps) + 50 * MS;
    assert!(
        throttled_ns < kernels_ns + 50 * MS && throttled_ns + others_ns + missed_ns > kernels_ns,
        "{task} {cpu} {gaps} gaps {statistics}"
    );
    assert_eq!(
        run("timeline --summary --comm limited")
            .stdout
            .contains("throttled ms"),
        throttled_ns > 0
    );
}

#[test]
fn a_snapshots_victim_and_culprit_reach_the_export() {
    let folder = testkit::scratch();
    let task = |tid, comm: &str| BlamedTask {
        held_up: None,
        tid,
        comm: comm.into(),
        evidence: String::new(),
    };
    let blame = Blame {
        start_ns: 1000 * MS,
        end_ns: 1001 * MS,
        cause: "lock".into(),
        victims: vec![task(10, "shop")],
        culprits: vec![task(21, "compactor")],
    };
    let mut recording = MadeUp::new(folder.path());
    recording.tick(10, 1000 * MS).tick(21, 1002 * MS);
    recording
        .writer
        .write_blob(Blob::BLAME, 1, &blame.to_bytes())
        .unwrap();
    recording.finish();
    perfwhen_in(folder.path(), "timeline -o a.pftrace")
        .run()
        .succeeds();
    let trace = std::fs::read(folder.path().join("a.pftrace")).unwrap();
    let trace = String::from_utf8_lossy(&trace);
    for text in ["shop-10 victim", "compactor-21 culprit", "lock"] {
        assert!(trace.contains(text), "{text}");
    }
}
