//! Pausing, resuming and stopping a recording, in the protocol of `perf record --control`.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Error;

/// perf sends the NUL too, and its clients read five bytes.
const ACK: &[u8] = b"ack\n\0";
const LONGEST_COMMAND: usize = 4096;

#[derive(Debug)]
pub(super) enum Command {
    /// Resume or pause everything.
    Run(bool),
    /// The same for one event, by its name.
    RunEvent(bool, String),
    Stop,
    Ping,
    Unknown(String),
}

/// The recorder's end of a channel that carries a command a line.
#[derive(Debug)]
pub struct Control {
    commands: File,
    acks: Option<File>,
    unfinished: Vec<u8>,
}

impl Control {
    /// A channel for use within this process.
    pub fn pair() -> io::Result<(Self, Remote)> {
        let (ours, theirs) = UnixStream::pair()?;
        let commands = OwnedFd::from(ours.try_clone()?);
        let acks = OwnedFd::from(ours);
        Ok((
            Self::new(commands.into(), Some(acks.into())),
            Remote(theirs),
        ))
    }

    /// Opens a channel as perf names it: `fifo:PATH[,ACK]` or `fd:N[,ACK]`.
    pub fn open(channel: &str) -> Result<Self, Error> {
        let (folder, names) = match channel.split_once(':') {
            Some(("fifo", names)) => ("", names),
            Some(("fd", numbers)) => ("/proc/self/fd", numbers),
            _ => return Err(Error::Channel(channel.into())),
        };
        let mut paths = names
            .splitn(2, ',')
            .map(|name| Path::new(folder).join(name));
        let commands = paths.next().unwrap_or_default();
        Self::fifos(&commands, paths.next().as_deref()).map_err(Error::Control)
    }

    /// Takes commands from one FIFO, and answers each on another.
    pub fn fifos(commands: &Path, acks: Option<&Path>) -> io::Result<Self> {
        Ok(Self::new(
            open_fifo(commands)?,
            acks.map(open_fifo).transpose()?,
        ))
    }

    fn new(commands: File, acks: Option<File>) -> Self {
        Self {
            commands,
            acks,
            unfinished: Vec::new(),
        }
    }

    /// Reads the commands that have arrived; `None` once no more can.
    pub(super) fn read(&mut self) -> Option<Vec<Command>> {
        let mut bytes = [0; LONGEST_COMMAND];
        let len = self.commands.read(&mut bytes).ok().filter(|len| *len > 0)?;
        self.unfinished.extend_from_slice(&bytes[..len]);
        let is_end = |byte: &u8| matches!(byte, b'\n' | b'\0');
        let whole = match self.unfinished.iter().rposition(is_end) {
            Some(end) => end + 1,
            // As in perf, a last command needs no line end.
            None if len < bytes.len() || self.unfinished.len() > bytes.len() => {
                self.unfinished.len()
            }
            None => 0,
        };
        let text: Vec<u8> = self.unfinished.drain(..whole).collect();
        Some(
            text.split(is_end)
                .filter_map(|line| parse(&String::from_utf8_lossy(line)))
                .collect(),
        )
    }

    /// Answers a command, unless nobody reads the answers.
    pub(super) fn acknowledge(&mut self) {
        if let Some(acks) = &mut self.acks {
            let mut writable = [PollFd::new(acks, PollFlags::OUT)];
            let polled = poll(&mut writable, Some(&Timespec::default()));
            if polled.is_ok() && writable[0].revents() == PollFlags::OUT {
                let _ = acks.write(ACK);
            }
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.commands.as_fd()
    }
}

fn parse(line: &str) -> Option<Command> {
    let mut words = line.split_whitespace();
    let runs = match &*words.next()?.to_ascii_lowercase() {
        "enable" | "resume" | "start" => true,
        "disable" | "pause" => false,
        "stop" => return Some(Command::Stop),
        "ping" => return Some(Command::Ping),
        _ => return Some(Command::Unknown(line.trim().into())),
    };
    Some(words.next().map_or(Command::Run(runs), |event| {
        Command::RunEvent(runs, event.into())
    }))
}

fn open_fifo(path: &Path) -> io::Result<File> {
    let open = || match path.metadata()?.file_type().is_fifo() {
        // Holding both ends, we neither wait for a client nor see one leave.
        true => File::options().read(true).write(true).open(path),
        false => Err(ErrorKind::InvalidInput.into()),
    };
    open().map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::NotFound | ErrorKind::InvalidInput => {
                "it is no FIFO; make one with mkfifo".into()
            }
            _ => error.to_string(),
        };
        io::Error::new(
            error.kind(),
            format!("cannot use {}: {cause}", path.display()),
        )
    })
}

/// Steers a running [`Recorder`](super::Recorder) from another thread.
///
/// Each call returns once it has taken effect, and fails if the recording is over.
#[derive(Debug)]
pub struct Remote(UnixStream);

impl Remote {
    /// Stops sampling. Tasks and their mappings are still followed.
    pub fn pause(&mut self) -> io::Result<()> {
        self.send("disable\n")
    }

    /// Starts sampling again.
    pub fn resume(&mut self) -> io::Result<()> {
        self.send("enable\n")
    }

    /// Ends the recording.
    pub fn stop(&mut self) -> io::Result<()> {
        self.send("stop\n")
    }

    fn send(&mut self, command: &str) -> io::Result<()> {
        self.0.write_all(command.as_bytes())?;
        self.0.read_exact(&mut [0; ACK.len()])
    }
}
