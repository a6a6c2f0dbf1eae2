//! The thread that empties the rings. It waits for nothing but them, and for commands.

use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use evspec::CpuSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use session::Target;
use session::hotplug::{Change, Hotplug};

use super::buffer::{Account, Filler, Mark};
use super::control::Command;
use super::events::Session;
use super::plan::Plan;
use super::{Control, Delay, Error, Notice, Settings};

/// The rings are emptied this often even if they stay below their watermarks, so that a binary
/// is opened while its process lives, and little is lost to SIGKILL.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The wait doubles from this, since a launched command maps its files first and may be brief.
const FIRST_WAIT: Duration = Duration::from_millis(5);
/// Lets the thread run at once on a busy machine. Only root gets it.
const NICENESS: i32 = -20;

pub(super) struct Reader<'a> {
    session: &'a mut Session,
    plan: &'a Plan,
    settings: &'a Settings,
    filler: Filler,
    control: Option<Control>,
    accounts: Vec<Account>,
    is_running: bool,
}

impl<'a> Reader<'a> {
    pub fn new(
        session: &'a mut Session,
        plan: &'a Plan,
        settings: &'a Settings,
        filler: Filler,
        control: Option<Control>,
    ) -> Self {
        let accounts = vec![Account::default(); session.lanes.len()];
        Self {
            session,
            plan,
            settings,
            filler,
            control,
            accounts,
            is_running: false,
        }
    }

    /// Starts sampling, unless that is delayed.
    pub fn start(&mut self) -> Result<(), Error> {
        if self.settings.delay == Delay::None {
            self.session
                .start(|stream| stream != self.plan.tracking())
                .map_err(Error::Wait)?;
            self.mark(true);
        }
        Ok(())
    }

    /// Reads until the recording is over, or until `stop` or `halted` is ready.
    pub fn run(
        mut self,
        target: &Target,
        stop: Option<BorrowedFd<'_>>,
        halted: &PipeReader,
    ) -> Result<(), Error> {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let start = Instant::now();
        let mut resume_at = match self.settings.delay {
            Delay::For(delay) => Some(start + delay),
            _ => None,
        };
        let end_at = self
            .settings
            .duration
            .map(|duration| resume_at.unwrap_or(start) + duration);
        let (mut wait, hotplug) = (FIRST_WAIT, Hotplug::listen());
        loop {
            self.drain(false)?;
            let next = [resume_at, end_at]
                .into_iter()
                .flatten()
                .fold(Instant::now() + wait, Instant::min);
            wait = LONGEST_WAIT.min(wait * 2);
            let control = self.control.as_ref().map(AsFd::as_fd);
            let watched = [
                stop,
                Some(halted.as_fd()),
                target.exit_descriptor(),
                control,
            ];
            let [stopped, halted, exited, commanded] = self.wait(watched, next)?;
            while let Some(change) = hotplug.as_ref().and_then(Hotplug::next) {
                self.note(change);
            }
            let now = Instant::now();
            let is_over = stopped
                || halted
                || exited && target.has_exited()
                || end_at.is_some_and(|at| at <= now);
            if is_over || commanded && self.obey()? {
                return self.finish();
            }
            if resume_at.take_if(|at| *at <= now).is_some() {
                self.set_running(true)?;
            }
        }
    }

    /// A file lists its events' ids before its records, so a CPU cannot be added later.
    fn note(&mut self, change: Change) {
        let missed: Vec<_> = match change {
            Change::Offline(_) => return,
            // Only events on tasks outlast their CPU's absence.
            Change::Online(cpu) if self.plan.streams[self.plan.tracking()].is_wide => vec![cpu],
            Change::Online(cpu) => self.without_lanes([cpu]),
            Change::Missed => self.without_lanes(CpuSet::online().iter().flat_map(CpuSet::iter)),
        };
        let notices = missed.into_iter().map(Notice::CpuMissed);
        self.filler.round.notices.extend(notices);
    }

    fn without_lanes(&self, cpus: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let has_none = |&cpu: &u32| self.session.lanes.iter().all(|lane| lane.cpu != cpu);
        cpus.into_iter().filter(has_none).collect()
    }

    /// Sleeps until a ring or one of `watched` is ready, and says which of those are.
    fn wait<const N: usize>(
        &self,
        watched: [Option<BorrowedFd<'_>>; N],
        until: Instant,
    ) -> Result<[bool; N], Error> {
        let rings = self.session.lanes.iter().map(|lane| lane.owner.as_fd());
        let descriptors = watched.into_iter().flatten().chain(rings);
        let mut polled: Vec<_> = descriptors
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN))
            .collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        match poll(&mut polled, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(Error::Wait(errno.into())),
        }
        let mut ready = polled.iter().map(|it| !it.revents().is_empty());
        Ok(watched.map(|it| it.is_some() && ready.next() == Some(true)))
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
                        .session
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
        if !runs {
            self.mark(false);
        }
        self.session
            .set_running(runs, |stream| stream != self.plan.tracking())
            .map_err(Error::Wait)?;
        self.mark(runs);
        Ok(())
    }

    fn mark(&mut self, runs: bool) {
        if std::mem::replace(&mut self.is_running, runs) != runs {
            self.filler.round.marks.push(Mark {
                time_ns: self.settings.clock.now_ns(),
                runs,
            });
        }
    }

    fn drain(&mut self, is_last: bool) -> Result<(), Error> {
        let time_ns = self.settings.clock.now_ns();
        for (lane, account) in self.session.lanes.iter_mut().zip(&mut self.accounts) {
            self.filler
                .add(lane.ring.batch()?.records(), lane.is_side_band, account)?;
        }
        if is_last {
            let lost = self.session.lost_by_lane();
            for ((lane, account), lost) in
                self.session.lanes.iter().zip(&mut self.accounts).zip(lost)
            {
                self.filler.count_kernel_loss(
                    lost.saturating_sub(account.in_kernel),
                    lane.is_side_band,
                    account,
                );
                self.filler.report(account, time_ns, lane.cpu)?;
            }
        }
        let round = &self.filler.round;
        if is_last
            || !round.records.is_empty()
            || !round.marks.is_empty()
            || self.filler.outlet.is_drained()
        {
            self.filler.send(time_ns);
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(), Error> {
        self.mark(false);
        self.session
            .set_running(false, |_| true)
            .map_err(Error::Wait)?;
        self.drain(true)
    }
}
