//! What the command line adds to the libraries' errors and warnings, which name no flags.
//!
//! `?` takes only errors that implement [`Advise`], so none reaches the user without its advice.

mod incidents;
mod recorder;
mod recording;
mod sampler;
mod session;
mod stalls;
mod watch;

use std::fmt::Display;

/// A library's error or warning. One that wraps another passes both questions on to it.
pub trait Advise: Display {
    /// What to do about it, in terms of flags.
    fn advice(&self) -> Option<String> {
        None
    }

    /// Whether the command line is wrong (exit status 2), rather than the machine or a file.
    fn is_usage(&self) -> bool {
        false
    }

    /// The message and its advice. Override it to reword the message itself.
    fn advised(&self) -> String {
        match self.advice() {
            Some(advice) => format!("{self}; {advice}"),
            None => self.to_string(),
        }
    }
}

impl Advise for std::io::Error {}
impl Advise for rustix::io::Errno {}
impl Advise for tracefs::Error {}
