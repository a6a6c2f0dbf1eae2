use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ksym::{Address, Frame, Mapping, Options, Reason, Recording, Stack, Symbolizer, Task};

pub const SOURCE: &str = include_str!("program.c");

pub fn build(folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    testkit::compile_c(
        folder,
        name,
        SOURCE,
        &[&["-O2", "-pthread"], flags].concat(),
    )
}

/// Runs a shell script in `folder`, and returns what it prints.
pub fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub fn options() -> Options {
    Options {
        debuginfod_urls: None,
        ..Options::default()
    }
}

pub fn live() -> Symbolizer {
    Symbolizer::live(options())
}

/// A recording's symbolizer that has seen `task` map `mappings`.
pub fn recorded(options: Options, task: Task, mappings: &[Mapping]) -> Symbolizer {
    let mut symbolizer = Symbolizer::recorded(options, Recording::default());
    mappings
        .iter()
        .for_each(|mapping| symbolizer.map(task, mapping.clone(), 0));
    symbolizer
}

pub fn stack_at(symbolizer: &mut Symbolizer, task: Task, time_ns: u64, address: Address) -> Stack {
    let mut stack = Stack::default();
    symbolizer
        .stack(task, time_ns, &mut stack)
        .push_user(address);
    stack
}

pub fn frames_at(
    symbolizer: &mut Symbolizer,
    task: Task,
    time_ns: u64,
    address: u64,
) -> Vec<Frame> {
    let stack = stack_at(symbolizer, task, time_ns, Address::Instruction(address));
    symbolizer.frames(stack.locations()[0]).to_vec()
}

/// The name of the function, not of a call inlined into it.
pub fn name_at(
    symbolizer: &mut Symbolizer,
    task: Task,
    time_ns: u64,
    address: u64,
) -> Result<String, Reason> {
    frames_at(symbolizer, task, time_ns, address)
        .pop()
        .unwrap()
        .symbol
        .map(|name| name.to_string())
}

/// `program.c`, waiting.
pub struct Running {
    child: Child,
    pub task: Task,
    pub bias: u64,
    /// In the linker's addresses.
    pub code: Range<u64>,
    pub work: u64,
}

impl Running {
    pub fn start(program: &Path) -> Self {
        Self::spawn(&mut Command::new(program))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        let numbers: Vec<_> = line
            .split(' ')
            .map(|it| u64::from_str_radix(it, 16).unwrap())
            .collect();
        let task = Task {
            pid: child.id(),
            tid: child.id(),
        };
        Self {
            child,
            task,
            bias: numbers[0],
            code: numbers[1]..numbers[2],
            work: numbers[3],
        }
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        Mapping::of_task(self.task.tid).unwrap()
    }

    pub fn work_name(&self, symbolizer: &mut Symbolizer) -> Result<String, Reason> {
        name_at(symbolizer, self.task, ksym::now_ns(), self.work)
    }

    /// The frames at each address of the program's code.
    pub fn sweep(&self, symbolizer: &mut Symbolizer, step: usize) -> Vec<(u64, Vec<Frame>)> {
        let frames =
            |address| frames_at(symbolizer, self.task, ksym::now_ns(), self.bias + address);
        self.code
            .clone()
            .step_by(step)
            .zip(self.code.clone().step_by(step).map(frames))
            .collect()
    }

    pub fn stop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Each name in a sweep, once.
pub fn names(sweep: &[(u64, Vec<Frame>)]) -> std::collections::BTreeSet<&str> {
    sweep
        .iter()
        .flat_map(|(_, frames)| frames)
        .filter_map(|frame| frame.symbol.as_deref().ok())
        .collect()
}
