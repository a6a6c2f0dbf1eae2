//! Counts perf events: reads them, scales them for multiplexing, sums, sorts, and derives rates.
//!
//! ```no_run
//! use counters::{Request, Session, Settings};
//! use evspec::Catalog;
//! use session::{Target, TargetSpec};
//!
//! let groups = Catalog::new().parse("task-clock,page-faults")?;
//! let requests = groups.into_iter().map(Request::from).collect();
//! let command = vec!["true".into()];
//! let target = Target::open(&TargetSpec { command, ..TargetSpec::default() })?;
//! let mut session = Session::open(requests, target, Settings::default())?;
//! while let Some(table) = session.next_table(None)? {
//!     for row in &table.rows {
//!         println!("{:?} {}", row.count(), row.name);
//!     }
//! }
//! # Ok::<(), counters::Error>(())
//! ```
#![forbid(unsafe_code)]

mod capacity;
mod counting;
mod derive;
mod lineage;
mod meter;
mod nursery;
mod plan;
mod request;
mod sort;
mod table;
mod tally;

pub use capacity::hardware_counters;
pub use counting::Session;
pub use derive::Metric;
pub use request::{Interval, Request, RequestList, Settings};
pub use sort::SortKey;
pub use table::{Absence, Row, Spread, Table, Task};
pub use tally::Tally;

/// A failure to count.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An event or the target could not be found or opened.
    #[error(transparent)]
    Spec(#[from] evspec::Error),
    /// The settings contradict each other, or the target.
    #[error("{0}")]
    Settings(String),
    /// For lack of privilege, none of the events can count.
    #[error("{0}")]
    NothingToCount(String),
    /// An open counter, or the wait for one, failed.
    #[error("cannot use the counters: {0}")]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the fault lies in what the user typed (exit status 2), rather than in the machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Spec(error) => error.is_usage(),
            Self::Settings(_) => true,
            Self::NothingToCount(_) | Self::Io(_) => false,
        }
    }
}
