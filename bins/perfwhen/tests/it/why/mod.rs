//! `why` on the real kernel: on planted stalls with known answers, and on real servers.

mod habits;
mod outputs;
mod scenes;
mod servers;
mod targets;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{
    BINARY, Run, Running, Signal, Value, json_lines, perfwhen_in, symbols, wait_until,
};

const MS: u64 = 1_000_000;

/// A folder to work in, while other tests leave the CPUs alone.
struct Stage {
    folder: testkit::TempDir,
    _cpus: File,
}

/// A `why --json` that has attached.
struct Watching {
    why: Running,
    log: PathBuf,
}

impl Stage {
    fn new() -> Self {
        Self {
            folder: testkit::scratch(),
            _cpus: testkit::exclusive_cpus(),
        }
    }

    /// With the `scenes` program, built as a distribution would: without frame pointers.
    fn with_scenes() -> Self {
        let stage = Self::new();
        let source = include_str!("../../programs/scenes.c");
        testkit::compile_c(
            stage.path(),
            "scenes",
            source,
            &["-O2", "-fomit-frame-pointer", "-pthread"],
        );
        stage
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap_or_default()
    }

    /// A script with `$PERFWHEN` set. It outranks the tests that run beside this one.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("nice");
        command.args(["-n", "-15", "sh", "-ec", script]);
        command.current_dir(self.path()).env("PERFWHEN", BINARY);
        command
    }

    fn watch(&self, words: &str) -> Watching {
        let log = self.path().join("log.json");
        let metrics = self.path().join("why.prom");
        for old in [&log, &metrics] {
            let _ = std::fs::remove_file(old);
        }
        let words = format!("why -o log.json --metrics why.prom {words}");
        let why = perfwhen_in(self.path(), &words).start();
        wait_until("why has started", || metrics.exists());
        Watching { why, log }
    }
}

impl Watching {
    fn so_far(&self) -> Vec<Value> {
        let text = std::fs::read_to_string(&self.log).unwrap_or_default();
        json_lines(text.rsplit_once('\n').map_or("", |(whole, _)| whole))
    }

    /// Ends it, and returns its whole log.
    fn end(mut self) -> Vec<Value> {
        self.why.signal(Signal::TERM);
        self.why.wait().succeeds();
        json_lines(&std::fs::read_to_string(&self.log).unwrap())
    }
}

fn of_type(log: &[Value], kind: &str) -> Vec<Value> {
    log.iter()
        .filter(|row| row["type"] == kind)
        .cloned()
        .collect()
}

fn length_ns(stall: &Value) -> u64 {
    stall["end_ns"].as_u64().unwrap() - stall["start_ns"].as_u64().unwrap()
}

fn passes_through(party: &Value, function: &str) -> bool {
    symbols(party).iter().any(|name| name.contains(function))
}

/// One line for each stall, for a failed assertion.
fn brief(log: &[Value]) -> String {
    let party = |it: &Value| {
        format!(
            "{} {} {} in {:?}",
            it["comm"],
            it["tid"],
            it["doing"],
            symbols(it)
        )
    };
    let line = |row: &Value| {
        let culprits = row["culprits"].as_array().into_iter().flatten();
        let culprits: String = culprits
            .map(|it| format!("\n    by {}", party(it)))
            .collect();
        format!(
            "\n{} {} {} {}{culprits}",
            row["type"],
            row["cause"],
            row["parts"],
            party(row)
        )
    };
    log.iter().map(line).collect()
}

/// The stalls that a noisy machine does not explain.
fn alarms(log: &[Value]) -> Vec<Value> {
    let is_noise = |row: &Value| {
        let has_cause = ["run-queue", "interrupts", "unknown"]
            .iter()
            .any(|cause| row["cause"] == *cause);
        let culprits = row["culprits"].as_array().into_iter().flatten();
        let mut doings = culprits.filter_map(|it| it["doing"].as_str());
        has_cause || doings.any(|doing| doing.contains("CPU") || doing.contains("hypervisor"))
    };
    let stalls = of_type(log, "stall")
        .into_iter()
        .filter(|row| length_ns(row) > 30 * MS);
    stalls
        .chain(of_type(log, "stall_open"))
        .filter(|row| !is_noise(row))
        .collect()
}

macro_rules! require_stage {
    ($($program:literal),*) => {
        testkit::require_root!();
        testkit::require_programs!("cc" $(, $program)*);
        testkit::require!(std::thread::available_parallelism().unwrap().get() > 1, "two CPUs");
    };
}
use require_stage;
