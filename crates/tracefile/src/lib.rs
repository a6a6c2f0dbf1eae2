//! Recordings on disk and in pipes.
//!
//! ```no_run
//! use tracefile::{Source, perf::Reader};
//!
//! let mut reader = Reader::new(Source::open("perf.data")?)?;
//! while let Some(batch) = reader.next_batch()? {
//!     for entry in batch.entries() {
//!         let event = &reader.header().events[entry.event];
//!         println!("{}: a record of {} at {} ns", event.name, entry.record.kind(), entry.time_ns);
//!     }
//! }
//! # Ok::<(), tracefile::Error>(())
//! ```
#![forbid(unsafe_code)]

mod cursor;
pub mod dat;
mod error;
mod gzip;
pub mod perf;
mod source;
mod tracing;

pub use error::Error;
pub use source::{Kind, Source};
pub use tracing::TracingData;
