//! Opens perf events on a target, and gives their records in time order.

mod error;

pub use error::Error;
pub use evspec::{
    Attached, Cgroup, Milestone, Subject, Target, TargetSpec, Tasks, Thread, Workload,
    close_in_background, hotplug,
};
