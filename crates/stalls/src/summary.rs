//! The totals of a run.

use std::collections::BTreeMap;
use std::process::ExitStatus;
use std::sync::Arc;

use crate::{Cause, Histogram, Stall};

/// What has been timed, found and missed so far.
#[derive(Clone, Debug, Default)]
pub struct StallSummary {
    /// The lengths of all turns, and of the single waits that were stalls.
    pub lengths: Histogram,
    /// Whether `lengths` are those of named spans, and not of turns.
    pub is_of_named_spans: bool,
    /// What `groups` tells apart: `syscall`, or the name of the first key.
    pub grouped_by: Option<Arc<str>>,
    /// The lengths for each system call, or for each value of a key that has few.
    pub groups: BTreeMap<String, Histogram>,
    /// Named spans whose end was never seen.
    pub unfinished: u64,
    /// How many stalls of each cause were explained, and how long they took in all.
    pub causes: BTreeMap<Cause, (u64, u64)>,
    /// Stalls beyond the rate limit, which were only counted.
    pub capped: u64,
    /// Stalls that a full ring dropped.
    pub lost: u64,
    /// Turns that could not be judged, because the kernel left a switch untraced, there was no room
    /// for their thread, or a busy event loop's calls were not yet being watched.
    pub unobserved: u64,
    /// How the launched command ended, if it ended by itself.
    pub exit_status: Option<ExitStatus>,
}

impl StallSummary {
    pub(crate) fn add(&mut self, stall: &Stall) {
        let length_ns = stall.length_ns();
        self.lengths.add(length_ns);
        let (count, total_ns) = self.causes.entry(stall.cause).or_default();
        *count += 1;
        *total_ns += length_ns;
    }

    /// All stalls, explained or not.
    pub fn stalls(&self) -> u64 {
        let explained: u64 = self.causes.values().map(|(count, _)| count).sum();
        explained + self.capped + self.lost
    }
}
