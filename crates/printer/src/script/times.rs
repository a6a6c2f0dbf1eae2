//! The times on a line of text.

use crate::clock::Clock;

/// What times count from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeOrigin {
    /// The zero of the recording's clock, which is usually the boot.
    #[default]
    Recorded,
    /// The first sample that was printed.
    First,
    /// The sample that was printed before.
    Previous,
}

#[derive(Default)]
pub(super) struct Times {
    /// What makes a sample's time one since 1970.
    pub unix_offset_ns: i64,
    clock: Clock,
    origin_ns: Option<u64>,
}

impl Times {
    #[inline]
    pub fn since(&mut self, origin: TimeOrigin, time_ns: u64) -> u64 {
        time_ns.saturating_sub(match origin {
            TimeOrigin::Recorded => 0,
            TimeOrigin::First => *self.origin_ns.get_or_insert(time_ns),
            TimeOrigin::Previous => self.origin_ns.replace(time_ns).unwrap_or(time_ns),
        })
    }

    pub fn unix_ns(&self, time_ns: u64) -> u64 {
        time_ns.saturating_add_signed(self.unix_offset_ns)
    }

    pub fn write_clock(&mut self, out: &mut Vec<u8>, time_ns: u64, to_nanosecond: bool) {
        let unix_ns = self.unix_ns(time_ns);
        self.clock.write(out, unix_ns);
        if to_nanosecond {
            super::append(out, format_args!("{:03}", unix_ns % 1000));
        }
    }
}
