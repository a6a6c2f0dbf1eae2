//! A frequent scheduler event in one cache line, and the tracepoint's sample that it stands for.

use ebpf::Record;
use perfring::{CpuMode, Layout, RecordError, SampleFields, SampleId};
use tracefs::{Format, Storage};

ebpf::record! {
    /// What a program writes. The subject is the task that leaves the CPU, is woken or is moved.
    pub(super) struct Entry {
        time_ns: u64,
        /// The running task's thread id and then its process id, in four bytes each.
        current: u64,
        subject_comm: [u64; 2],
        next_comm: [u64; 2],
        /// See [`Part`].
        parts: [u64; 2],
    }
}

/// Some bytes of [`Entry::parts`]: their offset and their number.
#[derive(Clone, Copy)]
pub(super) struct Part(pub usize, pub u32);

impl Part {
    /// The thread that takes the CPU in a switch, and otherwise the subject.
    pub const OTHER_TID: Self = Self(0, 4);
    /// In a switch: the subject's `__state` and `exit_state` together, or [`PREEMPTED`].
    pub const STATE: Self = Self(4, 4);
    /// In the other events, in place of the state.
    pub const SUBJECT_CPU: Self = Self(4, 2);
    pub const DESTINATION_CPU: Self = Self(6, 2);
    pub const KIND: Self = Self(8, 1);
    pub const COMMON_FLAGS: Self = Self(9, 1);
    pub const COMMON_PREEMPT_COUNT: Self = Self(10, 1);
    pub const SUBJECT_PRIO: Self = Self(12, 2);
    pub const NEXT_PRIO: Self = Self(14, 2);
}

pub(super) const PREEMPTED: u32 = u32::MAX;

/// The events that programs record. The others are rare enough for perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    Switch,
    Waking,
    Migration,
}

impl EntryKind {
    pub const ALL: [Self; 3] = [Self::Switch, Self::Waking, Self::Migration];

    pub fn tracepoint(self) -> &'static str {
        match self {
            Self::Switch => "sched_switch",
            Self::Waking => "sched_waking",
            Self::Migration => "sched_migrate_task",
        }
    }
}

impl Entry {
    fn part(&self, Part(offset, bytes): Part) -> u32 {
        let words = self.parts.map(u64::to_ne_bytes);
        let bytes = &words.as_flattened()[offset..][..bytes as usize];
        tracefs::Abi::NATIVE.unsigned(bytes).unwrap_or(0) as u32
    }

    /// Its place in [`EntryKind::ALL`].
    pub fn kind_index(&self) -> usize {
        self.part(Part::KIND) as usize
    }

    fn tid(&self) -> u32 {
        self.current as u32
    }

    /// A deadline task's priority is -1.
    fn prio(&self, part: Part) -> FieldValue {
        FieldValue::Number((self.part(part) as i16).into())
    }
}

enum FieldValue {
    Number(i64),
    Comm([u64; 2]),
}

type Getter = fn(&Entry) -> FieldValue;

fn number(value: u32) -> FieldValue {
    FieldValue::Number(value.into())
}

/// How to get a tracepoint's field from an entry, if entries have it.
fn getter(field: &str) -> Option<Getter> {
    Some(match field {
        "common_flags" => |it| number(it.part(Part::COMMON_FLAGS)),
        "common_preempt_count" => |it| number(it.part(Part::COMMON_PREEMPT_COUNT)),
        "common_pid" | "prev_pid" => |it| number(it.tid()),
        "comm" | "prev_comm" => |it| FieldValue::Comm(it.subject_comm),
        "prio" | "prev_prio" => |it| it.prio(Part::SUBJECT_PRIO),
        "prev_state" => |it| number(reported_state(it.part(Part::STATE))),
        "next_comm" => |it| FieldValue::Comm(it.next_comm),
        "pid" | "next_pid" => |it| number(it.part(Part::OTHER_TID)),
        "next_prio" => |it| it.prio(Part::NEXT_PRIO),
        "target_cpu" | "orig_cpu" => |it| number(it.part(Part::SUBJECT_CPU)),
        "dest_cpu" => |it| number(it.part(Part::DESTINATION_CPU)),
        _ => return None,
    })
}

/// The one bit by which `sched_switch` reports a task's state.
fn reported_state(state: u32) -> u32 {
    const TASK_UNINTERRUPTIBLE: u32 = 0x2;
    const TASK_REPORT: u32 = 0x7f;
    const TASK_REPORT_IDLE: u32 = 0x80;
    const TASK_REPORT_MAX: u32 = 0x100;
    const TASK_IDLE: u32 = 0x402;
    const TASK_RTLOCK_WAIT: u32 = 0x1000;
    const TASK_FROZEN: u32 = 0x8000;
    if state == PREEMPTED {
        TASK_REPORT_MAX
    } else if state & (TASK_RTLOCK_WAIT | TASK_FROZEN) != 0 {
        TASK_UNINTERRUPTIBLE
    } else if state & TASK_IDLE == TASK_IDLE {
        TASK_REPORT_IDLE
    } else {
        let highest = (state & TASK_REPORT).checked_ilog2();
        highest.map_or(0, |bit| 1 << bit)
    }
}

/// Turns the entries of one kind into samples.
pub(super) struct SampleEncoder {
    event_id: u64,
    /// A payload with its type alone.
    blank: Vec<u8>,
    fields: Vec<(tracefs::Field, Getter)>,
}

impl SampleEncoder {
    /// `None` if this kernel's `format` has a field that entries lack.
    pub fn new(format: &Format, event_id: u64) -> Option<Self> {
        let mut fields = Vec::new();
        for field in &format.fields {
            let fits = match field.storage {
                Storage::Scalar | Storage::DataLoc => field.size <= 8,
                Storage::Array => field.size == 8 * <[u64; 2]>::WORDS,
                Storage::Trailing | Storage::RelLoc => false,
            };
            match getter(&field.name).filter(|_| fits) {
                Some(get) => fields.push((field.clone(), get)),
                None if field.name.starts_with("common_") => {}
                None => return None,
            }
        }
        let ends = format.fields.iter().map(|it| it.offset + it.size);
        let mut blank = u16::try_from(format.id).ok()?.to_ne_bytes().to_vec();
        blank.resize(ends.max()?, 0);
        Some(Self {
            event_id,
            blank,
            fields,
        })
    }

    /// Appends the sample to `out`. `payload` is scratch space.
    pub fn encode(
        &self,
        entry: &Entry,
        cpu: u32,
        layout: &Layout,
        payload: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        payload.clone_from(&self.blank);
        for (field, get) in &self.fields {
            let place = field.offset..field.offset + field.size;
            match get(entry) {
                FieldValue::Number(value) => set_number(&mut payload[place], value),
                FieldValue::Comm(words) => {
                    let words = words.map(u64::to_ne_bytes);
                    // What follows the terminator is left over from an older name.
                    let name = words.as_flattened()[..15].split(|&byte| byte == 0).next();
                    let name = name.unwrap_or_default();
                    if field.storage == Storage::DataLoc {
                        let location = (name.len() + 1) << 16 | payload.len();
                        set_number(&mut payload[place], location as i64);
                        payload.extend_from_slice(name);
                        payload.push(0);
                    } else {
                        payload[place][..name.len()].copy_from_slice(name);
                    }
                }
            }
        }
        let sample = SampleFields {
            mode: CpuMode::Kernel,
            id: SampleId {
                pid: Some((entry.current >> 32) as u32),
                tid: Some(entry.tid()),
                time_ns: Some(entry.time_ns),
                cpu: Some(cpu),
                id: Some(self.event_id),
                ..SampleId::default()
            },
            raw: payload,
            ..SampleFields::default()
        };
        layout.encode_sample(&sample, out)
    }
}

/// The programs run only on little-endian machines.
fn set_number(field: &mut [u8], value: i64) {
    field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
}
