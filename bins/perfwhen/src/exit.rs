//! How a command ends, and the exit status that says so.

use std::error::Error;
use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use crate::{output, ui};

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

/// Why a command stopped. `?` turns any error into [`Failure::Failed`].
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

impl<E: Error> From<E> for Failure {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::Failed(message)
    }
}

/// Reports a failure, and returns the process's exit status.
pub fn code(result: Result<Outcome>) -> ExitCode {
    let (code, message) = match result {
        Ok(Outcome::Done) => (0, None),
        Ok(Outcome::Hit) => (3, None),
        Ok(Outcome::Workload(status)) => (as_shell_reports(status), None),
        Err(Failure::Failed(_)) if output::reader_left() => (0, None),
        Err(Failure::Failed(message)) => (1, Some(message)),
        Err(Failure::Usage(message)) => (2, Some(message)),
    };
    if let Some(message) = message {
        ui::error(message);
    }
    ExitCode::from(code)
}

fn as_shell_reports(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(1)
}
