//! Writes that do not wait for a reader, on a descriptor that other processes may share.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};

use crate::place::{WRITE, path_in_proc};

/// A pipe takes a write of up to this size whole, or not at all.
pub(crate) const PIPE_BUF: usize = 4096;

/// A file, pipe, socket or terminal whose writes return when there is no room.
///
/// `O_NONBLOCK` belongs to the open file description, which the shell and a launched command share
/// with us. So a pipe or terminal is opened a second time, and only that description gets the flag.
#[derive(Debug)]
pub struct NonBlocking {
    file: File,
    file_type: FileType,
    may_block: bool,
}

impl NonBlocking {
    /// Takes over `file`, and changes none of its flags.
    pub fn new(file: File) -> io::Result<Self> {
        let status = fs::fstat(&file)?;
        let file_type = FileType::from_raw_mode(status.st_mode);
        let has_reader = file_type == FileType::Fifo || file.is_terminal();
        // Opening /dev/ptmx again would make another terminal.
        let can_reopen = has_reader && status.st_rdev != fs::makedev(5, 2);
        let reopen = || fs::open(path_in_proc(&file), WRITE | OFlags::NONBLOCK, Mode::empty()).ok();
        let private = can_reopen.then(reopen).flatten();
        Ok(Self {
            may_block: has_reader && private.is_none(),
            file: private.map_or(file, File::from),
            file_type,
        })
    }

    /// Writes what fits, which may be nothing.
    ///
    /// Another user's pipe or terminal cannot be opened again. It gets a small write after a poll,
    /// which blocks only if another writer takes the room in between.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let written = if self.file_type == FileType::Socket {
            send(&self.file, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        } else if !self.may_block {
            rustix::io::write(&self.file, bytes)
        } else if self.wait_for_room(Some(Duration::ZERO)) {
            rustix::io::write(&self.file, &bytes[..bytes.len().min(PIPE_BUF)])
        } else {
            Err(Errno::AGAIN)
        };
        match written {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Ok(0) if !bytes.is_empty() => Err(ErrorKind::WriteZero.into()),
            written => Ok(written?),
        }
    }

    /// Whether a write could proceed, or fail, before `timeout` passed or a signal came.
    pub fn wait_for_room(&self, timeout: Option<Duration>) -> bool {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut polled = [PollFd::new(&self.file, PollFlags::OUT)];
        poll(&mut polled, timeout.as_ref()) == Ok(1)
    }

    pub(crate) fn may_block(&self) -> bool {
        self.may_block
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn file_type(&self) -> FileType {
        self.file_type
    }
}

impl AsFd for NonBlocking {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
