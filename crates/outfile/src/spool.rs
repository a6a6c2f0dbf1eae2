//! Keeps what a slow reader has no room for, and passes it on from a thread.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use rustix::io::Errno;

use crate::NonBlocking;

/// How often a wait for the reader asks whether to give up.
const CHECK_EVERY: Duration = Duration::from_millis(50);

/// A destination whose writes never wait. Clones share it, and their writes keep their order.
///
/// While the reader keeps up, each write is made at once, by the caller. A thread starts when the
/// reader falls behind, and ends when the reader has caught up.
#[derive(Clone, Debug)]
pub struct Spool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    stream: NonBlocking,
    backlog: Mutex<Backlog>,
    drained: Condvar,
}

/// Bytes to write, and how many records end in them.
type Piece = (Vec<u8>, u64);

#[derive(Debug)]
struct Backlog {
    pieces: VecDeque<Piece>,
    /// This includes the piece that is being written.
    bytes: usize,
    has_thread: bool,
    /// Records that wait, or were lost to an error.
    unwritten: u64,
    last_progress: Instant,
    error: Option<Errno>,
}

impl Spool {
    /// Callers should drop their records while [`backlog`](Self::backlog) is above this.
    pub const LIMIT_BYTES: usize = 4 << 20;

    /// Takes over `file`. See [`NonBlocking`].
    pub fn new(file: File) -> io::Result<Self> {
        let backlog = Backlog {
            pieces: VecDeque::new(),
            bytes: 0,
            has_thread: false,
            unwritten: 0,
            last_progress: Instant::now(),
            error: None,
        };
        Ok(Self(Arc::new(Shared {
            stream: NonBlocking::new(file)?,
            backlog: Mutex::new(backlog),
            drained: Condvar::new(),
        })))
    }

    /// Writes `bytes`, which hold so many `records`, now or later. An error may be an earlier write's.
    pub fn send(&self, mut bytes: &[u8], records: u64) -> io::Result<()> {
        let stream = self.stream();
        let mut backlog = self.0.lock();
        backlog.unwritten += records;
        backlog.check()?;
        while backlog.bytes == 0 && !stream.may_block() && !bytes.is_empty() {
            match stream.try_write(bytes)? {
                0 => break,
                written => bytes = &bytes[written..],
            }
        }
        if bytes.is_empty() {
            backlog.unwritten -= records;
            return Ok(());
        }
        if backlog.bytes == 0 {
            backlog.last_progress = Instant::now();
        }
        backlog.bytes += bytes.len();
        backlog.pieces.push_back((bytes.to_vec(), records));
        self.keep_moving(&mut backlog);
        Ok(())
    }

    /// Starts the thread. Where a limit forbids one, this writes what fits now instead.
    fn keep_moving(&self, backlog: &mut Backlog) {
        if !backlog.has_thread {
            let shared = Arc::clone(&self.0);
            let thread = std::thread::Builder::new().name("perfwhen-output".into());
            backlog.has_thread = thread.spawn(move || shared.pass_on()).is_ok();
        }
        while !backlog.has_thread
            && let Some(piece) = backlog.pieces.pop_front()
        {
            let written = self.stream().try_write(&piece.0);
            if !backlog.account(piece, written) {
                break;
            }
        }
    }

    /// How many bytes wait for the reader.
    pub fn backlog(&self) -> usize {
        self.0.lock().bytes
    }

    /// How many records wait for the reader, or were lost to an error.
    pub fn unwritten(&self) -> u64 {
        self.0.lock().unwritten
    }

    /// Waits until all is written, or `give_up` says so. It gets the time for which the reader has taken nothing.
    pub fn drain(&self, mut give_up: impl FnMut(Duration) -> bool) -> io::Result<()> {
        let mut backlog = self.0.lock();
        while backlog.bytes > 0 {
            self.keep_moving(&mut backlog);
            let woken = self.0.drained.wait_timeout(backlog, CHECK_EVERY);
            backlog = woken.unwrap_or_else(PoisonError::into_inner).0;
            if give_up(backlog.last_progress.elapsed()) {
                break;
            }
        }
        backlog.check()
    }

    /// Whether the destination is a regular file, which never has a backlog.
    pub fn is_file(&self) -> bool {
        self.stream().file_type() == FileType::RegularFile
    }

    pub(crate) fn stream(&self) -> &NonBlocking {
        &self.0.stream
    }
}

impl AsFd for Spool {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream().as_fd()
    }
}

impl Backlog {
    /// Notes a write of the first piece, and puts its rest back. Returns whether anything was written.
    fn account(&mut self, (mut bytes, records): Piece, written: io::Result<usize>) -> bool {
        let written = match written {
            Ok(written) => written,
            Err(error) => {
                self.error = Some(Errno::from_io_error(&error).unwrap_or(Errno::IO));
                self.pieces.clear();
                self.bytes = 0;
                return false;
            }
        };
        self.bytes -= written;
        if written == bytes.len() {
            self.unwritten -= records;
        } else {
            bytes.drain(..written);
            self.pieces.push_front((bytes, records));
        }
        if written > 0 {
            self.last_progress = Instant::now();
        }
        written > 0
    }

    fn check(&self) -> io::Result<()> {
        self.error.map_or(Ok(()), |errno| Err(errno.into()))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pass_on(&self) {
        let mut backlog = self.lock();
        while let Some(piece) = backlog.pieces.pop_front() {
            drop(backlog);
            let written = self.stream.try_write(&piece.0);
            if matches!(written, Ok(0)) {
                self.stream.wait_for_room(None);
            }
            backlog = self.lock();
            backlog.account(piece, written);
        }
        backlog.has_thread = false;
        self.drained.notify_all();
    }
}
