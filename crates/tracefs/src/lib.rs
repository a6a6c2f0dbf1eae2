//! Linux tracepoints: finding them, checking filters, adding probes, and reading payloads.
//!
//! ```no_run
//! let tracefs = tracefs::Tracefs::find()?;
//! let switch = tracefs.format("sched", "sched_switch")?;
//! switch.check_filter("prev_pid == 1")?;
//! # let payload = [0u8; 64];
//! let next_pid = switch.field("next_pid").expect("every kernel has it");
//! let pid = next_pid.integer(&payload, tracefs::Abi::NATIVE);
//! # Ok::<(), tracefs::Error>(())
//! ```
#![forbid(unsafe_code)]

mod error;
mod field;
mod filter;
mod format;
mod mount;
mod probe;
mod render;
mod tree;

pub use error::{Error, nearest};
pub use field::{Abi, Array, Field, Storage, Value};
pub use filter::FilterError;
pub use format::Format;
pub use probe::{Probe, ProbeGroup, ProbeKind};
pub use render::{Kernel, Renderer};
pub use tree::{Tracefs, Tracepoint};
