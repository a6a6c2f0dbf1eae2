//! Counts perf events: reads them, scales them for multiplexing, sums, sorts, and derives rates.
//!
//! ```no_run
//! use counters::{Request, Counters, CountSettings};
//! use evspec::Catalog;
//! use session::{Target, TargetSpec};
//!
//! let groups = Catalog::new().parse("task-clock,page-faults")?;
//! let requests = groups.into_iter().map(Request::from).collect();
//! let target = Target::open(&TargetSpec::launch(["true"]))?;
//! let mut counters = Counters::open(requests, target, CountSettings::default())?;
//! while let Some(table) = counters.next_table(None)? {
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
mod error;
mod inherited;
mod meter;
mod plan;
mod request;
mod sort;
mod table;
mod tally;
mod traced;

pub use capacity::hardware_counters;
pub use counting::Counters;
pub use derive::Metric;
pub use error::{Conflict, Error, Warning};
pub use request::{CountSettings, Interval, Request, RequestList};
pub use sort::SortKey;
pub use table::{Absence, Row, Spread, Table, Task};
pub use tally::Tally;
