//! The part of a page's data that is JSON: `Description` in `viewer/model.js`.

use serde_json::{Value, json};

use super::columns::Columns;
use crate::{Set, Timeline};

const NS_PER_SECOND: u64 = 1_000_000_000;

pub(super) fn describe(timeline: &Timeline, columns: &Columns) -> Value {
    let log = &timeline.log;
    let used = &columns.used;
    let span_ns = &timeline.span_ns;
    let offset = |time_ns: u64| time_ns.saturating_sub(span_ns.start);
    let cpus = timeline.cpus.iter().map(|cpu| {
        json!({"number": cpu.number, "selected": cpu.is_selected, "busy": cpu.busy_ns, "idle": cpu.idle_ns})
    });
    let tasks = used.tasks.iter().map(|&task| {
        let task = &timeline.tasks[task as usize];
        json!({
            "tid": task.tid, "pid": task.pid, "comm": task.comm, "selected": task.is_selected,
            "run": task.run_ns, "switches": task.switches, "wait": task.wait_ns,
            "maxWait": task.max_wait_ns(), "throttled": task.throttled_ns,
        })
    });
    let marks = timeline
        .marks
        .iter()
        .zip(&columns.marks)
        .map(|(mark, (task, stack))| {
            json!({
                "start": offset(mark.span_ns.start), "end": offset(mark.span_ns.end),
                "length": mark.span_ns.end - mark.span_ns.start,
                "cpu": mark.cpu, "incident": mark.is_incident, "task": task, "stack": stack,
            })
        });
    let stalls = timeline.stalls.iter().map(|stall| {
        let threads = stall.threads.iter().map(|thread| {
            json!({
                "tid": thread.tid, "comm": thread.comm,
                "role": thread.role(), "evidence": thread.evidence,
            })
        });
        json!({
            "start": offset(stall.span_ns.start), "end": offset(stall.span_ns.end),
            "length": stall.span_ns.end - stall.span_ns.start,
            "cause": stall.cause, "threads": threads.collect::<Value>(),
        })
    });
    let mut frames = Set::default();
    let stacks = used.stacks.iter().map(|&stack| {
        let stack = log.stack(stack).iter();
        stack
            .map(|&frame| frames.insert_full(frame as usize).0)
            .collect::<Value>()
    });
    let stacks: Value = stacks.collect();
    let start_unix_ns = timeline
        .unix_offset_ns
        .map(|offset_ns| span_ns.start.saturating_add_signed(offset_ns));
    let notes = timeline.notes.iter().map(ToString::to_string);
    json!({
        "title": timeline.title,
        "origin": timeline.origin,
        "notes": timeline.losses.iter().cloned().chain(notes).collect::<Vec<_>>(),
        "inferred": timeline.is_inferred,
        "startSeconds": span_ns.start / NS_PER_SECOND,
        "startNanoseconds": span_ns.start % NS_PER_SECOND,
        "startUnixSeconds": start_unix_ns.map(|ns| ns / NS_PER_SECOND),
        "startUnixNanoseconds": start_unix_ns.map(|ns| ns % NS_PER_SECOND),
        "length": offset(span_ns.end),
        "cpus": cpus.collect::<Value>(),
        "tasks": tasks.collect::<Value>(),
        "marks": marks.collect::<Value>(),
        "stalls": stalls.collect::<Value>(),
        "kinds": log.kinds.iter().collect::<Vec<_>>(),
        "interrupts": log.interrupts.iter().collect::<Vec<_>>(),
        "stacks": stacks,
        "frames": frames.iter().map(|&frame| &log.frames[frame]).collect::<Vec<_>>(),
        "templates": used.templates.iter().map(|&it| &log.texts.templates[it]).collect::<Vec<_>>(),
        "counts": {
            "events": log.entries.len(), "steps": columns.step_count,
            "fields": columns.fields_count, "numbers": columns.number_count,
        },
    })
}
