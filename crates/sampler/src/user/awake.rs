//! Tells a thread that waits for a CPU from one that sleeps. Neither ticks, but only a sleep ends a streak.

use std::ops::Range;

use crate::monotonic_ns;

/// A stretch of time in which a thread did not sleep.
#[derive(Clone, Debug)]
pub(super) struct Awake {
    pub span_ns: Range<u64>,
    /// How often it had slept by then.
    sleeps: u64,
}

impl Awake {
    /// The stretch that reaches up to now, which includes `earlier` if no sleep came between.
    /// `None` if the thread is asleep or gone.
    pub fn observe(tid: u32, earlier: Option<Self>) -> Option<Self> {
        let before_ns = monotonic_ns();
        let status = std::fs::read(format!("/proc/{tid}/task/{tid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
        field("State:\tR")?;
        let sleeps = field("voluntary_ctxt_switches:\t")?.parse().ok()?;
        let earlier = earlier.filter(|earlier| earlier.sleeps == sleeps);
        let start_ns = earlier.map_or_else(monotonic_ns, |earlier| earlier.span_ns.start);
        Some(Self {
            span_ns: start_ns..before_ns,
            sleeps,
        })
    }
}
