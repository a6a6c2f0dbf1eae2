//! Groups the incidents in watches' logs and snapshots by cause and place, the costliest first.
//!
//! Memory follows the groups and the snapshots, and not the logs' lines.
//!
//! ```no_run
//! let paths = ["/var/log/perfwhen".into(), "/var/lib/perfwhen/snapshots".into()];
//! let digest = incidents::read(&paths, 0..=u64::MAX, &mut |warning| eprintln!("{warning}"))?;
//! for group in &digest.groups {
//!     println!("{} ns in {} incidents: {}", group.total_ns, group.count, group.title());
//! }
//! # Ok::<(), incidents::Error>(())
//! ```
#![forbid(unsafe_code)]

mod chunks;
mod digest;
mod error;
mod grouping;
mod history;
pub mod html;
mod incident;
mod inputs;
mod ledger;
mod log;
mod merger;
mod record;
mod relay;
mod site;
mod snapshot;

pub use self::digest::{Digest, Group, SnapshotPath};
pub use self::error::{Error, Skipped, Warning};
pub use self::history::{Bucket, History};
pub use self::incident::{Frame, Incident, Party, Text};
pub use self::inputs::{DigestBuilder, read};
