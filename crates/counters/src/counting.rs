//! Runs the counters: when they start, report and stop.

use std::mem;
use std::os::fd::BorrowedFd;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use session::{Session, Subject, Target};

use crate::meter::Meter;
use crate::plan::Plan;
use crate::table::{Measurement, Tabulator};
use crate::{Conflict, CountSettings, Error, Request, Table, Warning};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

#[derive(PartialEq)]
enum Wake {
    Interval,
    End,
    Stop,
}

/// Counters on a target, from their opening to the last report.
pub struct Counters {
    meter: Meter,
    plan: Plan,
    session: Session,
    target: Target,
    settings: CountSettings,
    started: Option<Instant>,
    /// The counts as of the last report.
    reported: Measurement,
    /// The counts at the end of the delay.
    skipped: Measurement,
    is_over: bool,
    status: Option<ExitStatus>,
}

impl Counters {
    /// Opens the counters. Nothing counts, and no command runs, before the first table is asked for.
    pub fn open(
        requests: Vec<Request>,
        target: Target,
        settings: CountSettings,
    ) -> Result<Self, Error> {
        check(&settings, &target)?;
        let session = Session::open(&target, None)?;
        let mut plan = Plan::new(requests, &target, settings.per_cpu)?;
        let mut meter = Meter::open(&mut plan, &target, &session, &settings)?;
        meter.warnings.extend(plan.review(&session.online())?);
        let screened = meter.screened(&plan).into_iter();
        meter.warnings.extend(screened.map(Warning::Event));
        Ok(Self {
            meter,
            plan,
            session,
            target,
            settings,
            started: None,
            reported: Measurement::default(),
            skipped: Measurement::default(),
            is_over: false,
            status: None,
        })
    }

    /// What the user should know about the counts, since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        mem::take(&mut self.meter.warnings)
    }

    /// How the command ended, if it did so by itself. Of several runs, the first that failed.
    pub fn workload_status(&self) -> Option<ExitStatus> {
        self.status
    }

    /// Counts until the next interval, or until the end. After the end there is no table.
    ///
    /// Counting also ends when `stop` is readable.
    pub fn next_table(&mut self, stop: Option<BorrowedFd<'_>>) -> Result<Option<Table>, Error> {
        if self.is_over {
            return Ok(None);
        }
        let (mut wake, first) = self.measure(stop)?;
        let mut runs = vec![first];
        while wake == Wake::End && runs.len() < self.settings.runs as usize {
            self.prepare_another_run()?;
            let run;
            (wake, run) = self.measure(stop)?;
            // A run that was cut short would pull the mean down.
            runs.extend((wake == Wake::End).then_some(run));
        }
        self.is_over = wake != Wake::Interval;
        let until = runs[0].elapsed;
        if self.settings.interval.is_some_and(|it| !it.is_cumulative) {
            runs[0] = runs[0].since(&self.reported);
            self.reported.advance(&runs[0]);
        }
        let tabulator = Tabulator {
            plan: &self.plan,
            settings: &self.settings,
            names: self.meter.names(),
            counts_idle_time: matches!(self.target.subject, Subject::System)
                && !self.settings.per_thread,
        };
        Ok(Some(
            tabulator.table(&runs, self.settings.interval.map(|_| until)),
        ))
    }

    fn prepare_another_run(&mut self) -> Result<(), Error> {
        self.target.relaunch()?;
        self.session = Session::open(&self.target, None)?;
        // Opened before the old ones close, so that no tracepoint is left unused, which is slow.
        let mut meter = Meter::open(&mut self.plan, &self.target, &self.session, &self.settings)?;
        meter.warnings = self.take_warnings();
        self.meter = meter;
        self.started = None;
        Ok(())
    }

    fn measure(&mut self, stop: Option<BorrowedFd<'_>>) -> Result<(Wake, Measurement), Error> {
        let started = self.started.map_or_else(|| self.start(stop), Ok)?;
        let wake = self.wait(started, stop)?;
        let elapsed = started.elapsed();
        if wake != Wake::Interval {
            self.meter.stop()?;
        }
        if self.settings.per_thread {
            self.meter.refresh_names();
        }
        if wake != Wake::Interval {
            // Before the reading, since threads report their own counts when they exit.
            let status = self.target.finish();
            // Ctrl-C reaches the command too, and that is no failure of the command's.
            let status = status.filter(|it| wake != Wake::Stop || it.code().is_some());
            self.status = self.status.filter(|first| !first.success()).or(status);
        }
        let tallies = self.meter.read(&mut self.plan, &self.settings)?;
        Ok((wake, Measurement { tallies, elapsed }.since(&self.skipped)))
    }

    fn start(&mut self, stop: Option<BorrowedFd<'_>>) -> Result<Instant, Error> {
        let started = *self.started.insert(Instant::now());
        if !self.target.starts_at_exec() {
            self.meter.start()?;
            if self.target.tasks().is_some() && self.target.inherit {
                // A thread that was being created has copied the old state, and missed the call.
                self.meter.start()?;
            }
        }
        self.target.release()?;
        if self.settings.delay.is_zero() {
            return Ok(started);
        }
        self.wait_until(started, Some(self.settings.delay), Wake::Interval, stop)?;
        self.skipped.tallies = self.meter.read(&mut self.plan, &self.settings)?;
        Ok(*self.started.insert(Instant::now()))
    }

    fn wait(&mut self, started: Instant, stop: Option<BorrowedFd<'_>>) -> Result<Wake, Error> {
        // It may have ended during the delay.
        if !self.settings.delay.is_zero() && self.session.target_has_exited() {
            return Ok(Wake::End);
        }
        // Multiples of the length, so that a late report does not delay the next.
        let report = self.settings.interval.map(|interval| {
            let into = started.elapsed().as_nanos();
            let length = interval.length.as_nanos();
            Duration::from_nanos_u128((into / length + 1) * length)
        });
        let (deadline, wake) = match (report, self.settings.duration) {
            (Some(report), end) if end.is_none_or(|end| report < end) => {
                (Some(report), Wake::Interval)
            }
            (_, end) => (end, Wake::End),
        };
        self.wait_until(started, deadline, wake, stop)
    }

    /// Returns `wake` at the deadline, unless counting ends before.
    fn wait_until(
        &mut self,
        started: Instant,
        deadline: Option<Duration>,
        wake: Wake,
        stop: Option<BorrowedFd<'_>>,
    ) -> Result<Wake, Error> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_sub(started.elapsed()));
            let [is_stopped, _] = self.session.wait([stop, self.meter.wakeup()], left)?;
            if is_stopped {
                return Ok(Wake::Stop);
            }
            self.meter
                .follow_changes(&mut self.plan, &mut self.session)?;
            if self.session.target_has_exited() {
                return Ok(Wake::End);
            }
            if deadline.is_some_and(|deadline| started.elapsed() >= deadline) {
                return Ok(wake);
            }
        }
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        mem::take(&mut self.meter).close(&self.plan, self.target.closer());
    }
}

fn check(settings: &CountSettings, target: &Target) -> Result<(), Conflict> {
    let repeats = settings.runs > 1;
    if settings.runs == 0 {
        Err(Conflict::NoRuns)
    } else if repeats && target.workload().is_none() && settings.duration.is_none() {
        Err(Conflict::EndlessRuns)
    } else if repeats && settings.interval.is_some() {
        Err(Conflict::RunsWithIntervals)
    } else if repeats && settings.per_thread {
        Err(Conflict::RunsPerThread)
    } else if settings
        .interval
        .is_some_and(|it| it.length < SHORTEST_INTERVAL)
    {
        Err(Conflict::IntervalTooShort)
    } else {
        Ok(())
    }
}
