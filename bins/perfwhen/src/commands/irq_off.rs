//! `perfwhen irq-off`: report the ticks that came late.

use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use sampler::Schema;
use watch::timer::LateTicks;

use crate::args::{Command, Line, values};
use crate::exit::{Outcome, Result};
use crate::watching::Groups;
use crate::watching::timer::{self, Question};

pub const COMMAND: Command = Command {
    groups: || [Args::groups(), timer::groups()].concat(),
    run,
    omitted: &["--pids", "--tids", "--no-inherit", "COMMAND"],
};

/// Report timer ticks that came late, and say whether interrupts were off.
///
/// The period is 10 ms unless another is given.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "irq-off",
    example = "perfwhen irq-off --period 10ms --than 20ms -g"
)]
struct Args {
    /// report intervals longer than this; a bare number is in nanoseconds (default: two periods)
    #[argh(option, arg_name = "TIME", from_str_fn(values::nanoseconds))]
    than: Option<Duration>,
}

fn run(line: &Line) -> Result<Outcome> {
    let Args { than } = line.parse()?;
    let question = Question::Late(LateTicks { than });
    timer::run::<Args>(&question, Schema::new(Vec::new())?, line)
}
