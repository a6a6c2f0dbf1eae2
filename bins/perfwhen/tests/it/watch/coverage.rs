//! What a watch observes on an idle CPU and beside other tools, and the alert on the rest.

use super::*;
use crate::common::{Run, Signal, hide_tracepoint, json_lines};

#[test]
fn the_blind_alert_spares_a_host_whose_idle_cpus_are_throttled() {
    testkit::require_programs!("promtool");
    // For each minute: the seconds observed, unobserved and throttled, and the ticks.
    let hosts = [
        ("idle", [50, 10, 10, 50_000], false),
        ("losing", [50, 10, 0, 50_000], true),
        ("mostly-throttled", [20, 40, 40, 20_000], true),
        ("stopped", [0, 0, 0, 0], true),
    ];
    let metrics = "observed_seconds unobserved_seconds throttled_seconds ticks";
    let tests = hosts.map(|(host, steps, fires)| {
        let series = metrics.split(' ').zip(steps).map(|(name, step)| {
            serde_json::json!({
                "series": format!("perfwhen_{name}_total{{instance='{host}'}}"),
                "values": format!("0+{step}x40"),
            })
        });
        serde_json::json!({
            "interval": "1m",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [{
                "expr": "count(ALERTS{alertname='PerfwhenBlind', alertstate='firing'}) or vector(0)",
                "eval_time": "30m",
                "exp_samples": [{"labels": "{}", "value": u8::from(fires)}],
            }],
        })
    });
    let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/deploy/perfwhen.rules.yml");
    let folder = testkit::scratch();
    let file = folder.path().join("tests.yml");
    let text = serde_json::json!({"rule_files": [rules], "tests": tests}).to_string();
    std::fs::write(&file, text).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules"]).arg(file).run().succeeds();
}

#[test]
fn an_idle_cpu_is_observed_although_the_kernel_throttles_its_timer() {
    let lab = root_lab!();
    for eval in EVALUATIONS {
        let words = format!("hrtimer --period 1ms --eval {eval}");
        let summary = summary(&lab.watch(&words, "0", "sleep=2000").run().succeeds());
        let unobserved_ns = number(&summary, "unobserved_ns");
        assert!(
            unobserved_ns < number(&summary, "observed_ns") / 10,
            "{summary}"
        );
    }
}

/// `phases calls=N` passes it N times. No test outside this file counts it.
const CALL: &str = "syscalls:sys_exit_getppid";

/// Steps for `phases` that run `steps` as `worker`, with the CPU to itself for the ticks around them.
fn undisturbed(steps: &str) -> String {
    format!("fifo=90 spin=25 name=worker spin=15 {steps} spin=25")
}

/// Asserts that a run with `-v` counted `wanted` in the worker's ticks. Means are rounded up.
#[track_caller]
fn assert_counted(ran: &Ran, variable: &str, wanted: u64) {
    let count = |tick: &Value| number(&tick["counts"], variable) * number(tick, "periods");
    let ticks = all_ticks(ran);
    let total: u64 = ticks
        .iter()
        .filter(|it| it["comm"] == "worker")
        .map(count)
        .sum();
    assert!(
        (wanted..wanted + 10).contains(&total),
        "{variable}: {total}"
    );
}

#[test]
fn another_tools_program_hides_no_unfiltered_tracepoint() {
    let lab = root_lab!();
    let _hidden = hide_tracepoint(CALL);
    let words = "hrtimer -F 100 -v -e syscalls:sys_*_get*id,task:task_rename";
    let steps = &undisturbed("calls=700 name=worker name=worker");
    let ran = lab.watch(words, "0", steps).run().succeeds();
    assert!(
        !ran.stderr.contains("may count too little"),
        "{}",
        ran.stderr
    );
    assert_counted(&ran, "sys_enter_getppid", 700);
    assert_counted(&ran, "sys_exit_getppid", 700);
    assert_counted(&ran, "sys_enter_getsid", 0);
    assert_counted(&ran, "task_rename", 3);
}

#[test]
fn a_raw_tracepoint_counts_only_a_cgroups_own_hits() {
    let lab = root_lab!();
    testkit::require_programs!("findmnt");
    let _hidden = hide_tracepoint(CALL);
    let _outsider = lab.phases("repeat=1000000000 calls=1000").start();
    let script = format!(
        r#"group=$(findmnt -nt cgroup2 -o TARGET | head -1)/perfwhen-raw-$$ && mkdir $group &&
        $PERFWHEN hrtimer --cgroup $group -C $CPU -F 200 -v --json -e {CALL} 0 -- sh -c \
            "echo \$\$ >$group/cgroup.procs && exec ./phases cpu=$CPU name=worker spin=200 calls=700 spin=200"
        rmdir $group"#
    );
    assert_counted(
        &lab.shell("", &script).run().succeeds(),
        "sys_exit_getppid",
        700,
    );
}

#[test]
fn the_time_in_which_an_event_may_be_hidden_is_unobserved() {
    let lab = root_lab!();
    let _caller = lab
        .phases("name=worker repeat=1000000000 calls=1000")
        .start();
    let filtered = format!("{CALL}/ret>=0/");
    for (eval, event) in [("kernel", &*filtered), ("user", CALL)] {
        let words = format!("hrtimer -F 100 -v -o {eval} --eval {eval} -e cs,{event}");
        let condition = "comm == 'worker' && cs == 0 && sys_exit_getppid == 0";
        let mut watch = lab.watch(&words, condition, "sleep=60000").start();
        lab.wait_for(eval, "worker");
        let hidden = hide_tracepoint(CALL);
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(hidden);
        let before = lab.wait_for(eval, "").len();
        wait_until("more ticks", || {
            lab.wait_for(eval, "").len() > before + 5000
        });
        watch.signal(Signal::INT);
        assert_eq!(
            watch.wait().stderr.matches("may count too little").count(),
            1,
            "{eval}"
        );

        // The tick that follows a late one can be too short for a single call.
        let summary = json_lines(&lab.wait_for(eval, "summary")).pop().unwrap();
        assert!(number(&summary, "hits") <= 2, "{summary}");
        assert!(number(&summary, "unobserved_ns") >= 300 * MS, "{summary}");
    }
}

#[test]
fn a_program_that_comes_and_goes_between_two_ticks_voids_their_interval() {
    let lab = root_lab!();
    let words = format!("hrtimer --period 500ms -N 2 -v -o log -e {CALL}/ret>=0/");
    let watch = lab.watch(&words, "0", "sleep=60000").start();
    lab.wait_for("log", "tick");
    let hidden = hide_tracepoint(CALL);
    lab.phases("calls=1").run().succeeds();
    drop(hidden);
    watch.wait();
    let lines = json_lines(&lab.wait_for("log", "summary"));
    let apart_ns = number(&lines[1], "time_ns") - number(&lines[0], "time_ns");
    assert!(apart_ns > 750 * MS, "{lines:?}");
}

#[test]
fn a_watch_starts_beside_bpftrace_and_counts() {
    let lab = root_lab!();
    testkit::require_programs!("bpftrace");
    let script = format!(r#"tracepoint:{CALL} {{ printf("seen\n"); }}"#);
    let mut bpftrace = Command::new("bpftrace");
    bpftrace.args(["-B", "line", "-o", "seen", "-e", &script]);
    let _bpftrace = bpftrace.current_dir(lab.path()).start();
    wait_until("bpftrace", || {
        lab.phases("calls=1").run();
        lab.wait_for("seen", "").contains("seen")
    });
    let words = format!("hrtimer -F 100 -v -e {CALL}");
    let ran = lab.watch(&words, "0", &undisturbed("calls=70")).run();
    assert_counted(&ran.succeeds(), "sys_exit_getppid", 70);
}

#[test]
fn on_an_old_kernel_a_watch_raises_its_own_limit_on_locked_memory() {
    let lab = root_lab!();
    testkit::require_programs!("setarch", "prlimit");
    let script = r#"$PERFWHEN hrtimer -C $CPU -F 100 -q -o log 0 -- \
        sh -c 'grep -h "locked memory" /proc/$PPID/limits /proc/$$/limits'"#;
    let soft_limits = |wrapper: &str| {
        let wrapper = format!("prlimit --memlock=65536: {wrapper}");
        let ran = lab.shell(&wrapper, script).run().succeeds();
        let lines = ran.stdout.lines();
        Vec::from_iter(lines.map(|line| line.split_whitespace().nth(3) == Some("65536")))
    };
    assert_eq!(soft_limits(""), [true, true]);
    assert_eq!(soft_limits("setarch --uname-2.6"), [false, true]);
}
