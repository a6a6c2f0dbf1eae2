//! What `/proc` says about a task. A thread's id works wherever a process's does, even after the
//! main thread has exited.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};

use crate::{Identity, Mapping};

/// The flag of a task that has forked but not run exec.
const PF_FORKNOEXEC: u64 = 0x40;

/// Now, by `CLOCK_MONOTONIC`: the clock of a live [`Symbolizer`](crate::Symbolizer).
pub fn now_ns() -> u64 {
    perfclock::now_ns(ClockId::Monotonic)
}

/// The time of day at `time_ns` of the monotonic clock.
pub(crate) fn time_of_day(time_ns: u64) -> Option<SystemTime> {
    SystemTime::now().checked_sub(Duration::from_nanos(now_ns().saturating_sub(time_ns)))
}

/// Whether `/proc` numbers tasks as we do. After `unshare --pid` alone, it shows other tasks.
pub(crate) fn is_ours() -> bool {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    !status.is_empty() && numbers(&status, "NSpid:").count() <= 1
}

impl Mapping {
    /// The executable mappings that a thread or process has now.
    pub fn of_task(tid: u32) -> std::io::Result<Vec<Self>> {
        mappings(tid)
    }

    /// Its mappings of files that are not executable. Other tools' unwinders look there for tables.
    pub fn data_of_task(tid: u32) -> std::io::Result<Vec<Self>> {
        let mut mappings = read_maps(tid, false)?;
        mappings.retain(|mapping| mapping.identity != Identity::Unknown);
        Ok(mappings)
    }
}

/// The executable mappings of `task`.
pub(crate) fn mappings(task: impl Display) -> io::Result<Vec<Mapping>> {
    read_maps(task, true)
}

pub(crate) fn read_maps(task: impl Display, executable: bool) -> io::Result<Vec<Mapping>> {
    let maps = fs::read(format!("/proc/{task}/maps"))?;
    Ok(maps
        .split(|&byte| byte == b'\n')
        .filter_map(|line| mapping(line, executable))
        .collect())
}

fn mapping(line: &[u8], executable: bool) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let range = next()?.split_once('-')?;
    let permissions = next()?;
    if permissions.contains('x') != executable {
        return None;
    }
    let offset = next()?;
    let device = next()?.split_once(':')?;
    let inode = next()?.parse().ok()?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let major = hex(device.0)? as u32;
    let minor = hex(device.1)? as u32;
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        start: hex(range.0)?,
        len: hex(range.1)?.checked_sub(hex(range.0)?)?,
        file_offset: hex(offset)?,
        path: OsStr::from_bytes(if path.is_empty() { b"//anon" } else { path }).into(),
        identity: match inode {
            0 => Identity::Unknown,
            _ => Identity::Inode {
                major,
                minor,
                inode,
                generation: 0,
            },
        },
    })
}

pub(crate) fn name(pid: u32, tid: u32) -> Option<Arc<str>> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
}

/// The path in the hierarchy that perf events use, since only such a cgroup can be a target.
pub(crate) fn cgroup(pid: u32, tid: u32) -> Option<Arc<str>> {
    let text = fs::read(format!("/proc/{pid}/task/{tid}/cgroup")).ok()?;
    let text = String::from_utf8_lossy(&text);
    let path_in = |wanted: &str| {
        let mut entries = text
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_once(':'));
        Some(
            entries
                .find(|(names, _)| names.split(',').any(|name| name == wanted))?
                .1,
        )
    };
    // A v1 mount takes the controller away from v2, whose line names no controllers.
    path_in("perf_event").or(path_in("")).map(Into::into)
}

/// Who a process is, as far as its JIT files are concerned.
#[derive(Clone)]
pub(crate) struct Owner {
    /// The process's id in its own namespace.
    pub inner_pid: u32,
    /// Empty if the process has gone.
    pub users: Vec<u32>,
    pub started: Option<SystemTime>,
    /// Its parent, if it has run no other program since the fork.
    pub forked_from: Option<u32>,
}

pub(crate) fn owner(pid: u32) -> Option<Owner> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let field = |index| {
        after_name
            .split_ascii_whitespace()
            .nth(index)?
            .parse::<u64>()
            .ok()
    };
    let started_ns = field(19)? * (1_000_000_000 / rustix::param::clock_ticks_per_second());
    Some(Owner {
        inner_pid: numbers(&status, "NSpid:").last().unwrap_or(pid),
        users: numbers(&status, "Uid:").collect(),
        started: boot_time()?.checked_add(Duration::from_nanos(started_ns)),
        forked_from: numbers(&status, "PPid:")
            .next()
            .filter(|_| field(6).is_some_and(|flags| flags & PF_FORKNOEXEC != 0)),
    })
}

/// Like a process's start time, and unlike a record's time, it is shifted by our time namespace.
pub(crate) fn boot_time() -> Option<SystemTime> {
    SystemTime::now().checked_sub(Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?)
}

/// Whether the process has a handler for `signal`.
pub(crate) fn catches(pid: Pid, signal: Signal) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let mask = field(&status, "SigCgt:").and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 != 0)
}

fn field<'a>(status: &'a [u8], key: &str) -> Option<&'a str> {
    let mut lines = status.split(|&byte| byte == b'\n');
    str::from_utf8(lines.find_map(|line| line.strip_prefix(key.as_bytes()))?).ok()
}

fn numbers<'a>(status: &'a [u8], key: &str) -> impl Iterator<Item = u32> + use<'a> {
    let line = field(status, key).unwrap_or_default();
    line.split_ascii_whitespace()
        .filter_map(|number| number.parse().ok())
}
