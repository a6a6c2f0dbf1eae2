#![doc = include_str!("../README.md")]

mod attr;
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
