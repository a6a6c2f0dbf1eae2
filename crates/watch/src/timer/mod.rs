//! The timer as a trigger: a [`sampler`]'s ticks become named hits, and streaks of hits incidents.

mod commonest;
mod hits;
mod journal;
mod lateness;
mod live;
mod percentiles;
mod pipeline;
mod replay;
mod streaks;
mod tally;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use self::hits::{Hit, Hits};
pub use self::lateness::{LateTicks, Lateness};
pub use self::live::{Timer, TimerOptions};
pub use self::percentiles::Percentiles;
pub use self::replay::{Replay, ReplayOptions};
pub use self::tally::TimerTally;

/// Why a timer or a replay could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum TimerError {
    #[error(transparent)]
    Sampler(#[from] sampler::Error),
    #[error(transparent)]
    Condition(#[from] condexpr::Error),
    #[error(
        "the threshold ({than:?}) must be above the period ({period:?}), or every tick would be a hit"
    )]
    AlwaysLate { than: Duration, period: Duration },
    /// It names the path itself.
    #[error(transparent)]
    Create(io::Error),
    #[error("cannot write {}: {cause}", .path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Read(#[from] tracefile::Error),
    #[error("it holds no ticks to replay")]
    NotTicks,
    #[error("its ticks are in a form that this version cannot read: {0}")]
    UnknownForm(String),
    #[error("the recording lacks `{0}`, which could not be measured where it was made")]
    NotRecorded(&'static str),
}
