//! `timeline`: who ran on each CPU, and who waited.

use std::io;
use std::path::Path;

use argh::{ArgsInfo, FromArgs};
use printer::timeline::{SummaryStyle, TaskKey};
use recorder::{Destination, RecordOptions, Recorder, Scheduler};
use recording::tracks::TimelineRequest;
use recording::{FilterError, Input, ReadError, drop_in_background};
use timeline::{Note, Timeline};

use crate::advice::Advise;
use crate::args::{Command, command};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Filters, Inputs, Results, Rings, Stacks, Symbols, Targets};
use crate::output::{Access, Output};
use crate::signals::{Hangup, Signals};

use crate::{input, output, progress, ui};

pub const COMMAND: Command = command!(run(
    Args, Inputs, Filters, Targets, Stacks, Rings, Symbols, Results
))
.without(&["--cgroup", "--no-inherit", "--uid"]);

/// Show who ran on each CPU and who waited, from a recording or as a command runs.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "timeline",
    example = "perfwhen timeline -o timeline.html -- make -j8",
    example = "perfwhen timeline -i trace.dat -o timeline.html --time 812.5,813",
    example = "perfwhen timeline --summary --duration 2"
)]
struct Args {
    /// html or perfetto (default: by the extension of -o, or else html)
    #[argh(option, arg_name = "FORMAT", from_str_fn(format))]
    format: Option<Format>,
    /// print each task's run time, switches and waits, and each CPU's busy and idle time
    #[argh(switch, short = 's')]
    summary: bool,
    /// order the summary's tasks by run (the default), wait, max-wait, avg-wait, switches or throttled
    #[argh(option, arg_name = "KEYS", from_str_fn(task_keys))]
    sort: Vec<Vec<TaskKey>>,
    /// give the summary's times on the local clock
    #[argh(switch)]
    clock: bool,
    /// record interrupts and softirqs too
    #[argh(switch)]
    irq: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Html,
    Perfetto,
    Summary,
}

#[allow(clippy::too_many_arguments)]
fn run(
    args: Args,
    inputs: Inputs,
    filters: Filters,
    mut targets: Targets,
    stacks: Stacks,
    rings: Rings,
    symbols: Symbols,
    results: Results,
) -> Result<Outcome> {
    let format = args.format(&results)?;
    let is_live = targets.all || targets.duration.is_some() || !targets.command.is_empty();
    let mut request = TimelineRequest {
        filter: filters.parse(&if is_live { Vec::new() } else { inputs.all() })?,
        totals_only: format == Format::Summary,
        most_events: (format == Format::Html).then_some(timeline::html::MOST_EVENTS),
    };
    let call_graph = stacks.call_graph(None)?;
    if is_live && !inputs.input.is_empty() {
        return Err(Failure::usage(
            "-i reads a recording, and -a, --duration or a command makes one: give one or the other",
        ));
    } else if !is_live && (args.irq || call_graph.is_enabled() || rings.mmap_pages.is_some()) {
        return Err(Failure::usage(
            "--irq, -g and -m say how to record: add a command, --duration or -a",
        ));
    }
    let mut output = results.replace(Access::Private)?;
    if format != Format::Summary && output.is_terminal() {
        return Err(Failure::usage(
            "name a file with -o, such as -o timeline.html, or ask for --summary",
        ));
    }
    let (mut timeline, outcome) = if is_live {
        if targets.command.is_empty() && !targets.all && !evspec::may_count_kernel() {
            // Without privileges, the chosen tasks are all that can be recorded.
            (targets.pids, targets.tids) = (filters.pids, filters.tids);
            request.filter.pids.clear();
            request.filter.tids.clear();
        }
        if results.output.as_deref().is_none_or(output::is_standard) {
            // What the workload prints must not end up inside the results.
            rustix::stdio::dup2_stdout(io::stderr())?;
        }
        let settings = RecordOptions {
            scheduler: if args.irq {
                Scheduler::TasksAndInterrupts
            } else {
                Scheduler::Tasks
            },
            call_graph,
            duration: targets.duration,
            ring_pages: rings.mmap_pages,
            symbols: symbols.live_options(&stacks),
            ..RecordOptions::default()
        };
        record(settings, &targets, request)?
    } else {
        let input = input::open(inputs.single()?)?;
        let observer = &mut input::WarningsAndProgress::default();
        (
            input.timeline(symbols.options(), request, observer)?,
            Outcome::Done,
        )
    };
    if args.clock && timeline.unix_offset_ns.is_none() {
        return Err(ReadError::new(&timeline.title, FilterError::NoClock).into());
    }
    // The page repeats the notes, so it gets the advice too.
    for note in &mut timeline.notes {
        *note = Note::Other(note.advised());
    }
    let style = SummaryStyle {
        keys: args.sort.concat(),
        clock_times: args.clock,
    };
    write(&timeline, format, &style, results.json, &mut output)?;
    output.finish()?;
    drop_in_background(timeline);
    Ok(outcome)
}

impl Args {
    fn format(&self, results: &Results) -> Result<Format> {
        let extension = results.output.as_deref().and_then(Path::extension);
        let implied = extension.and_then(|it| format(it.to_str()?).ok());
        match (self.format, self.summary || results.json) {
            (Some(_), true) => Err(Failure::usage(
                "--summary and --json give totals, and go without --format",
            )),
            (None, true) if implied.is_some() => Err(Failure::usage(
                "--summary and --json give text, which does not suit the extension of -o",
            )),
            (None, true) => Ok(Format::Summary),
            (_, false) if self.clock || !self.sort.is_empty() => {
                Err(Failure::usage("--sort and --clock go with --summary"))
            }
            (format, false) => Ok(format.or(implied).unwrap_or(Format::Html)),
        }
    }
}

/// Reads a format's name, or an extension that stands for it.
fn format(text: &str) -> std::result::Result<Format, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "html" | "htm" => Ok(Format::Html),
        "perfetto" | "pftrace" | "perfetto-trace" | "perfetto_trace" | "pb" => Ok(Format::Perfetto),
        _ => Err("the formats are html and perfetto; --summary gives text or JSON".into()),
    }
}

/// Takes the keys of `perf sched latency` too.
fn task_keys(list: &str) -> std::result::Result<Vec<TaskKey>, String> {
    let key = |name: &str| match name.trim() {
        "run" | "runtime" => Ok(TaskKey::Run),
        "wait" => Ok(TaskKey::Wait),
        "max-wait" | "max" => Ok(TaskKey::MaxWait),
        "avg-wait" | "avg" => Ok(TaskKey::AverageWait),
        "switches" | "switch" => Ok(TaskKey::Switches),
        "throttled" => Ok(TaskKey::Throttled),
        _ => Err("the keys are run, wait, max-wait, avg-wait, switches and throttled".into()),
    };
    list.to_lowercase()
        .replace('_', "-")
        .split(',')
        .map(key)
        .collect()
}

/// Builds the timeline while it is recorded.
fn record(
    settings: RecordOptions,
    targets: &Targets,
    request: TimelineRequest,
) -> Result<(Timeline, Outcome)> {
    let symbols = settings.symbols.clone();
    let mut target = targets.open()?;
    let signals = Signals::install(Hangup::Stops)?;
    let recorder = Recorder::open(settings, &targets.catalog(), &mut target)?;
    let mut warnings = Vec::new();
    let results = Input::live(
        |stream| {
            recorder.run(
                Destination::Stream(stream),
                Some(signals.stop()),
                &mut progress::Terminal::new(),
            )
        },
        |input| input.timeline(symbols, request, &mut warnings),
    )?;
    let (_, mut timeline) = progress::both(results)?;
    let outcome = target.finish().map_or(Outcome::Done, Outcome::Workload);
    warnings.iter().for_each(ui::advise);
    timeline.title = match targets.command.first().map(Path::new) {
        Some(program) => program
            .file_name()
            .map_or(program, Path::new)
            .display()
            .to_string(),
        None => "All CPUs".into(),
    };
    Ok((timeline, outcome))
}

fn write(
    timeline: &Timeline,
    format: Format,
    style: &SummaryStyle,
    json: bool,
    output: &mut Output,
) -> io::Result<()> {
    timeline.notes.iter().for_each(ui::warn);
    if timeline.is_empty() {
        ui::warn("nothing to show; `perfwhen info` gives the recording's span and events");
    }
    match format {
        Format::Html => timeline::html::write(timeline, output),
        Format::Perfetto => timeline::perfetto::write(timeline, output),
        Format::Summary if json => printer::timeline::json(output, timeline, style),
        Format::Summary => printer::timeline::text(output, timeline, style),
    }
}
