//! What a reader of a timeline must know so as not to be misled.

use std::fmt;

/// One such thing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// Runs are inferred.
    NoSwitches,
    /// Some switches do not follow from those before them.
    MissingSwitches {
        /// How many.
        places: u64,
        /// Whether they are missing by design, as under a filter, and not by accident.
        is_patchy: bool,
    },
    /// Any other, as a sentence.
    Other(String),
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoSwitches => out.write_str(
                "the recording has no context switches, so runs are inferred from each event's task",
            ),
            Self::MissingSwitches { places, is_patchy } => {
                let plural = if places == 1 { "" } else { "s" };
                write!(out, "context switches are missing in {places} place{plural}, where the time is unknown")?;
                match is_patchy {
                    true => Ok(()),
                    false => out.write_str(
                        "; the kernel did not log them, as happens to a few on some virtual machines, under perf too",
                    ),
                }
            }
            Self::Other(ref sentence) => out.write_str(sentence),
        }
    }
}
