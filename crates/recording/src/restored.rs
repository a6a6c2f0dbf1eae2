//! Samples whose task or stack another recorder keeps in an unusual place, made ordinary.

use perfring::{
    Attr, BranchSampleType, CpuMode, Layout, RawRecord, RecordError, Sample, SampleFields,
    SampleId, SampleType, context,
};
use tracefile::perf::{Header, Recorder};

use crate::RecordedEvent;

/// The software event through which a BPF program writes samples.
const BPF_OUTPUT: u64 = 10;
/// No CPU remembers more calls than this.
const MOST_BRANCHES: usize = 32;

/// Where the samples of an event keep their stacks, if not in their call chains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StackPlace {
    /// `hiperf record --dedup_stack` has a table of them.
    Table,
    /// `perf record --call-graph lbr` has the user frames among the branches.
    Branches,
    /// `perf record --off-cpu`, from about 6.16, has the task, period and stack in the payload.
    Payload,
}

impl StackPlace {
    pub fn of(event: &RecordedEvent, header: &Header) -> Option<Self> {
        let attr = &event.attr;
        let has = |fields| attr.sample_type.contains(fields);
        if event.is_off_cpu()
            && (attr.kind, attr.config) == (Attr::SOFTWARE, BPF_OUTPUT)
            && has(SampleType::RAW)
        {
            Some(Self::Payload)
        } else if !header.stack_table.is_empty() {
            Some(Self::Table)
        } else {
            // Our own recorder embeds the names of the call chain, and not of the branches.
            let is_lbr = has(SampleType::CALLCHAIN | SampleType::BRANCH_STACK)
                && !has(SampleType::STACK_USER)
                && attr
                    .branch_sample_type
                    .contains(BranchSampleType::CALL_STACK)
                && header.recorder != Recorder::Perfwhen;
            is_lbr.then_some(Self::Branches)
        }
    }
}

/// Room for a sample that is written anew, with its whole stack in its call chain.
#[derive(Default)]
pub(crate) struct Restored {
    layout: Option<Layout>,
    chain: Vec<u64>,
    bytes: Vec<u8>,
}

impl Restored {
    /// `None` if the sample lacks what it should hold.
    pub fn sample<'a>(
        &'a mut self,
        sample: Sample<'a>,
        place: StackPlace,
        header: &Header,
    ) -> Result<Option<Sample<'a>>, RecordError> {
        self.chain.clear();
        self.bytes.clear();
        let mut attr = *sample.layout().attr();
        attr.sample_type |= SampleType::CALLCHAIN;
        attr.sample_type -= SampleType::REGS_USER | SampleType::STACK_USER;
        match place {
            StackPlace::Table if !sample.callchain().is_empty() => return Ok(Some(sample)),
            StackPlace::Table => self.chain.extend(header.stack_table.callchain(&sample)),
            StackPlace::Branches => chain_of_branches(&sample, header, &mut self.chain)?,
            StackPlace::Payload => {
                attr.sample_type &= SampleType::TIME | SampleType::CPU | SampleType::CALLCHAIN;
                attr.sample_type |= SampleType::IP | SampleType::TID | SampleType::PERIOD;
            }
        }
        let layout = self.layout.insert(Layout::new(&attr));
        if place != StackPlace::Payload {
            sample.encode_unwound(&self.chain, &mut self.bytes)?;
        } else if let Some(fields) = off_cpu_fields(&sample, header.big_endian, &mut self.chain) {
            layout.encode_sample(&fields, &mut self.bytes)?;
        }
        RawRecord::first(&self.bytes)
            .map(|record| layout.sample(record))
            .transpose()
    }
}

/// The kernel's frames, the innermost user frame, and then each call that has not returned.
///
/// The markers are those of a chain that our recorder has unwound: two say that the kernel's limit
/// on depth does not apply, one that the next address is no return address, and one at the end
/// that outer frames are missing.
fn chain_of_branches(
    sample: &Sample<'_>,
    header: &Header,
    chain: &mut Vec<u64>,
) -> Result<(), RecordError> {
    chain.extend(sample.callchain().iter());
    let Some(branches) = sample.extras()?.branches else {
        return Ok(());
    };
    let mut calls = branches
        .iter()
        .filter(|call| call.from.cast_signed() > 0)
        .peekable();
    let (Some(user), Some(last_call)) = (
        chain.iter().position(|&word| word == context::USER),
        calls.peek(),
    ) else {
        return Ok(());
    };
    // Frame pointers are not needed for the first user address, so it is right in any program.
    let leaf = chain.get(user + 1).copied().unwrap_or(last_call.to);
    chain.truncate(user);
    chain.extend([context::USER, context::USER, leaf]);
    chain.extend(calls.flat_map(|call| [context::USER, call.from]));
    if branches.iter().len() >= header.most_branches.unwrap_or(MOST_BRANCHES) {
        chain.push(context::USER);
    }
    Ok(())
}

/// The payload holds the pid and tid, the time off the CPU, a call chain's length and words, and a
/// cgroup's id. The sample's own ids are of the task that was running, or zero.
fn off_cpu_fields<'a>(
    sample: &Sample<'_>,
    big_endian: bool,
    chain: &'a mut Vec<u64>,
) -> Option<SampleFields<'a>> {
    let to_word = if big_endian {
        u64::from_be_bytes
    } else {
        u64::from_le_bytes
    };
    let mut words = sample.raw().as_chunks().0.iter().copied().map(to_word);
    let ids = words.next()?;
    let period = words.next()?;
    for _ in 0..words.next()? {
        chain.push(words.next()?);
    }
    Some(SampleFields {
        mode: CpuMode::User,
        id: SampleId {
            pid: Some(ids as u32),
            tid: Some((ids >> 32) as u32),
            time_ns: sample.time_ns(),
            cpu: sample.cpu(),
            ..SampleId::default()
        },
        ip: chain.get(1).copied().unwrap_or(0),
        period,
        callchain: chain,
        ..SampleFields::default()
    })
}
