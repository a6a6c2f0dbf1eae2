//! `perfwhen hrtimer`: report the ticks at which a condition holds.

use argh::{ArgsInfo, FromArgs};
use evspec::Catalog;
use sampler::Schema;

use crate::args::{Command, Line};
use crate::exit::{Failure, Outcome, Result};
use crate::output::Access;
use crate::watching::{self, Flags, Question};

pub const COMMAND: Command = Command {
    groups: Flags::after::<Args>,
    run,
    omitted: &[],
};

/// Sample on a timer, and report the ticks at which a condition holds.
///
/// A condition is a C expression over each event's count since the last tick, and over period,
/// cpu, pid, tid, idle, comm, in_kernel, in_guest, nr_running, need_resched, policy and prio.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "hrtimer",
    example = "perfwhen hrtimer -e sched:sched_switch --period 50ms -g 'sched_switch==0 && !idle'",
    example = "perfwhen hrtimer -e page-faults --period 5ms -g 'page_faults > 20' -- ./program"
)]
struct Args {
    /// the events to count between ticks; each is a variable
    #[argh(option, short = 'e', arg_name = "EVENTS")]
    event: Vec<String>,
    /// when a tick is a hit, or `help` for the events' fields
    #[argh(positional, arg_name = "CONDITION")]
    condition: Vec<String>,
}

fn run(line: &Line) -> Result<Outcome> {
    let (args, flags) = (line.parse::<Args>()?, Flags::parse(line)?);
    let events = Catalog::new().events(&args.event)?;
    let schema = Schema::new(events).map_err(Failure::usage)?;
    let condition = Some(args.condition.join(" ")).filter(|_| !args.condition.is_empty());
    if condition.as_deref() == Some("help") {
        let mut output = flags.results.replace(Access::Public)?;
        printer::watch::template(&mut output, &schema)?;
        output.finish()?;
        return Ok(Outcome::Done);
    }
    if let (Some(event), None) = (schema.events().first(), &condition) {
        let example = format!("'{} > 0'", event.variable);
        return Err(Failure::usage(format_args!(
            "events need a condition, such as {example}"
        )));
    }
    watching::run(&Question::Condition { schema, condition }, &flags)
}
