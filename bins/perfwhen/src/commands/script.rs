//! `script`: every sample of a recording.

use argh::{ArgsInfo, FromArgs};
use printer::script::{self, Columns, ScriptStyle};

use crate::args::{Command, command};
use crate::exit::{Outcome, Result};
use crate::flags::{Filters, Inputs, Results, Symbols};
use crate::output::Access;
use crate::{input, ui};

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
    let path = inputs.single()?;
    let filter = filters.parse()?;
    let options = ksym::Options {
        lines: !args.no_inline,
        ..symbols.options()
    };
    let style = ScriptStyle {
        json: results.json,
        columns: args.fields,
        nanoseconds: args.ns,
        leaf_only: args.hide_call_graph,
    };
    let input = input::open(path)?;
    let mut output = results.replace(Access::Private)?;
    let printed = script::print(
        input.contents(options)?,
        filter,
        style,
        &mut output,
        &mut input::Warnings,
    )?;
    output.finish()?;
    if printed == 0 {
        ui::warn("no samples to show; `perfwhen info` says what the recording holds");
    }
    Ok(Outcome::Done)
}
