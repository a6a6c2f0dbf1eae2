//! Stacks of real runtimes, and of C programs as they are deployed.

mod go;
mod java_and_node;
mod names;
mod truncation;
mod watches;

use std::path::Path;
use std::process::Command;

use testkit::TempDir;

use crate::common::{BINARY, Ran, Run, Value, perfwhen_in, symbols};

/// A folder with the sources of the workloads, in which `script` has built them.
fn build(script: &str) -> TempDir {
    let folder = testkit::scratch();
    for (name, source) in [
        ("generated.c", include_str!("../../programs/generated.c")),
        ("spin.c", include_str!("../../programs/spin.c")),
        ("work.go", include_str!("../../programs/work.go")),
        ("work_cgo.go", include_str!("../../programs/work_cgo.go")),
        ("Work.java", include_str!("../../programs/Work.java")),
    ] {
        std::fs::write(folder.path().join(name), source).unwrap();
    }
    shell(folder.path(), script);
    folder
}

/// Runs `script`, in which `$PERFWHEN` is the binary.
#[track_caller]
fn shell(folder: &Path, script: &str) -> Ran {
    let mut sh = Command::new("sh");
    sh.args(["-ec", script])
        .current_dir(folder)
        .env("PERFWHEN", BINARY);
    sh.env_remove("DEBUGINFOD_URLS").run().succeeds()
}

#[track_caller]
fn record(folder: &Path, words: &str) -> Vec<Value> {
    perfwhen_in(folder, &format!("record {words}"))
        .run()
        .succeeds();
    samples(folder)
}

#[track_caller]
fn samples(folder: &Path) -> Vec<Value> {
    perfwhen_in(folder, "script --json")
        .run()
        .succeeds()
        .json("sample")
}

fn has(sample: &Value, name: &str) -> bool {
    symbols(sample).iter().any(|symbol| symbol.contains(name))
}

fn is_whole(sample: &Value) -> bool {
    sample["truncated"] != true
}

/// Asserts that ten samples or more are in `function`, and that `holds` is true of 95% of those.
#[track_caller]
fn assert_under(samples: &[Value], function: &str, holds: impl Fn(&Value) -> bool) {
    let inside = Vec::from_iter(samples.iter().filter(|sample| has(sample, function)));
    assert!(
        inside.len() >= 10,
        "{} of {} in {function}",
        inside.len(),
        samples.len()
    );
    let wrong = Vec::from_iter(inside.iter().filter(|sample| !holds(sample)));
    assert!(
        wrong.len() * 20 <= inside.len(),
        "{} of {} in {function}, such as {:?}, whole: {}",
        wrong.len(),
        inside.len(),
        symbols(wrong[0]),
        is_whole(wrong[0])
    );
}
