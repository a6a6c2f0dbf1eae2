//! Tests that run the `perfwhen` binary as a user would.

mod common;
mod recordings;

mod doctor;
mod frame;
mod info;
mod list;
mod record;
mod report;
mod script;
mod stacks;
mod stat;
mod stored;
mod stress;
mod timeline;
mod trace_dat;
mod watch;
