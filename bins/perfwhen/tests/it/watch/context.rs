//! The variables that describe a tick, and the flags that stand for them.

use super::*;
use crate::common::{Run, json_lines};

/// The share of the worker's ticks, in percent, that are hits with `flags` and `condition`.
fn share(lab: &Lab, flags: &str, condition: &str, steps: &str) -> usize {
    let ran = lab
        .watch(&format!("hrtimer -F 500 -v {flags}"), condition, steps)
        .run()
        .succeeds();
    let mut ticks = all_ticks(&ran);
    ticks.retain(|tick| tick["comm"] == "worker");
    assert!(ticks.len() >= 5, "{flags} {condition}: {}", ran.stdout);
    100 * ticks.iter().filter(|tick| tick["type"] == "hit").count() / ticks.len()
}

#[test]
fn policy_and_priority_are_the_tasks_own() {
    let lab = root_lab!();
    let fifo = "fifo=7 name=worker spin=40";
    let batch = "nice=-15 batch name=worker spin=60";
    for (flags, condition, steps, expected) in [
        ("", "policy == 1 && prio == 92", fifo, 100),
        ("--eval user", "policy == 1 && prio == 92", fifo, 100),
        ("", "policy == 3 && prio == 105", batch, 100),
        ("--sched_policy 1 --prio 0-99", "", fifo, 100),
        ("--sched_policy 1", "", batch, 0),
        ("--prio 0-99,120", "1", batch, 0),
        ("--prio 90,105", "1", batch, 100),
        ("--exclude-guest --irqs_disabled=0", "1", fifo, 100),
        ("--exclude-host", "1", fifo, 0),
        ("--exclude_pid 1", "1", fifo, 100),
    ] {
        assert_eq!(
            share(&lab, flags, condition, steps),
            expected,
            "{flags} {condition}"
        );
    }
}

#[test]
fn the_name_and_the_mode_are_right_wherever_the_condition_runs() {
    let lab = root_lab!();
    for eval in EVALUATIONS.map(|eval| format!("--eval {eval}")) {
        let spin = "fifo=1 name=worker spin=60";
        assert_eq!(
            share(
                &lab,
                &eval,
                r#"comm == "worker" && comm ~ "w*k?r" && comm != "work""#,
                spin
            ),
            100
        );
        assert_eq!(share(&lab, &eval, r#"comm ~ "x*" || idle"#, spin), 0);
        assert!(share(&lab, &eval, "in_kernel", spin) <= 20);
        assert!(share(&lab, &eval, "in_kernel", "fifo=1 name=worker kernel=60") >= 80);
        assert!(share(&lab, &format!("{eval} --exclude-kernel"), "1", spin) >= 80);
    }
}

#[test]
fn the_run_queue_counts_the_tasks_that_wait() {
    let lab = root_lab!();
    let crowded = "rival rival rival sleep=20 fifo=1 name=worker spin=60";
    assert_eq!(
        share(&lab, "", "nr_running >= 4 && nr_running < 1000", crowded),
        100
    );
    assert_eq!(share(&lab, "--nr_running_min 4", "", crowded), 100);
    assert_eq!(share(&lab, "--nr_running_max 3", "", crowded), 0);
    assert_eq!(
        share(&lab, "--nr_running_min 1", "", "fifo=1 name=worker spin=30"),
        100
    );
}

#[test]
fn nothing_asks_a_real_time_task_to_leave() {
    let lab = root_lab!();
    assert!(
        share(
            &lab,
            "--tif_need_resched",
            "",
            "fifo=90 name=worker spin=60"
        ) <= 20
    );
    assert!(
        share(
            &lab,
            "--tif_need_resched=0",
            "",
            "fifo=90 name=worker spin=60"
        ) >= 80
    );
}

/// From Linux 6.12, a task that has overrun its share stays on the run queue while it sleeps.
#[test]
fn a_sleeping_task_does_not_count_as_runnable() {
    let lab = root_lab!();
    testkit::require_programs!("taskset");
    testkit::compile_c(
        lab.path(),
        "lone",
        include_str!("../../programs/lone.c"),
        &["-O1"],
    );
    let script = "$PERFWHEN record -q --sched -a -- $PERFWHEN hrtimer -C $CPU -F 100 -o hits.json \
                  'nr_running > 1 && policy == 1' -- taskset -c $CPU ./lone && $PERFWHEN script --json";
    let mut rows = json_lines(&lab.shell("", script).run().succeeds().stdout);
    let log = json_lines(&lab.wait_for("hits.json", "summary"));
    assert!(number(log.last().unwrap(), "ticks") > 100);
    rows.extend(log.into_iter().filter(|row| row["type"] == "hit"));
    rows.sort_by_key(|row| number(row, "time_ns"));

    // The CPU of each runnable task, by the scheduler's own events.
    let mut cpus = std::collections::BTreeMap::new();
    let mut lone_hits = 0;
    for row in &rows {
        let field = |name| number(&row["fields"], name);
        let cpu = number(row, "cpu");
        match row["event"].as_str() {
            None => {
                let runnable = cpus.iter().filter(|&(&tid, &on)| tid != 0 && on == cpu);
                lone_hits += usize::from(runnable.count() == 1);
            }
            Some("sched:sched_switch") => {
                cpus.insert(field("prev_pid"), cpu);
                if field("prev_state") & 0xff != 0 {
                    cpus.remove(&field("prev_pid"));
                }
                cpus.insert(field("next_pid"), cpu);
            }
            Some("sched:sched_migrate_task") => {
                cpus.entry(field("pid"))
                    .and_modify(|on| *on = field("dest_cpu"));
            }
            Some(name) if name.contains("sched_wak") => {
                _ = cpus.insert(field("pid"), field("target_cpu"))
            }
            Some(_) => {}
        }
    }
    assert!(lone_hits < 15, "{lone_hits}");
}
