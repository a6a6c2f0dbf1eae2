//! Mistakes end at once, with their cause.

use crate::common::{Run, perfwhen};

fn refuses(cases: &[(&str, &str)]) {
    for (words, cause) in cases {
        perfwhen(words).run().exits(2, cause);
    }
}

#[test]
fn a_bad_command_line_exits_2_with_the_cause() {
    refuses(&[
        (
            "hrtimer -F 10 -e page-fualts 1",
            "did you mean `page-faults`",
        ),
        ("hrtimer -F 10 -e page-faults page_fault>1", "page_faults"),
        ("hrtimer -F 10 1 and 0", "^^^"),
        ("hrtimer -F 10 period>0.5", "^"),
        ("hrtimer -F 10 -C 99999 1", "does not exist"),
        (
            "hrtimer -F 10 -e page-faults:u,page-faults:k 1",
            "share the variable `page_faults`",
        ),
        ("hrtimer -F 10 -e page-faults", "need a condition"),
        ("hrtimer 1", "--period"),
        ("hrtimer -F 10 --period 5ms 1", "not both"),
        ("hrtimer -F 0 1", "above zero"),
        ("hrtimer --period 50 1", "nanoseconds"),
        ("hrtimer --period 50us 1", "--force"),
        ("hrtimer --period 9us --force 1", "floor"),
        ("hrtimer --period 999999s 1", "one day"),
        (
            "hrtimer -F 10 --eval kernel 1 -- true",
            "cannot read the counters of tasks",
        ),
        (
            "hrtimer -F 10 prio<100 -- true",
            "`prio` cannot be measured here",
        ),
        ("hrtimer -F 10 --irqs_disabled 1", "irq-off"),
        ("hrtimer -F 10 --irqs_disabled=1 1", "irq-off"),
        ("hrtimer -F 10 --prio 5-200 1", "0 to 139"),
        ("hrtimer -F 10 --exclude-user --exclude-kernel 1", "no tick"),
        ("hrtimer -F 10 --for 0 1", "above zero"),
        ("hrtimer -F 10 --watermark 101 1", "0 to 100"),
        ("hrtimer -F 10 --before 1s 1", "--snapshot"),
        ("hrtimer -i ticks -F 10 1", "does not go with -i"),
        ("irq-off --than 10ms", "above the period"),
        ("irq-off --period 20ms --than 5ms", "above the period"),
        ("irq-off -e cs", "-e"),
        ("irq-off -p 1", "-p"),
        (
            &format!("hrtimer -F 10 {}1{}", "(".repeat(100), ")".repeat(100)),
            "64",
        ),
        (&format!("hrtimer -F 10 1{}", "+1".repeat(50_000)), "4096"),
    ]);
}

#[test]
fn a_bad_tracepoint_exits_2_with_the_cause() {
    testkit::require_root!();
    refuses(&[
        ("hrtimer -F 10 -e sched:sched_swich 1", "sched:sched_switch"),
        (
            "hrtimer -F 10 -e sched:sched_switch/prev_stat==1/ 1",
            "prev_state",
        ),
        (
            "hrtimer -F 10 -e sched:sched_switch//alias=period/ 1",
            "`period` is a built-in",
        ),
        (
            "hrtimer -F 10 -e sched:sched_switch -e sched:sched_switch 1",
            "share the variable",
        ),
    ]);
}

#[test]
fn a_place_that_cannot_be_written_fails_before_the_command_runs() {
    testkit::require_root!();
    let folder = testkit::scratch();
    for flag in ["-o", "--snapshot", "--record", "--metrics"] {
        let words = format!(
            "hrtimer -F 10 -a {flag} /proc/nowhere/x 1 -- touch {}/ran",
            folder.path().display()
        );
        perfwhen(&words).run().exits(1, "/proc/nowhere");
    }
    assert!(!folder.path().join("ran").exists());
}
