//! A count with its times, and the arithmetic on them.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use session::Thread;

/// A count that ran for this much less than its enabled time is still taken as complete.
const UNSCALED_WITHIN: f64 = 1e-5;

/// What a counter has counted, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The count, unscaled.
    pub raw: u64,
    /// How long it should have counted. Time that its task spent on other CPUs is not included.
    pub enabled_ns: u64,
    /// How long it held a place on the PMU.
    pub running_ns: u64,
}

impl Tally {
    /// The estimate for the whole enabled time; none if it never got a place on the PMU.
    pub fn scaled(self) -> Option<u64> {
        if self.running_ns >= self.enabled_ns {
            return Some(self.raw);
        }
        let product = u128::from(self.raw) * u128::from(self.enabled_ns);
        let rounded = product + u128::from(self.running_ns / 2);
        let scaled = rounded.checked_div(self.running_ns.into())?;
        Some(scaled.try_into().unwrap_or(u64::MAX))
    }

    /// The share of the enabled time that was counted, from 0 to 1.
    pub fn share(self) -> f64 {
        match self.running_ns >= self.enabled_ns {
            true => 1.0,
            false => self.running_ns as f64 / self.enabled_ns as f64,
        }
    }

    /// Whether it counted all the time.
    pub fn is_unscaled(self) -> bool {
        1.0 - self.share() <= UNSCALED_WITHIN
    }

    pub(crate) fn less(self, part: Self) -> Self {
        let running_ns = self.running_ns.saturating_sub(part.running_ns);
        Self {
            raw: self.raw.saturating_sub(part.raw),
            enabled_ns: self
                .enabled_ns
                .saturating_sub(part.enabled_ns)
                .max(running_ns),
            running_ns,
        }
    }

    pub(crate) fn divided_by(self, runs: u64) -> Self {
        let mean = |sum: u64| sum.saturating_add(runs / 2) / runs;
        Self {
            raw: mean(self.raw),
            enabled_ns: mean(self.enabled_ns),
            running_ns: mean(self.running_ns),
        }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.raw = self.raw.saturating_add(other.raw);
        self.enabled_ns = self.enabled_ns.saturating_add(other.enabled_ns);
        self.running_ns = self.running_ns.saturating_add(other.running_ns);
    }
}

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    /// The plan's event of this index.
    Event(usize),
    /// Only time: how long its task was on its CPU.
    Presence,
}

/// What was counted, and where. `None` is any or all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub source: Source,
    pub thread: Option<Thread>,
    pub cpu: Option<u32>,
}

pub(crate) type Tallies = BTreeMap<Key, Tally>;

pub(crate) fn add(tallies: &mut Tallies, key: Key, tally: Tally) {
    *tallies.entry(key).or_default() += tally;
}
