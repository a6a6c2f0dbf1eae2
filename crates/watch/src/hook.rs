//! A shell command for each incident. Its facts travel in the environment, never in its text.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Detail, Incident};

const MAX_RUNNING: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// Runs a shell command after each incident, with the facts in `PERFWHEN_*` variables.
#[derive(Debug)]
pub struct Hook {
    name: &'static str,
    command: String,
    running: Vec<(Child, Instant)>,
    skipped: u64,
    has_failed: bool,
    warnings: Vec<String>,
}

impl Hook {
    /// The most that [`Listener::json`](crate::Listener::json) may give. The kernel takes 128 kB in a variable.
    pub const MAX_JSON_BYTES: usize = 120_000;

    /// `name` is what warnings call it.
    pub fn new(name: &'static str, command: String) -> Self {
        Self {
            name,
            command,
            running: Vec::new(),
            skipped: 0,
            has_failed: false,
            warnings: Vec::new(),
        }
    }

    /// Starts the command, and does not wait for it.
    pub(crate) fn run(&mut self, incident: &Incident<impl Detail>, json: impl FnOnce() -> String) {
        self.reap();
        if self.running.len() == MAX_RUNNING {
            if self.skipped == 0 {
                self.warnings.push(format!(
                    "{} is skipped while {MAX_RUNNING} of its commands still run",
                    self.name
                ));
            }
            self.skipped += 1;
            return;
        }
        match self.command(incident, json()).spawn() {
            Ok(child) => self.running.push((child, Instant::now())),
            Err(error) => self.fail(format_args!("cannot start: {error}")),
        }
    }

    fn command(&self, incident: &Incident<impl Detail>, json: String) -> Command {
        let thread = incident.detail.thread();
        let facts = [
            ("START_NS", Some(incident.start_ns.to_string())),
            ("END_NS", Some(incident.end_ns.to_string())),
            ("DURATION_NS", Some(incident.length_ns().to_string())),
            ("CPU", Some(incident.cpu.to_string())),
            ("HITS", Some(incident.detail.hits().to_string())),
            ("PID", thread.map(|it| it.pid.to_string())),
            ("TID", thread.map(|it| it.tid.to_string())),
            (
                "COMM",
                thread.and_then(|it| it.comm.as_deref()).map(Into::into),
            ),
            (
                "CGROUP",
                thread.and_then(|it| it.cgroup.as_deref()).map(Into::into),
            ),
            ("CAUSE", incident.detail.cause().map(Into::into)),
            ("JSON", Some(json)),
        ];
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.command).process_group(0);
        for (name, value) in facts {
            command.env(format!("PERFWHEN_{name}"), value.unwrap_or_default());
        }
        let snapshot = incident.snapshot.clone().unwrap_or_default();
        command.env("PERFWHEN_SNAPSHOT", snapshot);
        // Its output must not land among the results.
        command.stdin(Stdio::null()).stdout(io::stderr());
        command
    }

    /// When [`reap`](Self::reap) is next needed.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        (!self.running.is_empty()).then_some(CHECK_EVERY)
    }

    /// Collects the commands that have ended, and kills those that have run for too long.
    pub(crate) fn reap(&mut self) {
        self.reap_within(TIME_LIMIT);
    }

    fn reap_within(&mut self, limit: Duration) {
        for (mut child, started) in std::mem::take(&mut self.running) {
            match child.try_wait() {
                Ok(Some(status)) if !status.success() => {
                    self.fail(format_args!("failed ({status})"))
                }
                Ok(None) => {
                    if started.elapsed() >= limit {
                        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                        self.fail(format_args!("was killed after {:.0?}", started.elapsed()));
                    }
                    self.running.push((child, started));
                }
                _ => {}
            }
        }
    }

    fn fail(&mut self, how: std::fmt::Arguments<'_>) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.warnings.push(format!(
                "the {} command {how}; later failures are not reported",
                self.name
            ));
        }
    }

    pub(crate) fn take_warnings(&mut self) -> impl Iterator<Item = String> {
        self.warnings.drain(..)
    }

    /// Waits for the last commands, and kills them once `is_overdue`. Returns the last warnings.
    pub fn finish(mut self, mut is_overdue: impl FnMut() -> bool) -> Vec<String> {
        while !self.running.is_empty() && !is_overdue() {
            std::thread::sleep(Duration::from_millis(5));
            self.reap();
        }
        self.reap_within(Duration::ZERO);
        if self.skipped > 0 {
            self.warnings.push(format!(
                "{} was skipped for {} incidents",
                self.name, self.skipped
            ));
        }
        self.warnings
    }
}
