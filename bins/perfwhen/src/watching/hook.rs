//! `--exec`: a shell command for each incident. Its facts travel in the environment, never in its text.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ksym::Symbolizer;
use printer::watch::Printer;
use rustix::process::{Pid, Signal, kill_process_group};
use watch::{Incident, IncidentTask};

use crate::ui;

const MAX_RUNNING: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// How long the last commands may keep us from exiting.
const GRACE: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// Well below the kernel's 128 kB for one variable.
const MAX_JSON_BYTES: usize = 100_000;

pub struct Hook {
    command: String,
    json: Printer,
    running: Vec<(Child, Instant)>,
    skipped: u64,
    has_failed: bool,
}

impl Hook {
    pub fn new(command: String) -> Self {
        let json = Printer::new("", Vec::new(), true);
        Self {
            command,
            json,
            running: Vec::new(),
            skipped: 0,
            has_failed: false,
        }
    }

    /// Starts the command, and does not wait for it.
    pub fn run(&mut self, incident: &Incident, symbolizer: &mut Symbolizer) {
        self.tend();
        if self.running.len() == MAX_RUNNING {
            if self.skipped == 0 {
                ui::warn(format_args!(
                    "--exec is skipped while {MAX_RUNNING} of its commands still run"
                ));
            }
            self.skipped += 1;
            return;
        }
        let mut json = Vec::new();
        self.json.incident(&mut json, incident, symbolizer);
        match self
            .command(incident, &String::from_utf8_lossy(&json))
            .spawn()
        {
            Ok(child) => self.running.push((child, Instant::now())),
            Err(error) => self.fail(format_args!("cannot start: {error}")),
        }
    }

    fn command(&self, incident: &Incident, json: &str) -> Command {
        let of_task = |fact: fn(&IncidentTask) -> Option<String>| {
            incident.tasks.first().and_then(fact).unwrap_or_default()
        };
        let facts = [
            ("START_NS", incident.start_ns.to_string()),
            ("END_NS", incident.end_ns.to_string()),
            ("DURATION_NS", incident.length_ns().to_string()),
            ("CPU", incident.cpu.to_string()),
            ("HITS", incident.hits.to_string()),
            ("PID", of_task(|task| Some(task.pid.to_string()))),
            ("TID", of_task(|task| Some(task.tid.to_string()))),
            ("COMM", of_task(|task| task.comm.as_deref().map(Into::into))),
            (
                "CGROUP",
                of_task(|task| task.cgroup.as_deref().map(Into::into)),
            ),
            (
                "CAUSE",
                incident
                    .lateness
                    .as_ref()
                    .map_or("", |it| it.cause.name())
                    .into(),
            ),
            (
                "JSON",
                if json.len() <= MAX_JSON_BYTES {
                    json.trim_end().into()
                } else {
                    String::new()
                },
            ),
        ];
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(&self.command).process_group(0);
        command.envs(facts.map(|(name, value)| (format!("PERFWHEN_{name}"), value)));
        command.env(
            "PERFWHEN_SNAPSHOT",
            incident.snapshot.clone().unwrap_or_default(),
        );
        // Its output must not land among the results.
        command.stdin(Stdio::null()).stdout(io::stderr());
        command
    }

    /// When [`tend`](Self::tend) is next needed.
    pub fn timeout(&self) -> Option<Duration> {
        (!self.running.is_empty()).then_some(CHECK_EVERY)
    }

    pub fn tend(&mut self) {
        self.reap(TIME_LIMIT);
    }

    /// Collects the commands that have ended, and ends those that have run for `limit`.
    fn reap(&mut self, limit: Duration) {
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
            ui::warn(format_args!(
                "the --exec command {how}; later failures are not reported"
            ));
        }
    }

    pub fn finish(mut self) {
        let deadline = Instant::now() + GRACE;
        while !self.running.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
            self.tend();
        }
        self.reap(Duration::ZERO);
        if self.skipped > 0 {
            ui::warn(format_args!(
                "--exec was skipped for {} incidents",
                self.skipped
            ));
        }
    }
}
