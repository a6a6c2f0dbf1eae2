//! Captures on the real kernel, and recordings.

mod record;
mod resolver;
