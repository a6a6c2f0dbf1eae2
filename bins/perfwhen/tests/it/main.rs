//! Tests that run the `perfwhen` binary as a user would.

mod common;
mod recordings;

mod clock_times;
mod doctor;
mod foreign_input;
mod frame;
mod habits;
mod incidents;
mod info;
mod list;
mod logs;
mod outputs;
mod probes;
mod python;
mod record;
mod report;
mod runtimes;
mod script;
mod spans;
mod stacks;
mod stalled_readers;
mod stat;
mod stored;
mod stress;
mod targets;
mod timeline;
mod top;
mod trace_dat;
mod waits;
mod watch;
mod why;
