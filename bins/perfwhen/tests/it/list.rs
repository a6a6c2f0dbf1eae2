use std::fs;

use crate::common::{Run, perfwhen, unprivileged};

fn names(words: &str) -> Vec<String> {
    let events = perfwhen(words).run().succeeds().json("event");
    events
        .iter()
        .map(|event| event["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn a_word_selects_by_glob_by_part_or_by_kind() {
    testkit::require_root!();
    assert_eq!(
        names("list --json sched:sched_swi*"),
        ["sched:sched_switch"]
    );
    assert_eq!(names("list --json sched_switch"), ["sched:sched_switch"]);
    assert_eq!(names("list --json sw *-clock"), ["cpu-clock", "task-clock"]);
    let ran = perfwhen("list --fields sched:sched_switch")
        .run()
        .succeeds();
    assert!(
        ran.stdout.contains("    pid_t next_pid\n"),
        "{}",
        ran.stdout
    );
    perfwhen("list no-such-event")
        .run()
        .exits(0, "no event here matches");
    perfwhen("list [").run().exits(2, "bad event");
}

#[test]
fn every_listed_counter_counts() {
    testkit::require_root!();
    for name in names("list --json hw cache sw") {
        let counts = perfwhen("stat --json -e")
            .args([&name, "true"])
            .run()
            .succeeds()
            .json("count");
        assert_ne!(counts[0]["status"], "not supported", "{name}");
    }
}

#[test]
fn without_root_the_rest_is_still_listed() {
    testkit::require_perf!();
    let folder = testkit::scratch();
    let events = unprivileged(folder.path(), "list --json")
        .run()
        .succeeds()
        .json("event");
    assert!(
        events
            .iter()
            .any(|it| it["name"] == "page-faults" && it["kind"] == "software")
    );
}

#[test]
fn a_saved_tree_is_read_from_its_root_or_its_events_folder() {
    let folder = testkit::scratch();
    let event = folder.path().join("events/demo/tick");
    fs::create_dir_all(&event).unwrap();
    let format = "name: tick\nID: 7\nformat:\n\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
                  \tfield:u64 count;\toffset:8;\tsize:8;\tsigned:0;\n\nprint fmt: \"\"\n";
    fs::write(event.join("format"), format).unwrap();
    for tree in [folder.path(), &folder.path().join("events")] {
        let events = perfwhen("list --json --fields --tracefs")
            .arg(tree)
            .run()
            .succeeds()
            .json("event");
        assert_eq!(events.len(), 1);
        assert!(events[0]["name"] == "demo:tick" && events[0]["kind"] == "tracepoint");
        assert!(events[0]["fields"][0]["name"] == "count" && events[0]["fields"][0]["offset"] == 8);
    }
    perfwhen("list --tracefs")
        .arg(&event)
        .run()
        .exits(1, "neither a tracefs root");
}
