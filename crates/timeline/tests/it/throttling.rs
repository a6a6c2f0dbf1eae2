//! Time that only seems to be a wait or a run: under a CPU quota, and on a CPU that is offline.

use timeline::Departure::{Preempted, Sleeping};
use timeline::{Action, State, Timeline};

use crate::{IDLE, Schedule, Who, named, task, usage};

const MS: u64 = 1_000_000;
const FIRST: Who = (10, "first");
const SECOND: Who = (11, "second");
const OTHER: Who = (12, "other");

/// Its time throttled and its time waiting, in milliseconds.
fn held(timeline: &Timeline, who: Who) -> [u64; 2] {
    let task = task(timeline, who);
    [task.throttled_ns / MS, task.wait_ns / MS]
}

#[test]
fn threads_that_could_run_on_an_idle_cpu_are_throttled() {
    let mut it = Schedule::new();
    it.switch(MS, 0, IDLE, Preempted, FIRST)
        .switch(10 * MS, 0, FIRST, Preempted, SECOND)
        .switch(20 * MS, 0, SECOND, Preempted, IDLE)
        .switch(50 * MS, 0, IDLE, Preempted, OTHER)
        .switch(51 * MS, 0, OTHER, Sleeping, IDLE)
        .switch(100 * MS, 0, IDLE, Preempted, FIRST)
        .switch(105 * MS, 0, FIRST, Sleeping, SECOND)
        .switch(120 * MS, 0, SECOND, Preempted, IDLE)
        .tick(150 * MS, 0, 0);
    let timeline = it.finish();
    assert_eq!(held(&timeline, FIRST), [80, 10]);
    assert_eq!(held(&timeline, SECOND), [110, 5]);
    let states = [15, 50, 102].map(|ms| task(&timeline, FIRST).states.at(ms * MS));
    assert_eq!(
        states,
        [State::Waiting, State::Throttled, State::Running(0)].map(Some)
    );

    let mut trace = Vec::new();
    timeline::perfetto::write(&timeline, &mut trace).unwrap();
    let trace = String::from_utf8_lossy(&trace);
    assert!(trace.contains("second-11 throttled") && !trace.contains("other-12 throttled"));
}

#[test]
fn throttling_counts_though_the_thread_then_moves() {
    let mut it = Schedule::new();
    let migrate = Action::Migrate {
        task: named(FIRST),
        cpu: 1,
    };
    it.switch(MS, 1, OTHER, Sleeping, IDLE)
        .switch(10 * MS, 0, FIRST, Preempted, IDLE)
        .add(60 * MS, 1, 0, "sched:sched_migrate_task", "", migrate)
        .switch(61 * MS, 1, IDLE, Preempted, FIRST);
    assert_eq!(held(&it.finish(), FIRST), [50, 1]);
}

#[test]
fn a_cpu_that_answers_a_wake_up_late_throttles_nobody() {
    let mut it = Schedule::new();
    it.switch(MS, 0, FIRST, Sleeping, OTHER)
        .switch(2 * MS, 1, IDLE, Preempted, SECOND)
        .wake(10 * MS, 1, SECOND.0, FIRST, 0)
        .switch(10 * MS + 5000, 0, OTHER, Sleeping, IDLE)
        .switch(30 * MS, 0, IDLE, Preempted, FIRST);
    assert_eq!(held(&it.finish(), FIRST), [0, 20]);
}

#[test]
fn a_thread_can_wake_into_a_quota_that_is_used_up() {
    let mut it = Schedule::new();
    it.switch(MS, 0, FIRST, Sleeping, IDLE)
        .switch(2 * MS, 1, IDLE, Preempted, SECOND)
        .wake(10 * MS, 1, SECOND.0, FIRST, 0)
        .switch(20 * MS, 0, IDLE, Preempted, OTHER)
        .switch(21 * MS, 0, OTHER, Sleeping, IDLE)
        .switch(50 * MS, 0, IDLE, Preempted, FIRST)
        .switch(60 * MS, 0, FIRST, Sleeping, IDLE)
        .wake(90 * MS, 1, SECOND.0, FIRST, 0)
        .switch(150 * MS, 0, IDLE, Preempted, FIRST);
    assert_eq!(held(&it.finish(), FIRST), [100, 0]);
}

#[test]
fn an_offline_cpu_is_not_busy() {
    const HOTPLUG: Who = (20, "cpuhp/1");
    for first_back in [None, Some(IDLE), Some(HOTPLUG)] {
        let mut it = Schedule::new();
        it.tick(0, 0, 0)
            .switch(10 * MS, 1, IDLE, Preempted, HOTPLUG);
        if let Some(prev) = first_back {
            it.switch(900 * MS, 1, prev, Sleeping, OTHER);
        }
        it.tick(1000 * MS, 0, 0);
        let timeline = it.finish();
        let busy_ns = first_back.map_or(0, |_| 100 * MS);
        assert_eq!(usage(&timeline, 1), [busy_ns, 10 * MS, 990 * MS - busy_ns]);
        assert_eq!(task(&timeline, HOTPLUG).run_ns, 0);
        let notes = String::from_iter(timeline.notes.iter().map(ToString::to_string));
        assert!(
            notes.contains("CPU 1 went offline") && !notes.contains("missing"),
            "{notes}"
        );
    }
}

#[test]
fn a_thread_that_is_woken_on_its_way_to_sleep_is_not_throttled() {
    let mut it = Schedule::new();
    it.switch(MS, 0, IDLE, Preempted, FIRST)
        .switch(2 * MS, 1, IDLE, Preempted, SECOND)
        .wake(10 * MS - 5000, 1, SECOND.0, FIRST, 0)
        .switch(10 * MS, 0, FIRST, Preempted, IDLE)
        .switch(15 * MS, 0, IDLE, Preempted, FIRST);
    assert_eq!(held(&it.finish(), FIRST), [0, 5]);
}
