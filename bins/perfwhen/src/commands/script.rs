//! `script`: every sample of a recording.

use std::path::Path;

use argh::{ArgsInfo, FromArgs};
use printer::script::{Columns, Printer, Row, ScriptStyle};
use recording::{Filter, Item, Recording, TraceDat};
use tracefile::Kind;

use crate::args::{Command, command};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Filters, Inputs, Results, Symbols};
use crate::output::{Access, Output};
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
    let (path, filter) = (inputs.single()?, filters.parse()?);
    let options = ksym::Options {
        lines: !args.no_inline,
        ..symbols.options()
    };
    let settings = ScriptStyle {
        json: results.json,
        columns: args.fields,
        nanoseconds: args.ns,
        leaf_only: args.hide_call_graph,
    };
    let source = input::source(path)?;
    let mut output = results.replace(Access::Private)?;
    let printed = if source.kind() == Kind::TraceDat {
        let recording = TraceDat::open(source).map_err(|error| input::unreadable(path, error))?;
        print_trace_dat(path, &recording, options, &filter, settings, &mut output)?
    } else {
        let mut recording = input::open(path, source, options, filter)?;
        let printed = print_perf_data(path, &mut recording, settings, &mut output)?;
        input::discard(recording);
        printed
    };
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
    settings: ScriptStyle,
    output: &mut Output,
) -> Result<u64> {
    let mut printer = Printer::new(output, settings, recording.header().tracing.clone());
    for event in recording.events() {
        printer.add_event(&event.name, event.tracepoint());
    }
    let is_live = recording.header().is_pipe;
    let summary = input::read(path, recording, |item, resolver| match item {
        Item::Sample(sample) => Ok(printer.sample(&sample, resolver)?),
        Item::Progress { .. } if is_live => Ok(printer.flush()?),
        _ => Ok(()),
    });
    printer.flush()?;
    Ok(summary?.samples.iter().sum())
}

fn print_trace_dat(
    path: &Path,
    recording: &TraceDat,
    options: ksym::Options,
    filter: &Filter,
    settings: ScriptStyle,
    output: &mut Output,
) -> Result<u64> {
    recording.check(filter).map_err(Failure::usage)?;
    let mut printer = Printer::new(
        output,
        settings,
        Some(recording.reader.header().tracing.clone()),
    );
    let (mut events, mut symbolizer) = (recording.reader.events(), recording.symbolizer(options));
    // By id: the printer's number for the event, if the filter lets it pass.
    let (mut numbers, mut printed) = (vec![None; 1 << u16::BITS], 0);
    let read = loop {
        let event = match events.next_event() {
            Ok(Some(event)) => event,
            end => break end.map(drop),
        };
        let number = *numbers[usize::from(event.id)].get_or_insert_with(|| {
            let name = recording.event_name(event.id);
            filter
                .admits_event(&name)
                .then(|| printer.add_event(&name, Some(event.id.into())))
        });
        // The format knows no processes, and trace-cmd calls a thread's id its pid.
        let (cpu, tid, comm) = (Some(event.cpu), Some(event.tid), recording.comm(&event));
        if let Some(number) = number
            && filter.admits_time(event.time_ns)
            && filter.admits_cpu(cpu)
            && filter.admits_task(tid, tid)
            && filter.admits_comm(comm)
        {
            let (time_ns, period, payload) = (Some(event.time_ns), Some(1), event.payload);
            let row = Row {
                event: number,
                time_ns,
                cpu,
                tid,
                comm,
                period,
                payload,
                ..Row::default()
            };
            printer.row(&row, &mut symbolizer)?;
            printed += 1;
        }
    };
    printer.flush()?;
    read.map_err(|error| input::unreadable(path, error))?;
    input::warn_about_trace_dat(path, recording, &events.ending());
    Ok(printed)
}
