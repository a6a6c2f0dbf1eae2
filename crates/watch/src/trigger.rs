//! What a watch needs from whatever decides that something is wrong.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use evspec::CpuSet;
use tracefile::perf::Blob;

use crate::{Detail, Reporter, Tally};

/// A source of hits and incidents.
///
/// A [`Watch`](crate::Watch) calls [`start`](Self::start), then [`wait`](Self::wait) and
/// [`drain`](Self::drain) in turn, and then [`finish`](Self::finish), even after an error.
pub trait Trigger: Sized {
    /// What is reported one by one, ahead of its incident.
    type Hit<'a>;
    /// What an incident has besides its times.
    type Detail: Detail;
    /// The trigger's own totals.
    type Tally: Tally;
    /// Why it could not start or go on.
    type Error: std::error::Error;

    /// The name and the unit of the weights given to [`Reporter::add_to_profile`].
    const PROFILE_EVENT: (&'static str, calltree::Unit);
    /// How long after its start an incident may first be reported. Snapshots reach back that much further.
    const REPORT_DELAY: Duration = Duration::ZERO;

    /// The CPUs whose scheduler events snapshots keep.
    fn cpus(&self) -> CpuSet;

    /// How the events of snapshots are closed, as its target says.
    fn closer(&self) -> session::Closer {
        session::Closer::default()
    }

    /// What each snapshot carries to explain the payloads of its hits.
    fn snapshot_blobs(&self) -> Vec<Blob> {
        Vec::new()
    }

    /// Begins to judge, and lets a launched command run.
    fn start(&mut self, reporter: &mut Reporter<'_, Self>) -> Result<(), Self::Error>;

    /// Sleeps until [`drain`](Self::drain) has work, `limit` has passed, or one of `others` is
    /// readable. Returns which of those are.
    fn wait<const N: usize>(
        &mut self,
        others: [Option<BorrowedFd<'_>>; N],
        limit: Option<Duration>,
    ) -> Result<[bool; N], Self::Error>;

    /// Reports what has happened since the last call.
    fn drain(&mut self, reporter: &mut Reporter<'_, Self>) -> Result<(), Self::Error>;

    /// Whether the target has exited, or a limit has been reached.
    fn is_done(&self) -> bool;

    /// The totals so far.
    fn tally(&mut self) -> Self::Tally;

    /// Stops judging, reports all that is left, and ends a launched command.
    fn finish(self, reporter: &mut Reporter<'_, Self>) -> Result<Self::Tally, Self::Error>;
}
