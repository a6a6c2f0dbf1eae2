//! Counts lengths in buckets that are a sixteenth of a power of two wide, in the kernel and outside it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ebpf::{Builder, Place, Var};

/// Each power of two has 2^4 buckets, so a bucket's middle is within 3.2% of all its values.
const FINE_BITS: u32 = 4;
/// The last bucket starts at about ten hours.
const MAX_BITS: u32 = 45;

pub(crate) const BUCKETS: usize = ((MAX_BITS - FINE_BITS + 1) << FINE_BITS) as usize;

/// How many spans there were of each length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    counts: Vec<u64>,
    longest_ns: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: vec![0; BUCKETS],
            longest_ns: 0,
        }
    }
}

impl Histogram {
    /// Counts one span.
    pub fn add(&mut self, length_ns: u64) {
        let shift = (length_ns >> FINE_BITS | 1).ilog2();
        let bucket = ((shift << FINE_BITS) as u64 + (length_ns >> shift)) as usize;
        self.counts[bucket.min(BUCKETS - 1)] += 1;
        self.longest_ns = self.longest_ns.max(length_ns);
    }

    /// Adds what [`emit_count`] has counted.
    pub(crate) fn add_counts(&mut self, counts: &[AtomicU64], longest_ns: u64) {
        for (sum, count) in self.counts.iter_mut().zip(counts) {
            *sum += count.load(Relaxed);
        }
        self.longest_ns = self.longest_ns.max(longest_ns);
    }

    /// Adds the spans of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (sum, count) in self.counts.iter_mut().zip(&other.counts) {
            *sum += count;
        }
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }

    /// The count between each two powers of two, from the shortest span's to the longest's.
    pub fn octaves(&self) -> Vec<(Range<u64>, u64)> {
        let mut counts = [0; MAX_BITS as usize];
        for (lengths, count) in self.buckets() {
            counts[(lengths.start | 1).ilog2() as usize] += count;
        }
        let first = counts.iter().position(|count| *count > 0).unwrap_or(0);
        let end = counts
            .iter()
            .rposition(|count| *count > 0)
            .map_or(0, |last| last + 1);
        let octave = |bits: usize| (1 << bits & !1..2 << bits, counts[bits]);
        (first..end).map(octave).collect()
    }

    /// The lengths added up, as closely as the buckets tell.
    pub fn total_ns(&self) -> u64 {
        let totals = self
            .buckets()
            .map(|(it, count)| it.start.midpoint(it.end - 1) * count);
        totals.sum()
    }

    /// How many spans there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The exact length of the longest.
    pub fn longest_ns(&self) -> u64 {
        self.longest_ns
    }

    /// The length that this share of the spans, from 0 to 1, do not exceed.
    pub fn percentile_ns(&self, share: f64) -> Option<u64> {
        let mut rank = (self.count() as f64 * share).ceil().max(1.0) as u64;
        let (lengths, _) = self.buckets().find(|&(_, count)| {
            rank = rank.saturating_sub(count);
            rank == 0
        })?;
        Some(lengths.start.midpoint(lengths.end - 1).min(self.longest_ns))
    }

    /// The lengths of each bucket that is not empty, with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let start_ns = |bucket: usize| {
            let shift = (bucket >> FINE_BITS).saturating_sub(1);
            ((bucket - (shift << FINE_BITS)) as u64) << shift
        };
        let counts = self
            .counts
            .iter()
            .enumerate()
            .filter(|(_, count)| **count > 0);
        counts.map(move |(bucket, count)| (start_ns(bucket)..start_ns(bucket + 1), *count))
    }
}

/// Counts a span in the [`BUCKETS`] words from `first` on, which belong to this CPU.
pub(crate) fn emit_count(code: &mut Builder<'_>, first: Place, length_ns: Var) {
    let bucket = emit_bucket(code, first, length_ns);
    code.add(bucket, 1);
}

/// The one of the [`BUCKETS`] words from `first` on that counts a span of this length.
pub(crate) fn emit_bucket(code: &mut Builder<'_>, first: Place, length_ns: Var) -> Place {
    let rest = code.keep(length_ns >> FINE_BITS);
    let shift = code.keep(0);
    // The logarithm, without branches: `limit - rest` is negative if `rest` has more bits.
    for bits in [32_u64, 16, 8, 4, 2, 1] {
        let limit = ebpf::Int::from((1_u64 << bits) - 1);
        let step = code.keep(((limit - rest) >> 63) * bits);
        code.set(rest, rest >> step);
        code.add(shift, step);
    }
    let buckets: [Place; BUCKETS] = first.record();
    code.element(&buckets, (shift << FINE_BITS) + (length_ns >> shift))
}

#[cfg(test)]
mod tests {
    use ebpf::{Array, Host, simulate};

    use super::*;

    #[test]
    fn the_kernel_counts_as_user_space_does_and_percentiles_are_within_four_percent() {
        let counts = Array::<u64>::with_tail(Host::Simulation, "counts", 1, BUCKETS).unwrap();
        let mut code = Builder::new(Host::Simulation);
        let first = counts.first(&mut code).after(1);
        let length_ns = code.keep(code.argument(0));
        emit_count(&mut code, first, length_ns);
        let code = code.finish().unwrap();

        let lengths: Vec<u64> = (0..1000)
            .map(|step| 1.03_f64.powi(step) as u64 + step as u64 % 2)
            .collect();
        let mut in_user_space = Histogram::default();
        for &length_ns in &lengths {
            in_user_space.add(length_ns);
            simulate::run(&code, &mut length_ns.to_ne_bytes(), &mut ());
        }
        let mut in_kernel = Histogram::default();
        in_kernel.add_counts(counts.tail(0), lengths[999]);
        assert_eq!(in_kernel, in_user_space);
        assert_eq!(in_kernel.count(), 1000);
        for rank in [250, 500, 750, 875, 1000] {
            let found = in_kernel.percentile_ns(rank as f64 / 1000.0).unwrap();
            assert!(
                found.abs_diff(lengths[rank - 1]) <= lengths[rank - 1] / 25,
                "{rank}: {found}"
            );
        }
        assert_eq!(Histogram::default().percentile_ns(0.5), None);
    }
}
