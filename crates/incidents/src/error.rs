//! Why there is no digest, and what is missing from one.

use recording::{ReadError, ReadWarning};

/// Why there is no digest. Names in it are safe to print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0} is a recording, but not a watch's snapshot")]
    NotASnapshot(String),
    #[error("{name} is not a watch's JSON log")]
    NotALog { name: String, skipped: Skipped },
    #[error("cannot read {0}: it is packed, or is not text; only gzip is unpacked")]
    NotText(String),
}

/// The lines of a log that no watch wrote, or that were cut off.
#[derive(Clone, Debug, Default)]
pub struct Skipped {
    /// How many there were.
    pub lines: u64,
    /// The number of the first, from 1.
    pub first_line: u64,
    /// The start of the first few, for telling what they are.
    pub sample: Vec<u8>,
}

/// A way in which a digest may fall short.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error("{0}")]
    Unused(Error),
    #[error("{0}")]
    Snapshot(ReadWarning),
    #[error("{0}; its lines up to there were read")]
    Damaged(ReadError),
    #[error(
        "{name}: skipped {} that no watch wrote as JSON or that {} cut off, from line {} on",
        if skipped.lines == 1 { "1 line".into() } else { format!("{} lines", skipped.lines) },
        if skipped.lines == 1 { "is" } else { "are" },
        skipped.first_line
    )]
    Lines { name: String, skipped: Skipped },
    #[error("{name}: its summaries count {count} results that never reached the log")]
    Unlogged { name: String, count: u64 },
    #[error(
        "some logs repeat others, and beyond the first {0} incidents such repeats are counted again; \
         give each log once"
    )]
    TooManyRepeats(usize),
}
