//! Incidents over time, in a bounded number of buckets.

use std::collections::BTreeMap;

const SECOND_NS: u64 = 1_000_000_000;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
/// In seconds. Each divides the next, and the last is wide enough for any span.
const WIDTHS: [u64; 14] = [
    1,
    5,
    15,
    60,
    300,
    900,
    HOUR,
    3 * HOUR,
    12 * HOUR,
    DAY,
    7 * DAY,
    28 * DAY,
    364 * DAY,
    3640 * DAY,
];
const MAX_BUCKETS: u64 = 300;

/// The incidents that began in one stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// How many there were.
    pub count: u64,
    /// Their lengths, added up.
    pub total_ns: u64,
}

/// Buckets of one width, which grows with the span that they cover.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// A position in `WIDTHS`.
    level: usize,
    buckets: BTreeMap<u64, Bucket>,
}

impl History {
    /// How long each bucket is.
    pub fn width_ns(&self) -> u64 {
        WIDTHS[self.level] * SECOND_NS
    }

    /// The buckets that are not empty, oldest first, each after its start in nanoseconds since 1970.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, Bucket)> {
        self.buckets.iter().map(|(start, bucket)| (*start, *bucket))
    }

    pub(crate) fn add(&mut self, unix_ns: u64, added: Bucket) {
        let start = unix_ns - unix_ns % self.width_ns();
        let bucket = self.buckets.entry(start).or_default();
        bucket.count += added.count;
        bucket.total_ns = bucket.total_ns.saturating_add(added.total_ns);
        let first = self.buckets.first_key_value().map_or(0, |it| *it.0);
        let last = self.buckets.last_key_value().map_or(0, |it| *it.0);
        if (last - first) / self.width_ns() >= MAX_BUCKETS {
            self.widen(self.level + 1);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.match_width(other);
        for (start, bucket) in other.buckets() {
            self.add(start, bucket);
        }
    }

    /// Makes the buckets at least as wide as those of `other`.
    pub(crate) fn match_width(&mut self, other: &Self) {
        if other.level > self.level {
            self.widen(other.level);
        }
    }

    fn widen(&mut self, level: usize) {
        self.level = level;
        for (start, bucket) in std::mem::take(&mut self.buckets) {
            self.add(start, bucket);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_widen_and_lose_nothing() {
        let one = Bucket {
            count: 1,
            total_ns: 7,
        };
        let mut history = History::default();
        (0..8 * HOUR).for_each(|second| history.add(second * SECOND_NS, one));
        assert_eq!(history.width_ns(), 300 * SECOND_NS);
        assert!(history.buckets().all(|(_, bucket)| bucket.count == 300));

        history.add(u64::MAX, one);
        let counts = Vec::from_iter(history.buckets().map(|(_, bucket)| bucket.count));
        assert_eq!(counts, [8 * HOUR, 1]);
    }
}
