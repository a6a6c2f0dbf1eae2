//! Finds where to put uprobes: functions by name, their exits, and USDT probes.
//!
//! It only reads files, and places no probe itself.
//!
//! ```no_run
//! let files = probes::TargetFiles::of_processes([4711]);
//! let function = files.function("processCommand", None)?;
//! for site in files.exits(&function)?.own_returns {
//!     println!("it returns at {site}");
//! }
//! # Ok::<(), probes::Error>(())
//! ```
#![forbid(unsafe_code)]

mod binary;
mod command;
mod decode;
mod error;
mod exits;
mod files;
mod function;
mod names;
mod return_site;
mod site;
mod unwinding;
pub mod usdt;

pub use error::Error;
pub use exits::Exits;
pub use files::TargetFiles;
pub use function::Function;
pub use return_site::ReturnSite;
pub use site::Site;
pub use unwinding::Unwinding;
