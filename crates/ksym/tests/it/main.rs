//! Programs built here, run for real, and named through `/proc`.

mod builds;
mod debug_info;
mod embedded;
mod heap;
mod hostile;
mod kernel;
mod listed;
mod memory;
mod processes;
mod support;
