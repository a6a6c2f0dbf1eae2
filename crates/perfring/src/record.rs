//! Records of every type, decoded.

use crate::bytes::Cursor;
use crate::{Counts, CpuMode, Layout, RawRecord, RecordError, Sample, kind};

/// `misc` bit 13: a data mapping, a name set by exec, or a switch out.
pub(crate) const MISC_13: u16 = 1 << 13;
/// `misc` bit 14: a mapping with a build id, or a preempted task.
pub(crate) const MISC_14: u16 = 1 << 14;

/// A decoded record. [`Layout::sample_id`] gives the time and CPU of any of them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Record<'a> {
    /// A sample.
    Sample(Sample<'a>),
    /// A new mapping, from either `MMAP` or `MMAP2`.
    Mmap(Mmap<'a>),
    /// A thread's new name.
    Comm(Comm<'a>),
    /// A new thread or process.
    Fork(Task),
    /// The end of a thread.
    Exit(Task),
    /// The ring was full, and records of any type were dropped just before this one.
    Lost {
        /// The event that reports the loss, which need not be the one that suffered it.
        id: u64,
        /// How many records were dropped.
        count: u64,
    },
    /// Samples that the hardware or a tool dropped.
    LostSamples(u64),
    /// The kernel stopped an event that interrupted too often.
    Throttle(Throttle),
    /// The kernel let a throttled event go on.
    Unthrottle(Throttle),
    /// The final counts of a thread that inherited the event.
    #[allow(missing_docs)]
    Read {
        pid: u32,
        tid: u32,
        counts: Counts<'a>,
    },
    /// A context switch.
    Switch(Switch),
    /// Kernel code, such as a BPF program, came or went.
    Ksymbol(Ksymbol<'a>),
    /// A new cgroup.
    #[allow(missing_docs)]
    Cgroup { id: u64, path: &'a [u8] },
    /// A type that this crate does not decode.
    Other(RawRecord<'a>),
}

/// Which file a mapping shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum FileId<'a> {
    /// The record is an old `MMAP`, which does not say.
    Unknown,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId(&'a [u8]),
}

/// A new mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Mmap<'a> {
    /// Whose address space it is: the kernel's, for one that a tool made for a kernel or module.
    pub mode: CpuMode,
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub len: u64,
    pub file_offset: u64,
    pub file: FileId<'a>,
    pub executable: bool,
    /// mmap(2)'s `prot`, and then its `flags`. Both are zero under [`FileId::Unknown`].
    pub protection: u32,
    pub flags: u32,
    pub path: &'a [u8],
}

/// A thread's new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Comm<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a [u8],
    /// Whether exec gave the name, and so replaced the address space.
    pub is_exec: bool,
}

/// A thread that was born or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Task {
    pub pid: u32,
    pub parent_pid: u32,
    pub tid: u32,
    pub parent_tid: u32,
    pub time_ns: u64,
    /// Whether perf made up this fork for a task that already ran. It inherits no mappings.
    pub is_synthetic: bool,
}

/// The start or end of throttling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Throttle {
    pub time_ns: u64,
    pub id: u64,
    pub stream_id: u64,
}

/// A context switch, into or out of the task in the record's [`SampleId`](crate::SampleId).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    /// Whether the task leaves the CPU.
    pub is_out: bool,
    /// Whether it leaves while it could still run.
    pub is_preempted: bool,
    /// The pid and tid of the next or previous task, for an event that watches a whole CPU.
    pub other: Option<(u32, u32)>,
}

/// Kernel code that came or went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Ksymbol<'a> {
    pub start: u64,
    pub len: u32,
    /// `PERF_RECORD_KSYMBOL_TYPE_*`: 1 for BPF, 2 for out-of-line code.
    pub kind: u16,
    pub is_removed: bool,
    pub name: &'a [u8],
}

impl Layout {
    /// Decodes a record of any type.
    #[inline]
    pub fn decode<'a>(&'a self, record: RawRecord<'a>) -> Result<Record<'a>, RecordError> {
        if record.kind() == kind::SAMPLE {
            return self.sample(record).map(Record::Sample);
        }
        self.side_band(record).ok_or_else(|| record.too_short())
    }

    /// Text ends at its NUL, so the trailer's size does not matter: some tools leave it out.
    fn side_band<'a>(&self, record: RawRecord<'a>) -> Option<Record<'a>> {
        let cursor = &mut Cursor(record.body());
        let misc = |bit| record.misc() & bit != 0;
        Some(match record.kind() {
            kind::MMAP | kind::MMAP2 => Record::Mmap(mmap(record)?),
            kind::COMM => Record::Comm(Comm {
                pid: cursor.u32()?,
                tid: cursor.u32()?,
                name: cursor.text(),
                is_exec: misc(MISC_13),
            }),
            kind::FORK => Record::Fork(task(cursor, misc(MISC_13))?),
            kind::EXIT => Record::Exit(task(cursor, false)?),
            kind::LOST => Record::Lost {
                id: cursor.u64()?,
                count: cursor.u64()?,
            },
            kind::LOST_SAMPLES => Record::LostSamples(cursor.u64()?),
            kind::THROTTLE => Record::Throttle(throttle(cursor)?),
            kind::UNTHROTTLE => Record::Unthrottle(throttle(cursor)?),
            kind::READ => Record::Read {
                pid: cursor.u32()?,
                tid: cursor.u32()?,
                counts: Counts {
                    shape: self.counts,
                    words: self.counts.take(cursor)?,
                },
            },
            switch @ (kind::SWITCH | kind::SWITCH_CPU_WIDE) => Record::Switch(Switch {
                is_out: misc(MISC_13),
                is_preempted: misc(MISC_14),
                other: match switch {
                    kind::SWITCH => None,
                    _ => Some((cursor.u32()?, cursor.u32()?)),
                },
            }),
            kind::KSYMBOL => Record::Ksymbol(Ksymbol {
                start: cursor.u64()?,
                len: cursor.u32()?,
                kind: cursor.u16()?,
                is_removed: cursor.u16()? & 1 != 0,
                name: cursor.text(),
            }),
            kind::CGROUP => Record::Cgroup {
                id: cursor.u64()?,
                path: cursor.text(),
            },
            _ => Record::Other(record),
        })
    }
}

fn mmap(record: RawRecord<'_>) -> Option<Mmap<'_>> {
    let cursor = &mut Cursor(record.body());
    let mut mmap = Mmap {
        mode: record.cpu_mode(),
        pid: cursor.u32()?,
        tid: cursor.u32()?,
        start: cursor.u64()?,
        len: cursor.u64()?,
        file_offset: cursor.u64()?,
        file: FileId::Unknown,
        executable: record.misc() & MISC_13 == 0,
        protection: 0,
        flags: 0,
        path: &[],
    };
    if record.kind() == kind::MMAP2 {
        mmap.file = if record.misc() & MISC_14 != 0 {
            let [len, _, _, _, build_id @ ..] = cursor.array::<24>()?;
            FileId::BuildId(build_id.get(..usize::from(*len))?)
        } else {
            FileId::Inode {
                major: cursor.u32()?,
                minor: cursor.u32()?,
                inode: cursor.u64()?,
                generation: cursor.u64()?,
            }
        };
        mmap.protection = cursor.u32()?;
        mmap.flags = cursor.u32()?;
    }
    mmap.path = cursor.text();
    Some(mmap)
}

fn task(cursor: &mut Cursor<'_>, is_synthetic: bool) -> Option<Task> {
    Some(Task {
        pid: cursor.u32()?,
        parent_pid: cursor.u32()?,
        tid: cursor.u32()?,
        parent_tid: cursor.u32()?,
        time_ns: cursor.u64()?,
        is_synthetic,
    })
}

fn throttle(cursor: &mut Cursor<'_>) -> Option<Throttle> {
    Some(Throttle {
        time_ns: cursor.u64()?,
        id: cursor.u64()?,
        stream_id: cursor.u64()?,
    })
}
