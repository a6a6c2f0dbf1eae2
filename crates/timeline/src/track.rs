//! A value that changes over time.

use std::ops::Range;

/// Changes in time order. Each value holds until the next, and differs from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Track<T> {
    pub(crate) times_ns: Vec<u64>,
    pub(crate) values: Vec<T>,
}

impl<T> Default for Track<T> {
    fn default() -> Self {
        Self {
            times_ns: Vec::new(),
            values: Vec::new(),
        }
    }
}

impl<T: Copy + PartialEq> Track<T> {
    /// Makes `value` hold from `time_ns` on, in place of whatever was known about that time.
    #[inline]
    pub(crate) fn set(&mut self, time_ns: u64, value: T) {
        while self.times_ns.pop_if(|last| *last >= time_ns).is_some() {
            self.values.pop();
        }
        if self.values.last() != Some(&value) {
            self.times_ns.push(time_ns);
            self.values.push(value);
        }
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = (u64, T)> {
        self.times_ns
            .iter()
            .copied()
            .zip(self.values.iter().copied())
    }

    pub(crate) fn map(&self, change: impl Fn(T) -> T) -> Self {
        let mut mapped = Self::default();
        for (time_ns, value) in self.changes() {
            mapped.set(time_ns, change(value));
        }
        mapped
    }

    /// The value at `time_ns`; `None` before the first.
    pub fn at(&self, time_ns: u64) -> Option<T> {
        let after = self.times_ns.partition_point(|&it| it <= time_ns);
        Some(self.values[after.checked_sub(1)?])
    }

    /// Each value with the time that it holds, the last until `end_ns`.
    pub fn spans(&self, end_ns: u64) -> impl Iterator<Item = (Range<u64>, T)> {
        let ends = self.times_ns.iter().copied().skip(1).chain([end_ns]);
        let spans = self.changes().zip(ends);
        let spans = spans.map(|((start_ns, value), end_ns)| (start_ns..end_ns, value));
        spans.filter(|(span, _)| !span.is_empty())
    }
}
