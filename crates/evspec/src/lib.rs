//! Says what to measure and where: event names, PMUs, CPUs, processes, cgroups, a launched command.
//!
//! ```no_run
//! use evspec::{Catalog, Target, TargetSpec};
//!
//! let events = Catalog::new().events(&["sched:sched_switch/prev_state==2/"])?;
//! let target = Target::open(&TargetSpec::default())?;
//! for scope in target.cpu_scopes() {
//!     let attr = events[0].attr(scope.cpu()).expect("tracepoints fire on every CPU");
//!     let counter = events[0].open(&attr, scope, None)?;
//! }
//! # Ok::<(), evspec::Error>(())
//! ```

mod closer;
mod cpus;
mod doctor;
mod error;
mod event;
mod explain;
mod fork;
pub mod hotplug;
mod target;

pub use EventSpec as Event;
pub use closer::close_in_background;
pub use cpus::CpuSet;
pub use doctor::{Check, diagnose};
pub use error::{Error, Refusal};
pub use event::{Catalog, EventSpec, Generic, Group, Kind, Listed, Modifiers, Rate, Selection};
pub use explain::{explain_open, explain_ring, may_count_kernel};
pub use target::{
    Attached, Cgroup, Milestone, Subject, Target, TargetSpec, Tasks, Thread, Workload,
};
