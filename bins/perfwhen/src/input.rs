//! Opens a command's inputs, and shows how reading them goes.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use outfile::Identity;
use recording::{Info, Input, ReadObserver, ReadWarning};

use tracefile::{Kind, Source};

use crate::exit::{Failure, Result};
use crate::ui::Progress;
use crate::{output, ui};

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Input> {
    refuse_terminal(path)?;
    Ok(Input::open(path)?)
}

/// Reads a recording once before the command does. `needer` is the flag that needs this.
pub fn preview(path: &Path, needer: &str) -> Result<Info> {
    if output::is_standard(path) || path.metadata().is_ok_and(|it| !it.is_file()) {
        return Err(Failure::usage(format_args!(
            "{needer} reads the recording twice, so it needs a file"
        )));
    }
    Ok(Input::open(path)?.info(&mut ())?)
}

/// `paths`, with each folder replaced by the perf.data files in it and below it.
pub fn recordings_in(paths: &[&Path], output: Option<&Path>) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for &path in paths {
        if output::is_standard(path) || !path.is_dir() {
            found.push(path.into());
        } else if path.join("data.0").is_file() {
            return Err(unreadable(
                path,
                "it is from `perf record --threads`; `perf inject -i DIR -o FILE` makes one file of it",
            ));
        } else {
            let start = found.len();
            gather(path, &mut found).map_err(|error| unreadable(path, error))?;
            found[start..].sort();
            let written = output.and_then(Identity::of);
            if found.len() == start {
                return Err(unreadable(path, "the folder holds no perf.data file"));
            } else if written.is_some()
                && found[start..].iter().any(|it| Identity::of(it) == written)
            {
                return Err(Failure::usage("-o names a file that is being read"));
            }
        }
    }
    Ok(found)
}

fn gather(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        // A recording that is still being written has a hidden name.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
        } else if entry.file_type()?.is_dir() {
            gather(&path, found)?;
        } else if path.is_file() {
            match Source::open(&path).map(|source| source.kind()) {
                Ok(Kind::PerfData) => found.push(path),
                Ok(_) => ui::detail(format_args!(
                    "{} is no perf.data, and is left out",
                    path.display()
                )),
                Err(error) => ui::warn(format_args!("{} is left out: {error}", path.display())),
            }
        }
    }
    Ok(())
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
