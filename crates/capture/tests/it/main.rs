//! Captures on the real kernel, and recordings.

mod resolver;
