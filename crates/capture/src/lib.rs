//! Drives a live capture or a recording into time-ordered, resolved samples.
#![forbid(unsafe_code)]

mod resolver;

pub use resolver::{CallGraph, CallGraphError, Resolver, Unwinding};
