//! The machine and the command that made a recording.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use perfclock::{ClockId, now_ns};
use perfring::{Attr, AttrFlags};

/// Facts about a recording's origin. One that the recording lacks is empty or zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// The host's name.
    pub name: String,
    /// The kernel's release.
    pub kernel: String,
    /// The machine, as `uname -m` gives it.
    pub arch: String,
    /// The processor's model.
    pub cpu_model: String,
    /// One more than the highest CPU number.
    pub cpus_available: u32,
    /// How many CPUs were online.
    pub cpus_online: u32,
    /// The size of memory.
    pub memory_bytes: u64,
    /// The kernel's random id for that boot. Only perfwhen records it.
    pub boot_id: String,
    /// The recorder's version.
    pub recorder_version: String,
    /// The recorder's command line.
    pub command: Vec<String>,
    /// When the recording started, in nanoseconds since 1970.
    pub started_unix_ns: u64,
    /// The records' clock, if it is one that programs can read.
    pub clock: Option<Clock>,
}

/// Ties the records' times to the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// The POSIX clock's number.
    pub id: i32,
    /// What it showed at [`Host::started_unix_ns`].
    pub started_ns: u64,
}

impl Host {
    /// What makes a record's time one since 1970, if the recording says.
    pub fn unix_offset_ns(&self) -> Option<i64> {
        let started_ns = self.clock?.started_ns;
        Some(self.started_unix_ns.wrapping_sub(started_ns).cast_signed())
    }

    pub(super) fn current(attr: Option<&Attr>) -> Self {
        let uname = rustix::system::uname();
        let memory = rustix::system::sysinfo();
        let attr = attr.filter(|attr| attr.flags.contains(AttrFlags::USE_CLOCKID));
        let clock_id =
            attr.and_then(|attr| CLOCKS.into_iter().find(|id| *id as i32 == attr.clockid));
        let arguments = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        Self {
            name: uname.nodename().to_string_lossy().into(),
            kernel: uname.release().to_string_lossy().into(),
            arch: uname.machine().to_string_lossy().into(),
            cpu_model: cpu_model().unwrap_or_default(),
            cpus_available: cpu_ranges("present").last().map_or(0, |range| range.1 + 1),
            cpus_online: cpu_ranges("online").iter().map(|(a, b)| b - a + 1).sum(),
            memory_bytes: memory.totalram as u64 * u64::from(memory.mem_unit),
            boot_id: read_line("/proc/sys/kernel/random/boot_id"),
            recorder_version: concat!("perfwhen ", env!("CARGO_PKG_VERSION")).into(),
            command: arguments.collect(),
            started_unix_ns: now_ns(ClockId::Realtime),
            clock: clock_id.map(|id| Clock {
                id: id as i32,
                started_ns: now_ns(id),
            }),
        }
    }
}

const CLOCKS: [ClockId; 4] = [
    ClockId::Monotonic,
    ClockId::MonotonicRaw,
    ClockId::Realtime,
    ClockId::Boottime,
];

fn read_line(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// The first and last CPU of each range in one of the kernel's lists.
fn cpu_ranges(list: &str) -> Vec<(u32, u32)> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let text = read_line(&format!("/sys/devices/system/cpu/{list}"));
    text.split(',').filter_map(range).collect()
}

fn cpu_model() -> Option<String> {
    // The kernel builds this file as it is read, slowly, so stop after the first CPU.
    let lines = BufReader::with_capacity(256, File::open("/proc/cpuinfo").ok()?).lines();
    let mut first_cpu = lines
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let line = first_cpu.find(|line| line.starts_with("model name"))?;
    Some(line.split_once(':')?.1.trim().into())
}
