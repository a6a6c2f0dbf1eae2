//! Running the binary and reading what it says.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
pub use serde_json::Value;

/// The binary under test.
pub const BINARY: &str = env!("CARGO_BIN_EXE_perfwhen");

/// `perfwhen` with `words`, which are split at spaces. Add any that hold spaces with `arg`.
pub fn perfwhen(words: &str) -> Command {
    with_words(Command::new(BINARY), words)
}

/// Like [`perfwhen`], in `folder`.
pub fn perfwhen_in(folder: &Path, words: &str) -> Command {
    let mut command = perfwhen(words);
    command.current_dir(folder);
    command
}

/// Like [`perfwhen_in`], without root.
pub fn unprivileged(folder: &Path, words: &str) -> Command {
    with_words(testkit::unprivileged(BINARY, folder), words)
}

fn with_words(mut command: Command, words: &str) -> Command {
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command.env_remove("DEBUGINFOD_URLS");
    command
}

/// Ways to run any program in a test.
pub trait Run {
    /// Runs it to its end.
    fn run(&mut self) -> Ran;
    /// Starts it with its output piped.
    fn start(&mut self) -> Running;
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        self.output().expect("the program starts").into()
    }

    fn start(&mut self) -> Running {
        let child = self.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        Running(Some(child.expect("the program starts")))
    }
}

/// A program that has ended.
#[derive(Debug)]
pub struct Ran {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, "")
    }

    /// Asserts the exit status, and that standard error holds `message`.
    #[track_caller]
    pub fn exits(self, code: i32, message: &str) -> Self {
        assert_eq!(self.code, Some(code), "standard error: {}", self.stderr);
        assert!(
            self.stderr.contains(message),
            "no {message:?} in: {}",
            self.stderr
        );
        self
    }

    /// The JSON objects on standard output whose `type` is `kind`.
    #[track_caller]
    pub fn json(&self, kind: &str) -> Vec<Value> {
        let mut objects = json_lines(&self.stdout);
        objects.retain(|object| object["type"] == kind);
        objects
    }
}

/// Parses text in which every line must be JSON.
#[track_caller]
pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    text.lines().map(parse).collect()
}

/// The names in an object's `stack`, leaf first.
pub fn symbols(object: &Value) -> Vec<&str> {
    let stack = object["stack"].as_array().into_iter().flatten();
    stack.filter_map(|frame| frame["symbol"].as_str()).collect()
}

/// A program in the background, which is killed if the test ends first.
pub struct Running(Option<Child>);

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().expect("it is running")
    }

    pub fn pid(&mut self) -> u32 {
        self.child().id()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).expect("the signal is sent");
    }

    pub fn wait(mut self) -> Ran {
        let child = self.0.take().expect("it is running");
        child.wait_with_output().expect("it ends").into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Waits for up to 30 s until `holds` does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Hides a tracepoint from every perf event, as another tool would, until the result is dropped.
pub fn hide_tracepoint(name: &str) -> perfring::Event {
    let event = evspec::Catalog::new().events(&[name]).unwrap().remove(0);
    let attr = event.attr(None).unwrap();
    let mut opened = event
        .open(&attr, perfring::Scope::THIS_THREAD, None)
        .unwrap();
    let returns_zero = ebpf::Builder::new(ebpf::Host::Kernel).finish().unwrap();
    let program = ebpf::Program::load("hider", ebpf::ProgramType::Tracepoint, &returns_zero);
    opened
        .set_bpf(std::os::fd::AsFd::as_fd(&program.unwrap()))
        .unwrap();
    opened
}
