//! A timer's totals.

use std::process::ExitStatus;

use super::Percentiles;
use crate::{Metric, Tally};

/// The totals of a timer or a replay so far.
#[derive(Clone, Debug, Default)]
pub struct TimerTally {
    /// Ticks, hits, and the time that was and was not observed.
    pub summary: sampler::Summary,
    /// The most unobserved time that any totals have shown. The summary's own figure includes the
    /// intervals that are under way, so it can fall; this one cannot, as a counter must not.
    pub missed_ns: u64,
    /// The most throttled time, likewise.
    pub throttled_ns: u64,
    /// The hits that were delivered.
    pub delivered_hits: u64,
    /// Those of them that found the CPU idle.
    pub idle_hits: u64,
    /// In a replay, how each variable was spread over all ticks.
    pub percentiles: Vec<Percentiles>,
}

impl TimerTally {
    /// Takes in the sampler's latest summary, and returns a copy.
    pub(super) fn update(&mut self, summary: sampler::Summary) -> Self {
        let total = summary.total();
        self.missed_ns = self.missed_ns.max(total.unobserved_ns());
        self.throttled_ns = self.throttled_ns.max(total.throttled_ns);
        self.summary = summary;
        self.clone()
    }
}

impl Tally for TimerTally {
    fn hits(&self) -> u64 {
        self.summary.total().hits
    }

    fn capped(&self) -> u64 {
        self.summary.total().capped
    }

    fn lost(&self) -> u64 {
        self.summary.total().lost
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.summary.exit_status
    }

    fn metrics(&self) -> Vec<Metric> {
        let total = self.summary.total();
        let count = |name, count: u64, help| Metric::new(name, help, count as f64);
        let time = |name, time_ns: u64, help| Metric::new(name, help, time_ns as f64 / 1e9);
        vec![
            count("ticks_total", total.ticks, "Intervals that were judged."),
            count(
                "hits_total",
                total.hits,
                "Ticks at which the condition held.",
            ),
            count(
                "capped_total",
                total.capped,
                "Hits beyond the rate limit, which were only counted.",
            ),
            count(
                "lost_total",
                total.lost,
                "Records that a full ring dropped.",
            ),
            count(
                "errors_total",
                total.errors,
                "Ticks at which the condition divided by zero.",
            ),
            time(
                "observed_seconds_total",
                total.observed_ns,
                "CPU time in judged intervals.",
            ),
            time(
                "unobserved_seconds_total",
                self.missed_ns,
                "CPU time about which nothing is known.",
            ),
            time(
                "throttled_seconds_total",
                self.throttled_ns,
                "CPU time for which the kernel stopped the timer.",
            ),
        ]
    }
}
