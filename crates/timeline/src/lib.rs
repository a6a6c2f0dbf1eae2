//! Who ran on each CPU, and who waited: tracks from scheduler events, and ways to look at them.
//!
//! ```
//! use timeline::{Action, TimelineBuilder, Departure, TimelineEvent, Named, Selection, TimelineOptions};
//!
//! let mut builder = TimelineBuilder::new(TimelineOptions::default());
//! let kind = builder.kind("sched:sched_switch");
//! let (idle, worker) = (Named::new(0, b"swapper"), Named::new(7, b"worker"));
//! for (time_ns, prev, next) in [(100, idle, worker), (400, worker, idle)] {
//!     let action = Action::Switch { prev, departure: Departure::Sleeping, next };
//!     builder.add(&TimelineEvent::new(time_ns, Some(0), kind, prev.tid, action));
//! }
//! let timeline = builder.finish(&Selection::ALL);
//! assert_eq!(timeline.tasks[0].run_ns, 300);
//! timeline::html::write(&timeline, &mut Vec::new())?;
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod builder;
mod code;
mod entries;
mod event;
pub mod html;
mod log;
mod model;
mod note;
pub mod perfetto;
mod track;
mod varint;

pub use builder::{Selection, TimelineBuilder, TimelineOptions};
pub use code::TrackValue;
pub use event::{Action, Departure, Named, TimelineEvent, Wake};
pub use log::{FieldsId, Frame, FrameId, KindId, StackId};
pub use model::{Cpu, Interrupt, Mark, Occupant, Stall, StallThread, State, Task, Timeline};
pub use note::Note;
pub use track::Track;

type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
