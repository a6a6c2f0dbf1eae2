//! `incidents`, on logs that are written here, on stored ones, and on those of real watches.

mod groups;
mod inputs;
mod live;
mod page;

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::common::{Ran, Run, Value, perfwhen_in};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
/// 2026-03-01 00:00:00 UTC.
const MIDNIGHT_NS: u64 = 1_772_323_200 * SECOND;

/// `k:` marks a function of the kernel, and `c:` one of the C library.
fn stack(functions: &str, seed: u64) -> Value {
    let frame = |name: &str| {
        let (symbol, module) = match name.split_at_checked(2) {
            Some(("k:", symbol)) => (symbol, "[kernel.kallsyms]"),
            Some(("c:", symbol)) => (symbol, "/usr/lib/libc.so.6"),
            _ => (name, "/usr/bin/shop"),
        };
        let address = format!("{:#x}", 0x1000 + seed);
        json!({"address": address, "symbol": symbol, "module": module, "kernel": name.starts_with("k:")})
    };
    functions.split(" < ").map(frame).collect()
}

/// A timer's incident that began `second` seconds after midnight.
fn incident(second: u64, length_ms: u64, functions: &str) -> Value {
    json!({
        "type": "incident", "start_ns": second * SECOND, "end_ns": second * SECOND + length_ms * MS,
        "start_unix_ns": MIDNIGHT_NS + second * SECOND, "host": "web-1", "cpu": 0, "hits": 1,
        "tasks": [{"pid": 7, "tid": 7, "comm": "shop", "hits": 1}], "stack": stack(functions, second),
    })
}

fn stall(second: u64, length_ms: u64, cause: &str, functions: &str) -> Value {
    let fields =
        json!({"type": "stall", "cause": cause, "pid": 7, "tid": 7, "comm": "shop", "tasks": []});
    with(incident(second, length_ms, functions), fields)
}

fn with(mut record: Value, fields: Value) -> Value {
    let fields = fields.as_object().unwrap().clone();
    record.as_object_mut().unwrap().extend(fields);
    record
}

/// As a watch writes them, with the type first.
fn lines(records: &[Value]) -> String {
    let line = |record: &Value| {
        let mut rest = record.clone();
        let kind = rest.as_object_mut().unwrap().remove("type").unwrap();
        format!("{{\"type\":{kind},{}\n", &rest.to_string()[1..])
    };
    records.iter().map(line).collect()
}

fn run_in(folder: &Path, words: &str) -> Ran {
    let mut command = perfwhen_in(folder, &format!("incidents {words}"));
    command.env("TZ", "UTC").run()
}

fn run_on(records: &[Value], words: &str) -> Ran {
    let folder = testkit::scratch();
    fs::write(folder.path().join("log"), lines(records)).unwrap();
    run_in(folder.path(), &format!("log {words}"))
}

/// Each group as `PLACE COUNT MILLISECONDS`.
fn rows(ran: &Ran) -> Vec<String> {
    let row = |group: &Value| {
        let place = group["place"].as_str().unwrap_or("-");
        let total_ms = group["total_ns"].as_u64().unwrap() / MS;
        format!("{place} {} {total_ms}", group["count"])
    };
    ran.json("group").iter().map(row).collect()
}

fn stored(name: &str) -> String {
    format!("{}/tests/stored/{name}", env!("CARGO_MANIFEST_DIR"))
}
