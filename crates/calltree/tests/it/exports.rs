//! The exports, read by the programs that they are for.

use std::fs::File;
use std::process::Command;

use calltree::{Profile, pprof};

use crate::{HOSTILE, collect, folded_text, hostile, profile};

fn inferno(folded: &str) -> String {
    let mut svg = Vec::new();
    inferno::flamegraph::from_lines(&mut Default::default(), folded.lines(), &mut svg).unwrap();
    String::from_utf8(svg).unwrap()
}

fn go_pprof(profile: &Profile, flags: &[&str]) -> String {
    let folder = testkit::scratch();
    let path = folder.path().join("profile.pb.gz");
    pprof::write(profile, File::create(&path).unwrap()).unwrap();
    let output = Command::new("go")
        .args(["tool", "pprof"])
        .args(flags)
        .arg(path)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout)
        .unwrap()
        .split(' ')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn inferno_reads_folded_text() {
    let plain = profile(&[("main|a", 75), ("main|b", 25)]);
    assert!(inferno(&folded_text(&plain)).contains("a (75 samples, 75.00%)"));
    let compared = profile(&[("main|a", 50), ("main|b", 50)])
        .compare(&plain)
        .unwrap();
    assert!(inferno(&folded_text(&compared)).contains("b (50 samples, 50.00%; +25.00%)"));

    let svg = inferno(&folded_text(&hostile()));
    assert_eq!(
        svg.matches("(1,000 samples, 14.29%)").count(),
        2 * HOSTILE.len()
    );
    assert!(svg.contains("a:b (") && svg.contains("worker_12 ("));
}

#[test]
fn pprof_reads_events_inlined_calls_and_labels() {
    testkit::require_programs!("go");
    let mut profile = collect(&[
        ("cpu-clock", "one", "main|work|i:step", 30_000_000),
        ("cpu-clock", "two", "main|work|k:read", 10_000_000),
        ("faults", "two", "main|?", 7),
    ]);
    profile.lost = 2;
    let top = go_pprof(&profile, &["-top"]);
    for line in [
        "File: app",
        "2 records lost",
        "30ms 75.00% 75.00% 30ms 75.00% step (inline)",
        "40ms 100% work",
    ] {
        assert!(top.contains(line), "{top}");
    }
    let faults = go_pprof(&profile, &["-top", "-sample_index=faults"]);
    assert!(faults.contains("7 100% 100% 7 100% [libz.so]"), "{faults}");
    let focused = go_pprof(&profile, &["-top", "-tagfocus=comm=two"]);
    assert!(
        focused.contains("read") && !focused.contains("step"),
        "{focused}"
    );
}

#[test]
fn pprof_shows_names_whole() {
    testkit::require_programs!("go");
    let top = go_pprof(&hostile(), &["-top"]);
    for name in HOSTILE.iter().filter(|name| !name.contains('\x1b')) {
        assert!(top.contains(name), "{name} is not in {top}");
    }
    assert!(top.contains(r"bell\u{7}\u{1b}[2J\nnext"), "{top}");
}
