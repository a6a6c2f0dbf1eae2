//! A file or a live session as named samples, for a profile or for tracks.
//!
//! An [`Input`] chooses the reader for its format, and gives a whole result in one call. A
//! [`Recording`] hands out the samples of a perf.data one by one.
//!
//! ```no_run
//! use recording::{Input, profile::ProfileRequest};
//!
//! let input = Input::open("perf.data".as_ref())?;
//! let profile = input.profile(ksym::Options::default(), &ProfileRequest::default(), &mut ())?;
//! calltree::html::write(&profile, std::io::stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

pub mod clock;
mod delivery;
mod error;
mod filter;
mod info;
mod input;
mod kernel_names;
mod memo;
pub mod parse;
mod perf_data;
pub mod profile;
mod restored;
mod sample;
mod symbols;
mod task_fields;
mod task_names;
mod trace_dat;
pub mod tracks;

pub use self::error::{ReadError, ReadObserver, ReadProblem, ReadWarning};
pub use self::filter::{Filter, FilterError};
pub use self::info::Info;
pub use self::input::{Contents, Input, drop_in_background};
pub use self::kernel_names::KernelNames;
pub use self::memo::Memo;
pub use self::perf_data::Recording;
pub use self::sample::{Item, ReadSummary, RecordedEvent, Sample, WaitCount};
pub use self::trace_dat::TraceDat;
