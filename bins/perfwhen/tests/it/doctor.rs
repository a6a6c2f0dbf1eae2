use crate::common::{Run, Value, perfwhen, unprivileged};

fn check<'a>(checks: &'a [Value], name: &str) -> &'a Value {
    checks
        .iter()
        .find(|check| check["name"] == name)
        .expect(name)
}

#[test]
fn root_can_do_the_main_job() {
    testkit::require_root!();
    let checks = perfwhen("doctor --json").run().succeeds().json("check");
    for name in [
        "own tasks",
        "kernel mode",
        "whole CPUs",
        "tracepoints",
        "BPF",
    ] {
        assert_eq!(
            check(&checks, name)["works"],
            true,
            "{}",
            check(&checks, name)
        );
    }
}

#[test]
fn every_failure_comes_with_its_fix() {
    testkit::require!(testkit::paranoid() == 2, "kernel.perf_event_paranoid = 2");
    let folder = testkit::scratch();
    let checks = unprivileged(folder.path(), "doctor --json")
        .run()
        .succeeds()
        .json("check");
    assert_eq!(check(&checks, "own tasks")["works"], true);
    for (name, fix) in [
        ("kernel mode", "sysctl kernel.perf_event_paranoid=1"),
        ("whole CPUs", "sysctl kernel.perf_event_paranoid=0"),
        ("BPF", "CAP_BPF"),
    ] {
        assert!(
            check(&checks, name)["fix"].as_str().unwrap().contains(fix),
            "{name}"
        );
    }
    for check in &checks {
        assert_eq!(check["works"] == true, check["fix"].is_null(), "{check}");
    }
}
