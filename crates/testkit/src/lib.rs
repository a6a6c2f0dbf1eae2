//! Helpers shared by the workspace's tests: visible skips, privileges and C workloads.
#![forbid(unsafe_code)]

pub mod browser;
mod machine;

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use machine::{CpuQuota, is_on_a_disk};
use rustix::pty::{self, OpenptFlags};
pub use tempfile::TempDir;

/// The user and group that [`unprivileged`] switches to.
pub const NOBODY: u32 = 65534;

/// Leaves the test with a visible skip unless `$condition` holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $need:expr) => {
        if !$condition {
            $crate::skip($need);
            return;
        }
    };
}

/// Skips the test unless it runs as root.
#[macro_export]
macro_rules! require_root {
    () => {
        $crate::require!($crate::is_root(), "root")
    };
}

/// Skips the test unless this user may open perf events on their own tasks.
#[macro_export]
macro_rules! require_perf {
    () => {
        $crate::require!(
            $crate::is_root() || $crate::paranoid() <= 2,
            "root or kernel.perf_event_paranoid <= 2"
        )
    };
}

/// Skips the test unless every named program is on `PATH`.
#[macro_export]
macro_rules! require_programs {
    ($($name:expr),+) => {
        $($crate::require!($crate::has_program($name), $name);)+
    };
}

/// Reports that the running test lacks `need`. Under `CI` that fails the test.
pub fn skip(need: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("test");
    assert!(std::env::var_os("CI").is_none(), "{test} needs {need}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: needs {need}");
}

/// Whether the tests run as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The value of `kernel.perf_event_paranoid`; the maximum on a kernel without perf events.
pub fn paranoid() -> i32 {
    let text = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    text.trim().parse().unwrap_or(i32::MAX)
}

/// Whether `name` is a file in one of the folders of `PATH`.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(name).is_file())
}

/// A folder inside the public corpus. Corpus tests are `#[ignore]`d, and `.ci/extended` runs them.
pub fn corpus(folder: &str) -> PathBuf {
    let root = std::env::var_os("PERFWHEN_CORPUS").expect("PERFWHEN_CORPUS names the corpus");
    Path::new(&root).join(folder)
}

/// A temporary folder that every user can enter and write to.
pub fn scratch() -> TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).expect("chmod");
    folder
}

/// A new pseudo-terminal: the end that a terminal emulator holds, and the one that programs write to.
pub fn terminal() -> (OwnedFd, OwnedFd) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let emulator = pty::openpt(flags).expect("a pseudo-terminal");
    pty::unlockpt(&emulator).expect("unlockpt");
    let terminal = pty::ioctl_tiocgptpeer(&emulator, flags).expect("its other end");
    (emulator, terminal)
}

/// Keeps other tests that load or watch whole CPUs waiting until the result is dropped.
pub fn exclusive_cpus() -> File {
    let user = rustix::process::geteuid().as_raw();
    let path = std::env::temp_dir().join(format!("perfwhen-tests-{user}.lock"));
    let lock = File::create(path).expect("a lock file");
    lock.lock().expect("the lock");
    lock
}

/// Compiles C `source` with `cc` into `folder/name`.
pub fn compile_c(folder: &Path, name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let program = folder.join(name);
    let source_path = folder.join(format!("{name}.c"));
    fs::write(&source_path, source).expect("the source is written");
    let mut cc = Command::new("cc");
    let output = cc.arg(&source_path).arg("-o").arg(&program).args(flags);
    let output = output.output().expect("cc runs");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{name} does not compile: {errors}");
    program
}

/// A command that runs a copy of `program` in `folder`, without root.
///
/// It is a copy because the build folder may be closed to other users.
pub fn unprivileged(program: impl AsRef<Path>, folder: &Path) -> Command {
    let program = program.as_ref();
    let copy = folder.join(program.file_name().expect("a file name"));
    if !copy.exists() {
        // Copying in this process would let a parallel test's fork hold the file open for writing.
        let copied = Command::new("cp").arg(program).arg(&copy).status();
        assert!(copied.expect("cp runs").success());
    }
    let mut command = Command::new(copy);
    command.current_dir(folder);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// The distribution's own CPython, and each version from 3.9 to 3.14. Missing ones are skipped.
pub fn pythons() -> Vec<&'static str> {
    let all = [
        "/usr/bin/python3",
        "cpython3.9",
        "cpython3.10",
        "cpython3.11",
        "cpython3.12",
        "cpython3.13",
        "cpython3.14",
        "cpython3.14t",
    ];
    let (found, missing): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| has_program(it));
    missing.into_iter().for_each(skip);
    found
}
