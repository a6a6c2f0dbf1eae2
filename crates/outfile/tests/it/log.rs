//! Logs on real files, pipes, sockets and terminals.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::path::Path;

use outfile::{Access, Log, Spool};
use rustix::fs::OFlags;
use testkit::scratch;

use crate::{mode, text};

fn open(path: &Path) -> std::io::Result<Log> {
    Log::open(path, Access::Private, |sample| match sample[0] {
        b'!' => Err("it is foreign".into()),
        _ => Ok(()),
    })
}

fn write(log: &mut Log, line: &str) {
    log.push(|out| writeln!(out, "{line}").unwrap());
    log.flush().unwrap();
}

fn plant(path: &Path, contents: &str, mode: u32) {
    fs::write(path, contents).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_log_survives_a_torn_line_a_truncation_and_a_rename() {
    let folder = scratch();
    let path = folder.path().join("log");
    plant(&path, "one\ntw", 0o600);
    let mut log = open(&path).unwrap();
    assert_eq!(text(&path), "one\ntw");
    write(&mut log, "three");
    assert_eq!(text(&path), "one\ntw\nthree\n");

    File::create(&path).unwrap();
    write(&mut log, "four");
    fs::rename(&path, path.with_extension("1")).unwrap();
    plant(&path, "!", 0o600);
    assert!(log.reopen().is_err());
    write(&mut log, "five");
    // As logrotate's `create 644` leaves it.
    plant(&path, "", 0o644);
    let mut early_reader = File::open(&path).unwrap();
    log.reopen().unwrap();
    write(&mut log, "six");
    assert_eq!(text(path.with_extension("1")), "four\nfive\n");
    assert_eq!((text(&path), mode(&path)), ("six\n".into(), 0o600));
    assert_eq!(early_reader.read(&mut [0]).unwrap(), 0);
}

#[test]
fn records_of_two_writers_never_mix() {
    let folder = scratch();
    let path = folder.path().join("log");
    std::thread::scope(|scope| {
        for letter in ["a", "b"] {
            let path = &path;
            scope.spawn(move || {
                let mut log = open(path).unwrap();
                for _ in 0..300 {
                    log.push(|out| writeln!(out, "{}", letter.repeat(9_999)).unwrap());
                }
                assert_eq!(log.finish(|_| true).unwrap(), 0);
            });
        }
    });
    let text = text(&path);
    assert_eq!(text.lines().count(), 600);
    assert!(text.lines().all(|line| line == line[..1].repeat(9_999)));
}

#[test]
fn an_unsafe_file_is_refused_with_the_reason_and_left_alone() {
    let folder = scratch();
    let path = folder.path().join("log");
    let refuses = |reason: &str| {
        let before = (text(&path), mode(&path));
        let error = open(&path).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert_eq!((text(&path), mode(&path)), before);
    };
    plant(&path, "!", 0o600);
    refuses("it is foreign");
    for mode in [0o640, 0o604, 0o620] {
        plant(&path, "one\n", mode);
        refuses("chmod 600");
    }
    plant(&path, "one\n", 0o600);
    fs::hard_link(&path, path.with_extension("link")).unwrap();
    refuses("hard links");
    testkit::require_root!();
    chown(&path, Some(testkit::NOBODY), None).unwrap();
    refuses("another user's");
}

const RECORDS: u64 = 60_000;

/// Pushes more than the backlog holds, with nobody reading.
fn flood(writer: OwnedFd) -> Log {
    let shared = writer.try_clone().unwrap();
    let mut log = Log::over(Spool::new(writer.into()).unwrap(), "the stream");
    for number in 0..RECORDS {
        log.push(|out| writeln!(out, "{number:0>99}").unwrap());
    }
    log.flush().unwrap();
    assert!(log.dropped() > 0);
    let flags = rustix::fs::fcntl_getfl(shared).unwrap();
    assert!(!flags.contains(OFlags::NONBLOCK));
    log
}

#[test]
fn a_stalled_reader_gets_whole_records_and_the_rest_are_counted() {
    let pipe = std::io::pipe().unwrap();
    let socket = UnixStream::pair().unwrap();
    let streams: [(OwnedFd, OwnedFd); 3] = [
        (pipe.0.into(), pipe.1.into()),
        (socket.0.into(), socket.1.into()),
        testkit::terminal(),
    ];
    for (reader, writer) in streams {
        let mut log = flood(writer);
        log.push_always(|out| out.extend(b"end\n"));
        let reading = std::thread::spawn(|| {
            let mut text = Vec::new();
            // A terminal ends with an error.
            let _ = File::from(reader).read_to_end(&mut text);
            String::from_utf8(text).unwrap()
        });
        let unwritten = log.finish(|_| false).unwrap();
        let text = reading.join().unwrap();
        let numbers = (0..RECORDS - unwritten).map(|number| format!("{number:0>99}"));
        assert!(text.lines().eq(numbers.chain(["end".into()])));
    }
}

#[test]
fn giving_up_on_a_pipe_counts_the_backlog_and_tears_no_record() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let unwritten = flood(writer.into()).finish(|_| true).unwrap();
    let mut bytes = vec![0; 2 << 20];
    let length = reader.read(&mut bytes).unwrap();
    assert_eq!(length as u64, (RECORDS - unwritten) * 100);
}

#[test]
fn a_reader_that_leaves_a_backlog_ends_the_wait() {
    let (reader, writer) = std::io::pipe().unwrap();
    let log = flood(writer.into());
    drop(reader);
    assert_eq!(
        log.finish(|_| false).unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
}
