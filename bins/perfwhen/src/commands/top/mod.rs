//! `top`: what is hot now.

mod draw;
mod screen;
mod tables;
mod view;

use std::io::{self, IsTerminal};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use calltree::Profile;
use printer::report::ReportStyle;
use recorder::{Destination, Notice, Observer, RecordOptions, RecordSummary, Recorder};
use recording::profile::{Arrivals, RecentProfile};
use recording::{Filter, Input, parse};
use resolve::CallGraph;
use session::Target;

use self::screen::Ending;
use crate::advice::Advise;
use crate::args::{Command, Line, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{
    Document, Formats, Levels, Results, Rings, Rows, Sampling, Stacks, Symbols, Targets,
};
use crate::output::{self, Access};
use crate::signals::{self, Hangup, Signals};
use crate::{progress, ui};

pub const COMMAND: Command = command!(run(
    Args, Sampling, Levels, Targets, Stacks, Rows, Formats, Rings, Symbols, Results; line
));

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
/// The recorder hands samples on no more often.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_HALF_LIFE: Duration = Duration::from_secs(4);
const DEFAULT_TEXT_ROWS: usize = 25;

/// Show what is hot now, with whole stacks.
///
/// In a terminal, press ? for the keys. Elsewhere it prints a table at each interval and at the end.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "top",
    example = "perfwhen top",
    example = "perfwhen top --call-graph dwarf -p postgres",
    example = "perfwhen top -e page-faults --json --duration 10"
)]
struct Args {
    /// refresh this often; a bare number is in milliseconds (default: 1s)
    #[argh(option, arg_name = "TIME", from_str_fn(values::milliseconds))]
    interval: Option<Duration>,
    /// the same, where a bare number is in seconds
    #[argh(option, short = 'd', arg_name = "TIME", from_str_fn(values::seconds))]
    delay: Option<Duration>,
    /// half of the samples fade in this time (default: 4s)
    #[argh(option, arg_name = "TIME", from_str_fn(values::seconds))]
    half_life: Option<Duration>,
    /// show only the samples of the last interval
    #[argh(switch, short = 'z')]
    zero: bool,
    /// show at most N rows (default: 25 in a printed table, and otherwise all)
    #[argh(option, short = 'E', arg_name = "N", from_str_fn(values::positive))]
    entries: Option<usize>,
    /// only tasks with these names
    #[argh(option, arg_name = "NAMES")]
    comm: Vec<String>,
    /// read debug info, and show inlined calls as functions
    #[argh(switch)]
    inline: bool,
    /// print tables even in a terminal
    #[argh(switch)]
    stdio: bool,
}

/// What the screen and the printed tables both show.
struct Feed<'a> {
    recent: RecentProfile<'a>,
    rows: &'a Rows,
    status: &'a Mutex<Status>,
    title: String,
    interval: Duration,
}

impl Feed<'_> {
    fn next(&mut self) -> Profile {
        let mut profile = self.recent.update().clone();
        self.rows.narrow(&mut profile, false);
        profile.title.clone_from(&self.title);
        profile.lost = lock(self.status).lost;
        profile
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(self.status).warnings)
    }
}

/// What the recorder has to say. It cannot print, since the screen may be in use.
#[derive(Default)]
struct Status {
    lost: u64,
    warnings: Vec<String>,
}

fn lock(status: &Mutex<Status>) -> std::sync::MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}

struct StatusWriter<'a>(&'a Mutex<Status>);

impl Observer for StatusWriter<'_> {
    fn notice(&mut self, notice: Notice) {
        lock(self.0).warnings.push(notice.advised());
    }

    fn progress(&mut self, so_far: &RecordSummary) {
        lock(self.0).lost = so_far.losses.total();
    }
}

#[allow(clippy::too_many_arguments)]
fn run(
    args: Args,
    sampling: Sampling,
    levels: Levels,
    mut targets: Targets,
    stacks: Stacks,
    rows: Rows,
    formats: Formats,
    rings: Rings,
    symbols: Symbols,
    results: Results,
    line: &Line,
) -> Result<Outcome> {
    let (interval, half_life) = args.times()?;
    let chosen = formats.settings(&results)?;
    let is_plain = chosen.is_none() && !(args.stdio || results.json || results.output.is_some());
    let has_screen =
        is_plain && io::stdin().is_terminal() && io::stdout().is_terminal() && ui::has_cursor();
    let style = ReportStyle {
        json: results.json,
        keys: rows.keys(),
        by_total: rows.by_total(),
        threshold: rows.threshold,
        most_rows: args
            .entries
            .or((!results.json).then_some(DEFAULT_TEXT_ROWS)),
        ..chosen.unwrap_or_default()
    };
    if !targets.is_chosen() && !evspec::may_count_kernel() {
        targets.uid = Some(rustix::process::geteuid().as_raw());
    }
    let catalog = &mut targets.catalog();
    let names = ksym::Options {
        lines: args.inline || rows.needs_lines(),
        ..symbols.options()
    };
    let options = RecordOptions {
        call_graph: stacks.call_graph(Some(CallGraph::FRAME_POINTER))?,
        duration: targets.duration,
        ring_pages: rings.mmap_pages,
        symbols: ksym::Options {
            lines: names.lines,
            ..symbols.live_options(&stacks)
        },
        ..sampling.options(catalog, &levels, line)?
    };
    let filter = Filter {
        comms: args
            .comm
            .iter()
            .flat_map(|list| parse::name_list(list))
            .collect(),
        ..Filter::default()
    };
    // A flame graph is written once, at the end.
    let (mut output, document) = match style.format.is_listing() {
        true => (Some(results.create(Access::Private)?), None),
        false => (None, Some(Document::open(&results, style.clone())?)),
    };
    let mut target = open_target(&targets, has_screen, &results)?;
    let signals = Signals::install(Hangup::Stops)?;
    if has_screen {
        signals.stop_on_quit()?;
    }
    let recorder = Recorder::open(options, catalog, &mut target)?;
    signals::end_run_after(targets.duration);

    let arrivals = Arrivals::default();
    let status = Mutex::default();
    let mut feed = Feed {
        recent: RecentProfile::new(&arrivals, half_life),
        rows: &rows,
        status: &status,
        title: targets.title(),
        interval,
    };
    let (captured, shown) = thread::scope(|scope| {
        let showing = scope.spawn(|| {
            let _stops = signals.stop_when_dropped();
            match has_screen {
                true => screen::run(&mut feed, &style, args.entries, &signals),
                false => tables::run(&mut feed, &style, output.as_mut(), &signals)
                    .map(|()| Ending::Stopped),
            }
        });
        let stops = signals.stop_when_dropped();
        let captured = Input::live(
            |stream| {
                recorder.run(
                    Destination::Stream(stream),
                    Some(signals.stop()),
                    &mut StatusWriter(&status),
                )
            },
            // The recorder has the same warnings.
            |input| arrivals.read(input, names, filter, &mut ()),
        );
        drop(stops);
        let shown = showing.join();
        (
            captured,
            shown.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        )
    });
    feed.take_warnings().iter().for_each(ui::warn);
    let (summary, ()) = progress::both(captured?)?;
    let outcome = target.finish().map_or(Outcome::Done, Outcome::Workload);
    progress::warn_about(&summary);
    if shown? == Ending::Left {
        return Ok(Outcome::Done);
    }
    lock(&status).lost = summary.losses.total();
    let profile = feed.next();
    if let Some(mut output) = output {
        tables::write(&profile, &style, &mut output)?;
        output.finish()?;
    }
    document
        .map(|document| document.write(&profile))
        .transpose()?;
    Ok(outcome)
}

/// Opens the target so that a launched command disturbs neither the screen nor the results.
fn open_target(targets: &Targets, has_screen: bool, results: &Results) -> Result<Target> {
    if targets.command.is_empty() {
        targets.open()
    } else if has_screen {
        screen::without_terminal(|| targets.open())?
    } else {
        if results.output.as_deref().is_none_or(output::is_standard) {
            rustix::stdio::dup2_stdout(io::stderr())?;
        }
        targets.open()
    }
}

impl Args {
    /// The interval and the half-life.
    fn times(&self) -> Result<(Duration, Duration)> {
        let interval = self.interval.or(self.delay).unwrap_or(DEFAULT_INTERVAL);
        if interval < SHORTEST_INTERVAL {
            return Err(Failure::usage(
                "the interval must be 100ms or more; a bare number is in milliseconds for --interval, and in seconds for -d",
            ));
        }
        let half_life = self.half_life.or(self.zero.then_some(Duration::ZERO));
        Ok((interval, half_life.unwrap_or(DEFAULT_HALF_LIFE)))
    }
}
