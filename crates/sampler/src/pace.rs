//! When the rings are read.
//!
//! The kernel wakes us for the first hit after a quiet spell, and never for those that follow it:
//! a wake-up would cost more than the hit, and would show in the very counts that we watch. So we
//! read on a timer of our own until the kernel must again be ready to wake us.

use std::time::{Duration, Instant};

use crate::Config;

/// The wait before the second read, which releases what the first one found.
const SETTLE: Duration = Duration::from_millis(5);
/// The wait between reads while ticks keep coming.
const STEADY: Duration = Duration::from_millis(25);

/// For how long after a delivered tick the kernel will not wake us for another on that CPU.
pub(crate) fn quiet_ns(period_ns: u64) -> u64 {
    (period_ns * 5 / 2).clamp(50_000_000, 3_000_000_000)
}

#[derive(Debug)]
pub(crate) struct Pace {
    /// How long to go on reading after the last tick; `None` is for ever.
    linger: Option<Duration>,
    last_tick: Option<Instant>,
    next_read: Option<Duration>,
}

impl Pace {
    /// `is_woken` says whether a kernel program wakes us for hits.
    pub fn new(config: &Config, is_woken: bool) -> Self {
        let linger = match (config.watermark_percent, is_woken) {
            (Some(_), _) => Some(Duration::ZERO),
            (None, true) => Some(Duration::from_nanos(quiet_ns(config.period_ns)) + SETTLE),
            (None, false) => None,
        };
        Self {
            linger,
            last_tick: None,
            next_read: linger.is_none().then_some(STEADY),
        }
    }

    /// How long to wait at most; `None` is until the kernel wakes us.
    pub fn timeout(&self) -> Option<Duration> {
        self.next_read
    }

    /// Notes a read of the rings that began at `began`.
    pub fn after_read(&mut self, began: Instant, found_ticks: bool) {
        let Some(linger) = self.linger else { return };
        if found_ticks {
            self.last_tick = Some(Instant::now());
            self.next_read = Some(if self.next_read.is_none() {
                SETTLE
            } else {
                STEADY
            });
        } else {
            let lingers = self.last_tick.is_some_and(|last| began < last + linger);
            self.next_read = lingers.then_some(STEADY);
        }
    }
}
