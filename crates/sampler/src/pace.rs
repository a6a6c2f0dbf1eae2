//! When the rings are read.
//!
//! The kernel wakes us for the first hit after a quiet spell, and never for those that follow it:
//! a wake-up would cost more than the hit, and would show in the very counts that we watch. So we
//! read on a timer of our own until the kernel must again be ready to wake us.

use std::time::{Duration, Instant};

use session::SETTLE;

use crate::Config;

/// The wait between reads while ticks keep coming.
pub(crate) const STEADY: Duration = Duration::from_millis(25);

/// For how long after a delivered tick the kernel will not wake us for another on that CPU.
pub(crate) fn quiet_ns(period_ns: u64) -> u64 {
    (period_ns * 5 / 2).clamp(50_000_000, 3_000_000_000)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// Nothing wakes us for a hit, so we read for ever.
    Polling,
    /// We go on reading for this long after the last tick.
    Woken { linger: Duration },
    /// We read when a ring is full enough, and once more to release what that found.
    Watermark,
}

#[derive(Debug)]
pub(crate) struct Pace {
    mode: Mode,
    last_tick: Option<Instant>,
    next_read: Option<Duration>,
}

impl Pace {
    /// `is_woken` says whether a kernel program wakes us for hits.
    pub fn new(config: &Config, is_woken: bool) -> Self {
        let linger = Duration::from_nanos(quiet_ns(config.period_ns)) + SETTLE;
        let mode = match (config.watermark_percent, is_woken) {
            (Some(_), _) => Mode::Watermark,
            (None, true) => Mode::Woken { linger },
            (None, false) => Mode::Polling,
        };
        Self {
            mode,
            last_tick: None,
            next_read: (mode == Mode::Polling).then_some(STEADY),
        }
    }

    /// How long to wait at most; `None` is until the kernel wakes us.
    pub fn timeout(&self) -> Option<Duration> {
        self.next_read
    }

    /// Whether the rings are left alone until one of them wakes us.
    pub fn awaits_watermark(&self) -> bool {
        self.mode == Mode::Watermark && self.next_read.is_none()
    }

    /// Notes a read of the rings that began at `began`.
    pub fn after_read(&mut self, began: Instant, found_ticks: bool) {
        let is_first = found_ticks && self.next_read.is_none();
        if found_ticks {
            self.last_tick = Some(Instant::now());
        }
        self.next_read = match self.mode {
            _ if is_first => Some(SETTLE),
            Mode::Polling => Some(STEADY),
            Mode::Woken { linger } => {
                let lingers = self.last_tick.is_some_and(|last| began < last + linger);
                lingers.then_some(STEADY)
            }
            Mode::Watermark => None,
        };
    }
}
