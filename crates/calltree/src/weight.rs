//! How much a stack counts for, and in what.

use std::ops::AddAssign;

/// What an event's weights measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Occurrences of the event, such as cycles or page faults.
    Events,
    /// The samples themselves, where their periods are not known.
    Samples,
    /// The source does not say, as in folded text.
    Unstated {
        /// How many of a weight's last digits are its fraction: with 2, 150 stands for 1.5.
        decimals: u8,
    },
}

impl Unit {
    /// The unit's name for scripts.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Events => "events",
            Self::Samples => "samples",
            Self::Unstated { .. } => "count",
        }
    }

    /// `value` for people: a time with its unit, or else a bare count.
    pub fn show(self, value: u64) -> String {
        match (self, value as f64) {
            (Self::Nanoseconds, ns @ 1e9..) => format!("{:.3} s", ns / 1e9),
            (Self::Nanoseconds, ns @ 1e6..) => format!("{:.2} ms", ns / 1e6),
            (Self::Nanoseconds, ns @ 1e3..) => format!("{:.2} us", ns / 1e3),
            (Self::Nanoseconds, _) => format!("{value} ns"),
            _ => self.number(value),
        }
    }

    /// How many of a weight's last digits are its fraction.
    pub fn decimals(self) -> u8 {
        match self {
            Self::Unstated { decimals } => decimals,
            _ => 0,
        }
    }

    /// `value` as a bare number, with its fraction if the unit has any.
    pub fn number(self, value: u64) -> String {
        let decimals = usize::from(self.decimals());
        if decimals == 0 {
            return value.to_string();
        }
        let digits = format!("{value:0width$}", width = decimals + 1);
        let (whole, fraction) = digits.split_at(digits.len() - decimals);
        format!("{whole}.{fraction}")
    }

    /// Like [`show`](Self::show), but a count says what it counts.
    pub(crate) fn describe(self, value: u64) -> String {
        match self {
            Self::Nanoseconds | Self::Unstated { .. } => self.show(value),
            Self::Events | Self::Samples => counted(value, self.as_str()),
        }
    }
}

/// `2 samples`, or `1 sample`.
pub(crate) fn counted(count: u64, plural: &str) -> String {
    format!(
        "{count} {}",
        &plural[..plural.len() - usize::from(count == 1)]
    )
}

/// A sum over samples. Sums stop at the largest value rather than wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// The sum of their periods, in the event's [`Unit`].
    pub value: u64,
    /// How many there are; zero where the source does not say.
    pub samples: u64,
    /// In a comparison, the base profile's `value`.
    pub base: u64,
}

impl Weight {
    /// The percentage of `whole`.
    pub fn percent(self, whole: Self) -> f64 {
        percent(self.value, whole.value)
    }

    /// The percentage of `whole` in the base profile.
    pub fn base_percent(self, whole: Self) -> f64 {
        percent(self.base, whole.base)
    }

    /// By how many points the percentage has grown since the base profile.
    pub fn change(self, whole: Self) -> f64 {
        self.percent(whole) - self.base_percent(whole)
    }

    /// Whether it is at least `threshold` percent of `whole`, in either profile.
    pub(crate) fn reaches(self, threshold: f64, whole: Self) -> bool {
        self.percent(whole).max(self.base_percent(whole)) >= threshold
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.samples = self.samples.saturating_add(other.samples);
        self.base = self.base.saturating_add(other.base);
    }
}
