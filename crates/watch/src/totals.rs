//! What a watch adds up.

use std::process::ExitStatus;

use crate::{Metric, Trigger};

/// A trigger's own totals. The default is that of a watch that has just begun.
pub trait Tally: Default {
    /// The hits, whether or not they were reported.
    fn hits(&self) -> u64;

    /// The hits beyond a rate limit, which were only counted.
    fn capped(&self) -> u64;

    /// The records that a full ring dropped.
    fn lost(&self) -> u64;

    /// How the launched command ended, if it ended by itself.
    fn exit_status(&self) -> Option<ExitStatus>;

    /// The series to export. Those of one name must stand together.
    fn metrics(&self) -> Vec<Metric>;
}

/// The totals of a watch so far.
#[derive(Clone, Debug, Default)]
pub struct Totals<T> {
    /// The trigger's own.
    pub tally: T,
    /// The incidents that have begun.
    pub incidents: u64,
    /// The lengths of those that have ended.
    pub lengths: Lengths,
    /// The hits and incidents that the listener could not pass on.
    pub unprinted: u64,
}

/// What a watch has found in all.
pub struct Report<T: Trigger> {
    /// The final totals.
    pub totals: Totals<T::Tally>,
    /// The reported stacks, added up by task.
    pub profile: calltree::Profile,
    /// The profile's one event.
    pub event: calltree::EventId,
}

/// A histogram of how long incidents lasted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    /// For each of [`BOUNDS_MS`](Self::BOUNDS_MS), how many lasted at most that long.
    pub at_most: [u64; Self::BOUNDS_MS.len()],
    /// How many there were in all.
    pub count: u64,
    /// Their lengths, added up.
    pub sum_ns: u64,
}

impl Lengths {
    /// From a millisecond to five minutes.
    pub const BOUNDS_MS: [u64; 12] = [1, 5, 10, 25, 50, 100, 250, 500, 1000, 5000, 30_000, 300_000];

    pub(crate) fn add(&mut self, length_ns: u64) {
        for (count, bound_ms) in self.at_most.iter_mut().zip(Self::BOUNDS_MS) {
            *count += u64::from(length_ns <= bound_ms * 1_000_000);
        }
        self.count += 1;
        self.sum_ns = self.sum_ns.saturating_add(length_ns);
    }
}
