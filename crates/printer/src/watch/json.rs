//! A watch as JSON lines.

use calltree::top;
use ksym::{Stack, Symbolizer};
use sampler::{Tally, Verdict};
use serde::Serialize;
use serde_json::{Value, json};
use watch::{Ending, Hit, Incident, Lateness, Percentiles};

use super::{Append, Printer, TOP, TOP_DEPTH};

/// Appends a field to an object that already has one.
fn field(out: &mut Vec<u8>, name: &str, value: impl Serialize) {
    crate::json::write(out.text(",\"").text(name).text("\":"), &value)
        .expect("a buffer takes anything");
}

fn open(out: &mut Vec<u8>, kind: &str) {
    out.text("{\"type\":\"").text(kind).text("\"");
}

fn lateness(out: &mut Vec<u8>, lateness: &Lateness, has_cause: bool) {
    field(out, "late_ns", lateness.late_ns);
    if has_cause {
        field(out, "cause", lateness.cause.name());
    }
    if let Some(function) = &lateness.enabled_in {
        field(out, "enabled_in", &**function);
    }
}

impl Printer {
    fn close_with_stack(&mut self, out: &mut Vec<u8>, stack: &Stack, symbolizer: &mut Symbolizer) {
        self.stacks
            .write(out.text(",\"stack\":"), stack, symbolizer);
        field(out, "truncated", stack.is_truncated());
        out.text("}\n");
    }

    pub(super) fn json_hit(
        &mut self,
        out: &mut Vec<u8>,
        hit: &Hit<'_>,
        symbolizer: &mut Symbolizer,
    ) {
        let (tick, verdict) = (hit.tick, hit.tick.verdict());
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
        field(out, "cpu", tick.cpu());
        field(out, "pid", tick.pid());
        field(out, "tid", tick.tid());
        field(out, "comm", hit.comm.map(|name| &**name));
        field(out, "cgroup", hit.cgroup.map(|path| &**path));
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
        self.close_with_stack(out, hit.stack, symbolizer);
    }

    pub(super) fn json_incident(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident,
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
        field(out, "cpu", incident.cpu);
        field(out, "hits", incident.hits);
        let tasks = incident.tasks.iter().map(|it| {
            let (comm, cgroup) = (it.comm.as_deref(), it.cgroup.as_deref());
            json!({"pid": it.pid, "tid": it.tid, "comm": comm, "cgroup": cgroup, "hits": it.hits})
        });
        field(out, "tasks", Value::from_iter(tasks));
        if let Some(it) = &incident.lateness {
            lateness(out, it, true);
        }
        if let Some(path) = &incident.snapshot {
            field(out, "snapshot", path.to_string_lossy());
        }
        self.close_with_stack(out, &incident.stack, symbolizer);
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

pub(super) fn summary(out: &mut Vec<u8>, ending: &Ending) {
    let summary = &ending.totals.summary;
    for it in &ending.percentiles {
        open(out, "variable");
        field(out, "name", &it.variable);
        for ((name, _), value) in Percentiles::POINTS.into_iter().zip(it.values) {
            field(out, name, value);
        }
        out.text("}\n");
    }
    open(out, "summary");
    field(
        out,
        "evaluated",
        if summary.in_kernel { "kernel" } else { "user" },
    );
    tally(out, &summary.total());
    field(out, "incidents", ending.totals.incidents);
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
    let tasks = top::tasks(&ending.profile, ending.event, TOP).into_iter();
    let tasks = tasks.map(|(it, weight)| json!({"pid": it.pid, "tid": it.tid, "comm": &*it.comm, "hits": weight.samples}));
    field(out, "top_tasks", Value::from_iter(tasks));
    let stacks = top::stacks(&ending.profile, ending.event, TOP, TOP_DEPTH).into_iter().map(|(labels, weight)| {
        json!({"functions": Value::from_iter(labels.iter().map(|label| &*label.name)), "hits": weight.samples})
    });
    field(out, "top_stacks", Value::from_iter(stacks));
    out.text("}\n");
}
