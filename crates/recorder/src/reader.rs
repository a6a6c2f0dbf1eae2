//! The thread that empties the rings. It waits for nothing but them, and for commands.

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use perfring::{Records, kind};
use rustc_hash::FxHashMap;
use session::{RingId, RingRecords};

use super::buffer::{Filler, Mark, RingLosses};
use super::control::Command;
use super::events::OpenEvents;
use super::plan::Plan;
use super::{Control, Delay, Error, Notice, RecordOptions};

/// The rings are emptied this often even if they stay below their watermarks, so that a binary
/// is opened while its process lives, and little is lost to SIGKILL.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The wait doubles from this, since a launched command maps its files first and may be brief.
const FIRST_WAIT: Duration = Duration::from_millis(5);
/// Lets the thread run at once on a busy machine. Only root gets it.
const NICENESS: i32 = -20;

pub(super) struct Reader<'a> {
    events: &'a mut OpenEvents,
    plan: &'a Plan,
    options: &'a RecordOptions,
    filler: Filler,
    control: Option<Control>,
    ring_losses: BTreeMap<RingId, RingLosses>,
    is_running: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        events: &'a mut OpenEvents,
        plan: &'a Plan,
        options: &'a RecordOptions,
        filler: Filler,
        control: Option<Control>,
    ) -> Self {
        Self {
            events,
            plan,
            options,
            filler,
            control,
            ring_losses: BTreeMap::new(),
            is_running: false,
        }
    }

    /// Starts sampling, unless that is delayed.
    pub fn start(&mut self) -> Result<(), Error> {
        if self.options.delay == Delay::None {
            self.set_running(true)?;
        }
        Ok(())
    }

    /// Reads until the recording is over, or until `stop` or `halted` is ready.
    pub fn run(mut self, stop: Option<BorrowedFd<'_>>, halted: &PipeReader) -> Result<(), Error> {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let start = Instant::now();
        let mut resume_at = match self.options.delay {
            Delay::For(delay) => Some(start + delay),
            _ => None,
        };
        let end_at = self
            .options
            .duration
            .map(|duration| resume_at.unwrap_or(start) + duration);
        let mut wait = FIRST_WAIT;
        loop {
            self.drain(false)?;
            let next = [resume_at, end_at]
                .into_iter()
                .flatten()
                .fold(Instant::now() + wait, Instant::min);
            wait = LONGEST_WAIT.min(wait * 2);
            let control = self.control.as_ref().map(AsFd::as_fd);
            let watched = [stop, Some(halted.as_fd()), control];
            let timeout = next.saturating_duration_since(Instant::now());
            let [stopped, halted, commanded] = self.events.session.wait(watched, Some(timeout))?;
            let warnings = self.events.follow_changes(self.plan);
            let notices = &mut self.filler.round.notices;
            notices.extend(warnings.into_iter().map(Notice::Target));
            let now = Instant::now();
            let is_over = stopped
                || halted
                || self.events.session.target_has_exited()
                || end_at.is_some_and(|at| at <= now);
            if is_over || commanded && self.obey()? {
                return self.finish();
            }
            if resume_at.take_if(|at| *at <= now).is_some() {
                self.set_running(true)?;
            }
        }
    }

    /// Carries out the commands that have come, and returns whether one was to stop.
    fn obey(&mut self) -> Result<bool, Error> {
        let Some(commands) = self.control.as_mut().and_then(Control::read) else {
            self.control = None;
            return Ok(false);
        };
        let plan = self.plan;
        let named = |name: &str| {
            let mut streams = plan.streams[..plan.tracking()]
                .iter()
                .map(|stream| &stream.event);
            streams.position(|event| event.name == name || event.name_without_modifiers() == name)
        };
        for command in commands {
            match &command {
                Command::Run(runs) => self.set_running(*runs)?,
                Command::Stop => self.set_running(false)?,
                Command::RunEvent(runs, name) => match named(name) {
                    Some(chosen) => self
                        .events
                        .set_running(*runs, |it| it == chosen)
                        .map_err(Error::Wait)?,
                    None => self
                        .filler
                        .round
                        .notices
                        .push(Notice::UnknownCommand(name.clone())),
                },
                Command::Unknown(text) => self
                    .filler
                    .round
                    .notices
                    .push(Notice::UnknownCommand(text.clone())),
                Command::Ping => {}
            }
            self.control.iter_mut().for_each(Control::acknowledge);
            if matches!(command, Command::Stop) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The marks enclose only time at which every event ran.
    fn set_running(&mut self, runs: bool) -> Result<(), Error> {
        let plan = self.plan;
        let clock = self.options.clock;
        let has_changed = std::mem::replace(&mut self.is_running, runs) != runs;
        let sampler = plan.wait_sampler.as_ref().filter(|_| has_changed);
        let end_ns = match sampler {
            Some(sampler) if !runs => sampler.stop(clock),
            _ => clock.now_ns(),
        };
        self.events
            .set_running(runs, |stream| plan.streams[stream].role.pauses())
            .map_err(Error::Wait)?;
        let mut last_waits = None;
        match sampler {
            Some(sampler) if runs => sampler.resume(),
            Some(sampler) => {
                last_waits = Some(sampler.last_waits(end_ns, plan.interpreters.as_deref())?)
            }
            None => {}
        }
        // The last waits must follow the reports of the threads that woke while those were read.
        let time_ns = match runs || last_waits.is_some() {
            true => clock.now_ns(),
            false => end_ns,
        };
        let mark = Mark {
            time_ns,
            runs,
            last_waits,
        };
        self.filler.round.marks.extend(has_changed.then_some(mark));
        Ok(())
    }

    fn drain(&mut self, is_last: bool) -> Result<(), Error> {
        let time_ns = self.options.clock.now_ns();
        let OpenEvents {
            session, aliases, ..
        } = &mut *self.events;
        let uncovered = session.take_side_band_gaps().into_iter();
        self.filler
            .round
            .gaps
            .extend(uncovered.map(|(_, at_ns)| at_ns));
        session.drain(|ring, records, may_have_dropped| {
            let losses = self.ring_losses.entry(ring).or_default();
            match aliases.is_empty() {
                true => self.filler.add(records, ring, losses)?,
                false => self
                    .filler
                    .add(Records::new(&relabel(records, aliases)), ring, losses)?,
            }
            self.filler
                .round
                .gaps
                .extend(may_have_dropped.then_some(losses.latest_ns));
            Ok::<_, Error>(())
        })?;
        self.events.attach_frames(self.plan);
        if is_last {
            for (ring, total) in self.events.losses_by_ring() {
                let losses = self.ring_losses.entry(ring).or_default();
                let untold = total.saturating_sub(losses.in_kernel);
                self.filler.count_kernel_loss(untold, ring, losses);
                self.filler.report(losses, time_ns, ring.cpu)?;
            }
        }
        let round = &self.filler.round;
        if is_last
            || !round.records.is_empty()
            || !round.marks.is_empty()
            || !round.gaps.is_empty()
            || self.filler.sender.is_drained()
        {
            self.filler.send(time_ns);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(), Error> {
        self.set_running(false)?;
        self.events
            .set_running(false, |_| true)
            .map_err(Error::Wait)?;
        self.drain(true)
    }
}

/// A copy of the records, in which each event's id is replaced by its alias, if it has one.
fn relabel(records: RingRecords<'_>, aliases: &FxHashMap<u64, u64>) -> Vec<u8> {
    let mut copy = Vec::new();
    for record in records {
        let start = copy.len();
        copy.extend_from_slice(record.bytes());
        // The id follows a sample's header, and ends any other record.
        let id = match record.kind() {
            kind::SAMPLE => copy[start + 8..].first_chunk_mut(),
            _ => copy.last_chunk_mut(),
        };
        if let Some(id) = id
            && let Some(alias) = aliases.get(&u64::from_ne_bytes(*id))
        {
            *id = alias.to_ne_bytes();
        }
    }
    copy
}
