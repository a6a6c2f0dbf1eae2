//! Opens perf events on a target, and gives their records in time order.
//!
//! A [`Target`] says what is measured, and holds a launched command until the events are open. A
//! [`Session`] owns the rings, waits for them, and tells of the CPUs and cgroups that come and go.
//!
//! ```
//! use perfring::{Attr, AttrFlags, Scope};
//! use session::{Release, RingKind, RingPlan, RingSize, Session, Target, TargetSpec};
//!
//! # fn main() -> Result<(), session::Error> {
//! let mut target = Target::open(&TargetSpec::launch(["sleep", "0.1"]))?;
//! let size = RingSize::of_bytes(64 << 10);
//! let Ok(mut session) = Session::open(&target, Some(RingPlan::new(size, size))) else {
//!     return Ok(()); // This user may not watch whole CPUs.
//! };
//! session.track_all_tasks(AttrFlags::TASK)?;
//! let attr = session::stamped(Attr::cpu_clock(1_000_000));
//! let open = |scope: Scope| session.rings().open("a timer", &attr, scope, RingKind::Samples);
//! let _timers = session.scopes().map(open).collect::<Result<Vec<_>, _>>()?;
//!
//! target.release()?;
//! while !session.target_has_exited() {
//!     session.wait([], None)?;
//!     session.read(|_ring, _time_ns, _record| {})?;
//!     session.release(Release::Settled, |ring, time_ns, record| {
//!         println!("{time_ns}: a record of type {} on CPU {}", record.kind(), ring.cpu);
//!         Ok::<_, session::Error>(())
//!     })?;
//! }
//! # Ok(()) }
//! ```

pub mod bpf;
mod cgroup_watch;
mod descendants;
mod doctor;
mod error;
#[cfg(feature = "interpreter")]
mod frames;
mod hotplug;
mod order;
mod records;
mod resume_hook;
mod rings;
mod session;
mod target;
mod warning;

pub use doctor::{Check, diagnose};
pub use error::Error;
#[cfg(feature = "interpreter")]
pub use frames::{FrameCopier, SampleSource, interpreters};
pub use order::{Release, SETTLE, side_band_layout, stamped};
pub use records::RingRecords;
pub use resume_hook::{ResumeError, ResumeHook};
pub use rings::{RingBuffer, RingId, RingKind, RingPlan, RingSet, RingSize};
pub use rings::{explain_ring, open_event};
pub use session::{Change, Session};
pub use target::{
    Attached, Cgroup, Closer, Milestone, Subject, Target, TargetSpec, Tasks, Thread, Workload,
};
pub use warning::Warning;
