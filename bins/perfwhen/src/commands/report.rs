//! `report`: the stacks of recordings, added up.

use std::path::{Path, PathBuf};
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use calltree::{Profile, ProfileEvent, Unit};
use printer::report::{Format, ReportStyle};
use recording::profile::{self, ProfileRequest};
use recording::{Filter, Input, drop_in_background};

use crate::args::{Command, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{
    ChainLayout, Document, Filters, Formats, Heading, Inputs, Results, Rows, Symbols,
};
use crate::{input, ui};

pub const COMMAND: Command = command!(run(
    Args, Rows, Heading, Formats, Inputs, Filters, Symbols, Results
));

/// Add up the stacks of recordings, as a table, a tree, a flame graph or for pprof.
///
/// Several recordings, or a folder of them, are merged. Folded text is read too.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "report",
    example = "perfwhen report -o flame.html",
    example = "perfwhen report --callers --symbol malloc",
    example = "perfwhen report --diff before.data -i after.data"
)]
struct Args {
    /// recordings, or folders of them, as with -i
    #[argh(positional, arg_name = "PATH", from_str_fn(values::path))]
    paths: Vec<PathBuf>,
    /// show a tree of what each function calls
    #[argh(switch)]
    callees: bool,
    /// show a tree of what calls each function
    #[argh(switch)]
    callers: bool,
    /// show a tree as perf's options say, such as graph,0.5,caller
    #[argh(
        option,
        short = 'g',
        arg_name = "[graph|fractal|flat|folded|none|caller|callee|N]"
    )]
    call_graph: Option<ChainLayout>,
    /// show only where threads waited off the CPU, the longest wait first
    #[argh(switch)]
    offcpu: bool,
    /// with --offcpu, only waits longer than this, such as 10ms
    #[argh(option, arg_name = "TIME", from_str_fn(values::nanoseconds))]
    than: Option<Duration>,
    /// show how shares have changed since this recording
    #[argh(option, arg_name = "FILE", from_str_fn(values::path))]
    diff: Vec<PathBuf>,
    /// count an inlined call as the function that it is in
    #[argh(switch)]
    no_inline: bool,
    /// a flame graph's heading (default: the files' names)
    #[argh(option, arg_name = "TEXT")]
    title: Option<String>,
    /// as in perf, and the default
    #[argh(switch, long = "inline", hidden_help)]
    _inline: bool,
}

#[allow(clippy::too_many_arguments)]
fn run(
    args: Args,
    rows: Rows,
    heading: Heading,
    formats: Formats,
    mut inputs: Inputs,
    filters: Filters,
    symbols: Symbols,
    results: Results,
) -> Result<Outcome> {
    let settings = args.settings(&rows, &formats, &results)?;
    if heading.is_wanted() && !(settings.format.is_listing() || settings.format == Format::Folded) {
        return Err(Failure::usage(
            "--header goes with the formats table, tree and folded",
        ));
    }
    inputs.input.extend_from_slice(&args.paths);
    let files = input::recordings_in(&inputs.all(), results.output.as_deref())?;
    let files: Vec<_> = files.iter().map(PathBuf::as_path).collect();
    if args.offcpu && !filters.event.is_empty() {
        return Err(Failure::usage("--offcpu chooses the event: leave out -e"));
    }
    let is_pprof = settings.format == Format::Pprof;
    let options = ksym::Options {
        lines: !args.no_inline || rows.needs_lines(),
        functions_only: !(is_pprof || args.offcpu || rows.needs_lines()),
        ..symbols.options()
    };
    let request = ProfileRequest {
        filter: filters.parse(if args.diff.is_empty() { &files } else { &[] })?,
        off_cpu: args.offcpu,
        than_ns: args.than.map_or(0, |time| time.as_nanos() as u64),
        no_inline: args.no_inline,
    };
    let merge = |paths: &[&Path]| -> Result<Profile> {
        paths
            .iter()
            .try_for_each(|path| input::refuse_terminal(path))?;
        let inputs = paths.iter().map(|path| Input::open(path));
        let observer = &mut input::WarningsAndProgress::default();
        let profile = profile::merge(inputs, &options, &request, observer)?;
        match profile.is_comparison() && (is_pprof || !args.diff.is_empty()) {
            true => Err(Failure::usage(format_args!(
                "{} has two counts on each line, so it is a comparison, which neither --diff nor pprof takes",
                profile.title
            ))),
            false => Ok(profile),
        }
    };
    let starts_at_symbols = settings.callers;
    let mut document = Document::open(&results, settings)?;
    heading.write(&files, results.json, document.output())?;
    if heading.header_only {
        document.finish()?;
        return Ok(Outcome::Done);
    }

    let mut profile = merge(&files)?;
    if !args.diff.is_empty() {
        let bases: Vec<_> = args.diff.iter().map(PathBuf::as_path).collect();
        let bases = input::recordings_in(&bases, results.output.as_deref())?;
        let bases: Vec<_> = bases.iter().map(PathBuf::as_path).collect();
        profile = profile.compare(&merge(&bases)?)?;
    }
    let is_text = |(_, event): &(_, &ProfileEvent)| matches!(event.unit, Unit::Unstated { .. });
    let finds_names = args.no_inline || symbols.symfs.is_some() || symbols.kallsyms.is_some();
    if finds_names
        && args.diff.is_empty()
        && !profile.is_empty()
        && profile.events().iter().all(is_text)
    {
        return Err(Failure::usage(
            "folded text has its names already: leave out --symfs, --kallsyms and --no-inline",
        ));
    }
    if profile.is_empty() && (request.filter != Filter::default() || args.than.is_some()) {
        ui::warn(format_args!(
            "no samples in {} match the filters",
            profile.title
        ));
    } else if profile.is_empty() {
        ui::warn(format_args!("there are no samples in {}", profile.title));
    } else {
        narrow(&mut profile, &rows, starts_at_symbols);
    }
    if let Some(title) = args.title {
        profile.title = title;
    }
    document.write(&profile)?;
    drop_in_background(profile);
    Ok(Outcome::Done)
}

impl Args {
    fn settings(&self, rows: &Rows, formats: &Formats, results: &Results) -> Result<ReportStyle> {
        let is_tree = self.callers || self.callees;
        let layout = self.call_graph;
        let usual = if is_tree { Format::Tree } else { Format::Table };
        let settings = formats.settings(results)?.unwrap_or(ReportStyle {
            format: layout.map_or(usual, |layout| layout.format),
            json: results.json,
            ..ReportStyle::default()
        });
        let format = settings.format;
        let keys = rows.keys();
        let wants_table = rows.by_total() || !keys.is_empty();
        // Without its `children` mode, perf starts a chain at the innermost function.
        let starts_innermost = layout.is_some_and(|it| {
            it.starts_innermost
                .unwrap_or(rows.no_children && !self.callees)
        });
        let conflicts = [
            (
                (self.callers || starts_innermost) && self.callees,
                "give --callers or --callees, not both",
            ),
            (
                is_tree && format != Format::Tree,
                "--callers and --callees go with --format tree",
            ),
            (
                wants_table && format != Format::Table && layout.is_none(),
                "--sort and --children go with --format table",
            ),
            (
                rows.threshold.is_some() && !format.is_listing(),
                "--threshold goes with the formats table and tree",
            ),
            (
                self.title.is_some() && !matches!(format, Format::Svg | Format::Html),
                "--title goes with the formats svg and html",
            ),
            (
                !self.diff.is_empty() && format == Format::Pprof,
                "pprof compares by itself: write both files, and give it -diff_base",
            ),
            (
                self.than.is_some() && !self.offcpu,
                "--than goes with --offcpu",
            ),
            (
                settings.json && !format.is_listing(),
                "--json goes only with the formats table and tree",
            ),
        ];
        if let Some((_, message)) = conflicts.into_iter().find(|conflict| conflict.0) {
            return Err(Failure::usage(message));
        }
        Ok(ReportStyle {
            keys,
            by_total: rows.by_total(),
            threshold: rows.threshold.or(layout
                .and_then(|it| it.threshold)
                .filter(|_| format == Format::Tree)),
            callers: format == Format::Tree && (self.callers || starts_innermost),
            table_first: wants_table,
            ..settings
        })
    }
}

/// Applies the filters on frames, and says so if they leave nothing.
fn narrow(profile: &mut Profile, rows: &Rows, starts_at_symbols: bool) {
    rows.narrow(profile, starts_at_symbols);
    if !profile.is_empty() {
    } else if let Some(first) = rows.symbol.first() {
        let known = profile
            .frames()
            .filter_map(|frame| frame.symbol.as_deref().ok());
        let hint = spelling::nearest(first, known)
            .map_or(String::new(), |name| format!("; did you mean `{name}`?"));
        ui::warn(format_args!(
            "no samples match --symbol {}{hint}",
            rows.symbol.join(",")
        ));
    } else {
        ui::warn(format_args!(
            "no samples in {} match the filters",
            profile.title
        ));
    }
}
