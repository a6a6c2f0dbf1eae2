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
}

impl Awake {
    /// The stretch that reaches up to now, which includes `earlier` if no sleep came between.
    /// `None` if the thread is asleep or gone, or has left `cpu`.
    pub fn observe(tid: u32, cpu: Option<u32>, earlier: Option<Self>) -> Option<Self> {
        let before_ns = monotonic_ns();
        // The count comes first, so that a sleep between the two reads changes the next one.
        let sleeps = task_status(tid, "voluntary_ctxt_switches:")?.parse().ok()?;
        let found_on = Thread { pid: tid, tid }.runnable_on()?;
        if cpu.is_some_and(|cpu| cpu != found_on) {
            return None;
        }
        let earlier = earlier.filter(|it| it.tid == tid && it.sleeps == sleeps);
        let start_ns = earlier.map_or_else(monotonic_ns, |earlier| earlier.span_ns.start);
        Some(Self {
            span_ns: start_ns..before_ns,
            tid,
            cpu,
            sleeps,
        })
    }

    /// The same stretch up to now, or a later one.
    pub fn renewed(self) -> Option<Self> {
        Self::observe(self.tid, self.cpu, Some(self))
    }
}
