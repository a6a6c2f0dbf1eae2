//! A timer's results as text. A hit keeps perf-prof's fields in order, so that people's greps still match.

use calltree::{escape, short_name, top};
use ksym::Symbolizer;
use sampler::{Tally, Verdict};
use watch::timer::{Hit, Hits, Lateness, Percentiles, Timer};
use watch::{Incident, Report};

use super::{TOP, TimerPrinter};
use crate::watch::Append;
use crate::watch::text::{SECOND_NS, counted, task, time, unprinted};

fn place(out: &mut Vec<u8>, cpu: u32, time_ns: u64) {
    out.text(" [")
        .padded(cpu, 3, b'0')
        .text("] ")
        .number(time_ns / SECOND_NS);
    out.text(".")
        .padded(time_ns % SECOND_NS / 1000, 6, b'0')
        .text(": ");
}

fn cause(out: &mut Vec<u8>, lateness: &Lateness) {
    out.text(lateness.cause.name());
    if let Some(function) = &lateness.enabled_in {
        out.text(", until ").text(&escape(function));
    }
}

impl TimerPrinter {
    pub(super) fn text_hit(
        &mut self,
        out: &mut Vec<u8>,
        hit: &Hit<'_>,
        symbolizer: &mut Symbolizer,
    ) {
        let tick = hit.tick;
        self.clock.write(out, hit.unix_ns);
        task(
            out.text(" "),
            hit.thread.comm.as_ref(),
            tick.pid(),
            tick.tid(),
        );
        place(out, tick.cpu(), tick.time_ns());
        out.text(self.command)
            .text(": cpu-clock ")
            .number(tick.interval_ns())
            .text(" ns");
        if tick.periods() > 1 {
            out.text(" (mean of ")
                .number(tick.periods())
                .text(" periods)");
        }
        out.text(match tick.verdict() {
            Verdict::Hit => "\n",
            Verdict::Miss => " (no hit)\n",
            Verdict::Capped => " (beyond --max-rate)\n",
            Verdict::Error => " (divided by zero)\n",
        });
        for (variable, count) in self.variables.iter().zip(tick.counts()) {
            out.text("    ")
                .text(&escape(variable))
                .text(" ")
                .number(*count)
                .text("\n");
        }
        if let Some(lateness) = hit.lateness.filter(|_| tick.verdict() == Verdict::Hit) {
            cause(
                out.text("    late by ")
                    .text(&time(lateness.late_ns))
                    .text(": "),
                lateness,
            );
            out.text("\n");
        }
        self.stacks.write(out, &hit.thread.stack, symbolizer);
    }

    pub(super) fn text_incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Hits>,
        symbolizer: &mut Symbolizer,
    ) {
        self.clock.write(out, incident.start_unix_ns);
        place(out, incident.cpu, incident.start_ns);
        out.text(if incident.is_open {
            "incident still open after "
        } else {
            "incident of "
        });
        out.text(&time(incident.length_ns()))
            .text(", ")
            .text(&counted(incident.detail.count, "hit"));
        if let Some(lateness) = &incident.detail.lateness {
            cause(out.text(": "), lateness);
        }
        out.text("\n");
        for (hits, it) in incident.detail.threads() {
            task(
                out.text("    ").text(&counted(hits, "hit")).text(" in "),
                it.comm.as_ref(),
                it.pid,
                it.tid,
            );
            if let Some(cgroup) = &it.cgroup {
                out.text(" cgroup ").text(&escape(cgroup));
            }
            out.text("\n");
        }
        if let Some(path) = &incident.snapshot {
            out.text("    snapshot ")
                .text(&escape(&path.to_string_lossy()))
                .text("\n");
        }
        // A lone hit's stack stands just above.
        if let Some(stack) = incident
            .detail
            .stack()
            .filter(|_| incident.detail.count > 1 || !self.follows_hits)
        {
            out.text("    commonest stack:\n");
            self.stacks.write(out, stack, symbolizer);
        }
    }
}

fn observed(tally: &Tally) -> String {
    // Rounded down, so that 100% means all of it.
    let share = (1000.0 * tally.observed_ns as f64 / tally.watched_ns.max(1) as f64).floor() / 10.0;
    let mut text = format!(
        "observed {} of {} ({share}%)",
        time(tally.observed_ns),
        time(tally.watched_ns)
    );
    for (nanoseconds, why) in [
        (tally.throttled_ns, "throttled by the kernel"),
        (tally.offline_ns, "offline"),
    ] {
        if nanoseconds > 0 {
            text += &format!(", {} {why}", time(nanoseconds));
        }
    }
    text
}

fn percentiles(out: &mut Vec<u8>, variables: &[Percentiles]) {
    let Some(width) = variables.iter().map(|it| it.variable.len().max(8)).max() else {
        return;
    };
    let mut row = |name: &str, cells: [String; Percentiles::POINTS.len()]| {
        out.format(format_args!("{:width$}", escape(name)));
        cells
            .iter()
            .fold(&mut *out, |out, cell| {
                out.format(format_args!(" {cell:>11}"))
            })
            .text("\n");
    };
    row("variable", Percentiles::POINTS.map(|(name, _)| name.into()));
    for it in variables {
        let is_time = it.variable == sampler::Context::Period.name();
        row(
            &it.variable,
            it.values.map(|value| {
                if is_time {
                    time(value as u64)
                } else {
                    value.to_string()
                }
            }),
        );
    }
}

pub(super) fn summary(out: &mut Vec<u8>, report: &Report<Timer>, depth: top::Depth) {
    let totals = &report.totals;
    let summary = &totals.tally.summary;
    let total = summary.total();
    percentiles(out, &report.totals.tally.percentiles);
    out.format(format_args!(
        "summary: {} in {}, {}, judged in {}\n    {}\n",
        counted(total.hits, "hit"),
        counted(total.ticks, "tick"),
        counted(totals.incidents, "incident"),
        if summary.in_kernel {
            "the kernel"
        } else {
            "user space"
        },
        observed(&total),
    ));
    // A CPU that was watched much less than the others would hide in the sum.
    let is_patchy = |tally: &Tally| tally.throttled_ns + tally.offline_ns > tally.watched_ns / 100;
    for (cpu, tally) in summary
        .cpus
        .iter()
        .filter(|(_, tally)| summary.cpus.len() > 1 && is_patchy(tally))
    {
        out.format(format_args!("    CPU {cpu}: {}\n", observed(tally)));
    }
    for (count, noun, what) in [
        (
            total.lost,
            "record",
            "lost in a full ring; give a larger -m",
        ),
        (
            total.capped,
            "hit",
            "beyond --max-rate, counted but not shown",
        ),
        (total.errors, "tick", "divided by zero"),
        (
            total.skipped,
            "tick",
            "withheld by the kernel, and judged with the next",
        ),
        (
            top::unranked(&report.profile, report.event).samples,
            "hit",
            "with stacks too rare to keep, which the stacks below do not count",
        ),
    ] {
        if count > 0 {
            out.format(format_args!("    {} {what}\n", counted(count, noun)));
        }
    }
    unprinted(out, totals.unprinted);
    for (it, weight) in top::tasks(&report.profile, report.event, TOP) {
        out.text("    ")
            .text(&counted(weight.samples, "hit"))
            .text(" in ");
        task(
            out,
            Some(&it.comm),
            it.pid.unwrap_or(0),
            it.tid.unwrap_or(0),
        );
        out.text("\n");
    }
    for (labels, weight) in top::stacks(&report.profile, report.event, TOP, depth) {
        let names: Vec<_> = labels
            .iter()
            .map(|label| escape(&short_name(&label.name)).into_owned())
            .collect();
        out.format(format_args!(
            "    {} at {}\n",
            counted(weight.samples, "hit"),
            names.join(" < ")
        ));
    }
}
