//! `script`: every sample of a recording.

use std::path::Path;

use argh::{ArgsInfo, FromArgs};
use capture::recording::{Item, Recording};
use printer::script::{Columns, Printer, Settings};

use crate::args::{Command, command};
use crate::exit::{Outcome, Result};
use crate::flags::{Filters, Inputs, Results, Symbols};
use crate::output::{Access, Output};
use crate::{recording, ui};

pub const COMMAND: Command = command!(run(Args, Inputs, Filters, Symbols, Results));

/// Print every sample of a recording, with its stack and its tracepoint fields.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "script",
    example = "perfwhen script | inferno-collapse-perf",
    example = "perfwhen script -i sched.data -e sched_switch -C 0 --time 812.5,813 --json"
)]
struct Args {
    /// what a line shows: comm, pid, tid, cpu, time, period, event, trace, addr, brstack, stack;
    /// +NAME and -NAME change the default
    #[argh(
        option,
        short = 'F',
        arg_name = "NAMES",
        default = "Columns::default()"
    )]
    fields: Columns,
    /// give times to the nanosecond
    #[argh(switch)]
    ns: bool,
    /// show only the sampled instruction of each stack
    #[argh(switch, short = 'G')]
    hide_call_graph: bool,
    /// read no debug info: no inlined calls, files or lines
    #[argh(switch)]
    no_inline: bool,
}

fn run(
    args: Args,
    inputs: Inputs,
    filters: Filters,
    symbols: Symbols,
    results: Results,
) -> Result<Outcome> {
    let (path, filter) = (inputs.single()?, filters.parse()?);
    let options = ksym::Options {
        lines: !args.no_inline,
        ..symbols.options()
    };
    let settings = Settings {
        json: results.json,
        columns: args.fields,
        nanoseconds: args.ns,
        leaf_only: args.hide_call_graph,
    };
    let mut recording = recording::open(path, recording::source(path)?, options, filter)?;
    let mut output = results.replace(Access::Private)?;
    let printed = print_perf_data(path, &mut recording, settings, &mut output)?;
    output.finish()?;
    if printed == 0 {
        ui::warn("no samples to show; `perfwhen info` says what the recording holds");
    }
    Ok(Outcome::Done)
}

/// Returns how many samples it printed. Those before any damage are printed too.
fn print_perf_data(
    path: &Path,
    recording: &mut Recording,
    settings: Settings,
    output: &mut Output,
) -> Result<u64> {
    let mut printer = Printer::new(output, settings, recording.header().tracing.clone());
    for event in recording.events() {
        printer.add_event(&event.name, event.tracepoint());
    }
    let summary = recording::read(path, recording, |item, resolver| match item {
        Item::Sample(sample) => Ok(printer.sample(&sample, resolver)?),
        Item::Progress { .. } => Ok(printer.flush()?),
        Item::Record { .. } => Ok(()),
    });
    printer.flush()?;
    Ok(summary?.samples.iter().sum())
}
