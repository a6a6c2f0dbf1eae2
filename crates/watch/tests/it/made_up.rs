//! A trigger that follows a script: one `sleep` stalls, and another is to blame.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use evspec::CpuSet;
use ksym::Symbolizer;
use watch::{Culprit, Detail, Incident, Listener, Metric, Reporter, Tally, Thread, Trigger};

pub const MS: u64 = 1_000_000;

/// A stall's cause, and its span in milliseconds from the start.
pub enum Step {
    Open(&'static str, Range<u64>),
    Ended(&'static str, Range<u64>),
    Fail,
}

pub struct Script {
    steps: VecDeque<Step>,
    sleepers: [Child; 2],
    started_ns: u64,
    causes: Causes,
}

impl Script {
    pub fn new(steps: impl Into<VecDeque<Step>>) -> Self {
        let sleepers = [(); 2].map(|()| Command::new("sleep").arg("60").spawn().unwrap());
        let deadline = Instant::now() + Duration::from_secs(30);
        for sleeper in &sleepers {
            let path = format!("/proc/{}/stat", sleeper.id());
            while !std::fs::read_to_string(&path)
                .unwrap()
                .contains("(sleep) S")
            {
                assert!(Instant::now() < deadline);
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        Self {
            steps: steps.into(),
            sleepers,
            started_ns: 0,
            causes: Causes::default(),
        }
    }

    /// The victim and the culprit.
    pub fn tids(&self) -> [u32; 2] {
        self.sleepers.each_ref().map(Child::id)
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        for sleeper in &mut self.sleepers {
            sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
        }
    }
}

impl Trigger for Script {
    type Hit<'a> = ();
    type Detail = Stall;
    type Tally = Causes;
    type Error = io::Error;

    const PROFILE_EVENT: (&'static str, calltree::Unit) = ("stalled", calltree::Unit::Nanoseconds);

    fn cpus(&self) -> CpuSet {
        CpuSet::online().unwrap()
    }

    fn start(&mut self, _: &mut Reporter<'_, Self>) -> io::Result<()> {
        self.started_ns = ksym::now_ns();
        Ok(())
    }

    fn wait<const N: usize>(
        &mut self,
        _: [Option<BorrowedFd<'_>>; N],
        _: Option<Duration>,
    ) -> io::Result<[bool; N]> {
        Ok([false; N])
    }

    fn drain(&mut self, reporter: &mut Reporter<'_, Self>) -> io::Result<()> {
        let (is_open, cause, span_ms) = match self.steps.pop_front() {
            Some(Step::Open(cause, span_ms)) => (true, cause, span_ms),
            Some(Step::Ended(cause, span_ms)) => (false, cause, span_ms),
            Some(Step::Fail) | None => return Err(io::Error::other("as planned")),
        };
        let [victim, culprit] = self.tids().map(|tid| {
            let now_ns = ksym::now_ns();
            let mut thread = reporter.thread(tid, tid, now_ns);
            let task = ksym::Task { pid: tid, tid };
            let resolver = reporter.resolver();
            resolver.stack_of_sleeper(task, now_ns, &[], &mut thread.stack);
            thread
        });
        let key = victim.tid.into();
        if !is_open {
            *self.causes.0.entry(cause).or_default() += 1;
            reporter.add_to_profile(&victim, 0, (span_ms.end - span_ms.start) * MS);
        }
        let stall = Stall {
            cause,
            victim,
            culprits: vec![Culprit {
                held_up: None,
                thread: culprit,
                evidence: "held it".into(),
            }],
        };
        let span_ns = self.started_ns + span_ms.start * MS..self.started_ns + span_ms.end * MS;
        let incident = Incident::new(span_ns, 0, stall);
        reporter.report(
            key,
            Incident {
                is_open,
                ..incident
            },
        );
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    fn tally(&mut self) -> Causes {
        self.causes.clone()
    }

    fn finish(mut self, _: &mut Reporter<'_, Self>) -> io::Result<Causes> {
        Ok(self.tally())
    }
}

pub struct Stall {
    cause: &'static str,
    victim: Thread,
    culprits: Vec<Culprit>,
}

impl Detail for Stall {
    fn thread(&self) -> Option<&Thread> {
        Some(&self.victim)
    }

    fn cause(&self) -> Option<&'static str> {
        Some(self.cause)
    }

    fn culprits(&self) -> Option<&[Culprit]> {
        Some(&self.culprits)
    }
}

#[derive(Clone, Default)]
pub struct Causes(BTreeMap<&'static str, u64>);

impl Tally for Causes {
    fn hits(&self) -> u64 {
        self.0.values().sum()
    }

    fn capped(&self) -> u64 {
        0
    }

    fn lost(&self) -> u64 {
        0
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        None
    }

    fn metrics(&self) -> Vec<Metric> {
        let metrics = self.0.iter().map(|(cause, count)| {
            Metric::new("stalls_total", "Stalls.", *count as f64).labelled("cause", cause)
        });
        metrics.collect()
    }
}

#[derive(Default)]
pub struct Printed {
    pub lines: Vec<String>,
    pub snapshots: Vec<PathBuf>,
}

impl Listener<Script> for Printed {
    fn incident(&mut self, incident: &Incident<Stall>, _: &mut Symbolizer) {
        let cause = incident.detail.cause;
        let state = if incident.is_open { " open" } else { "" };
        let length_ms = incident.length_ns() / MS;
        self.lines.push(format!("{cause} {length_ms}{state}"));
        self.snapshots.extend(incident.snapshot.clone());
    }

    fn warn(&mut self, warning: &dyn Display) {
        panic!("{warning}");
    }

    /// Without root, some frames have no names.
    fn warn_about_names(&mut self, _: &ksym::Warning) {}

    fn json(&mut self, incident: &Incident<Stall>, _: &mut Symbolizer) -> String {
        format!(r#"{{"cause":"{}"}}"#, incident.detail.cause)
    }
}
