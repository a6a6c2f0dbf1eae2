//! An opened recording, before its format is chosen.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use crate::error::{Error, Result};
use crate::{perf, tracing};

/// The formats that recordings come in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From perfwhen, perf, simpleperf or hiperf.
    PerfData,
    /// From trace-cmd.
    TraceDat,
    /// Neither. The readers refuse it, and say what it looks like.
    Other,
}

/// A file or pipe whose first bytes have shown its kind.
#[derive(Debug)]
pub struct Source {
    file: File,
    /// What has been read from `file` so far.
    pub(crate) start: Vec<u8>,
    kind: Kind,
}

impl Source {
    /// Opens the file at `path`, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(match path.as_ref() {
            path if path == Path::new("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
            path => File::open(path)?,
        })
    }

    /// Takes a file at its start, or a pipe.
    pub fn new(file: File) -> Result<Self> {
        let mut start = Vec::new();
        (&file).take(16).read_to_end(&mut start)?;
        let kind = if perf::is_big_endian(&start).is_some() {
            Kind::PerfData
        } else if start.starts_with(tracing::MAGIC) {
            Kind::TraceDat
        } else {
            Kind::Other
        };
        Ok(Self { file, start, kind })
    }

    /// Which reader it needs.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The recording as a regular file, at its start. A pipe is copied to a file without a name.
    pub fn into_file(self) -> Result<File> {
        let mut file = self.file;
        if !file.metadata()?.is_file() {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut self.start.chain(file), &mut copy)?;
            file = copy;
        }
        file.rewind()?;
        Ok(file)
    }

    /// All its bytes, for a reader of another kind.
    pub fn into_reader(self) -> impl Read {
        io::Cursor::new(self.start).chain(self.file)
    }

    /// The size and times of a regular file; `None` for a pipe.
    pub fn metadata(&self) -> Option<Metadata> {
        self.file.metadata().ok().filter(Metadata::is_file)
    }

    /// The error for a reader that cannot take this kind.
    pub fn refusal(&self) -> Error {
        Error::NotRecording(match self.kind {
            Kind::PerfData => "it is a perf.data, and this needs a trace.dat".into(),
            Kind::TraceDat => "it is a trace.dat, and this needs a perf.data".into(),
            Kind::Other => describe(&self.start),
        })
    }

    /// The file or pipe, after `start`.
    pub(crate) fn into_rest(self) -> File {
        self.file
    }
}

fn describe(start: &[u8]) -> String {
    match start {
        [] => "it is empty".into(),
        [0x1f, 0x8b, ..] => "it is packed with gzip; unpack it first".into(),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is packed with zstd; unpack it first".into(),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is packed with xz; unpack it first".into(),
        _ => format!(
            "offset 0 holds \"{}\", which starts neither a perf.data nor a trace.dat",
            start[..start.len().min(8)].escape_ascii()
        ),
    }
}
