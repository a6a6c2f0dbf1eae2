//! Drives a live capture or a recording into time-ordered, resolved samples.
#![forbid(unsafe_code)]

pub mod profile;
pub mod record;
pub mod recording;
mod resolver;
pub mod tracks;
pub mod watch;

pub use resolver::{CallGraph, CallGraphError, Resolver, Unwinding};
