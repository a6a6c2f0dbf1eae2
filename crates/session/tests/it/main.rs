//! Targets, rings and changes, on the running kernel.

mod rings;
mod targets;
