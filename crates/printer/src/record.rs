//! What a recorder has written, and what it has lost.

use std::io::{self, Write};
use std::path::Path;

use recorder::{RecordSummary, StopReason};
use serde_json::json;

/// A few words for a line of progress.
pub fn progress(summary: &RecordSummary) -> String {
    let mut text = format!("{} samples, {}", summary.samples, size(summary.bytes));
    if summary.losses.total() > 0 {
        text += &format!(", {} lost", summary.losses.total());
    }
    text + if summary.is_paused { ", paused" } else { "" }
}

/// The closing line for a recording at `path`.
pub fn sentence(path: &Path, summary: &RecordSummary) -> String {
    let path = path.to_string_lossy();
    let name = if path == "-" {
        "standard output"
    } else {
        &path
    };
    format!(
        "wrote {} samples to {name} ({})",
        summary.samples,
        size(summary.bytes)
    )
}

/// A line for each stage at which something was lost or cut.
pub fn shortfalls(summary: &RecordSummary) -> impl Iterator<Item = String> {
    let losses = summary.losses;
    let lost = |samples: u64, other: u64, place: &str| {
        (samples + other > 0)
            .then(|| format!("lost {samples} samples and {other} other records in {place}"))
    };
    let cut = format!(
        "cut {} stacks short, because unwinding or writing fell behind",
        losses.cut_stacks
    );
    [
        lost(
            losses.kernel_samples,
            losses.kernel_other,
            "the kernel's rings; raise -m or lower the rate",
        ),
        lost(
            losses.buffer_samples,
            losses.buffer_other,
            "our buffer; lower the rate or write to a faster disk",
        ),
        (losses.cut_stacks > 0).then_some(cut),
    ]
    .into_iter()
    .flatten()
}

/// The summary as one line of JSON.
pub fn json(out: &mut impl Write, path: &Path, summary: &RecordSummary) -> io::Result<()> {
    let object = json!({
        "type": "summary",
        "path": path.to_string_lossy(),
        "samples": summary.samples,
        "bytes": summary.bytes,
        "lost": summary.losses.total(),
        "losses": {
            "kernel_samples": summary.losses.kernel_samples,
            "kernel_other": summary.losses.kernel_other,
            "buffer_samples": summary.losses.buffer_samples,
            "buffer_other": summary.losses.buffer_other,
            "cut_stacks": summary.losses.cut_stacks,
        },
        "ending": match summary.stop_reason {
            StopReason::Finished => "finished",
            StopReason::MaxSize => "max-size",
            StopReason::DiskFull => "disk-full",
        },
    });
    crate::json::line(out, &object)
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / (1024.0 * 1024.0)),
    }
}
