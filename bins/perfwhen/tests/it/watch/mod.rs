//! `hrtimer` and `irq-off` on the real kernel, against workloads with known answers.

mod automation;
mod bad_input;
mod context;
mod coverage;
mod endings;
mod fleet;
mod incidents;
mod intervals;
mod output;
mod recipes;
mod replay;
mod snapshots;
mod tasks;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{BINARY, Ran, Value, perfwhen_in, wait_until};

const MS: u64 = 1_000_000;
const EVALUATIONS: [&str; 2] = ["kernel", "user"];

/// A folder that holds the `phases` workload, and one CPU that other tests leave alone.
struct Lab {
    folder: testkit::TempDir,
    /// The last CPU that we may use: schedulers tend to fill the first ones.
    cpu: u32,
    _cpus: File,
}

impl Lab {
    fn new() -> Self {
        let folder = testkit::scratch();
        let source = include_str!("../../programs/phases.c");
        testkit::compile_c(
            folder.path(),
            "phases",
            source,
            &["-O0", "-g", "-fno-omit-frame-pointer", "-pthread"],
        );
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let cpu = (0..rustix::thread::CpuSet::MAX_CPU)
            .rfind(|cpu| allowed.is_set(*cpu))
            .unwrap() as u32;
        Self {
            folder,
            cpu,
            _cpus: testkit::exclusive_cpus(),
        }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// `perfwhen WORDS -C CPU --json CONDITION -- phases STEPS`, with the workload on that CPU.
    fn watch(&self, words: &str, condition: &str, steps: &str) -> Command {
        let mut command = perfwhen_in(self.path(), &format!("{words} -C {} --json", self.cpu));
        command.args((!condition.is_empty()).then_some(condition));
        command
            .args(["--", "./phases", &format!("cpu={}", self.cpu)])
            .args(steps.split_whitespace());
        command
    }

    /// The workload alone, on the CPU.
    fn phases(&self, steps: &str) -> Command {
        let mut command = Command::new(self.file("phases"));
        command
            .arg(format!("cpu={}", self.cpu))
            .args(steps.split_whitespace());
        command
    }

    /// A shell script in the folder, with `$PERFWHEN` and `$CPU` set, behind a `wrapper` command.
    fn shell(&self, wrapper: &str, script: &str) -> Command {
        let mut words = wrapper.split_whitespace().chain(["sh", "-c", script]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .current_dir(self.path())
            .env("PERFWHEN", BINARY)
            .env("CPU", self.cpu.to_string());
        command
    }

    /// Waits until the file holds `text`, and returns all of it.
    fn wait_for(&self, name: &str, text: &str) -> String {
        let read = || std::fs::read_to_string(self.file(name)).unwrap_or_default();
        wait_until(text, || read().contains(text));
        read()
    }
}

fn number(object: &Value, field: &str) -> u64 {
    object[field]
        .as_u64()
        .unwrap_or_else(|| panic!("no number {field} in {object}"))
}

fn summary(ran: &Ran) -> Value {
    let last: Value =
        serde_json::from_str(ran.stdout.lines().last().expect("some output")).unwrap();
    assert_eq!(last["type"], "summary");
    last
}

/// The hits and the false ticks of a run with `-v`.
fn all_ticks(ran: &Ran) -> Vec<Value> {
    [ran.json("hit"), ran.json("tick")].concat()
}

/// When each of the workload's spins began and ended.
fn spins(ran: &Ran) -> Vec<(u64, u64)> {
    let spans = ran
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("spin ")?.split_once(' '));
    spans
        .map(|(start, end)| (start.parse().unwrap(), end.parse().unwrap()))
        .collect()
}

/// How many of `objects` have `function` in their stack.
fn count_in(objects: &[Value], function: &str) -> usize {
    objects
        .iter()
        .filter(|object| crate::common::symbols(object).contains(&function))
        .count()
}

/// Asserts that there are at least `least` objects, and that four in five of them pass `test`.
#[track_caller]
fn assert_most(objects: &[Value], least: usize, test: impl Fn(&Value) -> bool) {
    let failed: Vec<_> = objects.iter().filter(|object| !test(object)).collect();
    assert!(
        objects.len() >= least,
        "only {} of {least}: {objects:?}",
        objects.len()
    );
    assert!(
        failed.len() * 5 <= objects.len(),
        "{} of {} fail, such as {}",
        failed.len(),
        objects.len(),
        failed[0]
    );
}

/// Skips unless whole CPUs can be watched and the workload can be built.
macro_rules! root_lab {
    () => {{
        testkit::require_root!();
        testkit::require_programs!("cc");
        $crate::watch::Lab::new()
    }};
}
use root_lab;
