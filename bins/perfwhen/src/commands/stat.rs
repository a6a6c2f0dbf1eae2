//! `stat`: count events.

use std::io::Write;
use std::num::NonZeroU32;
use std::time::Duration;

use argh::{ArgsInfo, FromArgs};
use counters::{CountSettings, Counters, Interval, Request, RequestList, SortKey, Table};
use evspec::{Catalog, CpuSet};
use printer::stat::Style;

use crate::args::{Command, Line, command, values};
use crate::exit::{Failure, Outcome, Result};
use crate::flags::{Levels, Results, Targets};
use crate::output::Access;
use crate::signals::{self, Hangup, Signals};
use crate::ui;

pub const COMMAND: Command = command!(run(Args, Levels, Targets, Results; line));

/// Count events.
#[derive(FromArgs, ArgsInfo)]
#[argh(
    subcommand,
    name = "stat",
    example = "perfwhen stat -- make",
    example = "perfwhen stat -e syscalls:sys_enter_futex --per-thread -p postgres --duration 5",
    example = "perfwhen stat -a -e context-switches --per-core -I 1000"
)]
struct Args {
    /// events to count (default: time, switches, faults, cycles, instructions, branches)
    #[argh(option, short = 'e', arg_name = "EVENTS")]
    event: Vec<String>,
    /// events to count over the very same time
    #[argh(option, arg_name = "EVENTS")]
    group: Vec<String>,
    /// count the events after this only on these CPUs
    #[argh(option, arg_name = "LIST")]
    #[allow(dead_code, reason = "read from the line, in order")]
    cpu: Vec<String>,
    /// count the tracepoint before this only where FILTER holds
    #[argh(option, arg_name = "FILTER")]
    #[allow(dead_code, reason = "read from the line, in order")]
    tp_filter: Vec<String>,
    /// define probes, as in 'p:NAME FUNCTION ARGUMENTS', for -e kprobes:NAME
    #[argh(option, arg_name = "PROBES")]
    kprobe: Vec<String>,
    /// add cache events; give it up to three times for more
    #[argh(switch, short = 'd')]
    detailed: u8,
    /// a row for each thread
    #[argh(switch)]
    per_thread: bool,
    /// a row for each logical CPU
    #[argh(switch, short = 'A')]
    per_core: bool,
    /// order each event's rows by count, count_per_thread, cpu, pid, tid, comm
    #[argh(option, arg_name = "KEYS")]
    sort: Vec<String>,
    /// report the totals so far this often; a bare number is in milliseconds
    #[argh(option, arg_name = "TIME", from_str_fn(values::milliseconds))]
    interval: Option<Duration>,
    /// with --interval, report each interval's own counts
    #[argh(switch)]
    interval_only_values: bool,
    /// the same as --interval TIME --interval-only-values
    #[argh(
        option,
        short = 'I',
        arg_name = "TIME",
        from_str_fn(values::milliseconds)
    )]
    interval_print: Option<Duration>,
    /// stop after N intervals
    #[argh(option, arg_name = "N")]
    interval_count: Option<NonZeroU32>,
    /// leave out this much of the start; a bare number is in milliseconds
    #[argh(option, short = 'D', arg_name = "TIME", from_str_fn(delay))]
    delay: Option<Duration>,
    /// count nothing, and report only the elapsed time
    #[argh(switch, short = 'n')]
    null: bool,
    /// run N times, and report the mean and its spread
    #[argh(option, short = 'r', arg_name = "N", default = "1")]
    repeat: u32,
    /// write simpleperf's CSV
    #[argh(switch)]
    csv: bool,
    /// write perf's CSV, with SEP between the fields
    #[argh(option, short = 'x', arg_name = "SEP")]
    field_separator: Option<String>,
    /// only show how many hardware counters each CPU has
    #[argh(switch)]
    print_hw_counter: bool,
}

fn run(
    args: Args,
    levels: Levels,
    targets: Targets,
    results: Results,
    line: &Line,
) -> Result<Outcome> {
    let style = args.style(&results)?;
    let settings = args.settings(&targets)?;
    let mut catalog = targets.catalog();
    if args.print_hw_counter {
        let cpus = counters::hardware_counters(&catalog, &targets.open()?.cpus)?;
        let mut output = results.replace(Access::Public)?;
        printer::stat::hardware_counters(&mut output, &cpus, &style)?;
        output.finish()?;
        return Ok(Outcome::Done);
    }
    let mut requests = args.requests(&mut catalog, line)?;
    levels.apply(requests.iter_mut().map(|request| &mut request.group))?;
    let each_run = settings.duration.map(|duration| settings.delay + duration);
    let target = targets.open()?;
    let signals = Signals::install(Hangup::Stops)?;
    let mut output = match settings.interval.is_some() {
        true => results.create(Access::Public)?,
        false => results.replace(Access::Public)?,
    };
    let mut counters = Counters::open(requests, target, settings)?;
    let runs = args.repeat;
    signals::end_run_after(each_run.and_then(|each| each.checked_mul(runs)));
    loop {
        counters.take_warnings().iter().for_each(ui::advise);
        let Some(mut table) = counters.next_table(Some(signals.stop()))? else {
            break;
        };
        if args.counts_nothing() {
            table.rows.clear();
        }
        if args.null
            || args
                .event
                .iter()
                .any(|list| without_duration(list) != *list)
        {
            table.rows.push(table.duration_row());
        }
        printer::stat::write(&mut output, &table, &style, ui::is_verbose())?;
        output.flush()?;
    }
    output.finish()?;
    Ok(counters
        .workload_status()
        .map_or(Outcome::Done, Outcome::Workload))
}

impl Args {
    fn style(&self, results: &Results) -> Result<Style> {
        match (results.json, self.csv, self.field_separator.as_deref()) {
            (false, false, None) => Ok(Style::Text),
            (true, false, None) => Ok(Style::Json),
            (false, true, None) => Ok(Style::Csv),
            (false, false, Some("")) => Err(Failure::usage("-x needs a separator, as in -x,")),
            (false, false, Some(separator)) => Ok(Style::Separated(separator.replace(r"\t", "\t"))),
            _ => Err(Failure::usage("choose one of --json, --csv and -x")),
        }
    }

    fn settings(&self, targets: &Targets) -> Result<CountSettings> {
        let interval = match (self.interval, self.interval_print) {
            (Some(_), Some(_)) => return Err(Failure::usage("choose one of --interval and -I")),
            (None, None) if self.interval_only_values => {
                return Err(Failure::usage("--interval-only-values needs --interval"));
            }
            (cumulative, own) => cumulative.or(own).map(|length| Interval {
                length,
                is_cumulative: own.is_none() && !self.interval_only_values,
            }),
        };
        let duration = match (self.interval_count, interval) {
            (Some(count), Some(interval)) => Some(interval.length.saturating_mul(count.get())),
            (Some(_), None) => {
                return Err(Failure::usage("--interval-count needs -I or --interval"));
            }
            (None, _) => targets.duration,
        };
        if self.null && !(self.event.is_empty() && self.group.is_empty() && self.detailed == 0) {
            return Err(Failure::usage(
                "--null counts nothing: leave out the events",
            ));
        }
        let mut names = self.event.iter().flat_map(|list| list.split(','));
        if let Some(name) = names.find(|name| ["user_time", "system_time"].contains(&name.trim())) {
            return Err(Failure::usage(format_args!(
                "perfwhen does not have perf's `{name}`; task-clock is user and system time together, and time(1) parts them"
            )));
        }
        let mut settings = CountSettings {
            delay: self.delay.unwrap_or_default(),
            per_thread: self.per_thread,
            per_cpu: self.per_core,
            duration,
            interval,
            runs: self.repeat,
            ..CountSettings::default()
        };
        if !self.sort.is_empty() {
            settings.sort = SortKey::parse_list(&self.sort.join(","))?;
        }
        Ok(settings)
    }

    /// Whether the elapsed time is all that is wanted.
    fn counts_nothing(&self) -> bool {
        let is_only_duration =
            |list: &String| !list.is_empty() && without_duration(list).is_empty();
        let has_others = !self.group.is_empty() || self.detailed > 0;
        self.null
            || !self.event.is_empty() && self.event.iter().all(is_only_duration) && !has_others
    }

    fn requests(
        &self,
        catalog: &mut Catalog,
        line: &Line,
    ) -> std::result::Result<Vec<Request>, counters::Error> {
        let definitions = self.kprobe.iter().flat_map(|list| list.split(','));
        let probes = definitions.map(|definition| catalog.add_probe(definition));
        let probes: Vec<String> = probes.collect::<std::result::Result<_, _>>()?;
        let mut list = RequestList::new(catalog);
        for (flag, value) in line.in_order() {
            match flag {
                "--event" => match without_duration(value) {
                    rest if rest.is_empty() && !value.is_empty() => {}
                    rest => list.add(&rest)?,
                },
                "--group" => list.add_group(value)?,
                "--cpu" => list.bind(CpuSet::select(value)?),
                "--tp-filter" => list.filter_last(value)?,
                _ => {}
            }
        }
        if self.counts_nothing() {
            list.add("task-clock")?;
        } else if self.event.is_empty() && self.group.is_empty() {
            probes.iter().try_for_each(|name| list.add(name))?;
        }
        list.finish(self.detailed.into())
    }
}

/// A list of events without the one that the kernel does not count.
fn without_duration(list: &str) -> String {
    let names = list
        .split(',')
        .filter(|name| name.trim() != Table::DURATION_EVENT);
    names.collect::<Vec<_>>().join(",")
}

fn delay(text: &str) -> std::result::Result<Duration, String> {
    match text.trim() {
        "-1" => Err("counting cannot start paused; `perfwhen record --control` can".into()),
        time => values::milliseconds(time),
    }
}
