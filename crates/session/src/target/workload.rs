//! A command that we launch, suspended until its events are open.

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};
use rustix::process::{self, Pid, PidfdFlags, Rlimit, Signal, WaitOptions};

use super::exits::explain_pidfd;
use super::procfs::check_proc;
use super::{Milestone, Thread, tracer};
use crate::Error;

/// Ctrl-C reaches the command as well, so it gets this long to end by itself.
const OWN_EXIT: Duration = Duration::from_millis(20);
/// How long a command gets to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);
/// A killed process can be stuck in the kernel, and is then left behind.
const LAST_WAIT: Duration = Duration::from_millis(250);

/// A child process that has not yet executed its command, or runs it.
///
/// Its descriptor turns readable when it has exited. Dropping it ends the command.
#[derive(Debug)]
pub struct Workload {
    program: OsString,
    pid: Pid,
    pidfd: OwnedFd,
    /// Present until the release.
    channel: Option<UnixStream>,
    grace_left: fn() -> Option<Duration>,
    reaped: bool,
    status: Option<ExitStatus>,
}

impl Workload {
    /// `words` is not empty. The command runs under the limit `descriptors`.
    pub(super) fn spawn(
        words: &[OsString],
        descriptors: Rlimit,
        grace_left: fn() -> Option<Duration>,
    ) -> Result<Self, Error> {
        let program = words[0].clone();
        let spawn = || {
            let words = words.iter().map(|word| CString::new(word.as_bytes()));
            let words = words.collect::<Result<Vec<_>, _>>()?;
            let (ours, theirs) = UnixStream::pair()?;
            let pid = forks::suspended(&words, theirs.as_fd(), ours.as_fd(), descriptors)?;
            Ok((pid, ours))
        };
        let (pid, channel) = match spawn() {
            Ok(spawned) => spawned,
            Err(cause) => return Err(Error::Launch { program, cause }),
        };
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty()).inspect_err(|_| {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        });
        Ok(Self {
            program,
            pid,
            pidfd: pidfd.map_err(explain_pidfd)?,
            channel: Some(channel),
            grace_left,
            reaped: false,
            status: None,
        })
    }

    /// The process's id.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// Calls `callback`, on another thread, as each thread or process under the command starts and
    /// exits. Call it before the release.
    ///
    /// It uses ptrace, so the command cannot be debugged meanwhile, nor gain privileges by setuid
    /// unless we are root.
    pub fn trace(
        &self,
        callback: impl FnMut(Thread, Milestone) + Send + 'static,
    ) -> io::Result<()> {
        check_proc().map_err(io::Error::other)?;
        tracer::trace(self.pid(), callback)
    }

    /// Lets the command execute, and returns once it has.
    pub(super) fn release(&mut self) -> Result<(), Error> {
        let Some(mut channel) = self.channel.take() else {
            return Ok(());
        };
        // Either fails only if a signal has killed the child, which its status will tell.
        let _ = send(&channel, &[1], SendFlags::NOSIGNAL);
        let mut errno = [0; 4];
        if channel.read_exact(&mut errno).is_err() {
            return Ok(());
        }
        Err(Error::Launch {
            program: self.program.clone(),
            cause: io::Error::from_raw_os_error(i32::from_ne_bytes(errno)),
        })
    }

    /// Ends the command if it still runs. Returns its status, unless it was this call that ended it.
    pub(super) fn finish(&mut self) -> Option<ExitStatus> {
        if std::mem::replace(&mut self.reaped, true) {
            return self.status;
        }
        let mut ended_by_us = self.channel.take().is_some();
        if !self.exits_within(OWN_EXIT) {
            ended_by_us = true;
            self.terminate();
        }
        if !self.exits_within(LAST_WAIT) {
            return None;
        }
        let waited = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
        let (_, status) = waited.ok()??;
        self.status = (!ended_by_us).then(|| ExitStatus::from_raw(status.as_raw()));
        self.status
    }

    fn terminate(&self) {
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::TERM);
        let began = Instant::now();
        while began.elapsed() < GRACE && (self.grace_left)() != Some(Duration::ZERO) {
            if self.exits_within(OWN_EXIT) {
                return;
            }
        }
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    fn exits_within(&self, time: Duration) -> bool {
        // Signals that keep coming must not extend the wait.
        let began = Instant::now();
        let timeout = || Timespec::try_from(time.saturating_sub(began.elapsed())).ok();
        let mut waits = [PollFd::new(&self.pidfd, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waits, timeout().as_ref())) == Ok(1)
    }
}

impl AsFd for Workload {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        self.finish();
    }
}
