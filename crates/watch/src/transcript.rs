//! Writes ticks as perf.data records, with just the names and mappings that their stacks need.

use std::sync::Arc;

use ksym::{Mapping, Stack, Symbolizer};
use perfring::{
    Attr, AttrFlags, Comm, Layout, Record, RecordError, Sample, SampleFields, SampleId, SampleType,
};
use rustc_hash::FxHashMap;
use sampler::Tick;
use tracefile::perf;

use recorder::user_mmap;
use resolve::Resolver;

/// Forgetting processes only costs repeats.
const MAX_PROCESSES: usize = 4096;

/// A tick, and what was found out about it.
pub(super) struct Entry<'a> {
    pub tick: &'a Tick,
    pub sample: &'a Sample<'a>,
    pub comm: &'a Arc<str>,
    pub cgroup: Option<&'a str>,
    pub stack: &'a Stack,
}

/// What every event in a watch's files has, so that any record's event and time can be found.
pub(super) fn stored(mut attr: Attr) -> Attr {
    attr.sample_type |=
        SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::CPU;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL;
    attr.set_monotonic_clock();
    attr
}

/// What a reader has been told about a process.
#[derive(Default)]
struct Told {
    mappings: Vec<Mapping>,
    names: FxHashMap<u32, Arc<str>>,
    /// Whether that has become untrue.
    is_stale: bool,
}

pub(super) struct Transcript {
    pub layout: Layout,
    processes: FxHashMap<u32, Told>,
    has_forgotten: bool,
    chain: Vec<u64>,
    payload: Vec<u8>,
}

impl Transcript {
    /// The id of the ticks' event. The kernel counts its own up from 1, and never gets here.
    pub const ID: u64 = 1 << 62;

    pub fn new(has_stacks: bool) -> Self {
        let mut attr = stored(Attr::cpu_clock(1));
        attr.sample_type |= SampleType::IP | SampleType::PERIOD | SampleType::RAW;
        attr.sample_type.set(SampleType::CALLCHAIN, has_stacks);
        let (processes, chain, payload) = Default::default();
        Self {
            layout: Layout::new(&attr),
            processes,
            has_forgotten: false,
            chain,
            payload,
        }
    }

    /// The ticks' event, for a header.
    pub fn event(&self, name: &str) -> perf::EventDesc {
        perf::EventDesc {
            name: name.into(),
            attr: *self.layout.attr(),
            ids: vec![Self::ID],
        }
    }

    /// The trailer of a record that is about no task.
    pub fn nobody() -> SampleId {
        SampleId {
            id: Some(Self::ID),
            ..SampleId::default()
        }
    }

    /// Notices when a pid gets another address space.
    pub fn follow(&mut self, record: &Record<'_>) {
        let pid = match *record {
            Record::Comm(comm) if comm.is_exec => comm.pid,
            Record::Fork(fork) if fork.pid == fork.tid => fork.pid,
            Record::Exit(exit) => {
                self.processes
                    .entry(exit.pid)
                    .and_modify(|told| drop(told.names.remove(&exit.tid)));
                return;
            }
            Record::Lost { .. } => {
                return self
                    .processes
                    .values_mut()
                    .for_each(|told| told.is_stale = true);
            }
            _ => return,
        };
        self.processes
            .entry(pid)
            .and_modify(|told| told.is_stale = true);
    }

    /// Appends the tick's sample, whose payload is the tick and then its cgroup.
    pub fn write(
        &mut self,
        entry: &Entry<'_>,
        symbolizer: &mut Symbolizer,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let Entry {
            tick,
            sample,
            stack,
            ..
        } = *entry;
        let (pid, tid, time_ns) = (Some(tick.pid()), Some(tick.tid()), Some(tick.time_ns()));
        let id = SampleId {
            pid,
            tid,
            time_ns,
            cpu: Some(tick.cpu()),
            ..Self::nobody()
        };
        if tick.tid() != 0 {
            self.introduce(entry, &id, symbolizer, out)?;
        }
        if sample
            .layout()
            .attr()
            .sample_type
            .contains(SampleType::STACK_USER)
        {
            Resolver::call_chain(sample, stack, &mut self.chain);
        } else {
            self.chain.clear();
            self.chain.extend(sample.callchain().iter());
        }
        self.payload.clear();
        tick.to_bytes(&mut self.payload);
        self.payload
            .extend(entry.cgroup.unwrap_or_default().bytes());
        let fields = SampleFields {
            mode: sample.cpu_mode(),
            id,
            ip: sample.ip().unwrap_or(0),
            period: tick.interval_ns(),
            callchain: &self.chain,
            raw: &self.payload,
            ..SampleFields::default()
        };
        self.layout.encode_sample(&fields, out)
    }

    fn introduce(
        &mut self,
        entry: &Entry<'_>,
        id: &SampleId,
        symbolizer: &mut Symbolizer,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let (pid, tid) = (entry.tick.pid(), entry.tick.tid());
        if self.processes.len() > MAX_PROCESSES {
            self.processes.clear();
            self.has_forgotten = true;
        }
        let told = self.processes.entry(pid).or_insert_with(|| Told {
            is_stale: self.has_forgotten,
            ..Told::default()
        });
        // An exec makes the reader forget the mappings.
        let is_exec = told.is_stale;
        if is_exec {
            *told = Told::default();
        }
        if told.names.get(&tid) != Some(entry.comm) && (is_exec || !entry.comm.is_empty()) {
            told.names.insert(tid, entry.comm.clone());
            self.layout.encode(
                &Record::Comm(Comm {
                    pid,
                    tid,
                    name: entry.comm.as_bytes(),
                    is_exec,
                }),
                id,
                out,
            )?;
        }
        for mapping in symbolizer.mappings_of(entry.stack) {
            if !told.mappings.contains(&mapping) {
                self.layout
                    .encode(&Record::Mmap(user_mmap(&mapping, pid)), id, out)?;
                let end = |it: &Mapping| it.start.saturating_add(it.len);
                told.mappings
                    .retain(|old| end(old) <= mapping.start || end(&mapping) <= old.start);
                told.mappings.push(mapping);
            }
        }
        Ok(())
    }
}
