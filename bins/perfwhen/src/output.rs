//! Where results go: standard output, or a safely created file.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

pub use outfile::Access;
use outfile::Pending;
use rustix::event::{PollFd, PollFlags, poll};

use crate::exit::{Outcome, Result};

const BUFFER_BYTES: usize = 64 * 1024;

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

/// A buffered destination. End with [`finish`](Self::finish), or a full disk goes unnoticed.
pub struct Output {
    writer: BufWriter<Destination>,
    access: Access,
    pending: Option<Pending>,
}

impl Output {
    /// For results that are read as they come. No path, or `-`, is standard output.
    pub fn create(path: Option<&Path>, access: Access) -> io::Result<Self> {
        let path = path.filter(|path| !is_standard(path));
        let file = match path {
            Some(path) => outfile::create(path, access)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        Ok(Self::new(file, path, access, None))
    }

    /// For a document: an older file stays whole until [`finish`](Self::finish) replaces it.
    pub fn replace(path: Option<&Path>, access: Access) -> io::Result<Self> {
        let Some(path) = path.filter(|path| !is_standard(path)) else {
            return Self::create(None, access);
        };
        let (file, pending) = Pending::create(path, access)?;
        Ok(Self::new(file, Some(path), access, Some(pending)))
    }

    fn new(file: File, path: Option<&Path>, access: Access, pending: Option<Pending>) -> Self {
        let path = path.map(Path::to_owned);
        let writer = BufWriter::with_capacity(BUFFER_BYTES, Destination { file, path });
        Self {
            writer,
            access,
            pending,
        }
    }

    /// Whether this is a regular file given by name, which [`reopen`](Self::reopen) serves.
    pub fn is_file(&self) -> bool {
        let Destination { file, path } = self.writer.get_ref();
        path.is_some() && file.metadata().is_ok_and(|status| status.is_file())
    }

    pub fn is_terminal(&self) -> bool {
        self.writer.get_ref().file.is_terminal()
    }

    /// Continues in whichever file has the name now, as after a log rotation.
    pub fn reopen(&mut self) -> io::Result<()> {
        self.flush()?;
        let Destination { file, path } = self.writer.get_mut();
        if let Some(path) = path {
            *file = outfile::append(path, self.access)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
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

/// Polling this for errors tells when a pipe's reader has left, with nothing written.
impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.writer.get_ref().file.as_fd()
    }
}

/// Names itself in errors, and notices a closed pipe.
struct Destination {
    file: File,
    path: Option<PathBuf>,
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            let error = match self.file.write(bytes) {
                Ok(written) => return Ok(written),
                Err(error) => error,
            };
            match error.kind() {
                // Whoever shares our standard output may have made it non-blocking.
                ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None)?;
                    continue;
                }
                ErrorKind::BrokenPipe => READER_LEFT.store(true, Ordering::Relaxed),
                _ => {}
            }
            let name = self.path.as_deref().unwrap_or("standard output".as_ref());
            let message = format!("cannot write {}: {error}", name.display());
            return Err(io::Error::new(error.kind(), message));
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
