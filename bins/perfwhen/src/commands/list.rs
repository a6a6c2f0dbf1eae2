//! `list`: the events that this machine supports.

use std::path::PathBuf;

use argh::{ArgsInfo, FromArgs};
use evspec::{Catalog, Kind, Listed, Selection};
use session::{Subject, TargetSpec, Tasks};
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
    example = "perfwhen list hardware cache",
    example = "perfwhen list -p postgres"
)]
struct Args {
    /// a glob, part of a name, or a kind: hardware, cache, raw, software, pmu, tracepoint or usdt
    #[argh(positional, arg_name = "GLOB")]
    globs: Vec<String>,
    /// show each tracepoint's or probe's fields, which filters can use
    #[argh(switch)]
    fields: bool,
    /// list only the tracepoints of this tracefs root or `events` folder
    #[argh(option, arg_name = "DIR", from_str_fn(values::path))]
    tracefs: Option<PathBuf>,
    /// list only the USDT probes of these processes, by id or name, and of their descendants
    #[argh(option, short = 'p', arg_name = "PIDS")]
    pids: Vec<String>,
    /// list only the USDT probes of this program or library
    #[argh(option, arg_name = "PROGRAM")]
    binary: Option<String>,
}

fn run(args: Args, results: Results) -> Result<Outcome> {
    let selection = Selection::new(&args.globs)?;
    let has_files = !args.pids.is_empty() || args.binary.is_some();
    let events = match &args.tracefs {
        Some(_) if has_files => {
            return Err(Failure::usage(
                "--tracefs has no USDT probes; drop -p and --binary",
            ));
        }
        Some(folder) => selection.tracepoints(&Tracefs::at(folder)?, args.fields)?,
        None if has_files
            || !selection.admits(Kind::Tracepoint) && selection.admits(Kind::Probe) =>
        {
            usdt_probes(&selection, &args)?
        }
        None => live_events(&selection, args.fields)?,
    };
    if events.is_empty() && has_files && args.globs.is_empty() {
        ui::warn("no USDT probes were built into it");
    } else if events.is_empty() {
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

fn usdt_probes(selection: &Selection, args: &Args) -> Result<Vec<Listed>> {
    let subject = match args.pids.is_empty() {
        true => Subject::System,
        false => Subject::Tasks(Tasks::parse(&args.pids, &[])?),
    };
    let path = args.binary.as_deref();
    let probes = TargetSpec::of(subject).files().usdt_probes(path);
    Ok(selection.usdt(&probes.map_err(Failure::usage)?, path, args.fields))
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
