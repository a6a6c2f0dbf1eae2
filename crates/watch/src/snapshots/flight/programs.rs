//! BPF programs that record the frequent scheduler events, for a fraction of a perf event's cost.

use ebpf::btf::{Btf, Detail};
use ebpf::{
    Builder, Host, KernelStruct, Link, OverwriteRings, Place, Program, ProgramType, Record, Value,
};
use evspec::EventSpec;
use perfring::Layout;
use session::Closer;
use tracefile::perf::EventDesc;

use super::entry::{Entry, EntryKind, PREEMPTED, Part, SampleEncoder};
use super::latency_flags;

/// The id of the first program's event. It lies above those of a snapshot's other events.
const FIRST_ID: u64 = (1 << 62) + (1 << 8);

pub(super) struct SchedulerPrograms {
    rings: OverwriteRings<Entry>,
    /// In the order of [`EntryKind::ALL`].
    encoders: Vec<SampleEncoder>,
    links: Vec<Link>,
    closer: Closer,
}

impl SchedulerPrograms {
    /// Starts to record on `cpus`, and gives ids to the programs' events among `stored`, which
    /// describe `specs`.
    ///
    /// `None` where programs cannot record all that perf events would: without BPF or BTF, before
    /// Linux 5.18, in a pid namespace, or if a tracepoint has gained a field.
    pub fn attach(
        cpus: &[u32],
        ring_bytes: usize,
        specs: &[EventSpec],
        stored: &mut [EventDesc],
        closer: Closer,
    ) -> Option<Self> {
        let is_known = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
        if !is_known || cfg!(target_endian = "big") || !session::bpf::in_first_pid_namespace() {
            return None;
        }
        let capacity = ring_bytes / (8 * <Entry>::WORDS);
        let mut programs = Self {
            rings: OverwriteRings::new("perfwhen_flight", cpus, capacity).ok()?,
            encoders: Vec::new(),
            links: Vec::new(),
            closer,
        };
        let btf = Btf::kernel(Detail::Layouts).ok()?;
        let mut positions = Vec::new();
        for (id, kind) in (FIRST_ID..).zip(EntryKind::ALL) {
            let position = specs.iter().position(|it| kind_of(it) == Some(kind))?;
            let encoder = SampleEncoder::new(specs[position].format()?, id)?;
            programs.encoders.push(encoder);
            programs
                .links
                .push(attach(kind, &programs.rings, &btf).ok()?);
            positions.push(position);
        }
        for (id, position) in (FIRST_ID..).zip(positions) {
            stored[position].ids.push(id);
        }
        Some(programs)
    }

    pub fn covers(&self, cpu: u32) -> bool {
        self.rings.covers(cpu)
    }

    /// Whether a program records `event` on the CPUs that are covered.
    pub fn records(event: &EventSpec) -> bool {
        kind_of(event).is_some()
    }

    /// Replaces `out` with the samples of a covered CPU, newest first, as far back as `from_ns`.
    /// Returns whether there were older ones.
    pub fn snapshot(&self, cpu: u32, from_ns: u64, layout: &Layout, out: &mut Vec<u8>) -> bool {
        let mut entries = Vec::new();
        let is_last = |entry: &Entry| entry.time_ns <= from_ns;
        // A ring that cannot be mapped counts as overwritten.
        let has_older = self.rings.snapshot(cpu, is_last, &mut entries);
        out.clear();
        let mut payload = Vec::new();
        for entry in &entries {
            let encoder = &self.encoders[entry.kind_index()];
            // The sample is far too short to fail.
            let _ = encoder.encode(entry, cpu, layout, &mut payload, out);
        }
        has_older.unwrap_or(true)
    }
}

impl Drop for SchedulerPrograms {
    fn drop(&mut self) {
        let links = self.links.drain(..).map(Into::into);
        self.closer.close_descriptors(links.collect());
    }
}

fn kind_of(event: &EventSpec) -> Option<EntryKind> {
    let name = &event.format()?.name;
    let mut kinds = EntryKind::ALL.into_iter();
    kinds.find(|kind| kind.tracepoint() == name)
}

fn attach(kind: EntryKind, rings: &OverwriteRings<Entry>, btf: &Btf) -> Result<Link, ebpf::Error> {
    let mut code = Builder::with_btf(Host::Kernel, btf);
    rings.write(&mut code, |code, entry| fill(code, kind, entry));
    let hook = ProgramType::typed_tracepoint(btf, kind.tracepoint())?;
    Program::load("perfwhen_flight", hook, &code.finish()?)?.attach()
}

fn fill(code: &mut Builder<'_>, kind: EntryKind, entry: Entry<Place>) {
    let part = |Part(offset, bytes)| entry.parts[0].part(offset, bytes);
    let copy = |code: &mut Builder<'_>, to: Place, task, path| {
        let value = code.member(task, path);
        code.set(to, value);
    };
    let now = code.now_ns();
    code.set(entry.time_ns, now);
    code.set(part(Part::KIND), kind as u32);

    let subject = code.task_argument(usize::from(kind == EntryKind::Switch));
    copy_comm(code, entry.subject_comm, subject);
    copy(code, part(Part::SUBJECT_PRIO), subject, "prio");
    let current = if kind == EntryKind::Switch {
        let next = code.task_argument(2);
        copy_comm(code, entry.next_comm, next);
        copy(code, part(Part::OTHER_TID), next, "pid");
        copy(code, part(Part::NEXT_PRIO), next, "prio");
        let state = code.argument(3) | code.member(subject, "exit_state");
        let is_preempted = code.argument(0).is_set();
        code.set(part(Part::STATE), is_preempted.select(PREEMPTED, state));
        subject
    } else {
        copy(code, part(Part::OTHER_TID), subject, "pid");
        copy(code, part(Part::SUBJECT_CPU), subject, "thread_info.cpu");
        code.current_task_typed()
    };
    if kind == EntryKind::Migration {
        code.set(part(Part::DESTINATION_CPU), code.argument(1));
    }
    copy(code, entry.current.part(0, 4), current, "pid");
    copy(code, entry.current.part(4, 4), current, "tgid");

    // The scheduler's locks keep interrupts off, but a task that wakes itself takes none.
    let irqs_off = match kind {
        EntryKind::Waking => part(Part::OTHER_TID).differs(entry.current.part(0, 4)),
        EntryKind::Switch | EntryKind::Migration => true.into(),
    };
    let [flags, preempt_count] = latency_flags::read(code, current, irqs_off);
    code.set(part(Part::COMMON_FLAGS), flags);
    code.set(part(Part::COMMON_PREEMPT_COUNT), preempt_count);
}

/// Two plain loads cost less than the helper that copies.
fn copy_comm(code: &mut Builder<'_>, to: [Place; 2], task: KernelStruct) {
    let offset = code.layout("task_struct", "comm").offset as usize;
    for (index, word) in to.into_iter().enumerate() {
        code.set(word, task.address.at(0).part(offset + 8 * index, 8));
    }
}
