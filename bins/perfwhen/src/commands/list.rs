//! `list`: the events that this machine supports.

use std::path::PathBuf;

use argh::{ArgsInfo, FromArgs};
use evspec::{Catalog, Kind, Listed, Selection};
use tracefs::Tracefs;

use crate::args::{Command, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::Results;
use crate::output::Access;
use crate::ui;

pub const COMMAND: Command = command!(run(Args, Results));

/// List the events that this machine supports.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "list",
    example = "perfwhen list 'sched:*' --fields",
    example = "perfwhen list hardware cache"
)]
struct Args {
    /// a glob, part of a name, or a kind: hardware, cache, raw, software, pmu or tracepoint
    #[argh(positional, arg_name = "GLOB")]
    globs: Vec<String>,
    /// show each tracepoint's fields, which filters can use
    #[argh(switch)]
    fields: bool,
    /// list only the tracepoints of this tracefs root or `events` folder
    #[argh(option, arg_name = "DIR", from_str_fn(values::path))]
    tracefs: Option<PathBuf>,
}

fn run(args: Args, results: Results) -> Result<Outcome> {
    let selection = Selection::new(&args.globs)?;
    let events = match &args.tracefs {
        Some(folder) => selection.tracepoints(&Tracefs::at(folder)?, args.fields)?,
        None => live_events(&selection, args.fields)?,
    };
    if events.is_empty() {
        ui::warn(format!("no event here matches `{}`", args.globs.join(" ")));
    }
    let mut output = results.replace(Access::Public)?;
    match results.json {
        true => printer::list::json(&mut output, &events)?,
        false => printer::list::text(&mut output, &events)?,
    }
    output.finish()?;
    Ok(Outcome::Done)
}

fn live_events(selection: &Selection, with_fields: bool) -> Result<Vec<Listed>> {
    let catalog = Catalog::new();
    let mut events = selection.counters(&catalog);
    if selection.admits(Kind::Tracepoint) {
        match catalog
            .tracefs()
            .and_then(|it| selection.tracepoints(it, with_fields))
        {
            Ok(tracepoints) => events.extend(tracepoints),
            Err(error) if events.is_empty() => return Err(Failure::failed(error)),
            Err(error) => ui::warn(format!("tracepoints are left out: {error}")),
        }
    }
    Ok(events)
}
