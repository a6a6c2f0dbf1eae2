//! Finds the logs and snapshots among files and folders, and reads them.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ksym::OpenFiles;
use recording::{Input, ReadError, ReadWarning};
use tracefile::{Kind, Source};
use walkdir::WalkDir;

use crate::ledger::{Ledger, MAX_REMEMBERED};
use crate::{Digest, Error, Warning, log, snapshot};

/// Digests the incidents in `paths` that reach into `span_unix_ns`.
///
/// A path is a file, `-` for standard input, or a folder, which stands for all files below it. A file
/// that is neither a log nor a snapshot gives a warning, or an error if no other file is one.
pub fn read(
    paths: &[PathBuf],
    span_unix_ns: RangeInclusive<u64>,
    warn: &mut dyn FnMut(Warning),
) -> Result<Digest, Error> {
    let mut builder = DigestBuilder::new(span_unix_ns, warn);
    let mut unused = Vec::new();
    let mut logs = Vec::new();
    for path in paths {
        for file in files(path) {
            match file.and_then(|file| Ok((open(&file)?, file))) {
                // A pipe cannot be opened again, and there may be too many files to keep open.
                Ok((source, file)) if source.kind() == Kind::Other => {
                    logs.push((source.modified().is_none().then_some(source), file));
                }
                Ok((source, file)) => unused.extend(builder.add(&file, source).err()),
                Err(error) if path.is_dir() => unused.push(error),
                Err(error) => return Err(error),
            }
        }
    }
    for (source, file) in logs {
        let source = source.map_or_else(|| open(&file), Ok);
        unused.extend(source.and_then(|source| builder.add(&file, source)).err());
    }
    let failure = unused.pop_if(|_| !builder.has_read_any);
    for error in unused {
        (builder.warn)(Warning::Unused(error));
    }
    failure.map_or_else(|| Ok(builder.finish()), Err)
}

fn unreadable(path: &Path, error: impl Into<tracefile::Error>) -> ReadError {
    ReadError::new(&Input::name_of(path), error.into())
}

fn open(path: &Path) -> Result<Source, Error> {
    Ok(Source::open(path).map_err(|error| unreadable(path, error))?)
}

/// `path` itself, or the regular files below it. Hidden ones, such as unfinished snapshots, are left out.
fn files(path: &Path) -> Vec<Result<PathBuf, Error>> {
    if path == Path::new("-") || !path.is_dir() {
        return vec![Ok(path.into())];
    }
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    let entries = walk.into_iter().filter_entry(|entry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    });
    let files = entries.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| Ok(entry.into_path())),
        Err(error) => {
            let path = error.path().unwrap_or(path).to_owned();
            // A link that leads back up is no error: its files are read where they are.
            let error: io::Error = error.into_io_error()?;
            Some(Err(unreadable(&path, error).into()))
        }
    });
    files.collect()
}

/// Digests inputs that are already open. Add all snapshots before the first log.
pub struct DigestBuilder<'w> {
    ledger: Ledger,
    digest: Digest,
    binaries: OpenFiles,
    has_read_any: bool,
    warn: &'w mut dyn FnMut(Warning),
}

impl<'w> DigestBuilder<'w> {
    /// For the incidents that reach into `span_unix_ns`.
    pub fn new(span_unix_ns: RangeInclusive<u64>, warn: &'w mut dyn FnMut(Warning)) -> Self {
        Self {
            ledger: Ledger::new(span_unix_ns),
            digest: Digest::default(),
            binaries: OpenFiles::default(),
            has_read_any: false,
            warn,
        }
    }

    /// Reads a log or a snapshot, which was opened from `path`.
    pub fn add(&mut self, path: &Path, source: Source) -> Result<(), Error> {
        let name = Input::name_of(path);
        match source.kind() {
            Kind::Other => self.add_log(name, path, source),
            Kind::PerfData => self.add_snapshot(name, path, source),
            Kind::TraceDat => Err(Error::NotASnapshot(name)),
        }
    }

    fn add_snapshot(&mut self, name: String, path: &Path, source: Source) -> Result<(), Error> {
        self.digest.sources.push(path.into());
        let path = Arc::new(path.to_owned());
        let mut warnings = Vec::new();
        let input = Input::new(name.clone(), source);
        snapshot::read(
            input,
            &name,
            &mut self.binaries,
            &mut warnings,
            |incident| {
                self.ledger.add_saved(incident, &path);
            },
        )?;
        self.has_read_any = true;
        // Lost scheduler events matter only to its timeline, which shows them.
        warnings.retain(|warning| matches!(warning, ReadWarning::Incomplete(_)));
        let warnings = warnings.into_iter().map(Warning::Snapshot);
        warnings.for_each(&mut self.warn);
        Ok(())
    }

    fn add_log(&mut self, name: String, path: &Path, source: Source) -> Result<(), Error> {
        let totals = log::read(source.into_reader(), |it| self.ledger.add_logged(it));
        self.ledger.end_log();
        let failure = (totals.failure).map(|it| ReadError::new(&name, tracefile::Error::from(it)));
        let skipped = totals.skipped;
        let is_binary = |byte: &u8| (1..b'\t').contains(byte);
        if totals.records == 0 && skipped.sample.iter().any(is_binary) {
            return Err(Error::NotText(name));
        }
        self.digest.skipped_lines += skipped.lines;
        if totals.records == 0 && !log::is_start_of_record(&skipped.sample) {
            if let Some(failure) = failure {
                return Err(failure.into());
            } else if skipped.lines > 0 {
                return Err(Error::NotALog { name, skipped });
            }
        }
        if totals.records > 0 {
            self.has_read_any = true;
            self.digest.sources.push(path.into());
        }
        let count = totals.unlogged;
        let warnings = [
            failure.map(Warning::Damaged),
            (count > 0).then(|| Warning::Unlogged {
                name: name.clone(),
                count,
            }),
            (skipped.lines > 0).then_some(Warning::Lines { name, skipped }),
        ];
        warnings.into_iter().flatten().for_each(&mut self.warn);
        Ok(())
    }

    /// Merges and ranks the groups.
    pub fn finish(self) -> Digest {
        if self.ledger.may_have_missed_repeats() {
            (self.warn)(Warning::TooManyRepeats(MAX_REMEMBERED));
        }
        Digest {
            groups: self.ledger.finish(),
            ..self.digest
        }
    }
}
