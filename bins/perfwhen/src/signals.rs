//! Signals as descriptors, so that a capture sleeps in one `poll` and still ends in good order.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::time::{ClockId, clock_gettime};
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use signal_hook::low_level;

/// `timeout` and `sudo` can deliver one interrupt twice. Closer than this, it is the same one.
const REPEAT_AFTER_MS: u64 = 100;
/// How long a reader may take nothing once the run is over, and how long any wait lasts after SIGTERM.
const PATIENCE: Duration = Duration::from_secs(1);
/// This leaves the kernel time to close our events within the two seconds that we promise.
const TERMINATION_LIMIT: Duration = Duration::from_millis(1800);
const CUT_SHORT: &[u8] = b"perfwhen: error: the results are not complete, since SIGTERM allows \
    two seconds; SIGINT waits for them\n";

static ARE_CAUGHT: AtomicBool = AtomicBool::new(false);
static RUN_ENDS: Deadline = Deadline(AtomicU64::new(Deadline::NEVER));
static WAITS_END: Deadline = Deadline(AtomicU64::new(Deadline::NEVER));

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
        let stop = counter()?;
        let reopen = counter()?;
        stop_on(SIGINT, &stop)?;
        stop_on(SIGTERM, &stop)?;
        match hangup {
            Hangup::Reopens => wake_on(SIGHUP, &reopen)?,
            Hangup::Stops if is_ignored(SIGHUP) => {}
            Hangup::Stops => stop_on(SIGHUP, &stop)?,
        }
        leave_on_second_interrupt()?;
        limit_termination()?;
        ARE_CAUGHT.store(true, Ordering::Relaxed);
        Ok(Self { stop, reopen })
    }

    /// Becomes readable when the run should end, and stays so. Poll it; never read it.
    pub fn stop(&self) -> BorrowedFd<'_> {
        self.stop.as_fd()
    }

    /// Lets SIGQUIT end the run too, for a command that has a terminal to restore.
    pub fn stop_on_quit(&self) -> io::Result<()> {
        stop_on(SIGQUIT, &self.stop)
    }

    /// Ends the run, as a signal would, when the result is dropped.
    pub fn stop_when_dropped(&self) -> Stopper<'_> {
        Stopper(self)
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

/// See [`Signals::stop_when_dropped`].
pub struct Stopper<'a>(&'a Signals);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.0.stop, &1u64.to_ne_bytes());
    }
}

/// Installs what every command needs.
pub fn prepare() -> io::Result<()> {
    // The first process of a container gets no signal that it does not handle.
    if rustix::process::getpid().is_init() {
        limit_termination()?;
    }
    // Passing `ulimit -f` becomes a write error. A handler, unlike ignoring, does not pass to a command.
    signal_hook::flag::register(SIGXFSZ, Arc::default()).map(drop)
}

/// Whether SIGINT and SIGTERM are caught, so that they no longer end a blocked write.
pub fn are_caught() -> bool {
    ARE_CAUGHT.load(Ordering::Relaxed)
}

/// Says that the run is over after `duration`, so that a stalled reader cannot prolong it.
pub fn end_run_after(duration: Option<Duration>) {
    if let Some(duration) = duration {
        RUN_ENDS.set(duration);
    }
}

/// How much longer an ending may wait for anything, once SIGTERM has come.
pub fn time_left() -> Option<Duration> {
    WAITS_END.remaining()
}

/// Whether to stop waiting for a reader that has taken nothing for the time `stalled`.
pub fn gives_up(stalled: Duration) -> bool {
    let is_over = RUN_ENDS.remaining() == Some(Duration::ZERO);
    is_over && stalled >= PATIENCE || time_left() == Some(Duration::ZERO)
}

/// A time on the monotonic clock, in nanoseconds, that a signal handler can set.
struct Deadline(AtomicU64);

impl Deadline {
    const NEVER: u64 = u64::MAX;

    /// Only ever brings it forward. Returns whether it was unset.
    fn set(&self, after: Duration) -> bool {
        let time = now().saturating_add(after).as_nanos();
        let time = time.try_into().unwrap_or(Self::NEVER);
        self.0.fetch_min(time, Ordering::Relaxed) == Self::NEVER
    }

    fn remaining(&self) -> Option<Duration> {
        let time = self.0.load(Ordering::Relaxed);
        (time != Self::NEVER).then(|| Duration::from_nanos(time).saturating_sub(now()))
    }
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

/// Ends the process [`TERMINATION_LIMIT`] after SIGTERM, whatever it is doing then.
fn limit_termination() -> io::Result<()> {
    let arm = || {
        if WAITS_END.set(PATIENCE) {
            // SAFETY: all zeros is a valid `itimerval`, and the call only reads it.
            unsafe {
                let mut timer: libc::itimerval = std::mem::zeroed();
                timer.it_value.tv_sec = TERMINATION_LIMIT.as_secs() as _;
                timer.it_value.tv_usec = TERMINATION_LIMIT.subsec_micros() as _;
                libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut());
            }
        }
    };
    let leave = || {
        if time_left().is_none() {
            let _ = low_level::emulate_default_handler(SIGALRM);
            return;
        }
        let stderr = rustix::stdio::stderr();
        let mut polled = [PollFd::new(&stderr, PollFlags::OUT)];
        if poll(&mut polled, Some(&Timespec::default())) == Ok(1) {
            let _ = rustix::io::write(stderr, CUT_SHORT);
        }
        low_level::exit(128 + SIGTERM);
    };
    // SAFETY: both handlers only use atomics and make plain system calls, and neither can panic.
    unsafe {
        low_level::register(SIGALRM, leave)?;
        low_level::register(SIGTERM, arm).map(drop)
    }
}

/// Makes `signal` end the run.
fn stop_on(signal: c_int, counter: &Arc<OwnedFd>) -> io::Result<()> {
    // SAFETY: clock_gettime(2) and an atomic are async-signal-safe.
    unsafe { low_level::register(signal, || _ = RUN_ENDS.set(Duration::ZERO)) }?;
    wake_on(signal, counter)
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
    let start = Instant::now();
    let first_ms = AtomicU64::new(u64::MAX);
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
