//! How a command ends, and the exit status that says so.

use std::error::Error;
use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::advice::Advise;

pub type Result<T> = std::result::Result<T, Failure>;

/// The end of a command that wrote its results.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    Done,
    /// A hit under `--fail-on-hit`.
    Hit,
    /// The launched command ended by itself, with this status.
    Workload(ExitStatus),
}

/// Why a command stopped. `?` asks the error's [`Advise`] which of the two it is.
#[derive(Debug)]
pub enum Failure {
    /// It could not be done.
    Failed(String),
    /// The command line is wrong.
    Usage(String),
}

impl Failure {
    pub fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }
}

impl<E: Error + Advise> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut message = error.advised();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        match error.is_usage() {
            true => Self::Usage(message),
            false => Self::Failed(message),
        }
    }
}

impl Outcome {
    /// The process's exit status.
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Hit => 3,
            Self::Workload(status) => as_shell_reports(status),
        }
    }
}

fn as_shell_reports(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
