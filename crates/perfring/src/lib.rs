//! Open Linux perf events, read their rings without locks or allocation, and decode their records.
//!
//! ```
//! use perfring::{Attr, AttrFlags, Event, Layout, Record, Ring, SampleType, Scope};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut attr = Attr::cpu_clock(1_000_000);
//! attr.sample_type = SampleType::IP | SampleType::TID;
//! attr.flags = AttrFlags::EXCLUDE_KERNEL;
//! let Ok(event) = Event::open(&attr, Scope::THIS_THREAD, None) else {
//!     return Ok(()); // This machine does not let us use perf events.
//! };
//! let mut ring = Ring::map(&event, 8)?;
//! let layout = Layout::new(&attr);
//!
//! while ring.is_empty() {} // Something to sample.
//! for raw in ring.batch()?.records() {
//!     if let Record::Sample(sample) = layout.decode(raw)? {
//!         assert_eq!(sample.pid(), Some(std::process::id()));
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! Records are in this machine's byte order. [`Records`] reads them from plain memory, such as a
//! file's, and [`Merge`] puts those of several rings in time order.

mod attr;
pub mod bpf;
mod bytes;
mod encode;
mod event;
mod extras;
mod layout;
mod mapping;
mod merge;
mod ordering;
mod raw;
mod record;
mod ring;
mod sample;

use std::sync::atomic;

pub use attr::{Attr, AttrFlags, BranchSampleType, ReadFormat, SampleType};
pub use bytes::Words;
pub use encode::SampleFields;
pub use event::{Event, Reading, Scope};
pub use extras::{Branch, BranchStack, Extras, Registers, UserStack};
pub use layout::{Layout, SampleId};
pub use mapping::{Mapping, page_size};
pub use merge::Merge;
pub use raw::{CpuMode, RawRecord, RecordError, Records, kind};
pub use record::{Comm, FileId, Ksymbol, Mmap, Record, Switch, Task, Throttle};
pub use ring::{Batch, OverwriteRing, Ring, RingMemory};
pub use sample::{Count, Counts, Sample, context};
