//! A value that changes over time, in about four bytes for each change.

use std::fmt;
use std::ops::Range;

use crate::code::TrackValue;
use crate::varint;

/// A look-up starts at one of every so many changes.
const CHANGES_PER_CHECKPOINT: usize = 16;

/// Changes in time order. Each value holds until the next, and differs from it.
#[derive(Clone, PartialEq, Eq)]
pub struct Track<T> {
    /// For each change: the time since the one before, and its value's code.
    bytes: Vec<u8>,
    /// A change's time, and where in `bytes` its code is.
    checkpoints: Vec<(u64, usize)>,
    len: usize,
    last: Option<(u64, T)>,
}

impl<T> Default for Track<T> {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            checkpoints: Vec::new(),
            len: 0,
            last: None,
        }
    }
}

impl<T: TrackValue + fmt::Debug> fmt::Debug for Track<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map().entries(self.changes()).finish()
    }
}

impl<T: TrackValue> Track<T> {
    /// Makes `value` hold from `time_ns` on, in place of whatever was known about that time.
    #[inline]
    pub(crate) fn set(&mut self, time_ns: u64, value: T) {
        while self.last.is_some_and(|(last_ns, _)| last_ns >= time_ns) {
            self.last = self.pop();
        }
        let last_ns = match self.last {
            Some((_, last)) if last == value => return,
            Some((last_ns, _)) => last_ns,
            None => 0,
        };
        varint::put(&mut self.bytes, [time_ns - last_ns]);
        if self.len.is_multiple_of(CHANGES_PER_CHECKPOINT) {
            self.checkpoints.push((time_ns, self.bytes.len()));
        }
        varint::put(&mut self.bytes, [value.code().into()]);
        self.len += 1;
        self.last = Some((time_ns, value));
    }

    /// Removes the last change, and returns the one before it.
    fn pop(&mut self) -> Option<(u64, T)> {
        let mut rest = &self.bytes[..];
        varint::take_last(&mut rest)?;
        let time_ns = self.last?.0 - varint::take_last(&mut rest)?;
        let kept_bytes = rest.len();
        let code = varint::take_last(&mut rest);
        self.bytes.truncate(kept_bytes);
        self.len -= 1;
        self.checkpoints
            .truncate(self.len.div_ceil(CHANGES_PER_CHECKPOINT));
        Some((time_ns, T::from_code(code? as u32)))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Each change's time, and its value's code.
    pub(crate) fn codes(&self) -> Codes<'_> {
        Codes {
            bytes: &self.bytes,
            time_ns: 0,
        }
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = (u64, T)> + Clone {
        let codes = self.codes();
        codes.map(|(time_ns, code)| (time_ns, T::from_code(code)))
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
        let after = self.checkpoints.partition_point(|it| it.0 <= time_ns);
        let (start_ns, position) = self.checkpoints[after.checked_sub(1)?];
        let mut bytes = &self.bytes[position..];
        let first = varint::take(&mut bytes)? as u32;
        let later = Codes {
            bytes,
            time_ns: start_ns,
        };
        let last = later.take_while(|it| it.0 <= time_ns).last();
        Some(T::from_code(last.map_or(first, |it| it.1)))
    }

    /// Each value with the time that it holds, the last until `end_ns`.
    pub fn spans(&self, end_ns: u64) -> impl Iterator<Item = (Range<u64>, T)> {
        let ends = self.codes().skip(1).map(|it| it.0).chain([end_ns]);
        let spans = self.changes().zip(ends);
        let spans = spans.map(|((start_ns, value), end_ns)| (start_ns..end_ns, value));
        spans.filter(|(span, _)| !span.is_empty())
    }
}

/// See [`Track::codes`].
#[derive(Clone, Default)]
pub(crate) struct Codes<'a> {
    bytes: &'a [u8],
    time_ns: u64,
}

impl Iterator for Codes<'_> {
    type Item = (u64, u32);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.time_ns += varint::take(&mut self.bytes)?;
        Some((self.time_ns, varint::take(&mut self.bytes)? as u32))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::Track;
    use crate::Occupant;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_track_agrees_with_a_plain_list(
            steps in prop::collection::vec((0..40_u32, -2..9_i64, prop_oneof![0..3_u32, 0..1_u32 << 20]), 0..200),
        ) {
            let mut track = Track::default();
            let mut list = Vec::<(u64, Occupant)>::new();
            let mut time_ns = 0_u64;
            for (shift, step, task) in steps {
                time_ns = time_ns.saturating_add_signed(step << shift);
                let value = Occupant::Task(task);
                track.set(time_ns, value);
                list.retain(|it| it.0 < time_ns);
                list.push((time_ns, value));
                list.dedup_by_key(|it| it.1);
            }
            prop_assert_eq!(&Vec::from_iter(track.changes()), &list);
            prop_assert_eq!(track.len(), list.len());
            let mut before = None;
            for (time_ns, value) in list {
                prop_assert_eq!(time_ns.checked_sub(1).and_then(|it| track.at(it)), before);
                before = Some(value);
                prop_assert_eq!(track.at(time_ns), before);
            }
        }
    }
}
