//! The little of bpf(2) that a profiler needs: three kinds of map, and loading.

mod map;
mod program;
mod sys;

use std::io;

pub use map::{Constant, PerfEventArray, SharedArray};
pub use program::{Program, ProgramType};
pub use sys::loaded_functions;

/// The kernel refused a request. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}{}", verdict(.verifier_log))]
pub struct Error {
    action: &'static str,
    cause: io::Error,
    verifier_log: String,
}

impl Error {
    fn during(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self {
            action,
            cause,
            verifier_log: String::new(),
        }
    }

    /// The system call's `errno`. The verifier, like a lack of privilege, can cause `EACCES`.
    pub fn errno(&self) -> Option<i32> {
        self.cause.raw_os_error()
    }

    /// The verifier's log; empty unless a program got as far as the verifier.
    pub fn verifier_log(&self) -> &str {
        &self.verifier_log
    }
}

/// The verifier's complaint, which is the last line before its statistics.
fn verdict(log: &str) -> String {
    let complaint = log
        .lines()
        .rfind(|line| !line.is_empty() && !line.starts_with("processed "));
    complaint.map_or(String::new(), |line| format!("; the verifier says: {line}"))
}
