//! Tests of the tracks and the page, on made-up schedules whose every number is known.

mod page;
mod schedules;
mod throttling;
mod tracks;

use timeline::{
    Action, Departure, Named, Selection, Task, Timeline, TimelineBuilder, TimelineEvent,
    TimelineOptions, Wake,
};

/// A thread's id and name.
type Who = (u32, &'static str);
const IDLE: Who = (0, "swapper");

struct Schedule(TimelineBuilder);

fn named((tid, comm): Who) -> Named<'static> {
    Named::new(tid, comm.as_bytes())
}

impl Schedule {
    fn new() -> Self {
        Self(TimelineBuilder::new(TimelineOptions::default()))
    }

    fn add(
        &mut self,
        time_ns: u64,
        cpu: u32,
        tid: u32,
        name: &str,
        text: &str,
        action: Action<'_>,
    ) -> &mut Self {
        let mut event = TimelineEvent::new(time_ns, Some(cpu), self.0.kind(name), tid, action);
        event.fields = self.0.fields(text);
        event.flags = Some([0x05, 0x02]);
        self.0.add(&event);
        self
    }

    fn switch(
        &mut self,
        time_ns: u64,
        cpu: u32,
        prev: Who,
        departure: Departure,
        next: Who,
    ) -> &mut Self {
        let text = format!("prev_pid={} ==> next_pid={}", prev.0, next.0);
        let action = Action::Switch {
            prev: named(prev),
            departure,
            next: named(next),
        };
        self.add(time_ns, cpu, prev.0, "sched:sched_switch", &text, action)
    }

    fn wake(&mut self, time_ns: u64, cpu: u32, waker: u32, task: Who, target: u32) -> &mut Self {
        let action = Action::Wake {
            task: named(task),
            stage: Wake::Begun,
            cpu: Some(target),
        };
        self.add(
            time_ns,
            cpu,
            waker,
            "sched:sched_waking",
            &format!("pid={}", task.0),
            action,
        )
    }

    fn tick(&mut self, time_ns: u64, cpu: u32, tid: u32) -> &mut Self {
        self.add(time_ns, cpu, tid, "timer:tick", "", Action::Trace)
    }

    fn finish(self) -> Timeline {
        self.0.finish(&Selection::ALL)
    }
}

#[track_caller]
fn task(timeline: &Timeline, (tid, comm): Who) -> &Task {
    let mut tasks = timeline.tasks.iter();
    tasks
        .find(|task| task.tid == tid && task.comm == comm)
        .expect("the task is there")
}

/// Busy, idle and unknown time.
#[track_caller]
fn usage(timeline: &Timeline, number: u32) -> [u64; 3] {
    let cpu = timeline
        .cpus
        .iter()
        .find(|cpu| cpu.number == Some(number))
        .unwrap();
    [cpu.busy_ns, cpu.idle_ns, cpu.unknown_ns]
}
