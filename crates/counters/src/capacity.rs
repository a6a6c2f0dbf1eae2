//! Finds out by trial how many hardware counters each CPU has free.

use evspec::{Catalog, CpuSet, EventSpec, Refusal};
use perfring::{AttrFlags, Scope};
use rustix::thread::sched_setaffinity;

use crate::Error;
use crate::plan::READ_FORMAT;

/// More than any PMU has.
const MOST_COUNTERS: usize = 64;

/// For each of `cpus` that this process may run on, how many events it can count at once.
pub fn hardware_counters(catalog: &Catalog, cpus: &CpuSet) -> Result<Vec<(u32, usize)>, Error> {
    let cycles = catalog.events(&["cycles:u"])?.remove(0);
    let survey = || {
        let mut found = Vec::new();
        for cpu in cpus.iter().filter(|&cpu| move_to(cpu)) {
            let mut counters = 0;
            while counters < MOST_COUNTERS && run_together(&cycles, cpu, counters + 1)? {
                counters += 1;
            }
            found.push((cpu, counters));
        }
        Ok(found)
    };
    // On a thread of its own, to leave the caller's affinity alone.
    let found = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, survey)
            .map(|thread| thread.join())
    })?;
    found.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn move_to(cpu: u32) -> bool {
    let mut only = rustix::thread::CpuSet::new();
    let cpu = cpu as usize;
    cpu < rustix::thread::CpuSet::MAX_CPU && {
        only.set(cpu);
        sched_setaffinity(None, &only).is_ok()
    }
}

/// A group can open and still never run, as when the NMI watchdog holds a counter.
fn run_together(event: &EventSpec, cpu: u32, count: usize) -> Result<bool, Error> {
    let cpu = Some(cpu);
    let Some(mut attr) = event.attr(cpu) else {
        return Ok(false);
    };
    attr.read_format = READ_FORMAT;
    let mut group = Vec::new();
    for _ in 0..count {
        attr.flags.set(AttrFlags::DISABLED, group.is_empty());
        match event.open(&attr, Scope::Thread { tid: 0, cpu }, group.first_mut()) {
            Ok(member) => group.push(member),
            Err(error)
                if matches!(
                    error.refusal(),
                    Some(Refusal::GroupTooLarge | Refusal::Unsupported)
                ) =>
            {
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        }
    }
    group[0].enable()?;
    Ok(group[0].read()?.running_ns > Some(0))
}
