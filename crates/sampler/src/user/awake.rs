//! Tells a thread that waits for a CPU from one that sleeps. Neither ticks, but only a sleep ends a streak.

use std::ops::Range;

use evspec::explain::task_status;
use session::Thread;

use crate::monotonic_ns;

/// A stretch of time in which a thread did not sleep.
#[derive(Clone, Debug)]
pub(super) struct Awake {
    pub span_ns: Range<u64>,
    tid: u32,
    /// The CPU whose streak it is in, unless the streak is its own and goes wherever it goes.
    cpu: Option<u32>,
    /// How often it had slept by then.
    sleeps: u64,
    /// Whether the span ends within the thread's next sleep. When that began is not known, but
    /// each tick of the thread in the span came before it.
    ends_asleep: bool,
}

impl Awake {
    /// The stretch that reaches up to now, which includes `earlier` if no sleep came between.
    /// `None` if the thread is gone, has left `cpu`, or is in any sleep but the first after `earlier`.
    pub fn observe(tid: u32, cpu: Option<u32>, earlier: Option<Self>) -> Option<Self> {
        let earlier = earlier.filter(|it| it.tid == tid);
        let before_ns = monotonic_ns();
        // The count comes first, so that a sleep between the two reads changes the next one.
        let sleeps = count_sleeps(tid)?;
        let Some(found_on) = (Thread { pid: tid, tid }).runnable_on() else {
            return earlier?.until_its_sleep(before_ns);
        };
        if cpu.is_some_and(|cpu| cpu != found_on) {
            return None;
        }
        let earlier = earlier.filter(|it| it.sleeps == sleeps);
        let start_ns = earlier.map_or_else(monotonic_ns, |earlier| earlier.span_ns.start);
        Some(Self {
            span_ns: start_ns..before_ns,
            tid,
            cpu,
            sleeps,
            ends_asleep: false,
        })
    }

    /// For a thread that has just been found asleep. Its last ticks may not have been read yet.
    fn until_its_sleep(mut self, now_ns: u64) -> Option<Self> {
        if !std::mem::replace(&mut self.ends_asleep, true) {
            self.span_ns.end = now_ns;
        }
        (count_sleeps(self.tid)? <= self.sleeps + 1).then_some(self)
    }

    /// Whether the thread may have slept before `time_ns`, at which the thread `ticking` had a tick.
    /// Without a tick, the answer waits for those that are still to be read.
    pub fn has_slept_by(&self, time_ns: u64, ticking: Option<u32>) -> bool {
        self.ends_asleep
            && (time_ns > self.span_ns.end || ticking.is_some_and(|tid| tid != self.tid))
    }

    /// The same stretch up to now, or a later one.
    pub fn renewed(self) -> Option<Self> {
        Self::observe(self.tid, self.cpu, Some(self))
    }
}

fn count_sleeps(tid: u32) -> Option<u64> {
    task_status(tid, "voluntary_ctxt_switches:")?.parse().ok()
}
