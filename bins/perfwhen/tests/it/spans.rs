//! `why` for spans that the user names, and its condition.

use std::process::Command;

use serde_json::json;
use testkit::{TempDir, require_programs};

use crate::common::*;
use crate::probes::{built, has_probes, require_uprobes};

/// Only the planted call meets these, however busy the machine is.
const WAITS: &str = "blocked>50ms";
const WORKS: &str = "running>100ms";

struct Found {
    stalls: Vec<Value>,
    open: Vec<Value>,
    summary: Value,
}

impl From<Ran> for Found {
    fn from(ran: Ran) -> Self {
        let ran = ran.succeeds();
        Self {
            stalls: ran.json("stall"),
            open: ran.json("stall_open"),
            summary: ran.json("summary").remove(0),
        }
    }
}

impl Found {
    /// The one stall, among this many spans that have all ended.
    #[track_caller]
    fn one_in(&self, spans: u64) -> &Value {
        let counts = [&self.summary["spans"], &self.summary["unfinished"]];
        assert_eq!(counts, [spans, 0], "{}", self.summary);
        assert_eq!(
            (self.stalls.len(), self.open.len()),
            (1, 0),
            "{:?} {}",
            self.stalls,
            self.summary
        );
        &self.stalls[0]
    }
}

fn scenes(flags: &[&str]) -> TempDir {
    built("spans.c", &[&["-w", "-pthread"], flags].concat())
}

fn why(folder: &TempDir, words: &str) -> Found {
    perfwhen_in(folder.path(), &format!("why --json {words}"))
        .run()
        .into()
}

#[test]
fn a_recursive_call_is_one_span_and_the_histogram_has_them_all() {
    require_uprobes!();
    let folder = scenes(&[]);
    let found = why(
        &folder,
        &format!("--in recursive --metrics m.prom {WORKS} -- ./spans recursive"),
    );
    let stall = found.one_in(100);
    assert_eq!(stall["span"], "recursive");
    assert!(symbols(stall).contains(&"main"), "{stall}");
    let buckets = found.summary["histogram"].as_array().unwrap().iter();
    assert_eq!(
        buckets.map(|it| it["count"].as_u64().unwrap()).sum::<u64>(),
        100
    );
    let metrics = std::fs::read_to_string(folder.path().join("m.prom")).unwrap();
    assert!(
        metrics.contains("span_duration_seconds_count{watch=\"m\"} 100\n"),
        "{metrics}"
    );
    assert!(!has_probes(&folder));
}

#[test]
fn a_span_lasts_through_tail_calls_and_cold_parts_also_in_a_stripped_program() {
    require_uprobes!();
    for flags in [&[][..], &["-s", "-rdynamic", "-fno-plt"]] {
        let folder = scenes(flags);
        for name in ["to_library", "to_neighbour", "to_pointer", "with_cold_part"] {
            let found = why(&folder, &format!("--in {name} {WAITS} -- ./spans {name}"));
            assert_eq!(found.one_in(100)["cause"], "sleep", "{name}");
        }
    }
}

#[test]
fn no_call_is_lost_when_the_probes_move_to_the_callers() {
    require_uprobes!();
    let found = why(
        &scenes(&[]),
        &format!("--in with_cold_part {WAITS} -- ./spans often"),
    );
    let counts = ["spans", "stalls", "unfinished"].map(|it| &found.summary[it]);
    assert_eq!(counts, [200_001, 2, 0]);
}

#[test]
fn the_return_site_of_a_call_through_a_pointer_is_learnt() {
    require_uprobes!();
    let found = why(
        &scenes(&[]),
        &format!("--in to_pointer {WAITS} -- ./spans dispatched"),
    );
    let [spans, unfinished] = ["spans", "unfinished"].map(|it| found.summary[it].as_u64().unwrap());
    assert!(
        spans >= 90 && spans + unfinished == 100,
        "{}",
        found.summary
    );
    assert_eq!(found.stalls.len(), 1);
}

#[test]
fn longjmp_exceptions_and_exits_leave_no_span_open() {
    require_uprobes!();
    let folder = scenes(&[]);
    why(
        &folder,
        &format!("--in jumps_out {WAITS} -- ./spans jumps_out"),
    )
    .one_in(100);
    let summary = why(&folder, "--in exits -- ./spans exits").summary;
    assert_eq!([&summary["spans"], &summary["unfinished"]], [90, 10]);

    let found = why(
        &built("throws.cc", &[]),
        &format!("--in shop::quote {WAITS} -- ./throws 1700"),
    );
    assert_eq!(
        [&found.summary["spans"], &found.summary["stalls"]],
        [100, 2]
    );
    assert!(found.open.is_empty());
}

#[test]
fn a_goroutines_span_survives_a_moved_stack_and_borrows_no_other_threads_cause() {
    require_uprobes!();
    require_programs!("go");
    let found = why(
        &built("grows.go", &[]),
        "--in main.handle --than 55ms -- ./grows",
    );
    assert_eq!(
        [&found.summary["spans"], &found.summary["unfinished"]],
        [100, 0]
    );
    let has = |cause: &str| found.stalls.iter().any(|stall| stall["cause"] == cause);
    assert!(
        has("sleep") && has("unknown") && !has("lock") && !has("peer"),
        "{:?}",
        found.stalls
    );
}

#[test]
fn children_keep_their_probes_when_their_siblings_exit() {
    require_uprobes!();
    let folder = scenes(&[]);
    assert_eq!(
        why(&folder, "--in with_cold_part -- ./spans forks").summary["spans"],
        100
    );
    let stat = "stat --json -e uprobe:with_cold_part -- ./spans forks";
    let counted = perfwhen_in(folder.path(), stat).run().succeeds();
    assert_eq!(json_lines(&counted.stdout)[0]["count"], 100);
}

#[test]
fn a_call_that_goes_on_is_announced_with_its_culprit() {
    require_uprobes!();
    let found = why(
        &scenes(&[]),
        "--in locks blocked>500ms -- ./spans locks 1800000",
    );
    assert_eq!((found.open.len(), found.stalls.len()), (1, 1));
    for stall in [&found.open[0], &found.stalls[0]] {
        assert_eq!([&stall["span"], &stall["cause"]], ["locks", "lock"]);
        assert!(
            symbols(&stall["culprits"][0]).contains(&"compacts"),
            "{stall}"
        );
    }
}

#[test]
fn a_slow_system_call_has_its_arguments_result_and_path() {
    require_uprobes!();
    let folder = scenes(&[]);
    let words =
        "--in syscall:fl*,openat,execve --metrics m.prom blocked>900ms -- ./spans flock 1800000";
    let found = why(&folder, words);
    let path = folder.path().canonicalize().unwrap().join("ledger");
    assert_eq!((found.open.len(), found.stalls.len()), (1, 1));
    for (stall, result) in [(&found.open[0], json!(null)), (&found.stalls[0], json!(0))] {
        let call = &stall["syscall"];
        assert_eq!([&call["name"], &stall["cause"]], ["flock", "lock"]);
        assert_eq!(
            [&call["path"], &call["args"]["cmd"], &call["result"]],
            [&json!(path), &json!(2), &result]
        );
    }
    let groups = found.summary["by"].as_array().unwrap();
    assert_eq!(
        [&groups[0]["name"], &groups[0]["spans"]],
        [&json!("flock"), &json!(201)]
    );
    assert!(groups.iter().any(|group| group["name"] == "execve"));
    let metrics = std::fs::read_to_string(folder.path().join("m.prom")).unwrap();
    assert!(
        metrics.contains("_count{watch=\"m\",syscall=\"flock\"} 201\n"),
        "{metrics}"
    );
}

#[test]
fn two_usdt_probes_pair_on_the_thread_with_a_filter_and_show_their_fields() {
    require_uprobes!();
    let folder = built("marked.c", &[]);
    let from =
        r#"usdt:shop:order__start(item=+0($arg2):string)/item~"p?a*"||arg1<3&&item=="pencil"/"#;
    let found = why(
        &folder,
        &format!("--from {from} --to sdt_shop:order__done blocked>25ms -- ./marked 10"),
    );
    let stall = found.one_in(4);
    assert_eq!(stall["from"]["fields"]["item"], "piano");
    assert_eq!(stall["to"]["fields"], json!({"arg1": 7, "arg2": -5}));
}

#[test]
fn a_tracepoints_filter_hides_nothing_from_another_tool() {
    require_uprobes!();
    let folder = scenes(&[]);
    let span = "--from syscalls:sys_enter_flock/cmd==2/ --to syscalls:sys_exit_flock";
    let stat = format!("{BINARY} stat -x, -o counts -e syscalls:sys_enter_flock -- ./spans flock");
    let found = why(&folder, &format!("{span} {WAITS} -- {stat}"));
    assert_eq!(found.one_in(101)["to"]["fields"]["ret"], 0);
    assert!(
        std::fs::read_to_string(folder.path().join("counts"))
            .unwrap()
            .starts_with("201,")
    );
}

#[test]
fn a_key_pairs_across_threads_and_the_thread_that_ends_it_explains_it() {
    require_uprobes!();
    let folder = scenes(&[]);
    let span = "--from usdt:jobs:queued --to usdt:jobs:done --key arg1";
    let found = why(&folder, &format!("{span} running>60ms -- ./spans jobs"));
    let stall = found.one_in(100);
    assert_eq!(
        [
            &stall["from"]["fields"]["arg1"],
            &stall["to"]["fields"]["arg1"]
        ],
        [50, 50]
    );
    assert!(symbols(stall).contains(&"consumes"), "{stall}");

    // One event ends a span and begins the next.
    let span = "--from usdt:jobs:queued --to usdt:jobs:queued --key arg2";
    let summary = why(&folder, &format!("{span} --than 5s -- ./spans jobs")).summary;
    let counts = [
        &summary["by"][0]["spans"],
        &summary["by"][1]["spans"],
        &summary["unfinished"],
    ];
    assert_eq!(counts, [49, 49, 2]);
}

#[test]
fn starts_without_an_end_are_bounded_counted_and_announced() {
    require_uprobes!();
    let span = "--from usdt:jobs:queued --to usdt:jobs:done --key arg1";
    let found = why(
        &scenes(&[]),
        &format!("{span} --than 10ms -- ./spans dropped"),
    );
    assert_eq!(
        [&found.summary["spans"], &found.summary["unfinished"]],
        [0, 20000]
    );
    assert!(
        (1..=128).contains(&found.open.len()),
        "{}",
        found.open.len()
    );
    assert!(found.open[0]["from"]["fields"]["arg1"].is_i64());
    assert_eq!(found.stalls.len(), found.open.len());
    assert!(
        found
            .stalls
            .iter()
            .all(|it| it["cut_short"] == true && it["cause"] == "unknown")
    );
}

#[test]
fn the_condition_picks_among_spans_and_among_turns() {
    require_uprobes!();
    let folder = scenes(&[]);
    for (condition, stalls) in [
        (r#"blocked>50ms&&comm=="spans""#, 1),
        (r#"blocked>50ms&&comm!="spans""#, 0),
        ("duration>50ms&&running>100ms", 0),
        ("blocked>50ms&&pid==tid", 1),
    ] {
        let found = why(
            &folder,
            &format!("--in to_library {condition} -- ./spans to_library"),
        );
        assert_eq!(
            [&found.summary["spans"], &found.summary["stalls"]],
            [100, stalls],
            "{condition}"
        );
        let found = why(&folder, &format!("{condition} -- ./spans locks"));
        let locks = found
            .stalls
            .iter()
            .filter(|stall| stall["cause"] == "lock" && stall["pid"] == stall["tid"]);
        assert_eq!(locks.count(), stalls, "{condition}: {:?}", found.stalls);
    }
}

#[test]
fn probes_are_gone_after_sigkill() {
    require_uprobes!();
    let folder = built("marked.c", &[]);
    let mut running = Command::new(folder.path().join("marked")).arg("0").start();
    let pid = running.pid();
    wait_until("it has started", || {
        !perfwhen(&format!("list -p {pid}")).run().stdout.is_empty()
    });
    let mut why = perfwhen(&format!("why -p {pid} --in order")).start();
    wait_until("a probe is defined", || has_probes(&folder));
    why.signal(Signal::KILL);
    wait_until("the probes are gone", || !has_probes(&folder));
    assert!(running.child().try_wait().unwrap().is_none());
}

#[test]
fn a_bad_span_exits_2_with_the_cause() {
    require_uprobes!();
    let folder = scenes(&[]);
    for (words, message) in [
        ("--in recursiv", "  recursive\n"),
        ("--in syscall:fsnyc", "did you mean `fsync`"),
        ("--in syscall:exit_group", "never returns"),
        ("--in sched:sched_switch", "with --from and --to"),
        ("--in kprobe:no_such_function", "no such function"),
        ("--from sched:sched_switch", "both --from and --to"),
        ("--key pid", "needs --from and --to"),
        ("--in main --from cs --to cs", "choose --in"),
        ("--from cs --to cs", "only tracepoints and probes"),
        (
            "--from sched:sched_waking --to sched:sched_switch --key pid",
            "next_pid",
        ),
        (
            "--from sched:sched_waking/pdi==1/ --to sched:sched_switch",
            "no field `pdi`",
        ),
        ("blokced>1ms", "blocked"),
    ] {
        let mut command = perfwhen_in(folder.path(), &format!("why {words} -- ./spans none"));
        command.run().exits(2, message);
    }
}
