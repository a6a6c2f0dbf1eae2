//! Names that only a whole run shows: those of code that is gone before anyone reads them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use testkit::{compile_c, require_perf, require_programs, require_root, scratch};

use crate::common::{Run, Value, perfwhen_in, symbols};

fn samples(folder: &Path) -> Vec<Value> {
    perfwhen_in(folder, "script --json")
        .run()
        .succeeds()
        .json("sample")
}

fn has(sample: &Value, name: &str) -> bool {
    symbols(sample).iter().any(|symbol| symbol.contains(name))
}

/// node writes the end of its jitdump only as it exits.
#[test]
fn a_jitdump_names_samples_that_came_before_its_entries() {
    require_perf!();
    require_programs!("node");
    let folder = scratch();
    let script = "function hotLoop(n) { let x = 0; while (n--) x = (x * 31 + n) | 0; return x }
        for (let i = 0; i < 100; i++) globalThis.sink = hotLoop(1e6)";
    let mut record = perfwhen_in(
        folder.path(),
        "record -g -F 499 -- node --perf-prof --no-turbo-inlining -e",
    );
    record.arg(script).run().succeeds();
    Command::new("sh")
        .args(["-c", "rm jit-*.dump"])
        .current_dir(folder.path())
        .run()
        .succeeds();
    let mut hot = samples(folder.path());
    assert!(
        !hot.iter()
            .any(|sample| sample["stack"][0]["module"] == "[anon]")
    );
    hot.retain(|sample| has(sample, "hotLoop"));
    assert!(hot.len() > 20 && hot.iter().all(|sample| has(sample, "node::Start")));
}

#[test]
fn bpf_programs_are_named_whether_loaded_before_or_after_the_start() {
    require_root!();
    require_programs!("cc");
    let folder = scratch();
    let program = compile_c(
        folder.path(),
        "bpf_spin",
        include_str!("../programs/bpf_spin.c"),
        &[],
    );
    let mut earlier = Command::new(program).arg("100").start();
    BufReader::new(earlier.child().stdout.as_mut().unwrap())
        .lines()
        .next();
    for target in [
        format!("-p {} --duration 0.5", earlier.pid()),
        "-- ./bpf_spin 1".into(),
    ] {
        perfwhen_in(folder.path(), &format!("record -g -F 499 {target}"))
            .run()
            .succeeds();
        let mut inside = samples(folder.path());
        inside.retain(|sample| sample["stack"][0]["kernel"] == true);
        assert!(
            inside
                .iter()
                .all(|sample| sample["stack"][0]["symbol"].is_string())
        );
        inside.retain(|sample| sample["stack"][0]["module"] == "[bpf]");
        assert!(
            inside.len() > 10
                && inside
                    .iter()
                    .all(|sample| symbols(sample)[0].ends_with("_spinner"))
        );
    }
}
