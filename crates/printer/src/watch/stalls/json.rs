//! Stalls as JSON lines.

use std::collections::BTreeMap;

use ksym::Symbolizer;
use serde_json::{Value, json};
use stalls::Party;
use watch::stalls::{Explained, StallGroup, StallTally};
use watch::{Incident, Totals};

use crate::stack::{StackWriter, Style};
use crate::watch::Append;
use crate::watch::json::{self, field, open};

/// How many groups the summary has.
const TOP: usize = 20;

/// Writes `stall`, `stall_open` and `summary` objects.
pub struct StallJson {
    stacks: StackWriter,
    host: String,
}

impl Default for StallJson {
    fn default() -> Self {
        Self {
            stacks: StackWriter::live(Style::Json),
            host: json::host(),
        }
    }
}

impl StallJson {
    pub(super) fn stall(
        &mut self,
        out: &mut Vec<u8>,
        incident: &Incident<Explained>,
        symbolizer: &mut Symbolizer,
    ) {
        let stall = &incident.detail.stall;
        open(
            out,
            if incident.is_open {
                "stall_open"
            } else {
                "stall"
            },
        );
        field(out, "start_ns", incident.start_ns);
        if !incident.is_open {
            field(out, "end_ns", incident.end_ns);
        }
        field(out, "start_unix_ns", incident.start_unix_ns);
        field(out, "host", &self.host);
        field(out, "cause", stall.cause.name());
        let parts = stall.parts;
        let parts = json!({
            "running": parts.running, "run_queue": parts.run_queue, "throttled": parts.throttled,
            "blocked": parts.blocked, "unobserved": parts.unobserved,
        });
        field(out, "parts", parts);
        field(out, "cpu", stall.cpu);
        for (name, is_set) in [
            ("began_earlier", stall.began_earlier),
            ("cut_short", stall.is_cut_short),
        ] {
            if is_set {
                field(out, name, true);
            }
        }
        if let Some(path) = &incident.snapshot {
            field(out, "snapshot", path.to_string_lossy());
        }
        if let Some(details) = &stall.span {
            super::spans::details_json(out, details);
        }
        self.party(out, &stall.victim, symbolizer);
        out.text(",\"culprits\":[");
        for (index, culprit) in stall.culprits.iter().enumerate() {
            out.text(if index == 0 { "{" } else { ",{" });
            out.text("\"held_up\":").number(
                culprit
                    .held_up
                    .map_or(stall.victim.tid, |it| stall.culprits[it].party.tid),
            );
            field(out, "evidence", &culprit.evidence);
            self.party(out, &culprit.party, symbolizer);
            out.text("}");
        }
        out.text("]}\n");
    }

    fn party(&mut self, out: &mut Vec<u8>, party: &Party, symbolizer: &mut Symbolizer) {
        field(out, "pid", party.pid);
        field(out, "tid", party.tid);
        field(out, "comm", &*party.comm);
        field(out, "cgroup", party.cgroup.as_deref());
        field(out, "doing", party.doing.phrase());
        field(out, "doing_ns", party.doing_ns);
        json::stack(out, &party.stack, &mut self.stacks, symbolizer);
    }

    pub(super) fn summary(&mut self, out: &mut Vec<u8>, totals: &Totals<StallTally>) {
        let summary = &totals.tally.summary;
        open(out, "summary");
        field(out, "host", &self.host);
        field(out, "spans", summary.lengths.count());
        field(out, "stalls", summary.stalls());
        field(out, "lost", summary.lost);
        field(out, "capped", summary.capped);
        field(out, "unobserved", summary.unobserved);
        field(out, "unprinted", totals.unprinted);
        let causes = summary
            .causes
            .iter()
            .map(|(cause, (count, _))| (cause.name(), count));
        field(out, "causes", causes.collect::<BTreeMap<_, _>>());
        field(
            out,
            "p50_ns",
            summary.lengths.percentile_ns(0.5).unwrap_or(0),
        );
        field(
            out,
            "p99_ns",
            summary.lengths.percentile_ns(0.99).unwrap_or(0),
        );
        field(
            out,
            "p999_ns",
            summary.lengths.percentile_ns(0.999).unwrap_or(0),
        );
        field(out, "max_ns", summary.lengths.longest_ns());
        super::spans::summary_json(out, summary);
        let group = |group: &StallGroup| {
            let worst = &group.worst;
            let culprit = worst.last_culprit().map(|index| {
                json!({"comm": &*worst.culprits[index].party.comm, "place": group.culprit_place.as_deref()})
            });
            json!({
                "cause": worst.cause.name(), "count": group.count, "total_ns": group.total_ns,
                "max_ns": worst.length_ns(), "comm": &*worst.victim.comm, "place": group.place.as_deref(),
                "culprit": culprit,
            })
        };
        field(
            out,
            "groups",
            Value::from_iter(totals.tally.groups.iter().take(TOP).map(group)),
        );
        out.text("}\n");
    }
}
