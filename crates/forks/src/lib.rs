//! Forks a suspended command, and the helpers that clean up after a profiler.
//!
//! The parent may have threads, so a child allocates nothing and takes no lock.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::time::Duration;
use std::{mem, ptr, thread};

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};

/// A run that follows at once finds its tracepoints still in use. Otherwise each of its opens
/// would queue behind one of the slow closes.
const LINGER: Duration = Duration::from_millis(250);

/// Forks a child that runs `work` and exits.
fn child(work: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: the callers in this crate pass work that only makes system calls.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => match Pid::from_raw(pid) {
            Some(pid) => Ok(pid),
            // SAFETY: `_exit` runs none of the parent's destructors or handlers.
            None => unsafe { libc::_exit(work()) },
        },
    }
}

/// Forks a child that waits for a byte on `channel`, then executes `words` or sends back the errno.
///
/// The child closes `parents_end` of the channel, and runs under the limit `descriptors`.
pub fn suspended(
    words: &[CString],
    channel: BorrowedFd<'_>,
    parents_end: BorrowedFd<'_>,
    descriptors: Rlimit,
) -> io::Result<Pid> {
    let pointers = words.iter().map(|word| word.as_ptr());
    let argv: Vec<_> = pointers.chain([ptr::null()]).collect();
    child(|| {
        // SAFETY: the child never returns to the owner of the closed descriptor, and an all-zero
        // signal set is an empty one.
        unsafe {
            libc::close(parents_end.as_raw_fd());
            // Rust ignores SIGPIPE, which would outlast the exec, as blocked signals would.
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
        }
        let _ = process::setrlimit(Resource::Nofile, descriptors);
        if receives_a_byte(channel) {
            // SAFETY: `argv` points to the C strings of `words`, and ends with a null.
            unsafe { libc::execvp(argv[0], argv.as_ptr()) };
            let errno = io::Error::last_os_error().raw_os_error().unwrap_or(0);
            let _ = rustix::io::write(channel, &errno.to_ne_bytes());
        }
        127
    })
}

/// Forks a process that writes `line` to `file` once the result is closed, even by SIGKILL.
pub fn write_on_close(file: BorrowedFd<'_>, line: &[u8]) -> io::Result<PipeWriter> {
    detached(vec![file.as_raw_fd()], || {
        // A dying process closes its perf events one by one, and each keeps a probe busy.
        for _ in 0..3000 {
            if rustix::io::write(file, line) != Err(Errno::BUSY) {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
    })
}

/// Leaves the disabling and closing of `events` to a short-lived child that holds nothing else.
///
/// If no child can be started, they close here.
pub fn close_in_background(events: Vec<perfring::Event>) {
    let descriptors = events.iter().map(|event| event.as_fd().as_raw_fd());
    let pipe = detached(descriptors.collect(), || {
        events.iter().for_each(|event| drop(event.disable()));
        thread::sleep(LINGER);
    });
    close_all(events.into_iter().map(OwnedFd::from));
    drop(pipe);
}

/// The same for descriptors that need no disabling, such as the links of BPF programs.
pub fn close_descriptors_in_background(descriptors: Vec<OwnedFd>) {
    let kept = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let pipe = detached(kept, || thread::sleep(LINGER));
    drop(descriptors);
    drop(pipe);
}

/// Runs `last_act` once the result is closed, in an orphan that holds nothing but `kept`.
/// It may only make system calls.
fn detached(mut kept: Vec<RawFd>, last_act: impl FnOnce()) -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    kept.push(reader.as_raw_fd());
    kept.sort_unstable();
    let limit = process::getrlimit(Resource::Nofile).current;
    let end = limit.map_or(RawFd::MAX, |it| it.try_into().unwrap_or(RawFd::MAX));
    let middle = child(|| {
        // Out of the terminal's reach, and keeping neither a pipe open nor a mount busy.
        let _ = process::setsid();
        let _ = process::chdir(c"/");
        let mut first = 0;
        for &descriptor in kept.iter().chain([&end]) {
            close_between(first, descriptor);
            first = descriptor.saturating_add(1);
        }
        let _ = child(|| {
            receives_a_byte(reader.as_fd());
            last_act();
            0
        });
        0
    })?;
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(middle), WaitOptions::empty()));
    Ok(writer)
}

/// Closes each run of neighbours with one system call.
fn close_all(descriptors: impl Iterator<Item = OwnedFd>) {
    let mut numbers = Vec::from_iter(descriptors.map(IntoRawFd::into_raw_fd));
    numbers.sort_unstable();
    for run in numbers.chunk_by(|one, next| one + 1 == *next) {
        close_between(run[0], run[run.len() - 1] + 1);
    }
}

/// Closes `first..end`.
fn close_between(first: RawFd, end: RawFd) {
    // SAFETY: the caller owns them all, or is a child that never returns to their owners.
    unsafe {
        // close_range came with Linux 5.9.
        if first < end && libc::syscall(libc::SYS_close_range, first, end - 1, 0) != 0 {
            (first..end).for_each(|descriptor| _ = libc::close(descriptor));
        }
    }
}

fn receives_a_byte(channel: BorrowedFd<'_>) -> bool {
    rustix::io::retry_on_intr(|| rustix::io::read(channel, &mut [0u8])) == Ok(1)
}
