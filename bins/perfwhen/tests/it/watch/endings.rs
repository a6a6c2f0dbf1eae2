//! However a watch ends, its ticks, metrics, snapshots, hooks and status are kept.

use super::*;
use crate::common::{Run, Signal};

const KEEP: &str = "--record ticks --metrics m.prom --snapshot saved --fail-on-hit";

fn metric(lab: &Lab, name: &str) -> u64 {
    let text = std::fs::read_to_string(lab.file("m.prom")).unwrap_or_default();
    let start = format!("perfwhen_{name}{{");
    let line = text.lines().find(|line| line.starts_with(&start));
    line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[test]
fn an_output_that_fails_loses_nothing_else() {
    for (output, status) in [("| head -1 >/dev/null", "3"), ("-o /dev/full", "1")] {
        let lab = root_lab!();
        let (flag, pipe) = match output.starts_with('|') {
            true => ("", output),
            false => (output, ""),
        };
        let hook = r#"test -s "$PERFWHEN_SNAPSHOT" && touch hooked"#;
        let script = format!(
            "($PERFWHEN hrtimer -C $CPU -F 50 {KEEP} --exec '{hook}' {flag} 1; echo $? >status) {pipe}"
        );
        lab.shell("", &script).run().succeeds();
        assert_eq!(lab.wait_for("status", "\n").trim(), status, "{output}");
        assert!(lab.file("hooked").exists(), "{output}");
        let replayed = perfwhen_in(lab.path(), "hrtimer -i ticks --json 1").run();
        assert!(!replayed.stderr.contains("cut off"), "{output}");
        let hits = number(&summary(&replayed), "hits");
        assert!(hits > 0 && hits == metric(&lab, "hits_total"), "{output}");
    }
}

#[test]
fn a_replay_into_a_closed_pipe_keeps_its_status_and_a_slow_reader_gets_all() {
    let lab = root_lab!();
    let words = "hrtimer -F 2000 -g --record ticks --exit-N 2000";
    lab.watch(words, "0", "spin=30000").run().succeeds();
    let replay = "$PERFWHEN hrtimer -i ticks --json --fail-on-hit";
    for form in ["", "--format tree"] {
        let script = format!("(sleep 0.1; {replay} {form} 1; echo $? >&2) | true");
        let ran = lab.shell("", &script).run();
        assert_eq!(ran.stderr.lines().last(), Some("3"), "{}", ran.stderr);
    }
    let ran = lab
        .shell("", &format!("{replay} 1 | (sleep 1.5; cat)"))
        .run();
    assert_eq!(ran.json("hit").len(), 2000);
}

#[test]
fn a_stalled_reader_costs_only_results_and_those_are_counted() {
    let lab = root_lab!();
    let _busy = lab.phases("kernel=60000").start();
    let words = format!(
        "hrtimer -C {} -F 5000 -g --json --metrics m.prom --max-hits 12000 1",
        lab.cpu
    );
    let watch = perfwhen_in(lab.path(), &words).start();
    wait_until("the last hit", || metric(&lab, "hits_total") == 12_000);
    let ran = watch.wait().exits(0, "were not printed");
    let summary = summary(&ran);
    let unprinted = number(&summary, "unprinted");
    assert!(unprinted > 0 && unprinted == metric(&lab, "unprinted_total"));
    let missing = number(&summary, "capped") + number(&summary, "lost");
    let results = 12_000 - missing + number(&summary, "incidents");
    let printed = (ran.json("hit").len() + ran.json("incident").len()) as u64;
    assert!(
        printed < results && printed + unprinted >= results,
        "{summary}"
    );
}

#[test]
fn sigterm_ends_a_watch_in_good_order_despite_a_hook_and_a_stalled_reader() {
    let lab = root_lab!();
    let words = format!("hrtimer -C {} -F 500 -g --json {KEEP} 1 --exec", lab.cpu);
    let mut command = perfwhen_in(lab.path(), &words);
    command.arg("echo $$ >hook; exec sleep 3600");
    let mut watch = command.start();
    wait_until("hits", || metric(&lab, "hits_total") > 500);
    watch.signal(Signal::TERM);
    // One that overran its two seconds would have been cut short, with status 143.
    assert_eq!(watch.child().wait().unwrap().code(), Some(3));
    assert!(metric(&lab, "unprinted_total") > 0);
    let hook = format!("/proc/{}/cmdline", lab.wait_for("hook", "\n").trim());
    wait_until("the hook is gone", || {
        std::fs::read(&hook).unwrap_or_default().is_empty()
    });
}
