//! A log of whole records: appended to, and never waiting for its reader.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, OFlags};

use crate::nonblocking::PIPE_BUF;
use crate::place::{Occupant, Place, path_in_proc};
use crate::{Access, Spool, at, naming, refused};

/// The most that one write to a regular file holds, unless a single record is larger.
const FILE_PIECE_BYTES: usize = 64 << 10;
/// How much of each end of an existing file is shown to the [`LogCheck`].
const SAMPLE_BYTES: u64 = 64 << 10;
/// Long enough for another process to finish the write that it is in.
const WRITE_IN_PROGRESS: Duration = Duration::from_millis(20);

/// Sees text from both ends of an existing file, and says why it must not be appended to.
pub type LogCheck = fn(&[u8]) -> Result<(), String>;

/// Takes records that end in a newline.
///
/// Each write holds whole records and goes to the file's end. So restarts, several writers and
/// logrotate's `copytruncate` are safe. When a reader falls [`Spool::LIMIT_BYTES`] behind, whole
/// records are dropped and counted. End with [`finish`](Self::finish).
///
/// ```
/// # let folder = testkit::scratch();
/// # let path = folder.path().join("log");
/// for run in ["first\n", "second\n"] {
///     let mut log = outfile::Log::open(&path, outfile::Access::Private, |_| Ok(()))?;
///     log.push(|buffer| buffer.extend(run.bytes()));
///     log.finish(|stalled| stalled.as_secs() >= 1)?;
/// }
/// assert_eq!(std::fs::read_to_string(&path)?, "first\nsecond\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Log {
    spool: Spool,
    name: PathBuf,
    /// How to open a named file again.
    rules: Option<(Access, LogCheck)>,
    buffer: Vec<u8>,
    buffered_records: u64,
    dropped: u64,
    /// The backlog was above its limit at the last write.
    is_full: bool,
    /// Nothing was written yet, or the last write failed.
    may_be_torn: bool,
    error: Option<io::Error>,
}

impl Log {
    /// Opens or creates the log at `path`, and writes nothing yet.
    ///
    /// A file with contents is refused if it is another user's, has hard links, is open to more users
    /// than `access` allows, or fails `check`. An empty file with such an owner, link or mode is replaced.
    pub fn open(path: &Path, access: Access, check: LogCheck) -> io::Result<Self> {
        let spool = at(path, |place| Spool::new(open(&place, access, check)?))?;
        let rules = spool.is_file().then_some((access, check));
        Ok(Self {
            rules,
            ..Self::over(spool, path)
        })
    }

    /// A log on something that is open already, such as standard output. Errors call it `name`.
    pub fn over(spool: Spool, name: impl Into<PathBuf>) -> Self {
        Self {
            spool,
            name: name.into(),
            rules: None,
            buffer: Vec::new(),
            buffered_records: 0,
            dropped: 0,
            is_full: false,
            may_be_torn: true,
            error: None,
        }
    }

    /// Adds the record that `write` appends to a buffer. For a dropped record, `write` is not called.
    #[inline]
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.is_full = self.is_full && self.spool.backlog() > Spool::LIMIT_BYTES;
        if self.is_full {
            self.dropped += 1;
        } else {
            self.push_always(write);
        }
    }

    /// Like [`push`](Self::push), for a record that is worth passing the limit, such as a summary.
    #[inline]
    pub fn push_always(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.buffer.len();
        write(&mut self.buffer);
        let piece_bytes = match self.spool.is_file() {
            true => FILE_PIECE_BYTES,
            false => PIPE_BUF,
        };
        if self.buffer.len() > piece_bytes {
            self.send(start);
        }
        self.buffered_records += 1;
    }

    /// Passes on what was pushed, without waiting. It returns the first error since the last call.
    pub fn flush(&mut self) -> io::Result<()> {
        self.send(self.buffer.len());
        self.take_error()
    }

    /// How many records were dropped so far because the reader had fallen behind.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Whether this is a regular file that was opened by name, which [`reopen`](Self::reopen) serves.
    pub fn is_file(&self) -> bool {
        self.rules.is_some()
    }

    /// Goes on in whichever file has the name now, as after a rotation. On failure the old one serves.
    pub fn reopen(&mut self) -> io::Result<()> {
        if let Some((access, check)) = self.rules {
            self.send(self.buffer.len());
            let reopened = Self::open(&self.name, access, check)?;
            self.dropped += self.spool.unwritten();
            self.spool = reopened.spool;
            self.may_be_torn = true;
        }
        Ok(())
    }

    /// The log, if it is a pipe. Polled for input, it is ready once its reader has left, and only then.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        let is_pipe = self.spool.stream().file_type() == FileType::Fifo;
        let mode = rustix::fs::fcntl_getfl(&self.spool).ok()? & OFlags::RWMODE;
        (is_pipe && mode == OFlags::WRONLY).then(|| self.spool.as_fd())
    }

    /// Waits for the reader as [`Spool::drain`] does. Returns how many records in all were not written.
    pub fn finish(mut self, give_up: impl FnMut(Duration) -> bool) -> io::Result<u64> {
        self.send(self.buffer.len());
        self.error = self.error.take().or(self.spool.drain(give_up).err());
        self.take_error()?;
        Ok(self.dropped + self.spool.unwritten())
    }

    fn take_error(&mut self) -> io::Result<()> {
        let error = self.error.take();
        error.map_or(Ok(()), |error| Err(naming(&self.name, &error)))
    }

    /// Sends the buffer up to `end`, where the last counted record ends.
    fn send(&mut self, mut end: usize) {
        if end == 0 {
            return;
        }
        if self.may_be_torn && self.spool.is_file() && is_torn(self.spool.stream().file()) {
            self.buffer.insert(0, b'\n');
            end += 1;
        }
        let records = std::mem::take(&mut self.buffered_records);
        let result = self.spool.send(&self.buffer[..end], records);
        self.buffer.drain(..end);
        self.is_full = self.spool.backlog() > Spool::LIMIT_BYTES;
        self.may_be_torn = result.is_err();
        self.error = self.error.take().or(result.err());
    }
}

fn open(place: &Place, access: Access, check: LogCheck) -> io::Result<File> {
    let file = match place.occupant {
        Occupant::Stream => return place.open_stream(),
        Occupant::File => open_existing(place, access, check)?,
        Occupant::Nothing => match place.create(&place.name, access) {
            // Another writer has started at the same moment.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                open_existing(place, access, check)?
            }
            created => created?,
        },
    };
    rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

fn open_existing(place: &Place, access: Access, check: LogCheck) -> io::Result<File> {
    let status = place.status()?;
    if status.st_size == 0 && access.objection(&status).is_some() {
        return place.replace(access);
    }
    let file = place.open_file(OFlags::RDWR)?;
    let status = rustix::fs::fstat(&file)?;
    let verdict = match access.objection(&status) {
        Some(reason) => Err(reason),
        None if status.st_size == 0 => Ok(()),
        None => check(&both_ends(&file, status.st_size as u64)?),
    };
    match verdict {
        Ok(()) => Ok(file),
        Err(reason) => Err(refused(format!(
            "a log is appended to, and {reason}; move it away, or name another file"
        ))),
    }
}

fn both_ends(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let read = |offset| {
        let mut bytes = vec![0; SAMPLE_BYTES as usize];
        let length = file.read_at(&mut bytes, offset)?;
        bytes.truncate(length);
        io::Result::Ok(bytes)
    };
    Ok([read(0)?, read(size.saturating_sub(SAMPLE_BYTES))?].join(&b'\n'))
}

/// Whether the file ends within a line that nobody is still writing.
fn is_torn(file: &File) -> bool {
    let size = || file.metadata().map_or(0, |status| status.len());
    let Some(last) = size().checked_sub(1) else {
        return false;
    };
    let mut byte = [b'\n'];
    // The shell opens a file for writing only.
    let read = file.read_at(&mut byte, last);
    let _ = read.or_else(|_| File::open(path_in_proc(file))?.read_at(&mut byte, last));
    if byte == [b'\n'] {
        return false;
    }
    std::thread::sleep(WRITE_IN_PROGRESS);
    size() == last + 1
}
