//! Where results go: standard output, or a safely created file.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use outfile::Access;
use outfile::{Log, NonBlocking, Pending, Spool};
use rustix::fs::fstat;

use crate::exit::{Outcome, Result};
use crate::{signals, ui};

const BUFFER_BYTES: usize = 64 * 1024;
const STANDARD_OUTPUT: &str = "standard output";
/// How often a wait for a stalled reader asks whether to give up.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// Set at a closed pipe, since the error itself may come back wrapped in a library's own type.
static READER_LEFT: AtomicBool = AtomicBool::new(false);

/// Whether a write has failed because nobody reads the output any more.
pub fn reader_left() -> bool {
    READER_LEFT.load(Ordering::Relaxed)
}

/// Whether `path` is `-`, which names standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Writes `text` to standard output, as a command's whole result.
pub fn print(text: &str) -> Result<Outcome> {
    let mut output = Output::create(None, Access::Public)?;
    output.write_all(text.as_bytes())?;
    output.finish()?;
    Ok(Outcome::Done)
}

/// Opens a watch's log. No path, or `-`, is standard output.
pub fn open_log(path: Option<&Path>, json: bool) -> io::Result<Log> {
    let check = match json {
        true => printer::log::check_json,
        false => printer::log::check_text,
    };
    if let Some(path) = path.filter(|path| !is_standard(path)) {
        return Log::open(path, Access::Private, check);
    }
    let inode = |stream| fstat(stream).map(|status| (status.st_dev, status.st_ino));
    let is_shared = inode(rustix::stdio::stdout()) == inode(rustix::stdio::stderr());
    let spool = match is_shared.then(ui::spool).flatten() {
        // With one queue for both, no message lands inside a record.
        Some(messages) if !messages.is_file() => messages.clone(),
        _ => Spool::new(standard_output()?)?,
    };
    Ok(Log::over(spool, STANDARD_OUTPUT))
}

/// Waits for the log's reader, and says what it did not get. A closed pipe is no error.
/// Returns how many records that was.
pub fn finish_log(log: Log) -> io::Result<u64> {
    let dropped = log.dropped();
    let finished = log.finish(signals::gives_up);
    let records = finished.or_else(|error| unless_reader_left(error).map(|()| dropped))?;
    if records > 0 {
        ui::warn(format_args!(
            "{records} records were not printed, because the output's reader did not keep up"
        ));
    }
    Ok(records)
}

/// Passes on any error but a closed pipe, which is a normal end.
pub fn unless_reader_left(error: io::Error) -> io::Result<()> {
    match error.kind() {
        ErrorKind::BrokenPipe => Ok(()),
        _ => Err(error),
    }
}

fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// A buffered destination. End with [`finish`](Self::finish), or a full disk goes unnoticed.
///
/// It waits for a slow reader until [`signals::gives_up`], and for a document's until SIGTERM. From
/// then on it discards, so that the command ends as usual, and `finish` says how much was lost.
pub struct Output {
    writer: BufWriter<Destination>,
    pending: Option<Pending>,
}

impl Output {
    /// For results that are read as they come: an older file stays whole until the first of them.
    /// No path, or `-`, is standard output.
    pub fn create(path: Option<&Path>, access: Access) -> io::Result<Self> {
        let path = path.filter(|path| !is_standard(path));
        let file = match path {
            Some(path) => outfile::prepare(path, access)?,
            None => Some(standard_output()?),
        };
        Ok(Self::new(file, path, access, None))
    }

    /// For a document: an older file stays whole until [`finish`](Self::finish) replaces it.
    pub fn replace(path: Option<&Path>, access: Access) -> io::Result<Self> {
        let mut output = match path.filter(|path| !is_standard(path)) {
            Some(path) => {
                let (file, pending) = Pending::create(path, access)?;
                Self::new(Some(file), Some(path), access, Some(pending))
            }
            None => Self::create(None, access)?,
        };
        // A document comes after the run, and someone may be reading it in a pager.
        output.writer.get_mut().gives_up = |_| signals::gives_up(Duration::ZERO);
        Ok(output)
    }

    fn new(
        file: Option<File>,
        path: Option<&Path>,
        access: Access,
        pending: Option<Pending>,
    ) -> Self {
        let destination = Destination {
            file,
            name: path.unwrap_or(STANDARD_OUTPUT.as_ref()).into(),
            access,
            nonblocking: None,
            gives_up: signals::gives_up,
            discarded_bytes: 0,
        };
        Self {
            writer: BufWriter::with_capacity(BUFFER_BYTES, destination),
            pending,
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.writer
            .get_ref()
            .file
            .as_ref()
            .is_some_and(File::is_terminal)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        let destination = self.writer.get_mut();
        // Results that are empty replace an older file too.
        destination.file()?;
        if let bytes @ 1.. = destination.discarded_bytes {
            let reason = format!("its reader stopped reading, so the last {bytes} bytes are lost");
            return Err(destination.named(&io::Error::new(ErrorKind::TimedOut, reason)));
        }
        self.pending.map_or(Ok(()), Pending::commit)
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Names itself in errors, and notices a reader that has left or stalled.
struct Destination {
    /// `None` until the first write creates it.
    file: Option<File>,
    name: PathBuf,
    access: Access,
    /// The same file, once a blocking write will not do.
    nonblocking: Option<NonBlocking>,
    gives_up: fn(Duration) -> bool,
    discarded_bytes: usize,
}

impl Destination {
    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => outfile::create(&self.name, self.access)?,
        };
        Ok(self.file.insert(file))
    }

    fn named(&self, error: &io::Error) -> io::Error {
        if error.kind() == ErrorKind::BrokenPipe {
            READER_LEFT.store(true, Ordering::Relaxed);
        }
        let message = format!("cannot write {}: {error}", self.name.display());
        io::Error::new(error.kind(), message)
    }

    fn write_patiently(&mut self, stream: &NonBlocking, bytes: &[u8]) -> io::Result<usize> {
        let start = Instant::now();
        let mut has_given_up = self.discarded_bytes > 0;
        while !has_given_up {
            if let written @ 1.. = stream.try_write(bytes)? {
                return Ok(written);
            }
            let has_room = stream.wait_for_room(Some(CHECK_EVERY));
            // A reader that is merely slow is given up on only after SIGTERM.
            has_given_up = (self.gives_up)(if has_room {
                Duration::ZERO
            } else {
                start.elapsed()
            });
        }
        self.discarded_bytes += bytes.len();
        Ok(bytes.len())
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.nonblocking.is_none() && !signals::are_caught() {
            match self.file()?.write(bytes) {
                // Whoever shares our standard output may have made it non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result.map_err(|error| self.named(&error)),
            }
        }
        let stream = match self.nonblocking.take() {
            Some(stream) => stream,
            None => NonBlocking::new(self.file()?.try_clone()?)?,
        };
        let result = self.write_patiently(&stream, bytes);
        self.nonblocking = Some(stream);
        result.map_err(|error| self.named(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
