//! The grammar of event names: PMUs, tracepoints, probes, modifiers and CPU lists.
//!
//! ```no_run
//! use evspec::Catalog;
//! use perfring::Scope;
//!
//! let events = Catalog::new().events(&["sched:sched_switch/prev_state==2/"])?;
//! let attr = events[0].attr(Some(0)).expect("tracepoints fire on every CPU");
//! let counter = events[0].open(&attr, Scope::Cpu(0), None)?;
//! # Ok::<(), evspec::Error>(())
//! ```
//!
//! `uprobe:`, `uretprobe:` and `usdt:` events need the feature `uprobes`.
#![forbid(unsafe_code)]

mod cpus;
mod error;
mod event;
pub mod explain;

pub use cpus::CpuSet;
pub use error::{Error, Refusal};
pub use event::{Catalog, EventSpec, Generic, Group, Kind, Listed, Modifiers, Rate, Selection};
pub use explain::may_count_kernel;
#[cfg(feature = "uprobes")]
pub use probes::TargetFiles;
