//! `perfwhen irq-off`: report the ticks that came late.

use std::time::Duration;

use argh::{ArgsInfo, FromArgs};

use crate::args::{Command, Line, values};
use crate::exit::{Outcome, Result};
use crate::watching::{self, Flags, Question};

pub const COMMAND: Command = Command {
    groups: Flags::after::<Args>,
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
    watching::run(&Question::Late { than }, &Flags::parse(line)?)
}
