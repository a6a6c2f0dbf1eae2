//! A reader that takes nothing holds up neither `--duration` nor SIGTERM.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use outfile::NonBlocking;
use rustix::process::{Pid, kill_process};
use testkit::require_perf;

use crate::common::{Ran, Run, Signal, perfwhen_in, unprivileged, wait_until};

const CAPTURES: [(&str, i32, &str); 4] = [
    ("hrtimer --period 5ms 1", 0, "records were not printed"),
    ("stat -I 10", 1, "its reader stopped reading"),
    ("record -o -", 1, "its reader stopped reading"),
    ("record -o /dev/stdout", 1, "its reader stopped reading"),
];

/// A stream with no room: the end to keep, and the end to write to.
fn full(ends: (impl Into<OwnedFd>, impl Into<OwnedFd>)) -> (OwnedFd, OwnedFd) {
    let writer: OwnedFd = ends.1.into();
    let filler = NonBlocking::new(writer.try_clone().unwrap().into()).unwrap();
    while filler.try_write(&[b'\n'; 4096]).unwrap() > 0 {}
    (ends.0.into(), writer)
}

fn full_pipe() -> (OwnedFd, OwnedFd) {
    full(std::io::pipe().unwrap())
}

/// A terminal on which Ctrl-S was pressed.
fn stopped_terminal() -> (OwnedFd, OwnedFd) {
    let (emulator, terminal) = testkit::terminal();
    let mut emulator = File::from(emulator);
    emulator.write_all(b"\x13").unwrap();
    let probe = NonBlocking::new(terminal.try_clone().unwrap().into()).unwrap();
    wait_until("the terminal stops", || probe.try_write(b"x").unwrap() == 0);
    (emulator.into(), terminal)
}

/// Kills the program if the test ends first.
struct Capture(Child);

impl Capture {
    fn start(mut command: Command, stdout: OwnedFd, stderr: impl Into<Stdio>) -> Self {
        command.env("TERM", "xterm").stdout(stdout).stderr(stderr);
        Self(command.spawn().unwrap())
    }

    /// Sends SIGTERM as soon as it is caught.
    fn terminate(&self) {
        wait_until("SIGTERM is caught", || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
            let mask = status.lines().find_map(|it| it.strip_prefix("SigCgt:"));
            let mask = u64::from_str_radix(mask.unwrap().trim(), 16).unwrap();
            // The last handler to be installed is the one for SIGALRM.
            mask & 1 << (libc::SIGALRM - 1) != 0
        });
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
    }

    fn wait(mut self) -> Ran {
        wait_until("it ends", || self.0.try_wait().unwrap().is_some());
        let stderr = self.0.stderr.take().map(std::io::read_to_string);
        Ran {
            code: self.0.wait().unwrap().code(),
            stdout: String::new(),
            stderr: stderr.transpose().unwrap().unwrap_or_default(),
        }
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn captures_end_on_time_and_say_what_was_lost() {
    require_perf!();
    let folder = testkit::scratch();
    for (words, code, message) in CAPTURES {
        let start = |limit: &str| {
            let (reader, writer) = full_pipe();
            let command = perfwhen_in(folder.path(), &format!("{words} {limit} -- sleep 100"));
            (reader, Capture::start(command, writer, Stdio::piped()))
        };
        let (_reader, timed) = start("--duration 0.2");
        let (_reader, terminated) = start("");
        timed.wait().exits(code, message);
        // By now its twin has started too, which takes long in a debug build.
        terminated.terminate();
        terminated.wait().exits(code, message);
    }
}

#[test]
fn sockets_terminals_and_standard_error_hold_nothing_up() {
    require_perf!();
    let folder = testkit::scratch();
    let mut running = Vec::new();
    for (words, code) in [
        ("hrtimer --period 5ms -v 1", 0),
        ("stat -I 10", 1),
        // This draws its progress.
        ("record -o /dev/null", 0),
    ] {
        let words = format!("{words} --duration 0.6 -- sleep 100");
        let usual = || perfwhen_in(folder.path(), &words);
        for (command, (reader, writer)) in [
            (usual(), full_pipe()),
            (usual(), full(UnixStream::pair().unwrap())),
            (usual(), stopped_terminal()),
            // Another user cannot open these again.
            (unprivileged(folder.path(), &words), full_pipe()),
            (unprivileged(folder.path(), &words), stopped_terminal()),
        ] {
            let stderr = writer.try_clone().unwrap();
            running.push((reader, Capture::start(command, writer, stderr), code));
        }
    }
    for (_reader, capture, code) in running {
        capture.wait().exits(code, "");
    }
}

#[test]
fn a_final_result_waits_for_a_pager() {
    require_perf!();
    let folder = testkit::scratch();
    let (reader, writer) = full_pipe();
    let command = perfwhen_in(folder.path(), "stat --duration 0.01 -- sleep 100");
    let capture = Capture::start(command, writer, Stdio::piped());
    std::thread::sleep(std::time::Duration::from_millis(1500));
    let text = std::io::read_to_string(File::from(reader)).unwrap();
    assert!(text.contains("task-clock"));
    capture.wait().succeeds();
}

#[test]
fn sigterm_ends_a_command_that_is_stuck() {
    require_perf!();
    let folder = testkit::scratch();
    let fifo = folder.path().join("fifo");
    Command::new("mkfifo").arg(fifo).run().succeeds();
    // Opening a FIFO waits for a reader.
    let command = perfwhen_in(folder.path(), "stat -I 10 -o fifo -- true");
    let (_reader, writer) = full_pipe();
    let capture = Capture::start(command, writer, Stdio::piped());
    capture.terminate();
    capture.wait().exits(143, "SIGTERM allows two seconds");
}
