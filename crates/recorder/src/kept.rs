//! Samples for a file that has no side band, with just the names and mappings that they need.

use std::sync::Arc;

use ksym::{Mapping, Stack};
use perfring::{Comm, CpuMode, Record, RecordError, SampleFields, SampleId};
use resolve::Resolver;
use rustc_hash::FxHashMap;

use super::running::user_mmap;

/// Forgetting what was described only costs repeats.
const MAX_DESCRIBED_THREADS: usize = 8192;

/// A sample with all that a file needs to name it, however long after its process has gone.
#[derive(Clone, Debug)]
pub struct KeptSample {
    event: usize,
    pub(super) stack: Stack,
    mode: CpuMode,
    id: SampleId,
    ip: u64,
    period: u64,
    callchain: Box<[u64]>,
    raw: Box<[u8]>,
    comm: Arc<str>,
    mappings: Vec<Mapping>,
}

impl KeptSample {
    /// A sample of the header's event number `event`, whose `stack` came from `resolver`.
    ///
    /// Make it soon: a frame loses its name in the file if its mapping has gone by now.
    /// Of the `fields`, the mode, task, time, CPU, ip, period, call chain and raw payload are kept.
    pub fn new(
        event: usize,
        fields: &SampleFields<'_>,
        comm: &Arc<str>,
        stack: &Stack,
        resolver: &mut Resolver,
    ) -> Self {
        Self {
            event,
            stack: stack.clone(),
            mode: fields.mode,
            id: fields.id,
            ip: fields.ip,
            period: fields.period,
            callchain: fields.callchain.into(),
            raw: fields.raw.into(),
            comm: comm.clone(),
            mappings: resolver.symbolizer().mappings_of(stack),
        }
    }

    /// When it was taken.
    pub fn time_ns(&self) -> u64 {
        self.id.time_ns.unwrap_or_default()
    }

    pub(super) fn borrowed(&self) -> NamedSample<'_> {
        NamedSample {
            event: self.event,
            fields: SampleFields {
                mode: self.mode,
                id: self.id,
                ip: self.ip,
                period: self.period,
                callchain: &self.callchain,
                raw: &self.raw,
                ..SampleFields::default()
            },
            comm: &self.comm,
            stack: &self.stack,
            mappings: &self.mappings,
        }
    }
}

/// A sample as it is written, at once or after being kept.
pub(super) struct NamedSample<'a> {
    pub event: usize,
    pub fields: SampleFields<'a>,
    pub comm: &'a Arc<str>,
    pub stack: &'a Stack,
    pub mappings: &'a [Mapping],
}

/// What the file says about a process so far.
#[derive(Default)]
struct Process {
    mappings: Vec<Mapping>,
    names: FxHashMap<u32, Arc<str>>,
}

#[derive(Default)]
pub(super) struct Described {
    processes: FxHashMap<u32, Process>,
    threads: usize,
    has_forgotten: bool,
}

impl Described {
    /// Writes the records that a reader still lacks for `sample`.
    pub fn update(
        &mut self,
        sample: &NamedSample<'_>,
        mut write: impl FnMut(Record<'_>) -> Result<(), RecordError>,
    ) -> Result<(), RecordError> {
        let (Some(pid), Some(tid @ 1..)) = (sample.fields.id.pid, sample.fields.id.tid) else {
            return Ok(());
        };
        if self.threads > MAX_DESCRIBED_THREADS {
            *self = Self {
                has_forgotten: true,
                ..Self::default()
            };
        }
        // An exec makes the reader forget the process's mappings.
        let is_exec = match self.processes.get(&pid) {
            Some(process) => process.would_misname(sample),
            None => self.has_forgotten,
        };
        let process = self.processes.entry(pid).or_default();
        if is_exec {
            *process = Process::default();
        }
        let old_name = process.names.insert(tid, sample.comm.clone());
        self.threads += usize::from(old_name.is_none());
        if is_exec || old_name.as_deref().unwrap_or_default() != &**sample.comm {
            write(Record::Comm(Comm {
                pid,
                tid,
                name: sample.comm.as_bytes(),
                is_exec,
            }))?;
        }
        for mapping in sample.mappings {
            if !process.mappings.contains(mapping) {
                write(Record::Mmap(user_mmap(mapping, pid)))?;
                // The reader keeps what is left of a mapping that is partly covered, and so do we.
                process.mappings = process.without(mapping);
                process.mappings.push(mapping.clone());
            }
        }
        Ok(())
    }
}

impl Process {
    /// Whether a frame that had no mapping would get one from an earlier sample.
    fn would_misname(&self, sample: &NamedSample<'_>) -> bool {
        sample.stack.iter().any(|(address, location)| {
            let address = address.wrapping_sub(location.is_return().into());
            let holds = |mapping: &Mapping| mapping.range().contains(&address);
            !location.is_kernel()
                && !sample.mappings.iter().any(holds)
                && self.mappings.iter().any(holds)
        })
    }

    fn without(&self, cover: &Mapping) -> Vec<Mapping> {
        let cover = cover.range();
        let parts = self.mappings.iter().flat_map(|old| {
            let below = old.start..old.range().end.min(cover.start);
            let above = old.start.max(cover.end)..old.range().end;
            let parts = [below, above].into_iter().filter(|part| !part.is_empty());
            parts.map(|part| old.part(part))
        });
        parts.collect()
    }
}
