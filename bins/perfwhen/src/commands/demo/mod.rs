//! `perfwhen demo`: the main jobs on built-in workloads, for a first look even without root.

mod locked;
mod workload;

use std::ffi::OsString;

use argh::{ArgsInfo, FromArgs};

use crate::args::{Command, command};
use crate::exit::{Outcome, Result};
use crate::flags::Results;
use crate::ui;

pub const COMMAND: Command = command!(run(Args, Results));

const HRTIMER: &[&str] = &[
    "hrtimer",
    "-e",
    "page-faults",
    "--period",
    "5ms",
    "--call-graph",
    "dwarf",
    // A virtual machine that has not used its memory yet manages under 200 faults in a tick.
    "page_faults > 20",
];

/// Watch small built-in servers that hiccup. Without root, it shows hrtimer but not why.
#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "demo")]
struct Args {
    /// only run the server that stalls in page faults, to watch it with a command of your own
    #[argh(switch)]
    workload: bool,
    /// only run the server that stalls on a lock
    #[argh(switch)]
    locked: bool,
}

fn run(args: Args, results: Results) -> Result<Outcome> {
    if args.workload || args.locked {
        args.workload.then(workload::serve);
        args.locked.then(locked::serve).transpose()?;
        return Ok(Outcome::Done);
    }
    match stalls::check_support() {
        Ok(()) => _ = show(&["why"], "--locked", &results)?,
        Err(reason) => ui::note(format_args!("leaving out `perfwhen why`: {reason}")),
    }
    show(HRTIMER, "--workload", &results)
}

/// Runs `command` on the built-in server that the flag `server` starts.
fn show(command: &[&str], server: &str, results: &Results) -> Result<Outcome> {
    let quoted = |word: &&str| {
        if word.contains(' ') {
            format!("'{word}'")
        } else {
            word.to_string()
        }
    };
    let shown: Vec<_> = command.iter().map(quoted).collect();
    ui::note(format_args!(
        "running: perfwhen {} -- perfwhen demo {server}",
        shown.join(" ")
    ));
    let mut words: Vec<OsString> = command.iter().map(Into::into).collect();
    words.extend(results.json.then(|| "--json".into()));
    words.extend(
        results
            .output
            .iter()
            .flat_map(|path| ["-o".into(), path.into()]),
    );
    words.extend([
        "--".into(),
        std::env::current_exe()?.into(),
        "demo".into(),
        server.into(),
    ]);
    crate::run(&words)
}
