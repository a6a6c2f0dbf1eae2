//! The page, in a real browser. `page.mjs` knows these schedules.

use std::fs::File;

use timeline::Departure::{Preempted, Sleeping};
use timeline::{Action, Frame, Stall, StallThread, Timeline, TimelineEvent};

use crate::{IDLE, Schedule, Who};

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
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/page.mjs");
    testkit::browser::drive(&page, script, &[scenario]);
}

/// One second. CPU 0 runs a hog from 100 to 800 ms; CPU 1 loses its events from 400 to 600 ms.
fn starvation(with_incident: bool) -> Timeline {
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
            place: "hog.c:7".into(),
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
    let mut timeline = it.finish();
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
