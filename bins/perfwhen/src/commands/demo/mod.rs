//! `perfwhen demo`: the main job on a built-in workload, for a first look without root.

mod workload;

use std::ffi::OsString;

use argh::{ArgsInfo, FromArgs};

use crate::args::{Command, command};
use crate::exit::{Outcome, Result};
use crate::flags::Results;
use crate::ui;

pub const COMMAND: Command = command!(run(Args, Results));

const FLAGS: &str = "hrtimer -e page-faults --period 5ms --call-graph dwarf";
const CONDITION: &str = "page_faults > 200";

/// Watch a small built-in server that hiccups twice. It needs no root.
#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "demo")]
struct Args {
    /// only run the workload, to watch it with a command of your own
    #[argh(switch)]
    workload: bool,
}

fn run(args: Args, results: Results) -> Result<Outcome> {
    if args.workload {
        workload::serve();
        return Ok(Outcome::Done);
    }
    ui::note(format_args!(
        "running: perfwhen {FLAGS} '{CONDITION}' -- perfwhen demo --workload"
    ));
    let mut words: Vec<OsString> = FLAGS
        .split(' ')
        .chain([CONDITION])
        .map(Into::into)
        .collect();
    words.extend(results.json.then(|| "--json".into()));
    words.extend(
        results
            .output
            .into_iter()
            .flat_map(|path| ["-o".into(), path.into()]),
    );
    words.extend([
        "--".into(),
        std::env::current_exe()?.into(),
        "demo".into(),
        "--workload".into(),
    ]);
    crate::run(&words)
}
