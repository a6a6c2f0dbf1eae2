//! Tests that run the `perfwhen` binary as a user would.

mod common;

mod doctor;
mod frame;
mod list;
mod stat;
