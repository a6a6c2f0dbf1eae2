//! Address ranges in which the newest wins, as with `mmap`.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, by start.
#[derive(Clone)]
pub(crate) struct RangeMap<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> RangeMap<T> {
    /// Gives `range` to `value`. Older ranges keep what lies outside it.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if range.is_empty() {
            return;
        }
        while let Some((old, old_value)) = self.last_overlap(&range) {
            let old_value = old_value.clone();
            self.0.remove(&old.start);
            if old.end > range.end {
                self.0.insert(range.end, (old.end, old_value.clone()));
            }
            if old.start < range.start {
                self.0.insert(old.start, (range.start, old_value));
            }
        }
        self.0.insert(range.start, (range.end, value));
    }

    pub fn get(&self, address: u64) -> Option<(Range<u64>, &T)> {
        self.last_overlap(&(address..address.saturating_add(1)))
            .filter(|(range, _)| range.contains(&address))
    }

    pub fn last_overlap(&self, range: &Range<u64>) -> Option<(Range<u64>, &T)> {
        let (&start, (end, value)) = self.0.range(..range.end).next_back()?;
        (*end > range.start).then_some((start..*end, value))
    }

    #[cfg(feature = "unwind")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::RangeMap;

    #[test]
    fn a_new_range_splits_trims_and_replaces_older_ones() {
        let mut map = RangeMap::default();
        map.insert(10..50, 'a');
        map.insert(20..30, 'b');
        map.insert(25..40, 'c');
        map.insert(5..5, 'd');
        let found = [9, 10, 24, 25, 40, 50].map(|address| map.get(address));
        let a = &'a';
        let b = &'b';
        let c = &'c';
        let expected = [(10..20, a), (20..25, b), (25..40, c), (40..50, a)].map(Some);
        assert_eq!(found[1..5], expected);
        assert_eq!((&found[0], &found[5]), (&None, &None));
        map.insert(0..60, 'e');
        assert_eq!(map.values().count(), 1);
    }
}
