//! Adds stacks up into one calling-context tree, and gives the views of it that people use.
//!
//! A [`Collector`] counts samples by address and names each address once. Its [`Profile`] gives a
//! [`Table`](table::Table) or a [`tree`], and is written as [`folded`] text, an [`svg`] or [`html`]
//! flame graph, or for [`pprof`]. Nothing recurses, so a stack may be of any depth.
//!
//! ```
//! use calltree::{Collector, Frame, Sample, Task, Unit};
//!
//! let mut collector = Collector::new();
//! let event = collector.event("cpu-clock", Unit::Nanoseconds);
//! let task = Task { comm: "server".into(), ..Task::default() };
//! for stack in [[0x20, 0x10], [0x24, 0x10]] {
//!     collector.add(Sample { event, task: &task, cpu: None, weight: 250, stack: &stack, truncated: false });
//! }
//! let profile = collector.finish(|address, frames| {
//!     frames.push(Frame::named(if address < 0x20 { "main" } else { "parse" }));
//! });
//!
//! let mut text = Vec::new();
//! calltree::folded::write(&profile, event, &mut text)?;
//! assert_eq!(text, b"server;main;parse 500\n");
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod collector;
mod compare;
mod decimal;
pub mod folded;
mod frame;
pub mod html;
mod names;
mod narrow;
mod neighbours;
mod node_weights;
mod outline;
mod own_code;
pub mod place;
pub mod pprof;
mod profile;
mod shrink;
mod summary;
pub mod svg;
pub mod table;
mod text;
pub mod top;
pub mod tree;
mod trie;
pub mod waits;
mod weight;
mod weights;

pub use collector::{Collector, Sample};
pub use compare::NoCommonEvent;
pub use frame::{Frame, FrameKind};
pub use names::Names;
pub use narrow::Innermost;
pub use neighbours::Neighbours;
pub use own_code::{is_own_code, only_waits, short_name};
pub use profile::{EventId, Profile, ProfileEvent, Task};
pub use summary::EventTotals;
pub use text::escape;
pub use weight::{Unit, Weight};

type Set<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
type Map<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
