//! The commands. Each is a few calls into the libraries.

mod completions;
mod demo;
mod doctor;
mod hrtimer;
mod incidents;
mod info;
mod irq_off;
mod list;
mod man;
mod record;
mod report;
mod script;
mod stat;
mod timeline;
mod top;
mod why;

use crate::args::Command;

/// In the order of the help.
pub const ALL: &[Command] = &[
    // Watching.
    why::COMMAND,
    hrtimer::COMMAND,
    irq_off::COMMAND,
    incidents::COMMAND,
    // Counting and recording.
    top::COMMAND,
    stat::COMMAND,
    record::COMMAND,
    // Reading recordings.
    report::COMMAND,
    script::COMMAND,
    timeline::COMMAND,
    info::COMMAND,
    // This machine, and perfwhen itself.
    list::COMMAND,
    doctor::COMMAND,
    demo::COMMAND,
    completions::COMMAND,
    man::COMMAND,
];
