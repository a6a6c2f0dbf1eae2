//! `perfwhen why`: say why a thread stalled, and who did it.

use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use printer::watch::stalls::{StallJson, StallPrinter, StallText};
use stalls::{StallConfig, StallMonitor};
use watch::stalls::Stalls;

use crate::args::{Command, Line, values};
use crate::exit::{Failure, Outcome, Result};
use crate::ui;
use crate::watching::{self, Flags, Groups};

pub const COMMAND: Command = Command {
    groups: || [Args::groups(), Flags::groups()].concat(),
    run,
    omitted: &["--no-kernel-callchain"],
};

/// Below this, nearly every turn would be a stall.
const LEAST_THRESHOLD: Duration = Duration::from_micros(1);

/// Report each stall of the target's threads, with its cause and its culprits.
///
/// A thread's turn lasts from its wake-up until it goes back to waiting for work. A stall is a turn
/// of at least 10 ms that is far longer than the thread's usual one.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "why",
    example = "perfwhen why -p redis-server",
    example = "perfwhen why -a --than 100ms --json -o stalls.json"
)]
struct Args {
    /// report every turn that is longer than this; a bare number is in nanoseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::nanoseconds))]
    than: Option<Duration>,
}

fn run(line: &Line) -> Result<Outcome> {
    let Args { than } = line.parse()?;
    let flags = Flags::parse(line)?;
    flags.options()?;
    if let Some(than) = than.filter(|than| *than < LEAST_THRESHOLD) {
        return Err(Failure::usage(format_args!(
            "--than {than:?} is below 1 us; a bare number is in nanoseconds, so write a unit, as in 50ms"
        )));
    }
    let config = StallConfig {
        than,
        call_graph: flags
            .stacks
            .call_graph(Some(StallConfig::default_call_graph()))?,
        ring_pages: flags.rings.mmap_pages,
    };
    let monitor = StallMonitor::open(config, flags.targets.open()?)?;
    let printer = |json| match json {
        true => StallPrinter::Json(StallJson::default()),
        false => StallPrinter::Text(StallText::new(ui::is_verbose())),
    };
    let (outcome, _) = watching::run(
        Stalls::from(monitor),
        &flags,
        "perfwhen why".into(),
        printer,
    )?;
    Ok(outcome)
}
