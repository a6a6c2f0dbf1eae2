//! Turns any trigger's hits into incidents, snapshots, hooks and metrics.
//!
//! A [`Trigger`] decides what is wrong and tells a [`Reporter`]. A [`Watch`] drives it, does what
//! [`WatchOptions`] ask for each incident, and hands the results to a [`Listener`].
//! [`timer`] is the trigger that judges a timer's ticks, live or replayed from a file, and
//! [`stalls`](mod@crate::stalls) the one that times threads' turns.
#![forbid(unsafe_code)]

mod hook;
mod incident;
mod live;
mod metrics;
mod reporter;
mod snapshots;
pub mod stalls;
pub mod timer;
mod totals;
mod trigger;

use std::fmt::Display;
use std::io;

use ksym::Symbolizer;

pub use self::hook::Hook;
pub use self::incident::{ANNOUNCE_AFTER_NS, Culprit, Detail, Incident, Thread};
pub use self::live::{Finished, Watch, WatchOptions};
pub use self::metrics::Metric;
pub use self::reporter::Reporter;
pub use self::snapshots::{SnapshotOptions, stored};
pub use self::totals::{Lengths, Report, Tally, Totals};
pub use self::trigger::Trigger;

/// Receives a watch's results. `symbolizer` names the stacks.
///
/// A listener cannot fail. One whose output has failed says that it [`is_done`](Self::is_done),
/// so that snapshots, hooks and metrics are finished as at any other end.
pub trait Listener<T: Trigger> {
    /// A hit. Hits come in time order.
    fn hit(&mut self, _hit: &T::Hit<'_>, _symbolizer: &mut Symbolizer) {}

    /// An incident that has ended, or that is still open after a second.
    fn incident(&mut self, incident: &Incident<T::Detail>, symbolizer: &mut Symbolizer);

    /// Something that changes what the results mean. The text may hold other people's.
    fn warn(&mut self, warning: &dyn Display);

    /// Why some frames have no names.
    fn warn_about_names(&mut self, warning: &ksym::Warning) {
        self.warn(warning);
    }

    /// The incident as a JSON object, for a [`Hook`], within [`Hook::MAX_JSON_BYTES`].
    fn json(&mut self, _incident: &Incident<T::Detail>, _symbolizer: &mut Symbolizer) -> String {
        String::new()
    }

    /// Whether the watch should end.
    fn is_done(&self) -> bool {
        false
    }

    /// How many hits and incidents it could not pass on.
    fn unprinted(&self) -> u64 {
        0
    }
}

/// Why a watch could not be opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("cannot keep scheduler events for snapshots: {0}")]
    FlightRecorder(#[from] session::Error),
    /// It names the path itself.
    #[error(transparent)]
    Create(io::Error),
}
