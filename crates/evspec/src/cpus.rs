//! Sets of CPUs, in the kernel's `0-3,8` notation.

use std::fmt;
use std::path::Path;

use crate::Error;

/// Above any kernel's `NR_CPUS`, so that a mistyped range cannot exhaust memory.
const CPU_LIMIT: u32 = 65536;

/// CPU numbers, ascending and without repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(Vec<u32>);

impl CpuSet {
    /// The CPUs that are online now.
    pub fn online() -> Result<Self, Error> {
        Self::read(Path::new("/sys/devices/system/cpu/online"))
    }

    /// The CPUs that the machine has, online or not.
    pub fn present() -> Result<Self, Error> {
        Self::read(Path::new("/sys/devices/system/cpu/present"))
    }

    /// The CPUs that could ever be online; per-CPU BPF maps have a slot for each.
    pub fn possible() -> Result<Self, Error> {
        Self::read(Path::new("/sys/devices/system/cpu/possible"))
    }

    /// Parses a user's `list`, all of whose CPUs must be online.
    pub fn select(list: &str) -> Result<Self, Error> {
        let mut numbers = list
            .split([',', '-'])
            .filter_map(|number| number.trim().parse().ok());
        if let Some(cpu) = numbers.find(|cpu| *cpu >= CPU_LIMIT) {
            return Err(Error::NoSuchCpu {
                cpu,
                online: Self::online()?,
            });
        }
        let chosen = Self::parse(list)?;
        if chosen.is_empty() {
            return Err(Error::CpuList(list.into()));
        }
        chosen.check_online()?;
        Ok(chosen)
    }

    /// Fails with the first of these CPUs that is offline or does not exist.
    pub fn check_online(&self) -> Result<(), Error> {
        let online = Self::online()?;
        let Some(cpu) = self.iter().find(|&cpu| !online.contains(cpu)) else {
            return Ok(());
        };
        Err(match Self::present()?.contains(cpu) {
            true => Error::CpuOffline { cpu, online },
            false => Error::NoSuchCpu { cpu, online },
        })
    }

    /// Parses `list`, whether or not this machine has those CPUs.
    pub fn parse(list: &str) -> Result<Self, Error> {
        let malformed = || Error::CpuList(list.into());
        let number = |text: &str| {
            let cpu = text.trim().parse::<u32>().ok();
            cpu.filter(|&cpu| cpu < CPU_LIMIT).ok_or_else(malformed)
        };
        let mut ranges = Vec::new();
        for item in list.split(',').filter(|item| !item.trim().is_empty()) {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let first = number(first)?;
            let last = number(last)?;
            if first > last {
                return Err(malformed());
            }
            ranges.push((first, last));
        }
        ranges.sort_unstable();
        let mut cpus: Vec<u32> = Vec::new();
        for (first, last) in ranges {
            let unseen = cpus.last().map_or(first, |&seen| first.max(seen + 1));
            cpus.extend(unseen..=last);
        }
        Ok(Self(cpus))
    }

    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        Self::parse(&std::fs::read_to_string(path).map_err(Error::file(path))?)
    }

    /// The CPUs, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: u32) -> bool {
        self.0.binary_search(&cpu).is_ok()
    }

    /// How many CPUs the set holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the set holds no CPU.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<u32> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(cpus: I) -> Self {
        let mut cpus = Vec::from_iter(cpus);
        cpus.sort_unstable();
        cpus.dedup();
        Self(cpus)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.0.chunk_by(|left, right| left + 1 == *right);
        let runs = runs.map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        formatter.pad(&runs.collect::<Vec<_>>().join(","))
    }
}
