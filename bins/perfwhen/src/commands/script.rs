//! `script`: every sample of a recording.

use argh::{ArgsInfo, FromArgs};
use calltree::{Innermost, Names};
use printer::script::{self, Columns, ScriptStyle, TimeOrigin};

use crate::args::{Command, command, values};
use crate::exit::{Outcome, Result};
use crate::flags::{Filters, Heading, Inputs, Results, Symbols, module_list};
use crate::output::Access;
use crate::{input, ui};

pub const COMMAND: Command = command!(run(Args, Heading, Inputs, Filters, Symbols, Results));

/// Print every sample of a recording, with its stack and its tracepoint fields.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "script",
    example = "perfwhen script | inferno-collapse-perf",
    example = "perfwhen script -i sched.data -e sched_switch -C 0 --time 812.5,813 --json"
)]
struct Args {
    /// what a line shows: comm, pid, tid, cpu, time, tod, period, event, trace, addr, brstack, stack, srcline;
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
    /// give times on the local clock
    #[argh(switch)]
    clock: bool,
    /// give times since the first sample
    #[argh(switch)]
    reltime: bool,
    /// give times since the sample before
    #[argh(switch)]
    deltatime: bool,
    /// only samples taken in these functions; * matches anything
    #[argh(option, short = 'S', arg_name = "NAMES")]
    symbol: Vec<String>,
    /// only samples taken in these modules, by path or file name
    #[argh(option, arg_name = "NAMES")]
    dsos: Vec<String>,
    /// show only the N innermost addresses of each stack
    #[argh(option, arg_name = "N", from_str_fn(values::positive))]
    max_stack: Option<usize>,
    /// show only the sampled instruction of each stack
    #[argh(switch, short = 'G')]
    hide_call_graph: bool,
    /// read no debug info: no inlined calls, files or lines
    #[argh(switch)]
    no_inline: bool,
}

fn run(
    args: Args,
    heading: Heading,
    inputs: Inputs,
    filters: Filters,
    symbols: Symbols,
    results: Results,
) -> Result<Outcome> {
    let path = inputs.single()?;
    let filter = filters.parse(&[path])?;
    let options = ksym::Options {
        lines: !args.no_inline || args.fields.contains(Columns::SOURCE),
        ..symbols.options()
    };
    let origin = match (args.reltime, args.deltatime) {
        (true, _) => TimeOrigin::First,
        (_, true) => TimeOrigin::Previous,
        _ => TimeOrigin::Recorded,
    };
    let mut columns = args.fields;
    if args.clock {
        columns.insert(Columns::CLOCK);
        columns.set(Columns::TIME, origin != TimeOrigin::Recorded);
    }
    let style = ScriptStyle {
        origin,
        max_stack: args.max_stack,
        innermost: Innermost {
            modules: module_list(&args.dsos),
            symbols: (!args.symbol.is_empty()).then(|| Names::parse(&args.symbol)),
            ..Innermost::default()
        },
        json: results.json,
        columns,
        nanoseconds: args.ns,
        leaf_only: args.hide_call_graph,
    };
    let input = (!heading.header_only)
        .then(|| input::open(path))
        .transpose()?;
    let mut output = results.replace(Access::Private)?;
    heading.write(&[path], results.json, &mut output)?;
    let Some(input) = input else {
        output.finish()?;
        return Ok(Outcome::Done);
    };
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
