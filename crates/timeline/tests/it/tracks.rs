use timeline::Departure::{Blocked, Dead, Preempted, Sleeping};
use timeline::{Action, Selection, State, TimelineBuilder, TimelineOptions, Wake};

use crate::{IDLE, Schedule, Who, named, task, usage};

const A: Who = (10, "a");
const B: Who = (11, "b");
const C: Who = (12, "c");

#[test]
fn the_task_before_a_first_switch_gets_its_time() {
    let mut it = Schedule::new();
    it.switch(100, 0, IDLE, Preempted, A)
        .switch(400, 1, B, Blocked, IDLE);
    it.tick(500, 2, C.0).switch(1100, 0, A, Sleeping, IDLE);
    let timeline = it.finish();
    assert_eq!(usage(&timeline, 0), [1000, 0, 0]);
    assert_eq!(usage(&timeline, 1), [300, 700, 0]);
    assert_eq!(usage(&timeline, 2), [1000, 0, 0], "a hog never switches");
    assert_eq!(task(&timeline, B).run_ns, 300);
    assert_eq!(task(&timeline, B).states.at(500), Some(State::Blocked));
}

#[test]
fn waits_follow_wake_ups_and_preemptions() {
    let mut it = Schedule::new();
    it.switch(100, 0, A, Sleeping, B).wake(200, 0, B.0, A, 0);
    it.switch(500, 0, B, Preempted, A)
        .switch(550, 0, A, Sleeping, B);
    it.wake(600, 0, B.0, C, 0).tick(2000, 0, B.0);
    let timeline = it.finish();
    assert_eq!(task(&timeline, A).longest_wait_ns, 200..500);
    assert_eq!(task(&timeline, B).longest_wait_ns, 500..550);
    assert_eq!(
        task(&timeline, C).longest_wait_ns,
        600..2000,
        "starved to the end"
    );
    assert_eq!(
        (task(&timeline, A).switches, task(&timeline, B).preemptions),
        (2, 1)
    );
}

#[test]
fn a_wake_up_just_before_the_switch_out_starts_a_wait() {
    for (real_wake_ns, wait) in [(None, 210..900), (Some(700), 700..900)] {
        let mut it = Schedule::new();
        it.switch(100, 0, IDLE, Preempted, A)
            .wake(200, 1, B.0, A, 0);
        it.switch(210, 0, A, Sleeping, C);
        if let Some(time_ns) = real_wake_ns {
            it.wake(time_ns, 1, B.0, A, 0);
        }
        it.switch(900, 0, C, Sleeping, A);
        assert_eq!(task(&it.finish(), A).longest_wait_ns, wait);
    }
}

#[test]
fn both_halves_of_a_wake_up_start_one_wait() {
    let mut it = Schedule::new();
    it.switch(100, 0, A, Sleeping, B).wake(200, 0, B.0, A, 0);
    let done = Action::Wake {
        task: named(A),
        stage: Wake::Done,
        cpu: Some(0),
    };
    it.add(250, 0, B.0, "sched_wakeup", "", done)
        .switch(300, 0, B, Sleeping, A);
    let timeline = it.finish();
    assert_eq!(
        (task(&timeline, A).waits, task(&timeline, A).wait_ns),
        (1, 100)
    );
}

#[test]
fn a_loss_is_neither_a_run_nor_a_wait() {
    let mut it = Schedule::new();
    it.switch(100, 0, B, Preempted, A).tick(200, 0, A.0);
    it.0.lose(Some(0), None);
    it.tick(9000, 0, A.0).switch(9100, 0, A, Sleeping, B);
    let timeline = it.finish();
    assert_eq!(usage(&timeline, 0), [200, 0, 8800]);
    assert_eq!(task(&timeline, A).states.at(5000), Some(State::Unknown));
    assert_eq!(
        (task(&timeline, B).waits, task(&timeline, B).states.at(5000)),
        (0, Some(State::Unknown))
    );
}

#[test]
fn a_history_that_begins_late_spoils_no_other_cpus_waits() {
    let mut it = Schedule::new();
    it.switch(100, 0, B, Preempted, A).tick(700, 0, A.0);
    it.0.lose(Some(1), None);
    it.switch(800, 1, C, Sleeping, IDLE)
        .switch(1100, 0, A, Sleeping, B);
    let timeline = it.finish();
    assert_eq!(usage(&timeline, 1), [0, 300, 700]);
    assert_eq!(task(&timeline, B).longest_wait_ns, 100..1100);
}

#[test]
fn a_missing_switch_leaves_its_stretch_unknown() {
    let mut it = Schedule::new();
    it.switch(1_000_000, 0, B, Preempted, A)
        .tick(3_000_000, 0, B.0);
    it.switch(4_000_000, 0, B, Sleeping, IDLE);
    let timeline = it.finish();
    assert_eq!(usage(&timeline, 0), [1_000_000, 0, 2_000_000]);
    assert_eq!(
        task(&timeline, B).states.at(2_000_000),
        Some(State::Unknown)
    );
    assert!(
        timeline
            .notes
            .iter()
            .any(|it| it.to_string().contains("missing in 1 place"))
    );
}

#[test]
fn reused_ids_and_new_names_stay_apart() {
    let renamed = (A.0, "renamed");
    let again = (A.0, "again");
    for announces_fork in [true, false] {
        let mut it = Schedule::new();
        it.switch(100, 0, IDLE, Preempted, A);
        it.0.rename(130, named(renamed), None);
        it.switch(200, 0, renamed, Dead, B);
        if announces_fork {
            it.add(250, 0, B.0, "fork", "", Action::Fork(named(renamed)));
        }
        it.switch(300, 0, B, Sleeping, renamed)
            .switch(305, 0, renamed, Preempted, B);
        it.switch(400, 0, B, Sleeping, renamed)
            .switch(900, 0, again, Sleeping, IDLE);
        let timeline = it.finish();
        let tasks = timeline.tasks.iter().filter(|task| task.tid == A.0);
        let runs: Vec<_> = tasks.map(|task| (&*task.comm, task.run_ns)).collect();
        assert_eq!(
            runs,
            [("a", 30), ("renamed", 70), ("renamed", 5), ("again", 500)]
        );
    }
}

#[test]
fn runs_are_inferred_only_between_close_events() {
    let mut it = Schedule(TimelineBuilder::new(TimelineOptions {
        has_switches: false,
        ..TimelineOptions::default()
    }));
    it.tick(1000, 0, A.0)
        .tick(2000, 0, A.0)
        .tick(3000, 0, B.0)
        .tick(3500, 0, B.0);
    it.tick(1_000_003_500, 0, B.0);
    let timeline = it.finish();
    assert_eq!(usage(&timeline, 0), [2500, 0, 1_000_000_000]);
    assert!(timeline.is_inferred && timeline.notes[0] == timeline::Note::NoSwitches);
}

#[test]
fn interrupts_nest() {
    let mut it = Schedule::new();
    let enter = |name, is_soft| Action::Interrupt { name, is_soft };
    let leave = |is_soft| Action::Return { is_soft };
    for (time_ns, action) in [
        (5, leave(false)),
        (10, enter("NET_RX", true)),
        (20, enter("eth0", false)),
        (23, leave(false)),
        (50, leave(true)),
    ] {
        it.add(time_ns, 0, A.0, "irq", "", action);
    }
    let cpu = &it.finish().cpus[0];
    assert_eq!((cpu.irq_ns, cpu.softirq_ns), (3, 37));
}

#[test]
fn a_tasks_filter_keeps_the_switches_into_it_and_its_wake_ups() {
    let mut it = Schedule::new();
    it.switch(100, 0, C, Sleeping, B)
        .wake(200, 0, B.0, A, 0)
        .wake(210, 0, B.0, C, 0);
    it.switch(300, 0, B, Sleeping, A).tick(400, 0, A.0);
    let timeline = it.0.finish(&Selection {
        task: Some(&|task| task.tid == A.0),
        event: None,
    });
    assert_eq!(timeline.event_count(), 3);
    assert_eq!(usage(&timeline, 0), [300, 0, 0]);
}

#[test]
fn without_cpus_each_threads_runs_are_inferred_from_its_own_samples() {
    let mut builder = TimelineBuilder::new(TimelineOptions {
        has_switches: false,
        ..TimelineOptions::default()
    });
    let kind = builder.kind("cycles");
    let sample = Action::Sample {
        interval_ns: Some(100),
    };
    for (time_ns, tid) in [
        (100, 1),
        (150, 2),
        (200, 1),
        (250, 2),
        (300, 1),
        (900, 1),
        (1000, 1),
    ] {
        builder.add(&timeline::TimelineEvent::new(
            time_ns, None, kind, tid, sample,
        ));
    }
    let timeline = builder.finish(&Selection::ALL);
    assert_eq!(
        [1, 2].map(|tid| task(&timeline, (tid, "")).run_ns),
        [300, 100]
    );
}
