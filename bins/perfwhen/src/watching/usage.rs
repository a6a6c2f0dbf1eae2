//! `--usage-self`: what the watch costs in user space.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::ui;

pub struct Usage {
    interval: Duration,
    since: Instant,
    cpu_time: Duration,
}

impl Usage {
    pub fn new(interval: Duration) -> Self {
        let cpu_time = clock_gettime(ClockId::ProcessCPUTime)
            .try_into()
            .unwrap_or_default();
        Self {
            interval: interval.max(Duration::from_millis(1)),
            since: Instant::now(),
            cpu_time,
        }
    }

    pub fn timeout(&self) -> Duration {
        self.interval.saturating_sub(self.since.elapsed())
    }

    pub fn report_if_due(&mut self) {
        if !self.timeout().is_zero() {
            return;
        }
        let before = std::mem::replace(self, Self::new(self.interval));
        let share = (self.cpu_time - before.cpu_time).div_duration_f64(self.since - before.since);
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:"))
            .unwrap_or("unknown");
        ui::note(format_args!(
            "usage: {:.2}% CPU, {} resident",
            100.0 * share,
            resident.trim()
        ));
    }
}
