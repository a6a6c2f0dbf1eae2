//! Which samples of a recording are used.

use std::path::Path;

use argh::{ArgsInfo, FromArgs};
use evspec::CpuSet;
use recording::Filter;
use recording::parse::{self, SyntaxError, TimeSpan};

use crate::exit::{Failure, Result};
use crate::input;

/// Filters on a recording's samples. Each takes a list with commas, and may be repeated.
#[derive(FromArgs, ArgsInfo, Debug)]
pub struct Filters {
    /// only these events
    #[argh(option, short = 'e', arg_name = "NAMES")]
    pub event: Vec<String>,
    /// only these CPUs, such as 0,2-3
    #[argh(option, short = 'C', arg_name = "LIST")]
    pub cpus: Vec<String>,
    /// only these processes
    #[argh(option, short = 'p', arg_name = "PIDS")]
    pub pids: Vec<String>,
    /// only these threads
    #[argh(option, short = 't', arg_name = "TIDS")]
    pub tids: Vec<String>,
    /// only tasks with these names
    #[argh(option, arg_name = "NAMES")]
    pub comm: Vec<String>,
    /// only this span, in the recording's seconds or as clock times such as 09:14:07; either end may be empty
    #[argh(option, arg_name = "START,END")]
    pub time: Option<String>,
}

impl Filters {
    /// The filter for reading `paths`, which are none for a live capture.
    pub fn parse(&self, paths: &[&Path]) -> Result<Filter> {
        let cpu_set = |list: String| match CpuSet::parse(&list) {
            Ok(cpus) if !cpus.is_empty() => Ok(cpus),
            _ => Err(Failure::usage(format_args!(
                "`{list}` is not a list of CPUs, such as 0,2-3"
            ))),
        };
        let (span_ns, clock_span) = match self
            .time
            .as_deref()
            .map(|text| span(text, paths))
            .transpose()?
        {
            Some(TimeSpan::Recorded(span_ns)) => (Some(span_ns), None),
            Some(TimeSpan::Clock(span)) => (None, Some(span)),
            None => (None, None),
        };
        Ok(Filter {
            events: joined(&self.event, parse::event_list)?,
            cpus: (!self.cpus.is_empty())
                .then(|| cpu_set(self.cpus.join(",")))
                .transpose()?,
            pids: joined(&self.pids, parse::id_list)?,
            tids: joined(&self.tids, parse::id_list)?,
            comms: joined(&self.comm, |list| Ok(parse::name_list(list)))?,
            span_ns,
            clock_span,
        })
    }
}

fn span(text: &str, paths: &[&Path]) -> Result<TimeSpan> {
    if !text.contains('%') {
        return Ok(parse::time_span(text)?);
    }
    let [start, end] = parse::shares(text)?;
    let [path] = paths else {
        return Err(Failure::usage(
            "--time takes percentages only with one recording",
        ));
    };
    let whole = input::preview(path, "--time with percentages")?.span_ns;
    let (first_ns, last_ns) = whole.map_or((0, 0), |span| span.into_inner());
    let at = |share: f64| first_ns + ((last_ns - first_ns) as f64 * share).round() as u64;
    // Slices that meet share no sample.
    let end_ns = at(end).saturating_sub(u64::from(end < 1.0));
    Ok(TimeSpan::Recorded(at(start)..=end_ns))
}

/// The items of a flag that may be repeated.
fn joined<T>(
    lists: &[String],
    parse: fn(&str) -> std::result::Result<Vec<T>, SyntaxError>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for list in lists {
        items.extend(parse(list)?);
    }
    Ok(items)
}
