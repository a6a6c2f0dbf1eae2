//! An opened recording, before its format is chosen.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use crate::error::{Error, Result};
use crate::gzip::{self, Gunzip};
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

/// A file or pipe whose first bytes have shown its kind. If it is gzipped, it is read unpacked.
pub struct Source {
    rest: Rest,
    /// What has been read so far.
    pub(crate) start: Vec<u8>,
    kind: Kind,
    modified: Option<SystemTime>,
}

/// What follows a source's first bytes.
pub(crate) enum Rest {
    /// A regular file, which can be read in any order.
    File(File),
    Stream(Box<dyn Read + Send>),
}

impl Read for Rest {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Stream(stream) => stream.read(buffer),
        }
    }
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
        let metadata = file.metadata()?;
        let modified = metadata.modified().ok().filter(|_| metadata.is_file());
        let mut rest = match metadata.is_file() {
            true => Rest::File(file),
            false => Rest::Stream(Box::new(file)),
        };
        let mut start = read_start(&mut rest)?;
        if start.starts_with(gzip::MAGIC) {
            rest = Rest::Stream(Box::new(Gunzip::new(io::Cursor::new(start).chain(rest))));
            start = read_start(&mut rest)?;
        }
        let kind = if perf::is_big_endian(&start).is_some() {
            Kind::PerfData
        } else if start.starts_with(tracing::MAGIC) {
            Kind::TraceDat
        } else {
            Kind::Other
        };
        Ok(Self {
            rest,
            start,
            kind,
            modified,
        })
    }

    /// Which reader it needs.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The recording as a regular file, at its start. A stream is copied to a file without a name.
    pub(crate) fn into_file(self) -> Result<File> {
        let mut file = match self.rest {
            Rest::File(file) => file,
            Rest::Stream(_) => {
                let explain = |error: io::Error| match error.kind() {
                    ErrorKind::StorageFull | ErrorKind::NotFound | ErrorKind::PermissionDenied => {
                        io::Error::other(format!("it needs a temporary copy; set TMPDIR: {error}"))
                    }
                    _ => error,
                };
                let mut copy = tempfile::tempfile().map_err(explain)?;
                io::copy(&mut self.into_reader(), &mut copy).map_err(explain)?;
                copy
            }
        };
        file.rewind()?;
        Ok(file)
    }

    /// All its bytes, for a reader of another kind.
    pub fn into_reader(self) -> impl Read {
        io::Cursor::new(self.start).chain(self.rest)
    }

    /// How many bytes there are to read; `None` for a stream.
    pub fn size(&self) -> Option<u64> {
        match &self.rest {
            Rest::File(file) => Some(file.metadata().ok()?.len()),
            Rest::Stream(_) => None,
        }
    }

    /// When its file was last written; `None` for a pipe.
    pub fn modified(&self) -> Option<SystemTime> {
        self.modified
    }

    /// Whether it is compressed in a way that no reader takes.
    pub fn is_packed(&self) -> bool {
        packing(&self.start).is_some()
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
    pub(crate) fn into_rest(self) -> Rest {
        self.rest
    }
}

fn read_start(input: &mut Rest) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(16).read_to_end(&mut start)?;
    Ok(start)
}

/// The compressor whose output begins with `start`, which has been through gzip once already.
fn packing(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x1f, 0x8b, ..] => Some("gzip twice"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("zstd"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Some("xz"),
        _ => None,
    }
}

fn describe(start: &[u8]) -> String {
    match packing(start) {
        Some(packing) => format!("it is packed with {packing}; unpack it first"),
        None if start.is_empty() => "it is empty".into(),
        None => format!(
            "offset 0 holds \"{}\", which starts neither a perf.data nor a trace.dat",
            start[..start.len().min(8)].escape_ascii()
        ),
    }
}
