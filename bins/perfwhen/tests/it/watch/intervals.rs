//! Which ticks are hits. Above all, nothing that goes wrong may turn into a false one.

use super::*;
use crate::common::{Run, Signal, json_lines};

#[test]
fn a_task_that_spins_and_sleeps_gives_hits_in_the_spin_alone() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let words = format!("hrtimer -e sched:sched_switch --period 10ms -g --eval {eval}");
        let steps = "fifo=1 name=worker repeat=3 spin=100 sleep=3 sleep=3 sleep=80";
        let ran = lab
            .watch(&words, "sched_switch==0 && !idle", steps)
            .run()
            .succeeds();
        let mut hits = ran.json("hit");
        hits.retain(|hit| hit["comm"] == "worker");
        assert_most(&hits, 12, |hit| {
            count_in(std::slice::from_ref(hit), "spin") == 1
        });
        for hit in &hits {
            let end = number(hit, "time_ns");
            let start = number(hit, "time_ns") - number(hit, "period_ns");
            assert!(
                spins(&ran)
                    .iter()
                    .any(|spin| spin.0 - MS < start && end < spin.1 + MS),
                "{hit}"
            );
            assert_eq!(hit["counts"]["sched_switch"], 0);
        }
        assert_eq!(summary(&ran)["evaluated"], eval);
    }
}

#[test]
fn the_intervals_add_up_to_the_exact_counts_of_each_event() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let events = "-e syscalls:sys_enter_getppid/comm==\"first\"/alias=first/ -e syscalls:sys_enter_getppid/comm==\"second\"/,cs";
        let steps =
            "fifo=1 spin=30 name=first calls=700 spin=15 name=second calls=90 sleep=1 spin=45";
        let ran = lab
            .watch(
                &format!("hrtimer {events} --period 10ms -v --eval {eval}"),
                "first > 0",
                steps,
            )
            .run()
            .succeeds();
        let ticks = all_ticks(&ran);
        let sum = |variable: &str| {
            ticks
                .iter()
                .map(|tick| number(&tick["counts"], variable))
                .sum::<u64>()
        };
        assert_eq!(
            (sum("first"), sum("sys_enter_getppid")),
            (700, 90),
            "{eval}"
        );
        assert!(sum("cs") >= 2, "members must count, in the kernel too");
        assert_eq!(number(&summary(&ran), "ticks"), ticks.len() as u64);
        assert_eq!(
            number(&summary(&ran), "observed_ns"),
            ticks
                .iter()
                .map(|tick| number(tick, "period_ns"))
                .sum::<u64>()
        );
    }
}

#[test]
fn any_result_but_zero_is_a_hit_and_a_division_by_zero_is_counted() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        for (condition, hits, errors) in [
            ("2", 5, 0),
            ("1 << 32", 5, 0),
            ("-1", 5, 0),
            ("1 / (cpu - cpu)", 0, 5),
            ("period > 5s", 0, 0),
        ] {
            let ran = lab
                .watch(
                    &format!("hrtimer --period 1.5ms -N 5 --eval {eval}"),
                    condition,
                    "spin=9000",
                )
                .run()
                .succeeds();
            let summary = summary(&ran);
            assert_eq!(
                ["ticks", "hits", "errors"].map(|field| number(&summary, field)),
                [5, hits, errors],
                "{condition}"
            );
            assert_eq!(ran.json("hit").len() as u64, hits);
            assert!(number(&summary, "observed_ns") >= 7 * MS);
        }
    }
}

#[test]
fn a_paused_reader_loses_records_and_reports_no_stall() {
    let lab = root_lab!();
    let _busy = lab.phases("spin=9000").start();
    for eval in EVALUATIONS {
        let words = format!(
            "irq-off --period 1ms --than 400ms -v -m 1 --json -o {eval} --eval {eval} -C {}",
            lab.cpu
        );
        let mut watch = perfwhen_in(lab.path(), &words).start();
        lab.wait_for(eval, "\"tick\"");
        watch.signal(Signal::STOP);
        std::thread::sleep(std::time::Duration::from_millis(600));
        let before = lab.wait_for(eval, "").len();
        watch.signal(Signal::CONT);
        wait_until("ticks after the pause", || {
            lab.wait_for(eval, "").len() > before + 20_000
        });
        watch.signal(Signal::INT);
        watch.wait().succeeds();
        let summary = json_lines(&lab.wait_for(eval, "summary")).pop().unwrap();
        assert_eq!(summary["hits"], 0, "{summary}");
        assert!(number(&summary, "lost") > 100, "{summary}");
    }
}

#[test]
fn a_filter_never_merges_intervals() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let words = format!("hrtimer --period 2ms --exclude-user -v --eval {eval}");
        let ran = lab
            .watch(&words, "1", "fifo=1 repeat=4 spin=50 kernel=20")
            .run()
            .succeeds();
        assert_most(&ran.json("hit"), 20, |hit| {
            number(hit, "period_ns") < 4 * MS
        });
        assert!(
            ran.json("hit")
                .iter()
                .all(|hit| number(hit, "period_ns") < 45 * MS)
        );
        assert!(
            ran.json("tick").len() >= 50,
            "the ticks in user space are judged too"
        );
    }
}

#[test]
fn ticks_that_the_kernel_skips_are_not_stalls() {
    let lab = root_lab!();
    let ran = lab
        .watch(
            "hrtimer --period 2ms -v -e cpu-clock --eval kernel",
            "period > 3ms",
            "fifo=1 lookups=600",
        )
        .run()
        .succeeds();
    let mut long = all_ticks(&ran);
    long.retain(|tick| number(tick, "period_ns") > 3 * MS);
    assert_most(&long, 10, |tick| {
        tick["type"] == "tick" && number(tick, "periods") >= 2
    });
    // The count that the condition saw is the mean of the periods.
    assert_most(&long, 10, |tick| {
        number(&tick["counts"], "cpu_clock").abs_diff(2 * MS) < MS / 2
    });
    let skipped: u64 = all_ticks(&ran)
        .iter()
        .map(|tick| number(tick, "periods") - 1)
        .sum();
    assert_eq!(number(&summary(&ran), "skipped"), skipped);
}

#[test]
fn a_throttled_timer_gives_unobserved_time_and_no_hit() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        // A clock that is a member goes on, on older kernels, while the timer is stopped.
        let words = format!("hrtimer --period 100us -e task-clock --eval {eval}");
        let ran = lab
            .watch(&words, "task_clock > period + 20ms", "sleep=700")
            .run()
            .succeeds();
        let summary = summary(&ran);
        assert_eq!(summary["hits"], 0, "{summary}");
        assert!(number(&summary, "throttled_ns") <= number(&summary, "unobserved_ns"));
        assert!(number(&summary, "observed_ns") + number(&summary, "unobserved_ns") >= 700 * MS);
    }
}

#[test]
fn without_an_event_or_a_condition_only_the_timer_runs() {
    let lab = root_lab!();
    let ran = lab.watch("hrtimer -F 200", "", "spin=100").run().succeeds();
    assert_eq!(ran.stdout.lines().count(), 1);
    assert!(number(&summary(&ran), "ticks") >= 5);
}

#[test]
fn where_bpf_is_refused_auto_says_so_once_and_judges_in_user_space() {
    let lab = root_lab!();
    testkit::require_programs!("setpriv");
    let without_bpf = |words| {
        lab.shell(
            "setpriv --bounding-set -bpf,-sys_admin",
            &format!("$PERFWHEN hrtimer -F 200 --json {words}"),
        )
        .run()
    };
    let ran = without_bpf("--max-hits 3 1").succeeds();
    assert_eq!(
        (ran.json("hit").len(), &summary(&ran)["evaluated"]),
        (3, &"user".into())
    );
    let reasons: Vec<_> = ran
        .stderr
        .lines()
        .filter(|line| line.contains("judging in user space"))
        .collect();
    assert!(
        reasons.len() == 1 && reasons[0].contains("CAP_BPF"),
        "{}",
        ran.stderr
    );
    without_bpf("--eval kernel 1").exits(1, "CAP_BPF");
    without_bpf("'prio == 120'").exits(2, "`prio` cannot be measured here");
}

#[test]
fn in_a_pid_namespace_pids_are_those_that_the_user_sees() {
    let lab = root_lab!();
    testkit::require_programs!("unshare");
    for eval in EVALUATIONS {
        // The worker is its own 1, in a namespace nested in ours. Our /proc gives its other number,
        // which depends on how many threads perfwhen has started by then.
        let worker = "read pid rest < /proc/self/stat; echo $pid > pid; \
                      exec ./phases cpu=$CPU fifo=1 name=worker spin=150";
        let script = format!(
            "exec $PERFWHEN hrtimer -F 200 -C $CPU -g --json --eval {eval} \
             'pid > 2 && tid == pid && comm == \"worker\"' -- unshare -pf sh -c '{worker}'"
        );
        let ran = lab
            .shell("unshare -pf --mount-proc", &script)
            .run()
            .succeeds();
        let pid: u32 = lab.wait_for("pid", "\n").trim().parse().unwrap();
        assert_most(&ran.json("hit"), 10, |hit| {
            hit["pid"] == pid && count_in(std::slice::from_ref(hit), "spin") == 1
        });
    }
}
