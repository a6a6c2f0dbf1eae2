//! Keeps a watch's totals in a file, in Prometheus's text format.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use outfile::{Access, Pending};

use crate::{Lengths, Tally, Totals};

/// How often the file is written while nothing happens, and while incidents come and go.
const IDLE: Duration = Duration::from_secs(15);
const BUSY: Duration = Duration::from_secs(1);

/// One series.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    name: &'static str,
    help: &'static str,
    value: f64,
    labels: String,
    /// For a series of a histogram, `_bucket`, `_sum` or `_count`.
    suffix: &'static str,
}

impl Metric {
    /// `name` follows `perfwhen_`. It names a counter if it ends in `_total`, and else a gauge.
    pub fn new(name: &'static str, help: &'static str, value: f64) -> Self {
        Self {
            name,
            help,
            value,
            labels: String::new(),
            suffix: "",
        }
    }

    /// The series of a histogram of `lengths` with this one's name and labels, in seconds.
    pub(crate) fn histogram(&self, lengths: &stalls::Histogram) -> Vec<Self> {
        let series = |suffix, value| Self {
            suffix,
            value,
            ..self.clone()
        };
        let octaves = lengths.octaves();
        // From a microsecond to a minute.
        let bucket = |bits: u32| {
            let below = octaves.iter().filter(|(range, _)| range.end <= 1 << bits);
            let count: u64 = below.map(|(_, count)| count).sum();
            series("_bucket", count as f64)
                .labelled("le", &((1_u64 << bits) as f64 / 1e9).to_string())
        };
        let count = lengths.count() as f64;
        let totals = [
            series("_bucket", count).labelled("le", "+Inf"),
            series("_sum", lengths.total_ns() as f64 / 1e9),
            series("_count", count),
        ];
        (10..=36).map(bucket).chain(totals).collect()
    }

    /// Adds a label.
    #[must_use]
    pub fn labelled(mut self, name: &str, value: &str) -> Self {
        self.labels += &format!(",{}", label(name, value));
        self
    }
}

fn label(name: &str, value: &str) -> String {
    let value = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{name}=\"{value}\"")
}

pub(crate) struct MetricsFile {
    path: PathBuf,
    written: Instant,
    /// How many incidents had begun, plus how many had ended, by then.
    changes: u64,
    is_failing: bool,
}

impl MetricsFile {
    /// Checks that the file can be written, and leaves an older one as it is.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Pending::create(&path, Access::Public)?;
        Ok(Self {
            path,
            written: Instant::now(),
            changes: 0,
            is_failing: false,
        })
    }

    /// How long until the next write.
    pub fn timeout(&self, changes: u64) -> Duration {
        let interval = if changes == self.changes { IDLE } else { BUSY };
        interval.saturating_sub(self.written.elapsed())
    }

    /// A failure costs a warning, and not the watch.
    pub fn update(&mut self, totals: &Totals<impl Tally>, warn: impl FnOnce(&dyn Display)) {
        self.written = Instant::now();
        self.changes = totals.incidents + totals.lengths.count;
        let result = self.replace(totals);
        if let (Err(error), false) = (&result, self.is_failing) {
            warn(&format_args!("the metrics are stale: {error}"));
        }
        self.is_failing = result.is_err();
    }

    fn replace(&self, totals: &Totals<impl Tally>) -> io::Result<()> {
        let mut text = Vec::new();
        let watch = self.path.file_stem().unwrap_or_default().to_string_lossy();
        write(&mut text, &label("watch", &watch), totals)?;
        let (mut file, pending) = Pending::create(&self.path, Access::Public)?;
        file.write_all(&text).map_err(|cause| {
            io::Error::other(format!("cannot write {}: {cause}", self.path.display()))
        })?;
        pending.commit()
    }
}

/// Writes every series with the label `watch`, which tells several watches on one host apart.
fn write(out: &mut impl Write, watch: &str, totals: &Totals<impl Tally>) -> io::Result<()> {
    let lengths = &totals.lengths;
    let shared = [
        (
            "incidents_total",
            "Incidents that have begun.",
            totals.incidents,
        ),
        (
            "incidents_open",
            "Incidents that are still going on.",
            totals.incidents - lengths.count,
        ),
        (
            "unprinted_total",
            "Hits and incidents that the output did not take.",
            totals.unprinted,
        ),
    ];
    let mut metrics = totals.tally.metrics();
    metrics.extend(shared.map(|(name, help, count)| Metric::new(name, help, count as f64)));
    for family in metrics.chunk_by(|one, other| one.name == other.name) {
        let Metric { name, help, .. } = family[0];
        let kind = match name.ends_with("_total") {
            _ if !family[0].suffix.is_empty() => "histogram",
            true => "counter",
            false => "gauge",
        };
        writeln!(out, "# HELP perfwhen_{name} {help}")?;
        writeln!(out, "# TYPE perfwhen_{name} {kind}")?;
        for Metric {
            labels,
            value,
            suffix,
            ..
        } in family
        {
            writeln!(out, "perfwhen_{name}{suffix}{{{watch}{labels}}} {value}")?;
        }
    }

    let name = "perfwhen_incident_duration_seconds";
    let help = "The lengths of the incidents that have ended.";
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} histogram")?;
    for (bound_ms, count) in Lengths::BOUNDS_MS.into_iter().zip(lengths.at_most) {
        let bound = bound_ms as f64 / 1e3;
        writeln!(out, "{name}_bucket{{{watch},le=\"{bound}\"}} {count}")?;
    }
    let count = lengths.count;
    writeln!(out, "{name}_bucket{{{watch},le=\"+Inf\"}} {count}")?;
    writeln!(out, "{name}_sum{{{watch}}} {}", lengths.sum_ns as f64 / 1e9)?;
    writeln!(out, "{name}_count{{{watch}}} {count}")
}
