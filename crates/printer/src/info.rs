//! What a recording holds, where it was made and what was lost.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use recording::Info;
use serde_json::json;

use calltree::escape;

/// Writes a line for each known fact, then the events, and with `build_ids` those.
pub fn text(out: &mut impl Write, info: &Info, build_ids: bool) -> io::Result<()> {
    let host = &info.host;
    let version = host
        .recorder_version
        .trim_start_matches(info.recorder)
        .trim();
    let cpus = known(host.cpus_online).map(|count| format!("{count} online"));
    let span = info.span_ns.as_ref().map(|span| {
        let first = *span.start();
        let last = *span.end();
        format!(
            "{} s, from {} to {}",
            seconds(last - first),
            seconds(first),
            seconds(last)
        )
    });
    let started = known(host.started_unix_ns).map(|ns| UNIX_EPOCH + Duration::from_nanos(ns));
    let facts = [
        (
            "format",
            Some(list(
                [info.format.into()].into_iter().chain(info.traits.clone()),
            )),
        ),
        ("recorder", Some(format!("{} {version}", info.recorder))),
        ("command", Some(host.command.join(" "))),
        (
            "started",
            started.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
        ),
        ("host", Some(host.name.clone())),
        (
            "kernel",
            Some(list([host.kernel.clone(), host.arch.clone()])),
        ),
        ("boot id", Some(host.boot_id.clone())),
        (
            "CPUs",
            Some(list(cpus.into_iter().chain([host.cpu_model.clone()]))),
        ),
        (
            "memory",
            known(host.memory_bytes).map(|bytes| format!("{} MiB", bytes >> 20)),
        ),
        (
            "symbols",
            Some(
                if info.has_symbols {
                    "embedded"
                } else {
                    "not embedded"
                }
                .into(),
            ),
        ),
        (
            "complete",
            Some(
                if info.is_complete {
                    "yes"
                } else {
                    "no: unfinished or cut off"
                }
                .into(),
            ),
        ),
        ("span", span),
        ("lost", Some(lost(info))),
        (
            "cut stacks",
            info.losses
                .and_then(|it| known(it.cut_stacks))
                .map(|count| count.to_string()),
        ),
        (
            "throttled",
            known(info.throttles).map(|count| format!("{count} times")),
        ),
        (
            "skipped",
            known(info.unknown_records).map(|count| format!("{count} unknown records")),
        ),
        ("samples", Some(info.samples.to_string())),
    ];
    for (label, value) in facts {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            writeln!(out, "{label:<11} {}", escape(value.trim_end()))?;
        }
    }
    for (name, samples) in &info.events {
        writeln!(out, "{samples:>10}  {}", escape(name))?;
    }
    if build_ids && !info.build_ids.is_empty() {
        writeln!(out, "build ids")?;
        for (path, id) in &info.build_ids {
            writeln!(out, "  {:<40}  {}", hex(id), escape(path))?;
        }
    }
    Ok(())
}

/// Writes one object. A fact that the recording lacks is null.
pub fn json(out: &mut impl Write, info: &Info) -> io::Result<()> {
    let host = &info.host;
    let events = info
        .events
        .iter()
        .map(|(name, samples)| json!({ "name": name, "samples": samples }));
    let build_ids = info
        .build_ids
        .iter()
        .map(|(path, id)| json!({ "path": path, "build_id": hex(id) }));
    let losses = info.losses.map(|losses| {
        json!({
            "kernel_samples": losses.kernel_samples,
            "kernel_other": losses.kernel_other,
            "buffer_samples": losses.buffer_samples,
            "buffer_other": losses.buffer_other,
            "cut_stacks": losses.cut_stacks,
        })
    });
    let object = json!({
        "type": "info",
        "format": info.format,
        "traits": info.traits,
        "recorder": info.recorder,
        "recorder_version": known(host.recorder_version.as_str()),
        "command": host.command,
        "started_unix_ns": known(host.started_unix_ns),
        "host": known(host.name.as_str()),
        "kernel": known(host.kernel.as_str()),
        "arch": known(host.arch.as_str()),
        "boot_id": known(host.boot_id.as_str()),
        "cpus": known(host.cpus_online),
        "cpu_model": known(host.cpu_model.as_str()),
        "memory_bytes": known(host.memory_bytes),
        "embedded_symbols": info.has_symbols,
        "complete": info.is_complete,
        "first_ns": info.span_ns.as_ref().map(|span| span.start()),
        "last_ns": info.span_ns.as_ref().map(|span| span.end()),
        "lost": info.lost,
        "losses": losses,
        "throttles": info.throttles,
        "unknown_records": info.unknown_records,
        "samples": info.samples,
        "events": events.collect::<Vec<_>>(),
        "build_ids": build_ids.collect::<Vec<_>>(),
    });
    crate::json::line(out, &object)
}

fn lost(info: &Info) -> String {
    match info.losses.filter(|losses| losses.total() > 0) {
        None => info.lost.to_string(),
        Some(it) => format!(
            "{}: in the kernel {} samples and {} other records, in the recorder's buffer {} and {}",
            info.lost, it.kernel_samples, it.kernel_other, it.buffer_samples, it.buffer_other
        ),
    }
}

fn known<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn list(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter_map(known)
        .collect::<Vec<_>>()
        .join(", ")
}

pub(crate) fn seconds(ns: u64) -> String {
    format!("{}.{:06}", ns / 1_000_000_000, ns % 1_000_000_000 / 1000)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
