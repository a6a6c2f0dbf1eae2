//! `report`: the stacks of recordings, added up.

use std::path::{Path, PathBuf};

use argh::{ArgsInfo, FromArgs};
use calltree::table::Key;
use calltree::{Profile, ProfileEvent, Unit};
use printer::report::{Format, ReportStyle};
use recording::profile::{self, ProfileRequest};
use recording::{Filter, Input, drop_in_background};

use crate::args::{Command, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Document, Filters, Formats, Inputs, Results, Symbols};
use crate::{input, ui};

pub const COMMAND: Command = command!(run(Args, Formats, Inputs, Filters, Symbols, Results));

/// Add up the stacks of recordings, as a table, a tree, a flame graph or for pprof.
///
/// Repeat -i to merge recordings. Folded text is read too.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "report",
    example = "perfwhen report -o flame.html",
    example = "perfwhen report --callers --symbol malloc",
    example = "perfwhen report --diff before.data -i after.data"
)]
struct Args {
    /// a table's columns: comm, pid, tid, cpu, host, module, symbol, line (default: comm,module,symbol)
    #[argh(option, short = 's', arg_name = "KEYS", from_str_fn(keys))]
    sort: Vec<Vec<Key>>,
    /// order a table by total, not by self
    #[argh(switch)]
    children: bool,
    /// show a tree of what each function calls
    #[argh(switch)]
    callees: bool,
    /// show a tree of what calls each function
    #[argh(switch)]
    callers: bool,
    /// hide what has less than this share in total (default: 0 in a table, 0.5 in a tree)
    #[argh(option, arg_name = "PERCENT", from_str_fn(percent))]
    threshold: Option<f64>,
    /// only stacks that pass through these functions; * matches anything
    #[argh(option, short = 'S', arg_name = "NAMES")]
    symbol: Vec<String>,
    /// show only where threads waited off the CPU, and for how long
    #[argh(switch)]
    offcpu: bool,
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
    #[argh(switch, long = "stdio", hidden_help)]
    _stdio: bool,
    /// as in perf, and the default
    #[argh(switch, long = "no-children", hidden_help)]
    _no_children: bool,
    /// as in perf, and the default
    #[argh(switch, short = 'n', long = "show-nr-samples", hidden_help)]
    _show_nr_samples: bool,
}

fn run(
    args: Args,
    formats: Formats,
    inputs: Inputs,
    filters: Filters,
    symbols: Symbols,
    results: Results,
) -> Result<Outcome> {
    let settings = args.settings(&formats, &results)?;
    if args.offcpu && !filters.event.is_empty() {
        return Err(Failure::usage("--offcpu chooses the event: leave out -e"));
    }
    let options = ksym::Options {
        lines: !args.no_inline || settings.keys.contains(&Key::Line),
        ..symbols.options()
    };
    let request = ProfileRequest {
        filter: filters.parse()?,
        off_cpu: args.offcpu,
        no_inline: args.no_inline,
    };
    let is_pprof = settings.format == Format::Pprof;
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
    let document = Document::open(&results, settings)?;

    let mut profile = merge(&inputs.all())?;
    if !args.diff.is_empty() {
        let bases: Vec<_> = args.diff.iter().map(PathBuf::as_path).collect();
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
    if profile.is_empty() && request.filter != Filter::default() {
        ui::warn(format_args!(
            "no samples in {} match the filters",
            profile.title
        ));
    } else if profile.is_empty() {
        ui::warn(format_args!("there are no samples in {}", profile.title));
    } else if !args.symbol.is_empty() {
        args.focus(&mut profile);
    }
    if let Some(title) = args.title {
        profile.title = title;
    }
    document.write(&profile)?;
    drop_in_background(profile);
    Ok(Outcome::Done)
}

impl Args {
    fn settings(&self, formats: &Formats, results: &Results) -> Result<ReportStyle> {
        let is_tree = self.callers || self.callees;

        let settings = formats.settings(results)?.unwrap_or(ReportStyle {
            format: if is_tree { Format::Tree } else { Format::Table },
            json: results.json,
            ..ReportStyle::default()
        });
        let format = settings.format;
        let keys = self.sort.concat();
        let conflicts = [
            (
                self.callers && self.callees,
                "give --callers or --callees, not both",
            ),
            (
                is_tree && format != Format::Tree,
                "--callers and --callees go with --format tree",
            ),
            (
                (self.children || !keys.is_empty()) && format != Format::Table,
                "--sort and --children go with --format table",
            ),
            (
                self.threshold.is_some() && !format.is_listing(),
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
        ];
        if let Some((_, message)) = conflicts.into_iter().find(|conflict| conflict.0) {
            return Err(Failure::usage(message));
        }
        Ok(ReportStyle {
            keys,
            by_total: self.children,
            threshold: self.threshold,
            callers: self.callers,
            ..settings
        })
    }

    /// Applies `--symbol`. A tree of callers then starts at those functions.
    fn focus(&self, profile: &mut Profile) {
        let names = calltree::Names::parse(&self.symbol);
        if self.callers {
            profile.cut_stacks_at(|frame| names.matches(frame));
        } else {
            profile.retain_stacks(|frame| names.matches(frame));
        }
        if profile.is_empty() {
            let known = profile
                .frames()
                .filter_map(|frame| frame.symbol.as_deref().ok());
            let hint = spelling::nearest(&self.symbol[0], known)
                .map_or(String::new(), |name| format!("; did you mean `{name}`?"));
            ui::warn(format_args!(
                "no samples match --symbol {}{hint}",
                self.symbol.join(",")
            ));
        }
    }
}

fn keys(list: &str) -> std::result::Result<Vec<Key>, String> {
    let key = |name: &str| match name.to_lowercase().as_str() {
        "dso" => Ok(Key::Module),
        "sym" | "function" => Ok(Key::Symbol),
        "srcline" => Ok(Key::Line),
        name => Key::ALL
            .into_iter()
            .find(|key| key.as_str() == name)
            .ok_or_else(|| {
                let names = Key::ALL.map(Key::as_str);
                match spelling::nearest(name, names) {
                    Some(nearest) => format!("unknown key `{name}`; did you mean `{nearest}`?"),
                    None => format!("unknown key `{name}`; the keys are {}", names.join(", ")),
                }
            }),
    };
    list.split([',', ' '])
        .filter(|name| !name.is_empty())
        .map(key)
        .collect()
}

fn percent(text: &str) -> std::result::Result<f64, String> {
    let value = text.trim().trim_end_matches('%').trim_end().parse().ok();
    value
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or_else(|| "write a percentage from 0 to 100, such as 0.5".into())
}
