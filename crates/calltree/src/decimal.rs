//! Weights with fractions, which a profile holds as whole multiples of their last digit.

use crate::{Profile, ProfileEvent, Unit};

/// Digits beyond this many are rounded off.
const MOST_DECIMALS: u8 = 9;

/// A weight in billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Decimal(pub u128);

impl Decimal {
    /// A `value` whose last `decimals` digits are its fraction.
    pub fn new(value: u64, decimals: u8) -> Self {
        Self(u128::from(value) * step(decimals))
    }

    /// Reads `12`, `0.25` or `1.5e+06`. Its whole part must fit 64 bits.
    pub fn parse(text: &str) -> Option<Self> {
        if !text.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return None;
        }
        if let Ok(whole) = text.parse() {
            return Some(Self::new(whole, 0));
        }
        // A float prints as the shortest digits that mean it, so `0.1` stays exact.
        let digits = text.parse::<f64>().ok()?.to_string();
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let tenths_of_billionths: u128 = format!("{fraction:0<10.10}").parse().ok()?;
        let whole = Self::new(whole.parse().ok()?, 0);
        Some(Self(whole.0 + (tenths_of_billionths + 5) / 10))
    }

    /// The whole part, which stops at the largest value, and the rest.
    pub fn split(self) -> (u64, Self) {
        let whole = self.0 / step(0);
        let rest = Self(self.0 - whole * step(0));
        (u64::try_from(whole).unwrap_or(u64::MAX), rest)
    }

    /// How many decimals it needs.
    pub fn decimals(self) -> u8 {
        let is_enough = |&decimals: &u8| self.0.is_multiple_of(step(decimals));
        (0..MOST_DECIMALS).find(is_enough).unwrap_or(MOST_DECIMALS)
    }

    /// The most decimals, up to `wanted`, with which it fits 64 bits.
    pub fn fitting_decimals(self, wanted: u8) -> u8 {
        let fits = |&decimals: &u8| self.scaled(decimals) < u64::MAX;
        (1..=wanted).rev().find(fits).unwrap_or(0)
    }

    /// The nearest value whose last `decimals` digits are the fraction.
    pub fn scaled(self, decimals: u8) -> u64 {
        let step = step(decimals);
        u64::try_from((self.0 + step / 2) / step).unwrap_or(u64::MAX)
    }
}

/// What the last of so many decimals is worth.
fn step(decimals: u8) -> u128 {
    10_u64
        .pow(MOST_DECIMALS.saturating_sub(decimals).into())
        .into()
}

impl Profile {
    /// Gives the weights of folded text in both profiles the same decimals, so that they can be added.
    pub(crate) fn align_decimals(&mut self, other: &mut Self) {
        let wanted = self.decimals().max(other.decimals());
        if wanted > 0 {
            let decimals =
                Decimal(self.unstated_sum() + other.unstated_sum()).fitting_decimals(wanted);
            self.set_decimals(decimals);
            other.set_decimals(decimals);
        }
    }

    pub(crate) fn decimals(&self) -> u8 {
        let decimals = self.events.iter().map(|event| event.unit.decimals());
        decimals.max().unwrap_or(0)
    }

    fn unstated_sum(&self) -> u128 {
        let weights = self.weights.iter();
        let weights =
            weights.filter_map(|(context, weight)| match self.event(context.event).unit {
                Unit::Unstated { decimals } => {
                    Some(Decimal::new(weight.value.max(weight.base), decimals).0)
                }
                _ => None,
            });
        weights.sum()
    }

    fn set_decimals(&mut self, decimals: u8) {
        for (context, weight) in self.weights.iter_mut() {
            if let Unit::Unstated { decimals: old } = self.events[context.event.0 as usize].unit {
                weight.value = Decimal::new(weight.value, old).scaled(decimals);
                weight.base = Decimal::new(weight.base, old).scaled(decimals);
            }
        }
        let rescaled = |mut event: ProfileEvent| {
            if let Unit::Unstated { .. } = event.unit {
                event.unit = Unit::Unstated { decimals };
            }
            event
        };
        self.events = self.events.drain(..).map(rescaled).collect();
    }
}
