//! `--fail-on-hit`, `--exec` and SIGHUP.

use super::*;
use crate::common::{Run, Signal, json_lines};

#[test]
fn fail_on_hit_exits_3_only_after_a_hit() {
    let lab = root_lab!();
    lab.watch("hrtimer -F 200 --fail-on-hit", "1", "spin=50")
        .run()
        .exits(3, "");
    lab.watch("hrtimer -F 200 --fail-on-hit", "0", "spin=50")
        .run()
        .succeeds();
}

#[test]
fn a_hook_gets_the_facts_in_its_environment_and_never_in_its_text() {
    let lab = root_lab!();
    let hook = r#"echo noise; printf '%s\n' "$PERFWHEN_JSON" >> json; echo "$PERFWHEN_COMM $PERFWHEN_CPU $PERFWHEN_HITS" >> facts"#;
    let mut command = perfwhen_in(
        lab.path(),
        &format!("hrtimer -F 200 --json -C {} comm~\"$*\" --exec", lab.cpu),
    );
    let steps = format!(
        "-- ./phases cpu={} fifo=90 repeat=2 name=$(>pwned) spin=40 name=rest spin=20 sleep=100",
        lab.cpu
    );
    let ran = command.arg(hook).args(steps.split(' ')).run().succeeds();
    let incidents = ran.json("incident");
    assert_eq!(
        (incidents.len(), &json_lines(&lab.wait_for("json", ""))),
        (2, &incidents)
    );
    assert!(
        lab.wait_for("facts", "")
            .starts_with(&format!("$(>pwned) {} {}\n", lab.cpu, incidents[0]["hits"]))
    );
    assert!(!lab.file("pwned").exists() && ran.stderr.contains("noise"));
}

#[test]
fn hooks_that_hang_are_limited_and_the_watch_goes_on() {
    let lab = root_lab!();
    let mut command = perfwhen_in(
        lab.path(),
        &format!(
            "hrtimer -F 500 --json -C {} comm==\"worker\" --exec",
            lab.cpu
        ),
    );
    let steps = format!(
        "-- ./phases cpu={} fifo=90 repeat=12 name=worker spin=15 name=rest spin=15 sleep=10",
        lab.cpu
    );
    let ran = command
        .arg("sleep 3600")
        .args(steps.split(' '))
        .run()
        .exits(0, "--exec is skipped")
        .exits(0, "was killed");
    assert!(ran.json("incident").len() >= 10);
}

#[test]
fn sighup_reopens_a_file_and_otherwise_ends_the_run() {
    let lab = root_lab!();
    let mut watch = perfwhen_in(lab.path(), "hrtimer -F 100 --json -o log 1").start();
    lab.wait_for("log", "\"hit\"");
    std::fs::rename(lab.file("log"), lab.file("log.1")).unwrap();
    watch.signal(Signal::HUP);
    lab.wait_for("log", "\"hit\"");
    watch.signal(Signal::TERM);
    watch.wait().succeeds();
    let lines = json_lines(&(lab.wait_for("log.1", "") + &lab.wait_for("log", "summary")));
    assert_eq!(
        lines.iter().filter(|line| line["type"] == "hit").count() as u64,
        number(lines.last().unwrap(), "hits")
    );

    // The tests may run under `nohup` themselves, so each case says what SIGHUP does.
    for (wrapper, seconds, goes_on) in [("env --default-signal=HUP", 30, false), ("nohup", 1, true)]
    {
        let command = format!("kill -HUP $PPID; sleep {seconds} >&- 2>&-; touch slept-{seconds}");
        let script = format!("$PERFWHEN hrtimer -a -F 100 --json -- sh -c '{command}'");
        let ran = lab.shell(wrapper, &script).run().succeeds();
        assert_eq!(summary(&ran)["hits"], 0);
        assert_eq!(lab.file(&format!("slept-{seconds}")).exists(), goes_on);
    }
}

#[test]
fn a_hook_gets_the_innermost_frames_of_a_stack_that_is_too_deep() {
    let lab = root_lab!();
    let script = r#"$PERFWHEN hrtimer -F 100 --call-graph dwarf --json 'comm=="worker"' \
        --exec 'printf "%s\n" "$PERFWHEN_JSON" >> json' -- ./phases name=worker deep=100"#;
    let ran = lab.shell("", script).run().succeeds();
    let whole = &ran.json("incident")[0];
    let given = json_lines(&lab.wait_for("json", "\n"));
    let cut = given.iter().find(|it| it["start_ns"] == whole["start_ns"]);
    let cut = cut.unwrap();
    let frames = |incident: &Value| incident["stack"].as_array().unwrap().clone();
    assert!(frames(whole).len() > 1000 && frames(cut).len() > 300);
    assert!(frames(whole).starts_with(&frames(cut)));
    assert!(cut["truncated"] == true && cut["tasks"] == whole["tasks"]);
}
