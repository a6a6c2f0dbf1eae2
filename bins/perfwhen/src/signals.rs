//! Signals as descriptors, so that a capture sleeps in one `poll` and still ends in good order.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use rustix::event::{EventfdFlags, eventfd};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::low_level;

/// `timeout` and `sudo` can deliver one interrupt twice. Closer than this, it is the same one.
const REPEAT_AFTER_MS: u64 = 100;

/// What SIGHUP means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// It ends the run, except under `nohup`.
    Stops,
    /// It asks for the output file to be reopened.
    Reopens,
}

/// The handlers of a capture. They stay until the process ends.
pub struct Signals {
    stop: Arc<OwnedFd>,
    reopen: Arc<OwnedFd>,
}

impl Signals {
    pub fn install(hangup: Hangup) -> io::Result<Self> {
        let counter = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Arc::new);
        let (stop, reopen) = (counter()?, counter()?);
        wake_on(SIGINT, &stop)?;
        wake_on(SIGTERM, &stop)?;
        match hangup {
            Hangup::Reopens => wake_on(SIGHUP, &reopen)?,
            Hangup::Stops if is_ignored(SIGHUP) => {}
            Hangup::Stops => wake_on(SIGHUP, &stop)?,
        }
        leave_on_second_interrupt()?;
        Ok(Self { stop, reopen })
    }

    /// Becomes readable when the run should end, and stays so. Poll it; never read it.
    pub fn stop(&self) -> BorrowedFd<'_> {
        self.stop.as_fd()
    }

    /// Is readable from a SIGHUP until [`take_reopen`](Self::take_reopen).
    pub fn reopen(&self) -> BorrowedFd<'_> {
        self.reopen.as_fd()
    }

    /// Whether reopening was asked for since the last call.
    pub fn take_reopen(&self) -> bool {
        rustix::io::read(&self.reopen, &mut [0; 8]).is_ok()
    }
}

/// Makes passing `ulimit -f` a write error. A handler, unlike ignoring, does not pass to a command.
pub fn survive_file_size_limit() -> io::Result<()> {
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

fn wake_on(signal: c_int, counter: &Arc<OwnedFd>) -> io::Result<()> {
    let counter = Arc::clone(counter);
    let wake = move || {
        let _ = rustix::io::write(&counter, &1u64.to_ne_bytes());
    };
    // SAFETY: the handler makes one write(2), which is async-signal-safe, and cannot panic.
    unsafe { low_level::register(signal, wake) }.map(drop)
}

fn leave_on_second_interrupt() -> io::Result<()> {
    let (start, first_ms) = (Instant::now(), AtomicU64::new(u64::MAX));
    let count = move || {
        let now_ms = start.elapsed().as_millis() as u64;
        if now_ms.saturating_sub(first_ms.fetch_min(now_ms, Ordering::Relaxed)) > REPEAT_AFTER_MS {
            low_level::exit(128 + SIGINT);
        }
    };
    // SAFETY: clock_gettime(2), an atomic and _exit(2) are async-signal-safe.
    unsafe { low_level::register(SIGINT, count) }.map(drop)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
