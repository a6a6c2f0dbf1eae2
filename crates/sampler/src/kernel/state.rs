//! The words that the program keeps for each CPU, and that we read through a mapping.

use crate::Context;
use crate::tick::word;

/// Numbers the constants from zero.
macro_rules! words {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Order { $($name,)* }
        $($(#[$doc])* pub const $name: usize = Order::$name as usize;)*
    };
}

words! {
    /// The time of the last tick; zero before the first.
    PREVIOUS_NS,
    /// How late in its period the last tick ran.
    PREVIOUS_LATE_NS,
    PREVIOUS_STEAL_NS,
    /// 1 if the kernel stopped the timer at the last tick.
    WAS_THROTTLED,
    /// 1 if the last tick could not read its counters.
    WAS_UNREADABLE,
    LAST_OUTPUT_NS,
    /// The time from which the next hit may be delivered.
    ALLOWED_FROM_NS,
    TRUE_TICKS,
    STREAK_END_NS,
    STREAK_WAS_DELIVERED,
    /// 1 while the next three words, which tell of a finished streak, are yet to be written out.
    NOTE_IS_PENDING,
    NOTE_START_NS,
    NOTE_END_NS,
    NOTE_HITS,
    TICKS,
    HITS,
    CAPPED,
    LOST,
    ERRORS,
    SKIPPED,
    OBSERVED_NS,
    THROTTLED_NS,
    /// The words of a [`Tick`](crate::Tick). The last totals of the clock and the events follow.
    TICK,
}

/// The size of the note at [`NOTE_START_NS`].
pub const NOTE_WORDS: usize = 3;

/// The words of the map that all CPUs share.
pub mod shared {
    pub const TICKS: usize = 0;
    pub const HITS: usize = 1;
    pub const WORDS: usize = 2;
}

/// The events through which the program writes to a CPU's ring.
#[derive(Clone, Copy, Debug)]
pub enum Output {
    /// A tick, with its stack.
    Tick,
    /// The end of a streak, without a stack.
    Note,
    /// Nothing, but it wakes the reader.
    Wake,
}

impl Output {
    pub const ALL: [Self; 3] = [Self::Tick, Self::Note, Self::Wake];
}

/// The sizes that depend on the number of events.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub events: usize,
}

impl Shape {
    pub fn tick_words(self) -> usize {
        word::SLOTS + Context::SLOTS + self.events
    }

    /// The clock and the events.
    pub fn counters(self) -> usize {
        1 + self.events
    }

    /// Where counter `index` keeps its last total.
    pub fn total(self, index: usize) -> usize {
        TICK + self.tick_words() + index
    }

    /// Where counter `index` leaves its delta.
    pub fn delta(self, index: usize) -> usize {
        match index {
            0 => TICK + word::INTERVAL,
            _ => TICK + word::SLOTS + Context::SLOTS + index - 1,
        }
    }

    /// Whole cache lines, so that CPUs share none.
    pub fn state_words(self) -> usize {
        self.total(self.counters()).next_multiple_of(16)
    }
}

/// Where a part of the context lies.
pub const fn slot(context: Context) -> usize {
    TICK + word::SLOTS + context.slot()
}
