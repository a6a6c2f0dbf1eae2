//! Has a HotSpot JVM write its perf map, as `jcmd PID Compiler.perfmap` does, but without starting
//! a second JVM, and also where no JDK is installed.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, Signal};

use crate::procfs;

const TIME_LIMIT: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is also this many times what the last request took.
const PAUSE_FACTOR: u32 = 20;
/// A JVM reuses the memory of methods that it has dropped, so an old map can misname them.
const MAP_LIFETIME: Duration = Duration::from_secs(10);
/// A JVM that is still starting does not answer yet.
const MAX_FAILURES: u32 = 3;
/// The protocol's version, the operation, and its three arguments.
const REQUEST: &[u8] = b"1\0jcmd\0Compiler.perfmap\0\0\0";

/// When one JVM is asked.
#[derive(Default)]
pub(super) struct MapRequests {
    /// Whether code without a name has run since the last request.
    pub is_wanted: bool,
    /// When the last request ended, and how long to pause after it.
    last: Option<(Instant, Duration)>,
    failures: u32,
}

impl MapRequests {
    /// Notes that a name from the map is about to be used.
    pub fn check_age(&mut self) {
        self.is_wanted |= self.last.is_none_or(|(at, _)| at.elapsed() > MAP_LIFETIME);
    }

    pub fn is_due(&self) -> bool {
        self.is_wanted
            && self.failures < MAX_FAILURES
            && self.last.is_none_or(|(at, pause)| at.elapsed() > pause)
    }

    /// Waits until the map is written. `tmp` is the JVM's `/tmp`. An error means that we give up.
    pub fn ask(&mut self, pid: u32, inner_pid: u32, tmp: &OwnedFd) -> io::Result<()> {
        let began = Instant::now();
        let result = request_map(pid, inner_pid, tmp);
        let pause = match &result {
            Ok(()) => SHORTEST_PAUSE.max(began.elapsed() * PAUSE_FACTOR),
            Err(_) => SHORTEST_PAUSE,
        };
        self.last = Some((Instant::now(), pause));
        self.is_wanted = result.is_err();
        self.failures = result.as_ref().map_or(self.failures + 1, |()| 0);
        result.or_else(|error| match self.failures < MAX_FAILURES {
            true => Ok(()),
            false => Err(error),
        })
    }
}

fn request_map(pid: u32, inner_pid: u32, tmp: &OwnedFd) -> io::Result<()> {
    let pid = Pid::from_raw(pid.cast_signed()).ok_or(ErrorKind::NotFound)?;
    let mut jvm = connect(pid, inner_pid, tmp).or_else(|_| start_listener(pid, inner_pid, tmp))?;
    jvm.set_read_timeout(Some(TIME_LIMIT))?;
    jvm.write_all(REQUEST)?;
    let mut status = [0; 2];
    jvm.read_exact(&mut status)?;
    match &status {
        b"0\n" => Ok(()),
        _ => Err(io::Error::other(
            "it refused; Compiler.perfmap needs Java 17",
        )),
    }
}

/// Connects only to a socket of that very process, since its user controls the folder.
fn connect(pid: Pid, inner_pid: u32, tmp: &OwnedFd) -> io::Result<UnixStream> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = rustix::fs::openat(tmp, format!(".java_pid{inner_pid}"), flags, Mode::empty())?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let address = SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    rustix::net::connect(&socket, &address)?;
    if rustix::net::sockopt::socket_peercred(&socket)?.pid != pid {
        return Err(io::Error::other("its socket belongs to another process"));
    }
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// A JVM opens its socket when it gets SIGQUIT while a file of this name exists.
fn start_listener(pid: Pid, inner_pid: u32, tmp: &OwnedFd) -> io::Result<UnixStream> {
    if !procfs::catches(pid, Signal::QUIT) {
        return Err(io::Error::other(
            "it does not handle SIGQUIT, which would end it",
        ));
    }
    let name = format!(".attach_pid{inner_pid}");
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    rustix::fs::openat(tmp, &name, flags, Mode::RUSR | Mode::WUSR)?;
    let wait = || {
        rustix::process::kill_process(pid, Signal::QUIT)?;
        let began = Instant::now();
        while began.elapsed() < TIME_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
            if let Ok(stream) = connect(pid, inner_pid, tmp) {
                return Ok(stream);
            }
        }
        Err(io::Error::other("it does not let tools attach"))
    };
    let stream = wait();
    rustix::fs::unlinkat(tmp, &name, AtFlags::empty())?;
    stream
}
