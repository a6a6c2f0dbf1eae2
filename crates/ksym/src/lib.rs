//! Turns sampled addresses into frames, for a live machine or for a recording.
//!
//! The work has three steps, and each costs nothing until it is asked for:
//!
//! 1. Tell a [`Symbolizer`] what processes do ([`fork`](Symbolizer::fork),
//!    [`exec`](Symbolizer::exec), [`map`](Symbolizer::map), [`exit`](Symbolizer::exit)), in time
//!    order. That touches no file. Processes it was not told about are read from `/proc`.
//! 2. Turn a sample into a [`Stack`] of [`Location`]s, which are cheap to copy, hash and compare,
//!    and equal across processes that run the same file.
//! 3. Ask for a location's [`Frame`]s: its function, the calls inlined there, files and lines.
//!
//! A name is right or absent. A frame without one keeps its module and offset, and has a [`Reason`].
//!
//! ```
//! use ksym::{Address, Options, Stack, Symbolizer, Task};
//!
//! #[inline(never)]
//! fn landmark() {}
//!
//! let mut symbolizer = Symbolizer::live(Options::default());
//! let (pid, mut stack) = (std::process::id(), Stack::default());
//! symbolizer
//!     .stack(Task { pid, tid: pid }, ksym::now_ns(), &mut stack)
//!     .push_user(Address::Instruction(landmark as fn() as usize as u64));
//! let frames = symbolizer.frames(stack.locations()[0]);
//! assert!(frames[0].symbol.as_ref().is_ok_and(|name| name.ends_with("landmark")));
//! ```
#![forbid(unsafe_code)]

mod code;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod embedded;
mod files;
mod frame;
mod identity;
mod image;
mod kernel;
mod modules;
mod naming;
mod open;
mod process;
mod ranges;
mod stack;
mod symbolizer;
mod table;
#[cfg(feature = "unwind")]
mod unwind;
mod warning;

pub use embedded::ImportError;
pub use frame::{Frame, Location, Reason};
pub use identity::{BuildId, Identity};
pub use kernel::RunningKernel;
pub use process::{Change, Mapping, Task, now_ns};
pub use stack::{Address, Stack, StackBuilder};
pub use symbolizer::{Options, Recording, Symbolizer};
pub use table::Symbol;
#[cfg(feature = "unwind")]
pub use unwind::{Arch, Registers};
pub use warning::Warning;
