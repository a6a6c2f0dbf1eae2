//! `info`: what a recording holds.

use std::path::PathBuf;

use argh::{ArgsInfo, FromArgs};

use crate::args::{Command, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Inputs, Results};
use crate::output::Access;
use crate::{input, ui};

pub const COMMAND: Command = command!(run(Args, Inputs, Results));

/// Say what a recording holds, where it was made and what was lost.
#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "info", example = "perfwhen info perf.data")]
struct Args {
    /// the recording, as with -i
    #[argh(positional, arg_name = "FILE", from_str_fn(values::path))]
    file: Option<PathBuf>,
}

fn run(args: Args, mut inputs: Inputs, results: Results) -> Result<Outcome> {
    inputs.input.extend(args.file);
    let path = inputs
        .single()
        .map_err(|_| Failure::usage("info reads one recording"))?;
    let info = input::open(path)?.info(&mut input::Warnings)?;
    let mut output = results.replace(Access::Private)?;
    match results.json {
        true => printer::info::json(&mut output, &info)?,
        false => printer::info::text(&mut output, &info, ui::is_verbose())?,
    }
    output.finish()?;

    Ok(Outcome::Done)
}
