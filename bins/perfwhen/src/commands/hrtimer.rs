//! `perfwhen hrtimer`: report the ticks at which a condition holds.

use argh::{ArgsInfo, FromArgs};
use sampler::Schema;

use crate::args::{Command, Line};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Results, Targets};
use crate::output::Access;
use crate::ui::Verbosity;
use crate::watching::timer::{self, Question};
use crate::watching::{Groups, first_unread};

pub const COMMAND: Command = Command {
    groups: || [Args::groups(), Events::groups(), timer::groups()].concat(),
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
    /// when a tick is a hit, or `help` for the events' fields
    #[argh(positional, arg_name = "CONDITION")]
    condition: Vec<String>,
}

/// What a live run counts. A replay has the counts that were recorded.
#[derive(FromArgs, ArgsInfo)]
struct Events {
    /// the events to count between ticks; each is a variable
    #[argh(option, short = 'e', arg_name = "EVENTS")]
    event: Vec<String>,
}

/// Where `help` writes, and the targets in whose files it looks for probes.
const HELP_FLAGS: &[&str] = &[
    "--output",
    "--all",
    "--pids",
    "--tids",
    "--cgroup",
    "--no-inherit",
];

fn run(line: &Line) -> Result<Outcome> {
    let words = line.parse::<Args>()?.condition;
    let condition = Some(words.join(" ")).filter(|_| !words.is_empty());
    let catalog = line.parse::<Targets>()?.catalog();
    let events = catalog.events(&line.parse::<Events>()?.event)?;
    let schema = Schema::new(events).map_err(Failure::usage)?;
    if condition.as_deref() == Some("help") {
        let read = [Events::groups(), Verbosity::groups()].concat();
        if let Some(flag) = first_unread(line, &read, HELP_FLAGS) {
            return Err(Failure::usage(format_args!(
                "{flag} would do nothing beside `help`; leave it out"
            )));
        }
        let mut output = line.parse::<Results>()?.replace(Access::Public)?;
        printer::watch::timer::template(&mut output, &schema)?;
        output.finish()?;
        return Ok(Outcome::Done);
    }
    if let (Some(event), None) = (schema.events().first(), &condition) {
        let example = format!("'{} > 0'", event.variable);
        return Err(Failure::usage(format_args!(
            "events need a condition, such as {example}"
        )));
    }
    timer::run::<Args>(&Question::Condition(condition), schema, line)
}
