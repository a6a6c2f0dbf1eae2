//! Fetches files by build id through elfutils' client, which keeps the usual cache and settings.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use crate::identity::hex;
use crate::warning::{Warning, Warnings};

const CLIENT: &str = "debuginfod-find";

pub(crate) struct Debuginfod {
    urls: String,
    time_limit: Duration,
    given_up: AtomicBool,
}

impl Debuginfod {
    pub fn new(urls: String, time_limit: Duration) -> Self {
        let given_up = AtomicBool::new(urls.trim().is_empty());
        Self {
            urls,
            time_limit,
            given_up,
        }
    }

    /// The cached path of the `debuginfo` or `executable` with that id.
    pub fn find(&self, kind: &str, build_id: &[u8], warnings: &Warnings) -> Option<PathBuf> {
        if self.given_up.load(Ordering::Relaxed) {
            return None;
        }
        self.ask(kind, build_id).unwrap_or_else(|error| {
            self.given_up.store(true, Ordering::Relaxed);
            warnings.add(Warning::Debuginfod(match error.kind() {
                io::ErrorKind::TimedOut => {
                    format!("a file took over {:?}; not asking again", self.time_limit)
                }
                _ => format!("{CLIENT} (part of elfutils) does not run: {error}"),
            }));
            None
        })
    }

    fn ask(&self, kind: &str, build_id: &[u8]) -> io::Result<Option<PathBuf>> {
        let mut client = Command::new(CLIENT)
            .args([kind, &hex(build_id)])
            .env("DEBUGINFOD_URLS", &self.urls)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (sender, receiver) = mpsc::channel();
        let mut output = client.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        // Without the thread there is no sender, and so no answer.
        let _ = std::thread::Builder::new().spawn(move || {
            let mut path = Vec::new();
            sender.send(output.read_to_end(&mut path).map(|_| path))
        });
        let answer = receiver.recv_timeout(self.time_limit);
        if answer.is_err() {
            client.kill()?;
        }
        let found = client.wait()?.success();
        let path = answer.map_err(|_| io::ErrorKind::TimedOut)??;
        Ok(found.then(|| OsStr::from_bytes(path.trim_ascii_end()).into()))
    }
}
