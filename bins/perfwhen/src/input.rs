//! Opens a command's inputs, and shows how reading them goes.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::Path;

use recording::{Input, ReadObserver, ReadWarning};

use crate::exit::{Failure, Result};
use crate::ui::Progress;
use crate::{output, ui};

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Input> {
    refuse_terminal(path)?;
    Ok(Input::open(path)?)
}

pub fn refuse_terminal(path: &Path) -> Result<()> {
    match output::is_standard(path) && io::stdin().is_terminal() {
        true => Err(Failure::usage(
            "-i - reads a recording from a pipe, not from a terminal",
        )),
        false => Ok(()),
    }
}

pub fn unreadable(path: &Path, error: impl Display) -> Failure {
    Failure::failed(format!("cannot read {}: {error}", Input::name_of(path)))
}

pub fn warn_incomplete(path: &Path) {
    ui::advise(&ReadWarning::Incomplete(Input::name_of(path)));
}

/// Prints warnings.
pub struct Warnings;

impl ReadObserver for Warnings {
    fn warn(&mut self, warning: ReadWarning) {
        ui::advise(&warning);
    }
}

/// Prints warnings, and shows progress until it is dropped.
#[derive(Default)]
pub struct WarningsAndProgress(Option<Progress>);

impl ReadObserver for WarningsAndProgress {
    fn progress(&mut self, bytes_read: u64, size: Option<u64>) {
        let start = if size.is_some() {
            Progress::bar
        } else {
            Progress::status
        };
        let progress = self.0.get_or_insert_with(|| start("reading"));
        match size {
            Some(size) => progress.advance(bytes_read, size),
            None => progress.say(format_args!("{} MB", bytes_read >> 20)),
        }
    }

    fn warn(&mut self, warning: ReadWarning) {
        ui::advise(&warning);
    }
}
