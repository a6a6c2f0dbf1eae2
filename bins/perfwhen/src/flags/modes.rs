//! Refuses flags that would silently do nothing beside another.

use crate::args::Line;
use crate::exit::{Failure, Result};

/// A flag that changes what a command does, and the flags that still apply then.
///
/// Listing those, and not the others, means that a new flag is refused until it is made to work.
struct Mode {
    command: &'static str,
    flags: &'static [&'static str],
    allows: &'static [&'static [&'static str]],
}

const EVERYWHERE: &[&str] = &["--verbose", "--quiet"];
const RESULTS: &[&str] = &["--output", "--json"];
const READING: &[&str] = &[
    "--input", "--event", "--cpus", "--pids", "--tids", "--comm", "--time",
];
/// Stands for the workload.
const COMMAND: &str = "a command";

const MODES: &[Mode] = &[
    Mode {
        command: "stat",
        flags: &["--print-hw-counter"],
        allows: &[RESULTS, &["--all", "--cpus"]],
    },
    Mode {
        command: "demo",
        flags: &["--workload"],
        allows: &[],
    },
    Mode {
        command: "script",
        flags: &["--json"],
        allows: &[
            RESULTS,
            READING,
            &["--symfs", "--kallsyms"],
            &["--ns", "--hide-call-graph", "--no-inline"],
            &[
                "--clock",
                "--header",
                "--header-only",
                "--symbol",
                "--dsos",
                "--max-stack",
            ],
        ],
    },
    Mode {
        command: "timeline",
        flags: &["--summary", "--json"],
        allows: &[
            RESULTS,
            READING,
            &["--all", "--duration", "--irq", "--mmap-pages", COMMAND],
            &["--sort", "--clock"],
            // The command has a better message for this one.
            &["--format"],
        ],
    },
];

/// Pairs that ask for opposite things.
const OPPOSITES: &[[&str; 2]] = &[
    ["--children", "--no-children"],
    ["--inline", "--no-inline"],
    ["--all-user", "--all-kernel"],
    ["--hide-kernel-symbols", "--hide-user-symbols"],
    ["--reltime", "--deltatime"],
    ["--zero", "--half-life"],
    ["--interval-count", "--duration"],
    ["--user-callchain", "--no-user-callchain"],
    ["--kernel-callchain", "--no-kernel-callchain"],
];

pub fn refuse_idle_flags(line: &Line) -> Result<()> {
    if let Some([one, other]) = OPPOSITES
        .iter()
        .find(|pair| pair.iter().all(|it| line.has(it)))
    {
        return Err(Failure::usage(format_args!(
            "give {one} or {other}, not both"
        )));
    }
    for mode in MODES.iter().filter(|mode| mode.command == line.command()) {
        let Some(chosen) = mode.flags.iter().find(|flag| line.has(flag)) else {
            continue;
        };
        let allowed = [mode.flags, EVERYWHERE, &mode.allows.concat()].concat();
        let flags = line.in_order().map(|(flag, _)| flag);
        let mut given = flags.chain(line.program().map(|_| COMMAND));
        if let Some(idle) = given.find(|flag| !allowed.contains(flag)) {
            return Err(Failure::usage(format_args!(
                "{idle} would do nothing beside {chosen}; leave it out"
            )));
        }
    }
    Ok(())
}
