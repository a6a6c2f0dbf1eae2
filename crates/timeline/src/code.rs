//! The numbers that stand for a track's values, in memory and in the page.

use crate::{Interrupt, Occupant, State};

/// What a [`Track`](crate::Track) can hold.
pub trait TrackValue: Copy + PartialEq {
    /// The number that stands for it. Common values have small ones.
    fn code(self) -> u32;
    /// The value that has this `code`.
    fn from_code(code: u32) -> Self;
}

impl TrackValue for Occupant {
    #[inline]
    fn code(self) -> u32 {
        match self {
            Self::Unknown => 0,
            Self::Idle => 1,
            Self::Other => 2,
            Self::Task(index) => index + 3,
        }
    }

    #[inline]
    fn from_code(code: u32) -> Self {
        match code {
            0 => Self::Unknown,
            1 => Self::Idle,
            2 => Self::Other,
            _ => Self::Task(code - 3),
        }
    }
}

impl TrackValue for Option<Interrupt> {
    #[inline]
    fn code(self) -> u32 {
        self.map_or(0, |it| 1 + 2 * u32::from(it.name) + u32::from(it.is_soft))
    }

    #[inline]
    fn from_code(code: u32) -> Self {
        code.checked_sub(1).map(|code| Interrupt {
            name: (code / 2) as u16,
            is_soft: code % 2 == 1,
        })
    }
}

impl TrackValue for State {
    #[inline]
    fn code(self) -> u32 {
        match self {
            Self::Absent => 0,
            Self::Unknown => 1,
            Self::Waiting => 2,
            Self::Sleeping => 3,
            Self::Blocked => 4,
            Self::Throttled => 5,
            Self::Running(cpu) => 6 + u32::from(cpu),
        }
    }

    #[inline]
    fn from_code(code: u32) -> Self {
        match code {
            0 => Self::Absent,
            1 => Self::Unknown,
            2 => Self::Waiting,
            3 => Self::Sleeping,
            4 => Self::Blocked,
            5 => Self::Throttled,
            _ => Self::Running((code - 6) as u16),
        }
    }
}
