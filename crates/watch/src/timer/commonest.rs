//! Finds what occurs most often in a stream of any length, in bounded memory.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Counts are exact up to this many distinct keys.
const CAPACITY: usize = 1024;

/// Misra and Gries's summary: when it is full, every count pays one for a key that finds no room.
#[derive(Debug)]
pub(super) struct Commonest<K, V>(FxHashMap<K, (u64, V)>);

impl<K, V> Default for Commonest<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Hash + Ord, V> Commonest<K, V> {
    /// Counts `key`. `value` is called only if the key is new.
    pub fn add(&mut self, key: K, value: impl FnOnce() -> V) {
        if self.0.len() < CAPACITY || self.0.contains_key(&key) {
            self.0.entry(key).or_insert_with(|| (0, value())).0 += 1;
            return;
        }
        self.0.retain(|_, (count, _)| {
            *count -= 1;
            *count > 0
        });
    }

    /// Up to `limit` values with their counts, commonest first.
    pub fn top(&self, limit: usize) -> impl Iterator<Item = (u64, &V)> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable_by_key(|&(key, (count, _))| (std::cmp::Reverse(*count), key));
        entries
            .into_iter()
            .take(limit)
            .map(|(_, (count, value))| (*count, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_common_key_is_found_even_if_it_comes_after_many_rare_ones() {
        let mut commonest = Commonest::default();
        for key in (1..=5000)
            .chain((0..5000).map(|index| if index % 10 == 0 { 0 } else { 10_000 + index }))
        {
            commonest.add(key, || key);
        }
        assert_eq!(
            commonest.top(1).map(|(_, key)| *key).collect::<Vec<_>>(),
            [0]
        );
        assert!(commonest.0.len() <= CAPACITY);
    }
}
