//! Loading a program, and running it by hand.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::{Error, sys};

/// Before Linux 6.4 a full log loses its end, which holds the complaint. Untouched pages are free.
const LOG_BYTES: usize = 16 << 20;

/// The verifier gives up with `EAGAIN` whenever a signal is pending.
const ATTEMPTS: usize = 5;

/// What a program can be attached to, which decides its context and its helpers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramType {
    /// Runs before a tracepoint's perf events, which count a hit only if it returns non-zero.
    Tracepoint = 5,
    /// Runs when a sampling event overflows.
    PerfEvent = 7,
    /// Runs at a tracepoint, or through [`Program::test_run`].
    RawTracepoint = 17,
    /// Runs only through [`Program::test_run`]. From Linux 5.14.
    Syscall = 31,
}

/// A program that the kernel has verified, under the licence `Dual MIT/GPL`.
#[derive(Debug)]
pub struct Program(OwnedFd);

impl Program {
    /// Loads `code`. Tools such as bpftool show the first 15 bytes of `name`.
    pub fn load(name: &str, kind: ProgramType, code: &[[u8; 8]]) -> Result<Self, Error> {
        let load = |log: &mut [u8]| sys::load(name, kind, code, log);
        let mut attempts = 1;
        let cause = loop {
            match load(&mut []) {
                Ok(fd) => return Ok(Self(fd)),
                Err(error) if error.raw_os_error() == Some(libc::EAGAIN) && attempts < ATTEMPTS => {
                    attempts += 1
                }
                Err(error) => break error,
            }
        };
        // A log slows the verifier, so only a failure asks for one.
        let mut log = vec![0; LOG_BYTES];
        if let Ok(fd) = load(&mut log) {
            return Ok(Self(fd));
        }
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
        Err(Error {
            action: "load the BPF program",
            cause,
            verifier_log: log.to_string_lossy().into_owned(),
        })
    }

    /// Runs a program of a type that allows it once, in this thread. Returns the low half of `R0`.
    pub fn test_run(&self) -> Result<u32, Error> {
        sys::test_run(self.as_fd()).map_err(Error::during("run the BPF program"))
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
