//! Linux tracepoints: finding them, checking filters, adding probes, and reading payloads.
//!
//! ```
//! use tracefs::{Abi, Format};
//!
//! // With access to tracefs, `Tracefs::find()?.format("sched", "sched_kthread_stop")?` reads this.
//! let text = "name: sched_kthread_stop\nID: 310\nformat:
//! \tfield:char comm[16];\toffset:8;\tsize:16;\tsigned:0;
//! \tfield:pid_t pid;\toffset:24;\tsize:4;\tsigned:1;";
//! let format = Format::parse("sched", text)?;
//! assert!(format.check_filter("pid > 1").is_ok());
//! assert!(format.check_filter("tid > 1").is_err());
//!
//! let payload = [&[0; 24][..], &42_i32.to_ne_bytes()].concat();
//! let pid = format.field("pid").expect("the text has it");
//! assert_eq!(pid.integer(&payload, Abi::NATIVE), Some(42));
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

pub use error::Error;
pub use field::{Abi, Array, Field, Storage, Value};
pub use filter::FilterError;
pub use format::Format;
pub use probe::{Probe, ProbeGroup, ProbeKind};
pub use render::{Kernel, Renderer};
pub use tree::{Tracefs, Tracepoint};
