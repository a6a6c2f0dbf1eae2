//! `record`, on the live kernel.

mod endings;
mod lost_mappings;
mod off_cpu;
mod peers;
mod sampling;
mod short_waits;
mod upgraded;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use testkit::TempDir;

use crate::common::{Ran, Run, Value, perfwhen_in, symbols, wait_until};

/// One sample for each of the workload's `call`s.
const CALLS: &str = "-e syscalls:sys_enter_getppid";

/// A folder that holds `./work`, the program of `workload.c`.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self::built_with("-fno-omit-frame-pointer")
    }

    fn built_with(flag: &str) -> Self {
        let folder = testkit::scratch();
        testkit::compile_c(
            folder.path(),
            "work",
            include_str!("workload.c"),
            &["-O1", "-g", "-pthread", flag],
        );
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn perfwhen(&self, words: &str) -> Command {
        perfwhen_in(self.0.path(), words)
    }

    fn record(&self, words: &str) -> Ran {
        self.perfwhen(&format!("record {words}")).run().succeeds()
    }

    /// Runs a shell line, in which `$PERFWHEN` is the binary.
    fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        shell
            .args(["-euo", "pipefail", "-c", line])
            .current_dir(self.0.path());
        shell
            .env("PERFWHEN", crate::common::BINARY)
            .env("HOME", self.0.path());
        shell
    }

    fn info(&self) -> Value {
        self.perfwhen("info --json perf.data")
            .run()
            .succeeds()
            .json("info")
            .remove(0)
    }

    fn samples(&self) -> Vec<Value> {
        self.perfwhen("script --json")
            .run()
            .succeeds()
            .json("sample")
    }

    fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    fn wait_for(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }
}

fn has_frames(sample: &Value, names: &[&str]) -> bool {
    names.iter().all(|name| symbols(sample).contains(name))
}

fn count_in(samples: &[Value], names: &[&str]) -> usize {
    samples
        .iter()
        .filter(|sample| has_frames(sample, names))
        .count()
}

fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}
