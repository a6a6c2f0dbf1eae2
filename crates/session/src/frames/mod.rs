//! Finds the interpreters among a session's processes, and has the kernel copy their frames.

mod filter;
mod programs;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use evspec::CpuSet;
use interpreter::{Execs, Finder, Interpreters, MappedFile};
use perfring::{Attr, Event, FileId, Layout, RawRecord, Record, kind};

pub(crate) use self::filter::CopyFilter;
use self::programs::Programs;
pub use self::programs::SampleSource;
use crate::{Closer, RingId, RingKind, RingSet, Target, Warning, stamped};

/// How long a start waits for the search of chosen processes. That of all goes on beside the run.
const SEARCH_PATIENCE: Duration = Duration::from_secs(1);
/// A copy and its sample come from one interrupt, which a hypervisor may hold up.
const MAX_DISTANCE_NS: u64 = 2_000_000;

/// What a run needs to give its stacks an interpreter's frames, if it has BPF's privileges.
/// Until there is an interpreter, it costs nothing.
pub fn interpreters() -> Option<Arc<Interpreters>> {
    crate::bpf::is_privileged().then_some(())?;
    let last_cpu = CpuSet::possible().ok()?.iter().last()?;
    Some(Interpreters::new(last_cpu as usize + 1))
}

/// Follows interpreters for a [`Session`](crate::Session), which shows it each record.
///
/// A trigger's own program appends frames to its samples. For an event that writes its samples
/// itself, a program here writes the frames to the same ring just before, and this pairs the two.
#[derive(Debug)]
pub struct FrameCopier {
    interpreters: Arc<Interpreters>,
    finder: Finder,
    execs: Option<Execs>,
    programs: Programs,
    closer: Closer,
    /// Of the copies. A sample with an address begins the same way.
    layout: Layout,
    mapping_layout: Layout,
    /// By CPU.
    pending: BTreeMap<u32, PendingCopy>,
}

/// A copy that waits for its sample, which is the ring's next record.
#[derive(Debug, Default)]
struct PendingCopy {
    /// Its thread and time, unless the last record was no copy.
    taken: Option<(u32, u64)>,
    payload: Vec<u8>,
}

impl FrameCopier {
    /// `sources` are those of the events that write their samples themselves.
    pub fn new(interpreters: Arc<Interpreters>, sources: &[SampleSource]) -> Self {
        Self {
            interpreters,
            finder: Finder::default(),
            execs: None,
            programs: Programs::new(sources),
            closer: Closer::default(),
            layout: Layout::new(&stamped(Attr::bpf_output())),
            mapping_layout: Layout::new(&Attr::dummy()),
            pending: BTreeMap::new(),
        }
    }

    /// For the resolver that names the samples.
    pub fn interpreters(&self) -> &Arc<Interpreters> {
        &self.interpreters
    }

    /// Looks for the interpreters that run already. New mappings must be tracked by now.
    pub(crate) fn search(&mut self, target: &Target, rings: &RingSet) {
        self.closer = target.closer();
        match target.tasks() {
            Some(_) if target.starts_at_exec() => {}
            Some(tasks) => self
                .interpreters
                .add_running(Some(tasks.processes()), SEARCH_PATIENCE),
            None => self.interpreters.add_running(None, Duration::ZERO),
        }
        self.update(rings);
        if let Some(execs) = self.execs.as_mut().filter(|_| target.workload().is_some()) {
            execs.expect();
        }
    }

    /// Takes each record as it leaves `ring`. Returns whether it is a copy, which nobody else needs.
    #[inline]
    fn take(&mut self, ring: RingId, record: RawRecord<'_>) -> bool {
        match ring.kind {
            RingKind::SideBand if record.kind() == kind::MMAP2 => self.note_mapping(record),
            _ if self.pairs(ring) => return self.pair(ring.cpu, record),
            _ => {}
        }
        false
    }

    fn pairs(&self, ring: RingId) -> bool {
        ring.kind == RingKind::Samples && self.is_loaded()
    }

    fn pair(&mut self, cpu: u32, record: RawRecord<'_>) -> bool {
        // A timer that the kernel throttles says so between the copy and the sample.
        if matches!(record.kind(), kind::THROTTLE | kind::UNTHROTTLE) {
            return false;
        }
        let pending = self.pending.entry(cpu).or_default();
        let before = pending.taken.take();
        let id = self.layout.sample_id(record);
        let (kind::SAMPLE, Some(tid), Some(time_ns)) = (record.kind(), id.tid, id.time_ns) else {
            return false;
        };
        if id.id == self.programs.output_id(cpu) {
            let raw = self.layout.sample(record).map(|it| it.raw());
            raw.unwrap_or_default().clone_into(&mut pending.payload);
            pending.taken = Some((tid, time_ns));
            return true;
        }
        if let Some((copied_tid, copied_ns)) = before
            && copied_tid == tid
            && copied_ns.abs_diff(time_ns) < MAX_DISTANCE_NS
        {
            self.interpreters.keep(tid, time_ns, &pending.payload);
        }
        false
    }

    fn note_mapping(&mut self, record: RawRecord<'_>) {
        if let Ok(Record::Mmap(map)) = self.mapping_layout.decode(record)
            && let FileId::Inode {
                major,
                minor,
                inode,
                generation,
            } = map.file
            && let path = Path::new(OsStr::from_bytes(map.path))
            && map.executable
            && MappedFile::is_candidate(path)
            && let Some(sighting) = self.finder.in_mapping(&MappedFile {
                pid: map.pid,
                range: map.start..map.start.saturating_add(map.len),
                file_offset: map.file_offset,
                path: path.into(),
                device: (major, minor),
                inode,
                generation,
            })
        {
            self.interpreters.add(sighting);
        }
    }

    /// Loads the programs once there is an interpreter.
    pub(crate) fn update(&mut self, rings: &RingSet) {
        self.programs.load_if_due(&self.interpreters, rings);
        if self.execs.is_none() {
            self.execs = self.interpreters.take_execs();
        }
    }

    /// Whether [`attach`](Self::attach) works for every source by now.
    pub fn is_loaded(&self) -> bool {
        self.programs.are_loaded()
    }

    /// Puts the program for `source` on `event`. An event that tasks inherit needs that before they
    /// do; any other can wait until this [is loaded](Self::is_loaded). One event serves for all of
    /// a tracepoint or a probe, and timers need none.
    pub fn attach(&mut self, event: &mut Event, source: SampleSource) {
        if let Err(error) = self.programs.attach(event, source) {
            self.interpreters.warn(&error);
        }
    }

    pub(crate) fn add_cpu(&mut self, cpu: u32, rings: &RingSet) {
        if let Err(error) = self.programs.add_cpu(cpu, rings) {
            self.interpreters.warn(&error);
        }
    }

    /// Polls readable when a new interpreter may be starting.
    pub(crate) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.execs.as_ref().map(AsFd::as_fd)
    }

    /// How soon the rings should be read for its mappings.
    pub(crate) fn time_limit(&mut self) -> Option<Duration> {
        self.execs.as_mut()?.time_limit()
    }

    pub(crate) fn take_warnings(&self) -> impl Iterator<Item = Warning> + use<> {
        self.interpreters
            .take_warnings()
            .into_iter()
            .map(Warning::Interpreter)
    }
}

impl Drop for FrameCopier {
    /// Detaching waits for all CPUs if the tracepoint has another user.
    fn drop(&mut self) {
        let links = [
            self.execs.take().map(Execs::into_link),
            self.programs.take_link(),
        ];
        self.closer
            .close_descriptors(links.into_iter().flatten().map(Into::into).collect());
    }
}
