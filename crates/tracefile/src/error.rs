//! Why a recording cannot be read.

use std::io;

/// A failure to read a recording. The caller knows the file's name, and adds it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system could not read the file.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is of another kind.
    #[error("{0}")]
    NotRecording(String),
    /// The file's structure is broken.
    #[error("damaged at offset {offset} ({offset:#x}): {problem}")]
    Damaged {
        /// Where, in bytes from the start. Inside compressed data, where that data starts.
        offset: u64,
        /// What is wrong there.
        problem: String,
    },
}

impl Error {
    /// A [`Damaged`](Self::Damaged) error.
    #[cold]
    pub fn damaged(offset: u64, problem: impl ToString) -> Self {
        let problem = problem.to_string();
        Self::Damaged { offset, problem }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
