//! What named spans add: each stall's call or events, and the histograms.

use calltree::escape;
use serde_json::{Map, Value, json};
use stalls::{EventFields, FieldValue, Histogram, SpanDetails, StallSummary};

use super::text::time;
use crate::watch::Append;
use crate::watch::json::field;

const BAR_WIDTH: u64 = 40;
const TOP_GROUPS: usize = 12;

/// The lines that say which span it was.
pub(super) fn details_text(out: &mut Vec<u8>, details: &SpanDetails) {
    let fields = |event: &EventFields, separator| {
        let field = |(name, value): &(_, FieldValue)| match value {
            FieldValue::Text(text) => format!("{name}=\"{}\"", escape(text)),
            _ => format!("{name}={value}"),
        };
        Vec::from_iter(event.fields.iter().map(field)).join(separator)
    };
    match details {
        SpanDetails::Function(name) => _ = out.format(format_args!("    in {}\n", escape(name))),
        SpanDetails::Syscall(syscall) => {
            let call = &syscall.call;
            out.format(format_args!("    in {}({})", call.name, fields(call, ", ")));
            match (syscall.error, syscall.result) {
                (Some(error), _) => _ = out.format(format_args!(" = -{error}")),
                (None, Some(result)) => _ = out.format(format_args!(" = {result}")),
                (None, None) => {}
            }
            let is_argument = |path: &String| {
                let mut values = call.fields.iter().map(|(_, value)| value);
                values.any(|it| matches!(it, FieldValue::Text(text) if text == path))
            };
            if let Some(path) = syscall.path.as_ref().filter(|it| !is_argument(it)) {
                out.format(format_args!(", on {}", escape(path)));
            }
            out.text("\n");
        }
        SpanDetails::Events { start, end } => {
            for (word, event) in [("from", Some(start)), ("  to", end.as_ref())] {
                if let Some(event) = event {
                    let line = format!("    {word} {} {}", escape(&event.name), fields(event, " "));
                    out.text(line.trim_end()).text("\n");
                }
            }
        }
    }
}

/// `span`, and then `syscall`, or `from` and `to`.
pub(super) fn details_json(out: &mut Vec<u8>, details: &SpanDetails) {
    let fields = |event: &EventFields| -> Map<_, _> {
        let value = |value: &FieldValue| match value {
            FieldValue::Signed(number) => json!(number),
            FieldValue::Unsigned(number) | FieldValue::Device(number) => json!(number),
            FieldValue::Bits(_) | FieldValue::Text(_) => json!(value.to_string()),
        };
        let fields = event.fields.iter();
        fields
            .map(|(name, it)| (name.to_string(), value(it)))
            .collect()
    };
    let event = |event: &EventFields| json!({"event": &*event.name, "fields": fields(event)});
    field(out, "span", details.name());
    match details {
        SpanDetails::Function(_) => {}
        SpanDetails::Syscall(syscall) => {
            let call = json!({
                "name": &*syscall.call.name, "args": fields(&syscall.call), "result": syscall.result,
                "error": syscall.error, "path": syscall.path,
            });
            field(out, "syscall", call);
        }
        SpanDetails::Events { start, end } => {
            field(out, "from", event(start));
            field(out, "to", end.as_ref().map(event));
        }
    }
}

/// The groups that say something, those with the longest spans first.
fn telling_groups(summary: &StallSummary) -> Vec<(&String, &Histogram)> {
    let mut groups = Vec::from_iter(&summary.groups);
    groups.sort_by_key(|(_, lengths)| std::cmp::Reverse(lengths.longest_ns()));
    // A key that has a value for each span groups nothing.
    let is_by_call = summary.grouped_by.as_deref() == Some("syscall");
    groups.retain(|_| is_by_call || summary.lengths.count() >= 2 * summary.groups.len() as u64);
    groups
}

/// Draws the histogram, with a line for each power of two, and lists the groups.
pub(super) fn summary_text(out: &mut Vec<u8>, summary: &StallSummary) {
    let octaves = summary.lengths.octaves();
    let most = octaves.iter().map(|(_, count)| *count).max().unwrap_or(1);
    for run in octaves.chunk_by(|one, next| one.1 == 0 && next.1 == 0) {
        let count = run[0].1;
        let [from, to] = [run[0].0.start, run[run.len() - 1].0.end].map(time);
        let bar = "#".repeat((count * BAR_WIDTH).div_ceil(most) as usize);
        let line = format!("    {from:>7} .. {to:>7} {count:>10} {bar}");
        out.text(line.trim_end()).text("\n");
    }
    let groups = telling_groups(summary);
    let Some(label) = summary.grouped_by.as_ref().filter(|_| groups.len() > 1) else {
        return;
    };
    let mut line = |name: &str, columns: [String; 4]| {
        let [count, p50, p99, longest] = columns;
        let name = escape(name);
        out.format(format_args!(
            "    {name:<20} {count:>10} {p50:>8} {p99:>8} {longest:>8}\n"
        ));
    };
    line(label, ["spans", "p50", "p99", "longest"].map(String::from));
    for (name, lengths) in groups.iter().take(TOP_GROUPS) {
        let [p50, p99] = [0.5, 0.99].map(|share| time(lengths.percentile_ns(share).unwrap_or(0)));
        line(
            name,
            [
                lengths.count().to_string(),
                p50,
                p99,
                time(lengths.longest_ns()),
            ],
        );
    }
    if groups.len() > TOP_GROUPS {
        out.format(format_args!("    and {} more\n", groups.len() - TOP_GROUPS));
    }
}

/// `histogram`, and for named spans `unfinished`, `grouped_by` and `by`.
pub(super) fn summary_json(out: &mut Vec<u8>, summary: &StallSummary) {
    let histogram = |lengths: &Histogram| {
        let octaves = lengths
            .octaves()
            .into_iter()
            .filter(|(_, count)| *count > 0);
        Value::from_iter(octaves.map(
            |(range, count)| json!({"from_ns": range.start, "to_ns": range.end, "count": count}),
        ))
    };
    field(out, "histogram", histogram(&summary.lengths));
    if !summary.is_of_named_spans {
        return;
    }
    field(out, "unfinished", summary.unfinished);
    let group = |(name, lengths): (&String, &Histogram)| {
        json!({
            "name": name, "spans": lengths.count(), "p50_ns": lengths.percentile_ns(0.5),
            "p99_ns": lengths.percentile_ns(0.99), "max_ns": lengths.longest_ns(),
            "histogram": histogram(lengths),
        })
    };
    field(out, "grouped_by", summary.grouped_by.as_deref());
    field(
        out,
        "by",
        Value::from_iter(telling_groups(summary).into_iter().map(group)),
    );
}
