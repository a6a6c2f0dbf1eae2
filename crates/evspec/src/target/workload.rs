//! A command that we launch, suspended until its events are open.

use std::ffi::{CString, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};
use rustix::process::{self, Pid, PidfdFlags, Rlimit, Signal, WaitOptions};

use super::tasks::check_proc;
use super::{Milestone, Thread, tracer};
use crate::{Error, fork};

/// How long a command gets to end by itself, and then again after SIGTERM.
const GRACE: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];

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
    reaped: bool,
    status: Option<ExitStatus>,
}

impl Workload {
    /// `words` is not empty. The command runs under the limit `descriptors`.
    pub(super) fn spawn(words: &[OsString], descriptors: Rlimit) -> Result<Self, Error> {
        let program = words[0].clone();
        let spawn = || {
            let words = words.iter().map(|word| CString::new(word.as_bytes()));
            let words = words.collect::<Result<Vec<_>, _>>()?;
            let (ours, theirs) = UnixStream::pair()?;
            let pid = fork::suspended(&words, theirs.as_fd(), ours.as_fd(), descriptors)?;
            Ok(Self {
                program: program.clone(),
                pid,
                pidfd: process::pidfd_open(pid, PidfdFlags::empty())?,
                channel: Some(ours),
                reaped: false,
                status: None,
            })
        };
        spawn().map_err(|cause| Error::Launch { program, cause })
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
        // Ctrl-C reaches the command as well, and it may be about to exit.
        for (grace, signal) in GRACE.into_iter().zip([Signal::TERM, Signal::KILL]) {
            if self.exits_within(grace) {
                break;
            }
            ended_by_us = true;
            let _ = process::pidfd_send_signal(&self.pidfd, signal);
        }
        let waited = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()));
        let (_, status) = waited.ok()??;
        self.status = (!ended_by_us).then(|| ExitStatus::from_raw(status.as_raw()));
        self.status
    }

    pub(super) fn has_exited(&self) -> bool {
        self.exits_within(Duration::ZERO)
    }

    fn exits_within(&self, time: Duration) -> bool {
        let timeout = Timespec::try_from(time).ok();
        let mut waits = [PollFd::new(&self.pidfd, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waits, timeout.as_ref())) == Ok(1)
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
