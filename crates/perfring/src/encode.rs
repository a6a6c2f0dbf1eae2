//! Writes records as the kernel would, for recordings and tests.

use crate::layout::{SAMPLE_FIELDS, TRAILER_FIELDS};
use crate::record::{MISC_13, MISC_14};
use crate::{
    AttrFlags, CpuMode, FileId, Layout, Mmap, RawRecord, Record, RecordError, Sample, SampleId,
    SampleType, kind,
};

/// The contents of a sample to write. Only those that the layout's attr asks for are used.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct SampleFields<'a> {
    pub mode: CpuMode,
    pub id: SampleId,
    pub ip: u64,
    pub addr: u64,
    pub period: u64,
    /// The words of `struct read_format`.
    pub counts: &'a [u64],
    pub callchain: &'a [u64],
    pub raw: &'a [u8],
    /// The fields that follow the raw payload, already encoded.
    pub extras: &'a [u8],
}

/// A record being appended to a buffer.
struct Writer<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Writer<'a> {
    fn new(out: &'a mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; RawRecord::HEADER_SIZE]);
        Self { out, start }
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    fn pair(&mut self, first: u32, second: u32) -> &mut Self {
        self.bytes(&first.to_ne_bytes())
            .bytes(&second.to_ne_bytes())
    }

    fn words(&mut self, words: &[u64]) -> &mut Self {
        self.out
            .extend(words.iter().flat_map(|word| word.to_ne_bytes()));
        self
    }

    fn pad(&mut self) -> &mut Self {
        let size = (self.out.len() - self.start).next_multiple_of(8);
        self.out.resize(self.start + size, 0);
        self
    }

    fn text(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(text).bytes(&[0]).pad()
    }

    fn fixed_fields(&mut self, order: &[SampleType], layout: &Layout, fields: &SampleFields<'_>) {
        let id = &fields.id;
        for &field in order.iter().filter(|field| layout.has(**field)) {
            match field {
                SampleType::IP => self.words(&[fields.ip]),
                SampleType::TID => self.pair(id.pid.unwrap_or(0), id.tid.unwrap_or(0)),
                SampleType::TIME => self.words(&[id.time_ns.unwrap_or(0)]),
                SampleType::ADDR => self.words(&[fields.addr]),
                SampleType::STREAM_ID => self.words(&[id.stream_id.or(id.id).unwrap_or(0)]),
                SampleType::CPU => self.pair(id.cpu.unwrap_or(0), 0),
                SampleType::PERIOD => self.words(&[fields.period]),
                _ => self.words(&[id.id.unwrap_or(0)]),
            };
        }
    }

    /// Fills in the header, or takes back a record that its 16-bit size cannot describe.
    fn finish(self, kind: u32, misc: u16) -> Result<(), RecordError> {
        let size = self.out.len() - self.start;
        let Ok(size) = u16::try_from(size) else {
            self.out.truncate(self.start);
            return Err(RecordError::TooLong { kind, size });
        };
        let header = &mut self.out[self.start..];
        header[..4].copy_from_slice(&kind.to_ne_bytes());
        header[4..6].copy_from_slice(&misc.to_ne_bytes());
        header[6..8].copy_from_slice(&size.to_ne_bytes());
        Ok(())
    }
}

fn bit_if(condition: bool, bit: u16) -> u16 {
    if condition { bit } else { 0 }
}

impl Layout {
    /// Appends a new sample to `out`.
    pub fn encode_sample(
        &self,
        fields: &SampleFields<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let mut writer = Writer::new(out);
        writer.fixed_fields(&SAMPLE_FIELDS, self, fields);
        if self.has(SampleType::READ) {
            writer.words(fields.counts);
        }
        if self.has(SampleType::CALLCHAIN) {
            writer
                .words(&[fields.callchain.len() as u64])
                .words(fields.callchain);
        }
        if self.has(SampleType::RAW) {
            let padded_len = (fields.raw.len() + 4).next_multiple_of(8) - 4;
            writer
                .bytes(&(padded_len as u32).to_ne_bytes())
                .bytes(fields.raw)
                .pad();
        }
        writer.bytes(fields.extras);
        writer.finish(kind::SAMPLE, fields.mode as u16)
    }

    /// Appends `record` to `out`, with `id` as its trailer if the attr asks for one.
    ///
    /// [`Record::Sample`] and [`Record::Other`] are copied as they are.
    pub fn encode(
        &self,
        record: &Record<'_>,
        id: &SampleId,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let mut writer = Writer::new(out);
        let (kind, misc) = match *record {
            Record::Sample(Sample { record, .. }) | Record::Other(record) => {
                writer.bytes(record.body());
                return writer.finish(record.kind(), record.misc());
            }
            Record::Mmap(mmap) => encode_mmap(&mmap, &mut writer),
            Record::Comm(comm) => {
                writer.pair(comm.pid, comm.tid).text(comm.name);
                (kind::COMM, bit_if(comm.is_exec, MISC_13))
            }
            Record::Fork(task) | Record::Exit(task) => {
                writer
                    .pair(task.pid, task.parent_pid)
                    .pair(task.tid, task.parent_tid);
                writer.words(&[task.time_ns]);
                let kind = if matches!(record, Record::Fork(_)) {
                    kind::FORK
                } else {
                    kind::EXIT
                };
                (kind, bit_if(task.is_synthetic, MISC_13))
            }
            Record::Lost { id, count } => {
                writer.words(&[id, count]);
                (kind::LOST, 0)
            }
            Record::LostSamples(count) => {
                writer.words(&[count]);
                (kind::LOST_SAMPLES, 0)
            }
            Record::Throttle(throttle) | Record::Unthrottle(throttle) => {
                writer.words(&[throttle.time_ns, throttle.id, throttle.stream_id]);
                let starts = matches!(record, Record::Throttle(_));
                (
                    if starts {
                        kind::THROTTLE
                    } else {
                        kind::UNTHROTTLE
                    },
                    0,
                )
            }
            Record::Read { pid, tid, counts } => {
                writer.pair(pid, tid).bytes(counts.words.as_bytes());
                (kind::READ, 0)
            }
            Record::Switch(switch) => {
                let misc = bit_if(switch.is_out, MISC_13) | bit_if(switch.is_preempted, MISC_14);
                match switch.other {
                    Some((pid, tid)) => {
                        writer.pair(pid, tid);
                        (kind::SWITCH_CPU_WIDE, misc)
                    }
                    None => (kind::SWITCH, misc),
                }
            }
            Record::Ksymbol(symbol) => {
                writer
                    .words(&[symbol.start])
                    .bytes(&symbol.len.to_ne_bytes());
                writer.bytes(&symbol.kind.to_ne_bytes());
                writer
                    .bytes(&u16::from(symbol.is_removed).to_ne_bytes())
                    .text(symbol.name);
                (kind::KSYMBOL, 0)
            }
            Record::Cgroup { id, path } => {
                writer.words(&[id]).text(path);
                (kind::CGROUP, 0)
            }
        };
        if self.attr.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            let fields = SampleFields {
                id: *id,
                ..SampleFields::default()
            };
            writer.fixed_fields(&TRAILER_FIELDS, self, &fields);
        }
        writer.finish(kind, misc)
    }
}

fn encode_mmap(mmap: &Mmap<'_>, writer: &mut Writer<'_>) -> (u32, u16) {
    let misc = mmap.mode as u16 | bit_if(!mmap.executable, MISC_13);
    writer
        .pair(mmap.pid, mmap.tid)
        .words(&[mmap.start, mmap.len, mmap.file_offset]);
    let misc = match mmap.file {
        FileId::Unknown => {
            writer.text(mmap.path);
            return (kind::MMAP, misc);
        }
        FileId::Inode {
            major,
            minor,
            inode,
            generation,
        } => {
            writer.pair(major, minor).words(&[inode, generation]);
            misc
        }
        FileId::BuildId(build_id) => {
            let build_id = &build_id[..build_id.len().min(20)];
            writer
                .bytes(&[build_id.len() as u8, 0, 0, 0])
                .bytes(build_id);
            writer.bytes(&[0; 20][build_id.len()..]);
            misc | MISC_14
        }
    };
    writer.pair(mmap.protection, mmap.flags).text(mmap.path);
    (kind::MMAP2, misc)
}

impl Sample<'_> {
    /// Appends the sample with `callchain` in place of its chain, user registers and user stack.
    ///
    /// The result suits the same attr with `CALLCHAIN` and without `REGS_USER` and `STACK_USER`.
    pub fn encode_unwound(&self, callchain: &[u64], out: &mut Vec<u8>) -> Result<(), RecordError> {
        let extras = self.extras()?;
        let mut writer = Writer::new(out);
        writer.bytes(self.fixed).bytes(self.counts.as_bytes());
        writer.words(&[callchain.len() as u64]).words(callchain);
        if self.layout.has(SampleType::RAW) {
            writer
                .bytes(&(self.raw().len() as u32).to_ne_bytes())
                .bytes(self.raw());
        }
        writer.bytes(&self.extras[..extras.user_registers_at.start]);
        writer.bytes(&self.extras[extras.user_stack_at.end..]);
        writer.finish(kind::SAMPLE, self.record.misc())
    }

    /// Appends the sample with at most `limit` bytes of its user stack, and none of the unused
    /// room. Returns whether that cut any of the stack off.
    pub fn encode_with_stack_limit(
        &self,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, RecordError> {
        let extras = self.extras()?;
        let Some(stack) = extras.user_stack else {
            out.extend_from_slice(self.record.bytes());
            return Ok(false);
        };
        let kept = &stack.bytes[..stack.bytes.len().min(limit.max(8) & !7)];
        let is_cut = kept.len() < stack.bytes.len();
        // Readers know a whole stack by the room left after it.
        let room = if is_cut || stack.is_full {
            kept.len()
        } else {
            (kept.len() + 8) & !7
        };
        let body = self.record.body();
        let before = body.len() - self.extras.len() + extras.user_stack_at.start;
        let mut writer = Writer::new(out);
        writer
            .bytes(&body[..before])
            .words(&[room as u64])
            .bytes(kept);
        writer
            .bytes(&[0; 8][..room - kept.len()])
            .words(&[kept.len() as u64]);
        writer.bytes(&self.extras[extras.user_stack_at.end..]);
        writer
            .finish(kind::SAMPLE, self.record.misc())
            .map(|()| is_cut)
    }
}
