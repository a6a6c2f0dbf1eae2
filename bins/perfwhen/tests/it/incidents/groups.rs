//! What falls together, and what a group says.

use serde_json::json;

use super::*;
use crate::common::symbols;

#[test]
fn stacks_that_differ_only_innermost_fall_together() {
    let records = [
        "hash < rebuild < serve < main",
        "c:memcpy < rebuild < serve < main",
        "k:clear_page < compare < rebuild < serve < main",
        "mix < hash < hash < rebuild < serve < main",
        "void std::sort<int*>(int*, int*) < rebuild < serve < main",
        "hash < flush < serve < main",
        "hash < flush < serve < main",
        "load < main",
        "save < main",
    ];
    let records = (1..)
        .zip(records)
        .map(|(at, stack)| incident(at, 100 - at, stack));
    let ran = run_on(&Vec::from_iter(records), "--json").succeeds();
    assert_eq!(
        rows(&ran),
        ["rebuild 5 485", "hash 2 187", "load 1 92", "save 1 91"]
    );
    assert_eq!(
        ran.json("group")[0]["inner_places"][0],
        json!({"place": "hash", "total_ns": 99 * MS})
    );
}

#[test]
fn stalls_go_by_cause_place_and_culprit() {
    let waits = |place: &str| format!("k:schedule < c:futex_wait < {place} < serve < main");
    let by = |comm: &str, functions: &str| json!({"culprits": [{"tid": 8, "comm": comm, "held_up": 7, "stack": stack(functions, 0)}]});
    let records = [
        with(
            stall(1, 90, "lock", &waits("get")),
            by("gc", "mark < sweep < work"),
        ),
        with(
            stall(2, 80, "lock", &waits("get")),
            by("gc", "free < sweep < work"),
        ),
        with(
            stall(3, 70, "lock", &waits("get")),
            by("saver", "save < work"),
        ),
        with(
            stall(4, 60, "lock", &waits("put")),
            by("saver", "save < work"),
        ),
        stall(5, 50, "disk", &waits("get")),
        with(
            stall(6, 20, "run-queue", "get < main"),
            by("hog-1", "a < main"),
        ),
        with(
            stall(7, 20, "run-queue", "put < main"),
            by("hog-2", "b < main"),
        ),
        with(
            incident(8, 9, "k:unlock < a"),
            json!({"cause": "irqs-off", "enabled_in": "scan"}),
        ),
        with(
            incident(9, 9, "k:unlock < b"),
            json!({"cause": "irqs-off", "enabled_in": "scan"}),
        ),
    ];
    let ran = run_on(&records, "--json").succeeds();
    let expected = [
        "get 2 170",
        "get 1 70",
        "put 1 60",
        "get 1 50",
        "- 2 40",
        "scan 2 18",
    ];
    assert_eq!(rows(&ran), expected);
    let group = &ran.json("group")[0];
    assert_eq!(group["culprit_place"], "sweep");
    assert_eq!(symbols(&group["culprits"][0]), ["mark", "sweep", "work"]);
}

#[test]
fn a_group_has_its_totals_its_hosts_and_its_worst_snapshot() {
    let at = |second, length_ms| incident(second, length_ms, "rebuild < main");
    let records = [
        with(
            at(60, 200),
            json!({"host": "web-2", "snapshot": "/no/it's here.data"}),
        ),
        at(7200, 300),
        with(at(30, 100), json!({"snapshot": "/no/short.data"})),
    ];
    let group = &run_on(&records, "--json").succeeds().json("group")[0];
    let expected = json!({
        "count": 3, "total_ns": 600 * MS, "max_ns": 300 * MS, "hosts": ["web-1", "web-2"],
        "first_unix_ns": MIDNIGHT_NS + 30 * SECOND, "last_unix_ns": MIDNIGHT_NS + 7200 * SECOND,
        "cause": null, "stack": records[1]["stack"], "culprits": [], "snapshot": "/no/it's here.data",
    });
    assert_eq!(group, &with(group.clone(), expected));
    let expected = r#"3 incidents in 1 group: 600.0 ms lost on 2 hosts, from 2026-03-01 00:00:30 to 2026-03-01 02:00:00

600.0 ms in 3 incidents: shop in rebuild
    worst     300.0 ms at 2026-03-01 02:00:00 on web-1
    seen      from 2026-03-01 00:00:30 to 2026-03-01 02:00:00
    hosts     web-1, web-2
    stack     rebuild < main
    snapshot  perfwhen timeline -i "/no/it's here.data" -o timeline.html  # on web-2, if still there
"#;
    assert_eq!(run_on(&records, "").succeeds().stdout, expected);
}

#[test]
fn since_and_until_take_clock_times_and_lengths() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - MIDNIGHT_NS / SECOND;
    let records = [
        incident(3599, 5000, "a"),
        incident(7200, 400, "b"),
        incident(now - 3 * 3600, 300, "c"),
        incident(now - 3600, 200, "d"),
    ];
    let places = |words: &str| -> String {
        let ran = run_on(&records, &format!("--json {words}")).succeeds();
        rows(&ran).iter().map(|row| &row[..1]).collect()
    };
    assert_eq!(places("--since 2h"), "d");
    assert_eq!(places("--since 4h --until 2h"), "c");
    assert_eq!(
        places("--since 2026-03-01T01:00 --until 2026-03-01T01:30"),
        "a"
    );
    assert_eq!(places("--since 2026-03-01T01:01 --until 2026-03-02"), "b");
    let clock = |second: u64| format!("{:02}:{:02}", second / 3600 % 24, second / 60 % 60);
    let around_now = format!(
        "--since {} --until {}",
        clock(now - 7200),
        clock(now + 7200)
    );
    assert_eq!(places(&around_now), "d");
    run_on(&records, "--since 1h --until 2h").exits(2, "lies before");
    run_on(&records, "--since teatime").exits(2, "teatime");
}

#[test]
fn names_stay_text_on_a_terminal() {
    let name = "a\x1b[2J\n\u{9b}\u{202e}";
    let fields =
        json!({"host": name, "comm": name, "snapshot": name, "culprits": [{"comm": name}]});
    let records = [with(stall(1, 5, name, name), fields)];
    for words in ["", "-v", "--json"] {
        let shown = run_on(&records, words).succeeds().stdout;
        assert!(!shown.contains(['\x1b', '\u{9b}', '\u{202e}']), "{shown}");
    }
}

#[test]
fn places_beyond_the_limit_still_count() {
    let records = Vec::from_iter((0..5100).map(|at| incident(at, 1, &format!("f{at}"))));
    let ran = run_on(&records, "--json").succeeds();
    let groups = ran.json("group");
    assert_eq!(groups.len(), 5001);
    assert_eq!(groups[0]["remainder"], true);
    assert_eq!(groups[0]["count"], 100);
    assert_eq!(ran.json("total")[0]["count"], 5100);
}
