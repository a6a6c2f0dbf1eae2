//! The page, in a real browser. `page.mjs` knows these schedules.

use std::fs::File;

use serde_json::{Map, Value, json};
use timeline::Departure::{Preempted, Sleeping};
use timeline::{
    Action, Frame, Selection, Stall, StallThread, Task, Timeline, TimelineBuilder, TimelineEvent,
    TimelineOptions,
};

use crate::{IDLE, Schedule, Who, named};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/page.mjs");

const MS: u64 = 1_000_000;
const START: u64 = 5000 * MS;
const HOG: Who = (1010, "hog");
const VICTIM: Who = (1011, "victim");
const WAKER: Who = (1012, "waker");
const HOSTILE: Who = (1013, "<img src=x>");

fn drive(timeline: &Timeline, scenario: &str) {
    let folder = testkit::scratch();
    let page = folder.path().join("timeline.html");
    timeline::html::write(timeline, File::create(&page).unwrap()).unwrap();
    testkit::browser::drive(&page, SCRIPT, &[scenario]);
}

/// One second. CPU 0 runs a hog from 100 to 800 ms; CPU 1 loses its events from 400 to 600 ms.
fn starvation(with_incident: bool) -> Timeline {
    starvation_of(with_incident, &Selection::ALL)
}

fn starvation_of(with_incident: bool, selection: &Selection<'_>) -> Timeline {
    let mut it = Schedule::new();
    let at = |ms| START + ms * MS;
    it.switch(at(0), 0, VICTIM, Sleeping, IDLE)
        .switch(at(100), 0, IDLE, Preempted, HOG);
    it.switch(at(200), 1, WAKER, Sleeping, HOSTILE);
    let text = "</script><script>throw 1</script> \u{202e} bytes=123456";
    it.add(at(250), 1, HOSTILE.0, "tracepoint:999", text, Action::Trace);
    it.switch(at(400), 1, HOSTILE, Sleeping, WAKER)
        .0
        .lose(Some(1), None);
    it.tick(at(600), 1, WAKER.0)
        .wake(at(650), 1, WAKER.0, VICTIM, 0);
    let marks = [
        ("perfwhen:hit", 700, 50),
        ("perfwhen:hit", 750, 50),
        ("perfwhen:incident", 750, 100),
    ];
    for (name, end, length) in marks.into_iter().filter(|_| with_incident) {
        let frame = |name: &str| Frame {
            name: name.into(),
            place: format!("{}hog.c:7", "deep/".repeat(10)),
            kernel: false,
        };
        let action = Action::Mark {
            length_ns: length * MS,
            is_incident: name.ends_with("incident"),
        };
        let mut event = TimelineEvent::new(at(end), Some(0), it.0.kind(name), HOG.0, action);
        let frames = ["spin<T>", "main"].map(|name| it.0.frame(frame(name)));
        event.stack = it.0.stack(&frames);
        it.0.add(&event);
    }
    it.switch(at(800), 0, HOG, Sleeping, VICTIM)
        .switch(at(1000), 0, VICTIM, Sleeping, IDLE);
    let mut timeline = it.0.finish(selection);
    timeline.title = "</title><b>".into();
    timeline
}

#[test]
fn the_page_can_be_explored() {
    testkit::require_browser!();
    drive(&starvation(false), "explore");
}

#[test]
fn the_page_opens_at_an_incident() {
    testkit::require_browser!();
    drive(&starvation(true), "incident");
}

#[test]
fn every_switch_is_there_and_drawing_follows_the_pixels() {
    testkit::require_browser!();
    let mut it = Schedule::new();
    for turn in 0..100_000 {
        let time_ns = START + turn * 4000;
        it.switch(time_ns, 0, IDLE, Preempted, HOG);
        it.add(
            time_ns + 500,
            0,
            HOG.0,
            "count",
            &format!("turn={turn} left={}", 999_999 - 7 * turn),
            Action::Trace,
        );
        it.switch(time_ns + 1000, 0, HOG, Sleeping, IDLE);
    }
    drive(&it.finish(), "dense");
}

#[test]
fn an_empty_page_opens() {
    testkit::require_browser!();
    drive(&Schedule::new().finish(), "empty");
}

#[test]
fn the_page_opens_at_a_stall_with_its_victim_and_culprits_marked() {
    testkit::require_browser!();
    let thread = |(tid, comm): Who, is_victim, evidence: &str| StallThread {
        tid,
        comm: comm.into(),
        is_victim,
        evidence: evidence.into(),
    };
    let mut timeline = starvation(false);
    timeline.stalls = vec![
        Stall {
            span_ns: START + 650 * MS..START + 800 * MS,
            cause: "run-queue".into(),
            threads: vec![thread(VICTIM, true, ""), thread(HOG, false, "had the CPU")],
        },
        Stall {
            span_ns: START + 200 * MS..START + 300 * MS,
            cause: "lock".into(),
            threads: vec![thread(WAKER, true, ""), thread(HOSTILE, false, "<b>")],
        },
    ];
    drive(&timeline, "stall");
}

#[test]
fn throttled_time_has_its_own_colour_and_is_no_wait() {
    testkit::require_browser!();
    let mut it = Schedule::new();
    it.switch(START, 0, IDLE, Preempted, HOG)
        .switch(START + 20 * MS, 0, HOG, Preempted, IDLE)
        .switch(START + 100 * MS, 0, IDLE, Preempted, HOG)
        .tick(START + 110 * MS, 0, HOG.0);
    drive(&it.finish(), "throttled");
}

#[test]
fn the_address_holds_the_view() {
    testkit::require_browser!();
    let mut timeline = starvation(true);
    timeline.unix_offset_ns = Some(0);
    drive(&timeline, "address");
}

#[test]
fn search_finds_what_the_page_shows() {
    testkit::require_browser!();
    drive(&starvation(false), "search");
}

#[test]
fn boxes_markers_waits_and_text_can_be_selected() {
    testkit::require_browser!();
    drive(&starvation(false), "selection");
}

#[test]
fn hits_follow_the_filters_and_the_keys() {
    testkit::require_browser!();
    let selection = Selection {
        event: Some(&|name| name == "sched:sched_switch"),
        ..Selection::ALL
    };
    drive(&starvation_of(true, &selection), "hits");
}

#[test]
fn narrow_windows_hide_no_column() {
    testkit::require_browser!();
    drive(&starvation(true), "narrow");
}

#[test]
fn times_of_day_are_in_the_readers_zone() {
    testkit::require_browser!();
    let mut timeline = starvation(false);
    timeline.unix_offset_ns = Some(1_700_000_000_250_000_000);
    drive(&timeline, "clock");
}

#[test]
fn a_cut_off_file_says_so() {
    testkit::require_browser!();
    drive(&starvation(false), "cut");
}

fn migrate(it: &mut Schedule, time_ns: u64, who: Who, to: u32) {
    let action = Action::Migrate {
        task: named(who),
        cpu: to,
    };
    let kind = it.0.kind("sched:sched_migrate_task");
    let mut event = TimelineEvent::new(time_ns, Some(to), kind, 0, action);
    event.tid = None;
    it.0.add(&event);
}

#[test]
fn on_128_cpus_a_wait_blames_who_held_its_cpu_longest() {
    testkit::require_browser!();
    let mut it = Schedule::new();
    let at = |ms| START + ms * MS;
    let busy = |cpu: u32| {
        if cpu == 120 {
            HOG
        } else {
            (2000 + cpu, "busy")
        }
    };
    let migration = (18, "migration/120");
    let moved = (1020, "moved");
    for cpu in 0..128 {
        it.switch(at(0), cpu, IDLE, Preempted, busy(cpu));
    }
    it.wake(at(10), 0, 2000, VICTIM, 120)
        .switch(at(41), 120, HOG, Sleeping, migration)
        .switch(at(42), 120, migration, Sleeping, VICTIM)
        .wake(at(50), 0, 2000, moved, 100)
        .switch(at(68), 3, busy(3), Sleeping, IDLE);
    migrate(&mut it, at(69), moved, 3);
    it.switch(at(70), 3, IDLE, Preempted, moved)
        .wake(at(80), 0, 2000, (1021, "sh"), 127)
        .switch(at(90), 127, busy(127), Sleeping, (1021, "sh"))
        .switch(at(100), 127, (1021, "renamed"), Sleeping, IDLE);
    drive(&it.finish(), "blame");
}

/// Waits that end in every way: in a run, on another CPU, in a new name, in throttling, and not at all.
fn mixed(options: TimelineOptions, selection: &Selection<'_>) -> Timeline {
    let mut it = Schedule(TimelineBuilder::new(options));
    let at = |ms| START + ms * MS;
    let local = (1020, "local");
    let capped = (1021, "capped");
    it.switch(at(0), 0, IDLE, Preempted, HOG)
        .switch(at(0), 1, IDLE, Preempted, WAKER)
        .switch(at(0), 2, IDLE, Preempted, capped)
        .wake(at(10), 1, WAKER.0, local, 0)
        .switch(at(20), 2, capped, Preempted, HOSTILE)
        .switch(at(25), 2, HOSTILE, Sleeping, IDLE)
        .switch(at(100), 0, HOG, Preempted, local)
        .switch(at(110), 2, IDLE, Preempted, capped);
    migrate(&mut it, at(120), HOG, 1);
    it.switch(at(130), 1, WAKER, Preempted, HOG)
        .wake(at(140), 1, HOG.0, VICTIM, 0)
        .switch(at(190), 0, local, Preempted, VICTIM)
        .switch(at(200), 1, HOG, Sleeping, WAKER)
        .switch(at(210), 0, (VICTIM.0, "renamed"), Sleeping, HOSTILE)
        .tick(at(400), 1, WAKER.0);
    it.0.finish(selection)
}

/// The tasks that `--summary` lists, as the scenario `summary` wants them.
fn summary(options: &TimelineOptions, selection: &Selection<'_>) -> Map<String, Value> {
    let options = TimelineOptions {
        totals_only: true,
        ..options.clone()
    };
    let tasks = mixed(options, selection).tasks;
    let totals = |it: &Task| {
        json!([
            it.run_ns,
            it.wait_ns,
            it.max_wait_ns(),
            it.throttled_ns,
            it.waits,
            it.wait_ns
        ])
    };
    let active = tasks.iter().filter(|task| task.is_active());
    active
        .map(|task| (format!("{}-{}", task.comm, task.tid), totals(task)))
        .collect()
}

#[test]
fn the_page_agrees_with_the_summary_under_each_filter() {
    testkit::require_browser!();
    let folder = testkit::scratch();
    let hog = Selection {
        task: Some(&|task| task.comm == "hog"),
        ..Selection::ALL
    };
    let old_name = Selection {
        task: Some(&|task| task.comm == "victim"),
        ..Selection::ALL
    };
    let wake_ups = Selection {
        event: Some(&|name| name.ends_with("waking")),
        ..Selection::ALL
    };
    let all = Selection::ALL;
    let on = |cpus: &[u32]| TimelineOptions {
        cpus: Some(cpus.into()),
        ..TimelineOptions::default()
    };
    let span = |options| TimelineOptions {
        span_ns: START + 15 * MS..=START + 125 * MS,
        ..options
    };
    let whole = TimelineOptions::default;
    // The command's filter; and the first page, or the second, with the same filter set in it.
    let filters = [
        (whole(), all, 0, json!({})),
        (span(whole()), all, 1, json!({})),
        (on(&[0]), all, 0, json!({"cpus": "CPU 0"})),
        (on(&[1, 2]), all, 0, json!({"cpus": "/[12]/"})),
        (span(on(&[1])), all, 1, json!({"cpus": "CPU 1"})),
        (span(on(&[2])), all, 1, json!({"cpus": "CPU 2"})),
        (on(&[1]), hog, 0, json!({"cpus": "CPU 1", "tasks": "hog"})),
        (whole(), old_name, 0, json!({"tasks": "victim"})),
        (whole(), wake_ups, 0, json!({"kinds": "waking"})),
    ];
    let mut cases = Vec::new();
    for (number, (options, selection, unfiltered, pickers)) in filters.into_iter().enumerate() {
        let tasks = summary(&options, &selection);
        let file = format!("{number}.html");
        let out = File::create(folder.path().join(&file)).unwrap();
        timeline::html::write(&mixed(options, &selection), out).unwrap();
        cases.push(json!({"file": file, "pickers": {}, "tasks": tasks}));
        cases.push(
            json!({"file": format!("{unfiltered}.html"), "pickers": pickers, "tasks": tasks}),
        );
    }
    let cases = Value::from(cases).to_string();
    testkit::browser::drive(&folder.path().join("0.html"), SCRIPT, &["summary", &cases]);
}
