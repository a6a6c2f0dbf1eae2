//! How a variable's values are spread, in memory that does not grow with their number.

use rustc_hash::FxHashMap;

/// Values below this are counted exactly, and larger ones keep as many digits.
const EXACT_BELOW: i64 = 10_000;

/// One variable's values at [`POINTS`](Self::POINTS), to four digits; the ends are exact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Percentiles {
    /// The variable's name.
    pub variable: String,
    /// For each point, the least value that so many of the ticks do not exceed.
    pub values: [i64; Self::POINTS.len()],
}

impl Percentiles {
    /// Each point's name, and its share of the ticks in thousandths.
    pub const POINTS: [(&str, u64); 6] = [
        ("min", 0),
        ("p50", 500),
        ("p90", 900),
        ("p99", 990),
        ("p999", 999),
        ("max", 1000),
    ];
}

#[derive(Debug, Default)]
pub(super) struct Spread {
    /// How many values each bucket has, and the least and the greatest of them.
    buckets: FxHashMap<i64, (u64, i64, i64)>,
}

impl Spread {
    pub fn add(&mut self, value: i64) {
        let step = (value / EXACT_BELOW)
            .checked_ilog10()
            .map_or(1, |digits| 10_i64.pow(digits + 1));
        let (count, least, greatest) = self
            .buckets
            .entry(value - value % step)
            .or_insert((0, value, value));
        *count += 1;
        *least = value.min(*least);
        *greatest = value.max(*greatest);
    }

    /// `None` without any value.
    pub fn percentiles(&self, variable: &str) -> Option<Percentiles> {
        let mut buckets: Vec<_> = self.buckets.values().copied().collect();
        buckets.sort_unstable_by_key(|&(_, least, _)| least);
        let min = buckets.first()?.1;
        let mut total = 0;
        for (count, ..) in &mut buckets {
            total += *count;
            *count = total;
        }
        let values = Percentiles::POINTS.map(|(_, thousandths)| {
            match (total * thousandths).div_ceil(1000) {
                0 => min,
                rank => buckets[buckets.partition_point(|&(up_to, ..)| up_to < rank)].2,
            }
        });
        Some(Percentiles {
            variable: variable.into(),
            values,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_values_are_exact_and_large_ones_keep_four_digits() {
        let mut small = Spread::default();
        let mut large = Spread::default();
        (1..=1000).for_each(|value| small.add(value));
        assert_eq!(
            small.percentiles("x").unwrap().values,
            [1, 500, 900, 990, 999, 1000]
        );
        (0..100_000).for_each(|value| large.add(5_000_001 + value));
        let values = large.percentiles("x").unwrap().values;
        assert_eq!(
            (values[0], values[1], values[5]),
            (5_000_001, 5_050_999, 5_100_000)
        );
        assert_eq!(large.buckets.len(), 101);
        assert_eq!(Spread::default().percentiles("x"), None);
    }
}
