//! A timer's results as JSON lines.

use calltree::top;
use ksym::{Stack, Symbolizer};
use sampler::{Tally, Verdict};
use serde_json::{Value, json};
use watch::timer::{Hit, Hits, Lateness, Percentiles, Timer};
use watch::{Incident, Report};

use super::{TOP, TimerPrinter};
use crate::watch::Append;
use crate::watch::json::{self, field, open};

fn lateness(out: &mut Vec<u8>, lateness: &Lateness, has_cause: bool) {
    field(out, "late_ns", lateness.late_ns);
    if has_cause {
        field(out, "cause", lateness.cause.name());
    }
    if let Some(function) = &lateness.enabled_in {
        field(out, "enabled_in", &**function);
    }
}

impl TimerPrinter {
    fn close_with_stack(&mut self, out: &mut Vec<u8>, stack: &Stack, symbolizer: &mut Symbolizer) {
        json::stack(out, stack, &mut self.stacks, symbolizer);
        out.text("}\n");
    }

    pub(super) fn json_hit(
        &mut self,
        out: &mut Vec<u8>,
        hit: &Hit<'_>,
        symbolizer: &mut Symbolizer,
    ) {
        let tick = hit.tick;
        let verdict = tick.verdict();
        open(
            out,
            if verdict == Verdict::Hit {
                "hit"
            } else {
                "tick"
            },
        );
        field(out, "time_ns", tick.time_ns());
        field(out, "unix_ns", hit.unix_ns);
        field(out, "host", &self.host);
        field(out, "cpu", tick.cpu());
        field(out, "pid", tick.pid());
        field(out, "tid", tick.tid());
        field(out, "comm", hit.thread.comm.as_deref());
        field(out, "cgroup", hit.thread.cgroup.as_deref());
        field(out, "period_ns", tick.interval_ns());
        field(out, "periods", tick.periods());
        let counts = self.variables.iter().zip(tick.counts());
        let mut serializer = crate::json::serializer(out.text(",\"counts\":"));
        serde::Serializer::collect_map(&mut serializer, counts).expect("a buffer takes anything");
        match verdict {
            Verdict::Capped => field(out, "capped", true),
            Verdict::Error => field(out, "error", "division by zero"),
            Verdict::Hit | Verdict::Miss => {}
        }
        if let Some(it) = hit.lateness {
            lateness(out, it, verdict == Verdict::Hit);
        }
        self.close_with_stack(out, &hit.thread.stack, symbolizer);
    }

    pub(super) fn json_incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Hits>,
        symbolizer: &mut Symbolizer,
    ) {
        open(
            out,
            if incident.is_open {
                "incident_open"
            } else {
                "incident"
            },
        );
        field(out, "start_ns", incident.start_ns);
        field(out, "end_ns", incident.end_ns);
        field(out, "start_unix_ns", incident.start_unix_ns);
        field(out, "host", &self.host);
        field(out, "cpu", incident.cpu);
        field(out, "hits", incident.detail.count);
        let tasks = incident.detail.threads().map(|(hits, it)| {
            let comm = it.comm.as_deref();
            let cgroup = it.cgroup.as_deref();
            json!({"pid": it.pid, "tid": it.tid, "comm": comm, "cgroup": cgroup, "hits": hits})
        });
        field(out, "tasks", Value::from_iter(tasks));
        if let Some(it) = &incident.detail.lateness {
            lateness(out, it, true);
        }
        if let Some(path) = &incident.snapshot {
            field(out, "snapshot", path.to_string_lossy());
        }
        let empty = Stack::default();
        self.close_with_stack(out, incident.detail.stack().unwrap_or(&empty), symbolizer);
    }
}

fn tally(out: &mut Vec<u8>, tally: &Tally) {
    for (name, value) in [
        ("ticks", tally.ticks),
        ("hits", tally.hits),
        ("capped", tally.capped),
        ("lost", tally.lost),
        ("errors", tally.errors),
        ("skipped", tally.skipped),
        ("observed_ns", tally.observed_ns),
        ("unobserved_ns", tally.unobserved_ns()),
        ("throttled_ns", tally.throttled_ns),
        ("offline_ns", tally.offline_ns),
    ] {
        field(out, name, value);
    }
}

pub(super) fn summary(out: &mut Vec<u8>, report: &Report<Timer>, host: &str, depth: top::Depth) {
    let summary = &report.totals.tally.summary;
    for it in &report.totals.tally.percentiles {
        open(out, "variable");
        field(out, "name", &it.variable);
        for ((name, _), value) in Percentiles::POINTS.into_iter().zip(it.values) {
            field(out, name, value);
        }
        out.text("}\n");
    }
    open(out, "summary");
    field(out, "host", host);
    field(
        out,
        "evaluated",
        if summary.in_kernel { "kernel" } else { "user" },
    );
    tally(out, &summary.total());
    field(out, "incidents", report.totals.incidents);
    field(out, "unprinted", report.totals.unprinted);
    out.text(",\"cpus\":[");
    for (index, (cpu, of_cpu)) in summary.cpus.iter().enumerate() {
        tally(
            out.text(if index == 0 {
                "{\"cpu\":"
            } else {
                ",{\"cpu\":"
            })
            .number(*cpu),
            of_cpu,
        );
        out.text("}");
    }
    out.text("]");
    let tasks = top::tasks(&report.profile, report.event, TOP).into_iter();
    let tasks = tasks.map(|(it, weight)| json!({"pid": it.pid, "tid": it.tid, "comm": &*it.comm, "hits": weight.samples}));
    field(out, "top_tasks", Value::from_iter(tasks));
    let stacks = top::stacks(&report.profile, report.event, TOP, depth).into_iter().map(|(labels, weight)| {
        json!({"functions": Value::from_iter(labels.iter().map(|label| &*label.name)), "hits": weight.samples})
    });
    field(out, "top_stacks", Value::from_iter(stacks));
    let unranked = top::unranked(&report.profile, report.event);
    field(out, "unranked", unranked.samples);
    out.text("}\n");
}
