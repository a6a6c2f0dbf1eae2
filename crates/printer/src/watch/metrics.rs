//! A watch's totals in Prometheus's text format, for node_exporter's textfile collector.

use std::io::{self, Write};

use watch::{Lengths, Totals};

/// Writes every metric with the label `watch`, which tells several watches on one host apart.
pub fn write(out: &mut impl Write, watch: &str, totals: &Totals) -> io::Result<()> {
    let label = watch
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    let label = format!("watch=\"{label}\"");
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let (total, lengths) = (totals.summary.total(), &totals.lengths);
    let metrics = [
        (
            "ticks_total",
            total.ticks as f64,
            "Intervals that were judged.",
        ),
        (
            "hits_total",
            total.hits as f64,
            "Ticks at which the condition held.",
        ),
        (
            "capped_total",
            total.capped as f64,
            "Hits beyond the rate limit, which were only counted.",
        ),
        (
            "lost_total",
            total.lost as f64,
            "Records that a full ring dropped.",
        ),
        (
            "errors_total",
            total.errors as f64,
            "Ticks at which the condition divided by zero.",
        ),
        (
            "incidents_total",
            totals.incidents as f64,
            "Incidents that have begun.",
        ),
        (
            "incidents_open",
            (totals.incidents - lengths.count) as f64,
            "Incidents that are still going on.",
        ),
        (
            "observed_seconds_total",
            seconds(total.observed_ns),
            "CPU time in judged intervals.",
        ),
        (
            "unobserved_seconds_total",
            seconds(totals.missed_ns),
            "CPU time about which nothing is known.",
        ),
        (
            "throttled_seconds_total",
            seconds(totals.throttled_ns),
            "CPU time for which the kernel stopped the timer.",
        ),
    ];
    for (name, value, help) in metrics {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        writeln!(
            out,
            "# HELP perfwhen_{name} {help}\n# TYPE perfwhen_{name} {kind}"
        )?;
        writeln!(out, "perfwhen_{name}{{{label}}} {value}")?;
    }

    let name = "perfwhen_incident_duration_seconds";
    writeln!(
        out,
        "# HELP {name} The lengths of the incidents that have ended.\n# TYPE {name} histogram"
    )?;
    for (bound_ns, count) in Lengths::BOUNDS_NS.into_iter().zip(lengths.at_most) {
        writeln!(
            out,
            "{name}_bucket{{{label},le=\"{}\"}} {count}",
            seconds(bound_ns)
        )?;
    }
    writeln!(
        out,
        "{name}_bucket{{{label},le=\"+Inf\"}} {}",
        lengths.count
    )?;
    writeln!(out, "{name}_sum{{{label}}} {}", seconds(lengths.sum_ns))?;
    writeln!(out, "{name}_count{{{label}}} {}", lengths.count)
}
