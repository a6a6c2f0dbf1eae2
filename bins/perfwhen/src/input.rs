//! Opens and reads a recording for a command, with its name in every error and warning.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::Path;

use calltree::escape;
use recording::{Filter, Item, ReadSummary, Recording, TraceDat};
use resolve::Resolver;
use tracefile::Source;

use crate::exit::{Failure, Result};
use crate::{output, ui};

/// Opens a file, or standard input for `-`, far enough to tell its kind.
pub fn source(path: &Path) -> Result<Source> {
    if output::is_standard(path) && io::stdin().is_terminal() {
        return Err(Failure::usage(
            "-i - reads a recording from a pipe, not from a terminal",
        ));
    }
    Source::open(path).map_err(|error| unreadable(path, error))
}

/// Opens a perf.data, to hand out the samples that pass `filter`.
pub fn open(
    path: &Path,
    source: Source,
    options: ksym::Options,
    filter: Filter,
) -> Result<Recording> {
    let mut recording =
        Recording::open(source, options).map_err(|error| unreadable(path, error))?;
    recording.set_filter(filter).map_err(Failure::usage)?;
    Ok(recording)
}

/// Runs [`Recording::for_each`], and then warns about all that is missing from what `sink` got.
pub fn read(
    path: &Path,
    recording: &mut Recording,
    mut sink: impl FnMut(Item<'_>, &mut Resolver) -> Result<()>,
) -> Result<ReadSummary> {
    // A call here would copy each item.
    let summary = recording.for_each(
        #[inline(always)]
        |item, resolver| sink(item, resolver).map_err(Stop::Sink),
    );
    let summary = summary.map_err(|stop| match stop {
        Stop::Reading(error) => unreadable(path, error),
        Stop::Sink(failure) => failure,
    })?;
    warn_about_names(recording.resolver());
    let (warn, ending) = (
        |text: &str| ui::warn(format!("{}: {text}", name(path))),
        summary.ending,
    );
    if !ending.is_complete {
        warn_incomplete(path);
    }
    for (count, what) in [
        (summary.lost, "records were lost while recording"),
        (
            ending.unknown_records,
            "records of an unknown type or event were skipped",
        ),
        (
            ending.late_records,
            "records lie too far from their place, and came out of time order",
        ),
    ] {
        if count > 0 {
            warn(&format!("{count} {what}"));
        }
    }
    if let Some(problem) = &summary.symbols_problem {
        warn(problem);
    }
    Ok(summary)
}

/// Frees what was read on a thread that nobody waits for. A large program has millions of names.
pub fn discard(value: impl Send + 'static) {
    drop(std::thread::Builder::new().spawn(move || drop(value)));
}

/// Says what is missing from a trace.dat that was read to its end.
pub fn warn_about_trace_dat(path: &Path, recording: &TraceDat, ending: &tracefile::dat::Ending) {
    if !ending.is_complete {
        warn_incomplete(path);
    }
    let lost =
        (ending.lost > 0).then(|| format!("{} events were lost while recording", ending.lost));
    for doubt in lost.into_iter().chain(recording.doubts()) {
        ui::warn(format!("{}: {doubt}", name(path)));
    }
}

/// Says why frames have no names, as far as that has not been said yet.
pub fn warn_about_names(resolver: &mut Resolver) {
    for warning in resolver.take_warnings() {
        ui::advise(&warning);
    }
}

pub fn warn_incomplete(path: &Path) {
    let name = name(path);
    ui::warn(format!(
        "{name} is cut off or was never finished; its whole records were read"
    ));
}

pub fn unreadable(path: &Path, error: impl Display) -> Failure {
    Failure::failed(format!("cannot read {}: {error}", name(path)))
}

pub fn name(path: &Path) -> String {
    match output::is_standard(path) {
        true => "standard input".into(),
        false => escape(&path.to_string_lossy()).into(),
    }
}

enum Stop {
    Reading(tracefile::Error),
    Sink(Failure),
}

impl From<tracefile::Error> for Stop {
    fn from(error: tracefile::Error) -> Self {
        Self::Reading(error)
    }
}
