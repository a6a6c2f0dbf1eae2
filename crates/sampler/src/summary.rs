//! How much was watched, judged and missed.

use std::process::ExitStatus;

/// The totals of one CPU, or of all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The intervals that were judged.
    pub ticks: u64,
    /// The hits, whether or not they were delivered.
    pub hits: u64,
    /// The hits beyond the rate limit, which were only counted.
    pub capped: u64,
    /// The hits or ticks that a full ring dropped.
    pub lost: u64,
    /// The ticks at which the condition divided by zero.
    pub errors: u64,
    /// The ticks that the kernel withheld, whose intervals were judged together with the next.
    pub skipped: u64,
    /// The time that there was to watch: wall time for a CPU, CPU time for tasks or a cgroup.
    pub watched_ns: u64,
    /// The length of the judged intervals.
    pub observed_ns: u64,
    /// The time for which the kernel stopped the timer, because it fired too often.
    pub throttled_ns: u64,
    /// The time for which the CPU was offline.
    pub offline_ns: u64,
}

impl Tally {
    /// The time about which nothing is known.
    pub fn unobserved_ns(&self) -> u64 {
        self.watched_ns.saturating_sub(self.observed_ns)
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            ticks: self.ticks + other.ticks,
            hits: self.hits + other.hits,
            capped: self.capped + other.capped,
            lost: self.lost + other.lost,
            errors: self.errors + other.errors,
            skipped: self.skipped + other.skipped,
            watched_ns: self.watched_ns.saturating_add(other.watched_ns),
            observed_ns: self.observed_ns.saturating_add(other.observed_ns),
            throttled_ns: self.throttled_ns.saturating_add(other.throttled_ns),
            offline_ns: self.offline_ns.saturating_add(other.offline_ns),
        }
    }
}

/// The totals of a run so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Whether the kernel did the judging.
    pub in_kernel: bool,
    /// Each watched CPU with its totals, in order.
    pub cpus: Vec<(u32, Tally)>,
    /// How the launched command ended, if it ended by itself.
    pub exit_status: Option<ExitStatus>,
}

impl Summary {
    /// The totals of all CPUs.
    pub fn total(&self) -> Tally {
        self.cpus
            .iter()
            .fold(Tally::default(), |sum, (_, tally)| sum + *tally)
    }
}
