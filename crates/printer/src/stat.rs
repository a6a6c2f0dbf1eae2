//! The output of `stat`.

mod separated;
mod table;

use std::io::{self, Write};

use counters::{Metric, Row, Table};
use serde::Serialize;

/// The forms in which counts are written.
#[derive(Clone, Debug)]
pub enum Style {
    /// Aligned columns.
    Text,
    /// simpleperf's `--csv`.
    Csv,
    /// perf's `-x`, with this separator.
    Separated(String),
    /// One `count` object a line.
    Json,
}

/// Writes `table`. `is_verbose` adds the raw counts and times to the styles that lack them.
pub fn write(
    out: &mut impl Write,
    table: &Table,
    style: &Style,
    is_verbose: bool,
) -> io::Result<()> {
    match style {
        Style::Text => table::write(out, table, is_verbose),
        Style::Csv => separated::simpleperf(out, table, is_verbose),
        Style::Separated(separator) => separated::perf(out, table, separator),
        Style::Json => table.rows.iter().try_for_each(|row| {
            crate::json::write(out, &Count::new(row, table))?;
            writeln!(out)
        }),
    }
}

/// Writes how many hardware counters each CPU has.
pub fn hardware_counters(
    out: &mut impl Write,
    cpus: &[(u32, usize)],
    style: &Style,
) -> io::Result<()> {
    cpus.iter().try_for_each(|(cpu, counters)| match style {
        Style::Json => writeln!(
            out,
            r#"{{"type":"hardware_counters","cpu":{cpu},"counters":{counters}}}"#
        ),
        _ => writeln!(
            out,
            "There are {counters} CPU PMU hardware counters available on cpu {cpu}."
        ),
    })
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "count")]
struct Count<'a> {
    event: &'a str,
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'static str>,
    raw: Option<u64>,
    enabled_ns: u64,
    running_ns: u64,
    elapsed_ns: u128,
    #[serde(flatten)]
    extras: serde_json::Map<String, serde_json::Value>,
}

impl<'a> Count<'a> {
    fn new(row: &'a Row, table: &Table) -> Self {
        let count = row.count();
        let task = row.task.as_ref();
        let in_units = count
            .ok()
            .filter(|_| row.unit.is_some() || row.scale != 1.0);
        let extras = [
            ("cpu", row.cpu.map(Into::into)),
            ("pid", task.map(|task| task.thread.pid.into())),
            ("tid", task.map(|task| task.thread.tid.into())),
            ("comm", task.map(|task| task.comm.as_str().into())),
            (
                "time_ns",
                table.until.map(|until| (until.as_nanos() as u64).into()),
            ),
            ("filter", row.filter.as_deref().map(Into::into)),
            (
                "cpus",
                row.bound_to.as_ref().map(|cpus| cpus.to_string().into()),
            ),
            (
                "value",
                in_units.map(|count| (count as f64 * row.scale).into()),
            ),
            ("unit", row.unit.as_deref().map(Into::into)),
            ("generated", row.is_generated.then_some(true.into())),
            (
                "metric",
                row.metric.map(|metric| metric_name(metric).into()),
            ),
            (
                "metric_value",
                row.metric.map(|metric| metric.value().into()),
            ),
            ("runs", (table.runs > 1).then_some(table.runs.into())),
            ("stddev", row.spread.map(|spread| spread.deviation.into())),
            (
                "spread",
                row.spread.map(|spread| spread.relative_error.into()),
            ),
        ];
        let extras = extras
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        Self {
            event: &row.name,
            count: count.ok(),
            status: count.err().map(|absence| absence.as_str()),
            raw: count.ok().map(|_| row.tally.raw),
            enabled_ns: row.tally.enabled_ns,
            running_ns: row.tally.running_ns,
            elapsed_ns: table.elapsed.as_nanos(),
            extras: extras.collect(),
        }
    }
}

fn metric_name(metric: Metric) -> &'static str {
    match metric {
        Metric::CpusUsed(_) => "cpus_used",
        Metric::CpusWatched(_) => "cpus_watched",
        Metric::Gigahertz(_) => "ghz",
        Metric::CyclesPerInstruction(_) => "cycles_per_instruction",
        Metric::MissRate(_) => "miss_rate",
        Metric::StallRate(_) => "stall_rate",
        Metric::PerSecond(_) => "per_second",
    }
}

/// A metric as a figure and the words after it.
fn comment(row: &Row) -> Option<(String, String)> {
    let plain = |value: f64, words: &str| (format!("{value:.3}"), words.into());
    let percent = |share: f64, words: &str| (format!("{:.2}%", share * 100.0), words.into());
    Some(match row.metric? {
        Metric::CpusUsed(cpus) => plain(cpus, "CPUs used"),
        Metric::CpusWatched(cpus) => plain(cpus, "CPUs watched"),
        Metric::Gigahertz(rate) => plain(rate, "GHz"),
        Metric::CyclesPerInstruction(ratio) => plain(ratio, "cycles per instruction"),
        Metric::MissRate(share) => percent(share, "miss rate"),
        Metric::StallRate(share) => percent(share, "of cycles"),
        Metric::PerSecond(rate) => {
            let mut prefixes = [(1e9, "G"), (1e6, "M"), (1e3, "K")].into_iter();
            let (size, prefix) = prefixes
                .find(|&(size, _)| rate >= size)
                .unwrap_or((1.0, ""));
            plain(
                rate / size,
                &format!("{prefix}{}/sec", row.unit.as_deref().unwrap_or("")),
            )
        }
    })
}

/// The count in its unit, or why there is none.
fn value(row: &Row, decimals: usize) -> String {
    match row.count() {
        Ok(count) if row.scale == 1.0 => count.to_string(),
        Ok(count) => format!("{:.decimals$}", count as f64 * row.scale),
        Err(absence) => format!("<{}>", absence.as_str()),
    }
}

/// The thread's name, pid and tid.
fn task_cells(row: &Row) -> [String; 3] {
    match &row.task {
        Some(task) => [
            task.comm.clone(),
            task.thread.pid.to_string(),
            task.thread.tid.to_string(),
        ],
        None if row.tally.enabled_ns > 0 && row.name != Table::DURATION_EVENT => {
            ["(other threads)".into(), String::new(), String::new()]
        }
        None => Default::default(),
    }
}

fn cpu_cell(row: &Row) -> String {
    row.cpu.map(|cpu| cpu.to_string()).unwrap_or_default()
}
