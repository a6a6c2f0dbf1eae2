//! `doctor`: what works here, what does not, and the change that would fix it.

use argh::{ArgsInfo, FromArgs};

use crate::advice::Advise;
use crate::args::{Command, command};
use crate::exit::{Outcome, Result};
use crate::flags::Results;
use crate::output::Access;

pub const COMMAND: Command = command!(run(Args, Results));

/// Show what works here, and how to fix what does not.
#[derive(FromArgs, ArgsInfo)]
#[argh(subcommand, name = "doctor", example = "perfwhen doctor")]
struct Args {}

fn run(_: Args, results: Results) -> Result<Outcome> {
    session::bpf::raise_memlock_limit();
    let mut checks = session::diagnose();
    let failure = stalls::check_support().err();
    checks.push(session::Check {
        name: "why",
        works: failure.is_none(),
        detail: failure
            .as_ref()
            .map_or("its programs load and attach".into(), ToString::to_string),
        fix: failure.map(|error| {
            error
                .advice()
                .unwrap_or("use a distribution's kernel".into())
        }),
    });
    let mut output = results.replace(Access::Public)?;
    match results.json {
        true => printer::doctor::json(&mut output, &checks)?,
        false => printer::doctor::text(&mut output, &checks)?,
    }
    output.finish()?;
    Ok(Outcome::Done)
}
