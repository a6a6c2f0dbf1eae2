//! `record`: samples into a perf.data.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use outfile::Identity;
use recorder::{
    Clock, Control, Delay, Destination, Exclusions, RecordOptions, Recorder, Scheduler, StopReason,
    branch_filter,
};
use resolve::CallGraph;
use tracefile::perf::Compression;

use crate::args::{Command, Line, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{DEFAULT_RECORDING, Levels, Rings, Sampling, Stacks, Symbols, Targets};
use crate::output::{self, Access, Output};
use crate::progress::{self, Terminal};
use crate::signals::{self, Hangup, Signals};
use crate::ui;

pub const COMMAND: Command =
    command!(run(Args, Sampling, Levels, Targets, Stacks, Rings, Symbols; line));

/// Record samples into a perf.data that keeps its names on any machine.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "record",
    example = "perfwhen record -g -- ./program",
    example = "perfwhen record --call-graph dwarf --offcpu -p 1234 --duration 10",
    example = "perfwhen record --sched --irq --duration 2",
    note = "PERFWHEN_FREQ or PERFWHEN_PERIOD sets the default rate, and PERFWHEN_PRECISE_IP (0 to 3, or max) the \
            default precision of hardware events."
)]
struct Args {
    /// write to FILE, or - for standard output (default: perf.data)
    #[argh(option, short = 'o', arg_name = "FILE", from_str_fn(values::path))]
    output: Option<PathBuf>,
    /// print the summary as JSON on standard output
    #[argh(switch)]
    json: bool,
    /// add where and for how long threads were off the CPU; implies -g
    #[argh(switch)]
    offcpu: bool,
    /// with --offcpu, keep each wait of at least this time, and sample the shorter ones; a bare
    /// number is in milliseconds, and 0 keeps every wait (default: 1ms)
    #[argh(option, arg_name = "TIME", from_str_fn(values::milliseconds))]
    off_cpu_thresh: Option<Duration>,
    /// record switches, wake-ups, births and deaths on whole CPUs, for a timeline
    #[argh(switch)]
    sched: bool,
    /// like --sched, with interrupts and softirqs
    #[argh(switch)]
    irq: bool,
    /// add the target's context-switch records
    #[argh(switch)]
    switch_events: bool,
    /// add each sample's data address
    #[argh(switch, short = 'd')]
    data: bool,
    /// add the last taken branches to samples of hardware events
    #[argh(switch, short = 'b')]
    branch_any: bool,
    /// like -b, for some branches: any, any_call, any_ret, ind_call, cond, u, k and others
    #[argh(option, short = 'j', arg_name = "LIST")]
    branch_filter: Vec<String>,
    /// with --call-graph dwarf, store the stack copies and unwind them when reading
    #[argh(switch)]
    keep_stacks: bool,
    /// leave out perfwhen's own samples
    #[argh(switch)]
    exclude_self: bool,
    /// leave out these processes, by id or name
    #[argh(option, arg_name = "LIST")]
    exclude_process: Vec<String>,
    /// leave out these threads, by id or name
    #[argh(option, arg_name = "LIST")]
    exclude_thread: Vec<String>,
    /// monotonic (the default), monotonic_raw, boottime, realtime or tai
    #[argh(option, short = 'k', arg_name = "CLOCK")]
    clockid: Option<Clock>,
    /// start sampling after this time, where a bare number is in milliseconds; -1 starts paused
    #[argh(option, short = 'D', arg_name = "TIME", from_str_fn(delay))]
    delay: Option<Delay>,
    /// take enable, disable, stop and ping from fifo:PATH[,ACK] or fd:N[,ACK]
    #[argh(option, arg_name = "CHANNEL")]
    control: Option<String>,
    /// stop when the recording reaches this size, such as 100M
    #[argh(option, arg_name = "SIZE", from_str_fn(values::size))]
    max_size: Option<u64>,
    /// compress with zstd, at a level from 1 (the default) to 22
    #[argh(option, short = 'z', arg_name = "[N]", from_str_fn(compression))]
    compression_level: Option<Compression>,
}

#[allow(clippy::too_many_arguments)]
fn run(
    args: Args,
    sampling: Sampling,
    levels: Levels,
    targets: Targets,
    stacks: Stacks,
    rings: Rings,
    symbols: Symbols,
    line: &Line,
) -> Result<Outcome> {
    let catalog = &mut targets.catalog();
    let options = RecordOptions {
        duration: targets.duration,
        ring_pages: rings.mmap_pages,
        symbols: symbols.live_options(&stacks),
        ..args.options(sampling.options(catalog, &levels, line)?, &stacks)?
    };
    let path = args.output.as_deref().unwrap_or(DEFAULT_RECORDING.as_ref());
    let mut stream = open_stream(path, &args)?;
    let destination = stream.as_mut().map_or(Destination::Path(path), |stream| {
        Destination::Stream(stream)
    });

    let mut target = targets.open()?;
    let signals = Signals::install(Hangup::Stops)?;
    let recorder = Recorder::open(options, catalog, &mut target)?;
    let delay = match args.delay {
        Some(Delay::For(time)) => time,
        _ => Duration::ZERO,
    };
    signals::end_run_after(targets.duration.map(|duration| delay + duration));
    let summary = recorder.run(destination, Some(signals.stop()), &mut Terminal::new())?;
    let status = target.finish();

    progress::warn_about(&summary);
    stream.map(Output::finish).transpose()?;
    if args.json {
        let mut output = Output::create(None, Access::Public)?;
        printer::record::json(&mut output, path, &summary)?;
        output.finish()?;
    } else {
        ui::note(printer::record::sentence(path, &summary));
    }
    match summary.stop_reason {
        StopReason::DiskFull => Err(Failure::failed(
            "recording stopped early, before it filled the disk; the file is whole",
        )),
        _ => Ok(status.map_or(Outcome::Done, Outcome::Workload)),
    }
}

/// Opens `path` if it is no regular file, so that a reader who stalls cannot hold the recording up.
fn open_stream(path: &Path, args: &Args) -> Result<Option<Output>> {
    let is_standard = output::is_standard(path);
    if is_standard && io::stdout().is_terminal() {
        return Err(Failure::usage(
            "a recording is binary: redirect standard output, or name a file with -o",
        ));
    } else if is_standard && args.json {
        return Err(Failure::usage("--json and -o - both need standard output"));
    } else if !is_standard && path.metadata().ok().is_none_or(|it| it.is_file()) {
        return Ok(None);
    }
    let stream = Output::create(Some(path), Access::Private)?;
    if is_standard
        || Identity::of(path).is_some_and(|it| Some(it) == Identity::of_open(io::stdout()))
    {
        // What the workload prints must not end up inside the recording.
        rustix::stdio::dup2_stdout(io::stderr())?;
    }
    Ok(Some(stream))
}

impl Args {
    fn exclusions(&self) -> Exclusions {
        let mut exclusions = Exclusions::default();
        for list in &self.exclude_process {
            exclusions.add_processes(list);
        }
        for list in &self.exclude_thread {
            exclusions.add_threads(list);
        }
        exclusions
            .pids
            .extend(self.exclude_self.then(std::process::id));
        exclusions
    }

    fn options(&self, sampled: RecordOptions, stacks: &Stacks) -> Result<RecordOptions> {
        if self.off_cpu_thresh.is_some() && !self.offcpu {
            return Err(Failure::usage("--off-cpu-thresh goes with --offcpu"));
        }
        let call_graph = stacks.call_graph(self.offcpu.then_some(CallGraph::FRAME_POINTER))?;
        let branches = self
            .branch_filter
            .iter()
            .map(String::as_str)
            .chain(self.branch_any.then_some("any"));
        let branches = Some(branches.collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty());
        Ok(RecordOptions {
            call_graph,
            keep_stacks: self.keep_stacks,
            branches: branches
                .as_deref()
                .map(branch_filter)
                .transpose()
                .map_err(Failure::usage)?
                .unwrap_or_default(),
            data_addresses: self.data,
            clock: self.clockid.unwrap_or_default(),
            off_cpu: self.offcpu,
            off_cpu_threshold: self.off_cpu_thresh,
            scheduler: match (self.sched, self.irq) {
                (_, true) => Scheduler::TasksAndInterrupts,
                (true, false) => Scheduler::Tasks,
                (false, false) => Scheduler::Off,
            },
            switch_records: self.switch_events,
            exclusions: self.exclusions(),
            delay: self.delay.unwrap_or_default(),
            max_size: self.max_size.filter(|size| *size > 0),
            compression: self.compression_level.unwrap_or_default(),
            control: self.control.as_deref().map(Control::open).transpose()?,
            ..sampled
        })
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn delay(text: &str) -> Parsed<Delay> {
    if text.trim() == "-1" {
        return Ok(Delay::UntilResumed);
    }
    Ok(match values::milliseconds(text)? {
        Duration::ZERO => Delay::None,
        time => Delay::For(time),
    })
}

fn compression(text: &str) -> Parsed<Compression> {
    match text.parse() {
        Ok(0) => Ok(Compression::None),
        Ok(level @ 1..=22) => Ok(Compression::Zstd(level)),
        _ if text.is_empty() => Ok(Compression::Zstd(1)),
        _ => Err("expected a level from 1 to 22".into()),
    }
}
