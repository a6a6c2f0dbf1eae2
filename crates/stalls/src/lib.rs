//! Finds the moments at which a thread stalled, what it lost the time to, and who did it.
//!
//! A thread's *turn* lasts from its wake-up until it goes back to waiting for more work. Programs
//! on the scheduler's tracepoints learn where each thread idles, and time its turns. They take
//! stacks only while some turn is overdue, and user space unwinds only those that explain a stall.
//!
//! ```no_run
//! use resolve::Resolver;
//! use session::{Target, TargetSpec};
//! use stalls::{StallConfig, StallMonitor};
//!
//! let target = Target::open(&TargetSpec::default())?;
//! let mut resolver = Resolver::live(Default::default());
//! let mut monitor = StallMonitor::open(StallConfig::default(), target)?;
//! monitor.start()?;
//! while !monitor.is_done() {
//!     monitor.wait([], None)?;
//!     for stall in monitor.drain(&mut resolver)? {
//!         println!("{} stalled: {}", stall.victim.comm, stall.cause.name());
//!     }
//! }
//! # Ok::<(), stalls::Error>(())
//! ```
#![forbid(unsafe_code)]

mod condition;
mod config;
mod error;
mod explain;
mod histogram;
mod kernel;
mod monitor;
mod named;
mod stall;
mod summary;
mod syscall_watch;

use std::time::Duration;

pub use condition::StallCondition;
pub use config::StallConfig;
pub use error::Error;
pub use histogram::Histogram;
pub use monitor::{Notice, StallMonitor};
pub use named::{EventFields, FieldValue, NamedSpan, SpanDetails, SyscallDetails};
pub use stall::{Cause, Culprit, Doing, Obstacle, Parts, Party, Stall};
pub use summary::StallSummary;

/// No shorter turn is a stall, unless a threshold is given.
pub const DEFAULT_LEAST_STALL: Duration = Duration::from_millis(10);

/// A stall that goes on for this long is announced before its end.
pub const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);

/// Stalls beyond this rate on one CPU are only counted.
pub const MAX_STALLS_PER_CPU_SECOND: u64 = 100;

/// Whether stalls can be watched here, by this user. It leaves nothing attached.
pub fn check_support() -> Result<(), Error> {
    let nobody = kernel::Targets::Tasks { inherit: false };
    let cpu = evspec::CpuSet::online()?.iter().next();
    kernel::Kernel::load(nobody, &StallConfig::default(), None)?.attach(cpu.unwrap_or(0))
}
