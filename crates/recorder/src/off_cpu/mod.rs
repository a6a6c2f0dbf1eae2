//! The event `offcpu-time`: samples of the time that threads spend off the CPU.
//!
//! They come from one of two sources. With BPF, [`kernel`] times the waits and takes few stacks,
//! and [`sampled`] reads its reports. Otherwise [`switches`] gets a stack at every context switch.

pub(super) mod kernel;
mod sampled;
mod switches;

use std::io::Write;

use perfring::{Attr, CpuMode, Layout, Records, SampleFields, SampleId, context};

pub(super) use self::sampled::SampledWaits;
pub(super) use self::switches::SwitchedWaits;
use super::{Error, Exclusions, Sink};

/// What one sample says.
struct WaitSample<'a> {
    /// Its thread, its CPU and its end.
    id: SampleId,
    length_ns: u64,
    /// The part of that in which the thread waited for a CPU.
    run_queue_ns: u64,
    /// How many short waits it stands for, or 0 if it is one wait as that happened.
    batched: u64,
    chain: &'a [u64],
}

/// Writes the samples of `offcpu-time`.
pub(super) struct WaitWriter<'a> {
    layout: Layout,
    id: u64,
    exclusions: &'a Exclusions,
    encoded: Vec<u8>,
}

impl<'a> WaitWriter<'a> {
    /// `attr` and `id` are those that the file gives the event.
    pub fn new(attr: &Attr, id: u64, exclusions: &'a Exclusions) -> Self {
        Self {
            layout: Layout::new(attr),
            id,
            exclusions,
            encoded: Vec::new(),
        }
    }

    fn write<W: Write>(&mut self, wait: &WaitSample<'_>, sink: &mut Sink<W>) -> Result<(), Error> {
        if wait.length_ns == 0 || self.exclusions.covers(wait.id, &mut sink.resolver) {
            return Ok(());
        }
        let extras = [wait.run_queue_ns, wait.batched].map(u64::to_ne_bytes);
        let has_batches = self.layout.attr().sample_type.contains(BATCH_FIELD);
        let ip = wait.chain.iter().find(|&&it| it < context::FIRST_MARKER);
        let fields = SampleFields {
            extras: extras[..1 + usize::from(has_batches)].as_flattened(),
            mode: match wait.chain {
                [context::KERNEL, _, ..] => CpuMode::Kernel,
                _ => CpuMode::User,
            },
            id: SampleId {
                id: Some(self.id),
                ..wait.id
            },
            ip: ip.copied().unwrap_or(0),
            period: wait.length_ns,
            callchain: wait.chain,
            ..SampleFields::default()
        };
        self.encoded.clear();
        self.layout.encode_sample(&fields, &mut self.encoded)?;
        Records::new(&self.encoded).try_for_each(|sample| sink.write_named(sample))
    }
}

/// The field that holds a batch's count. A payload would be the natural place, but perf takes any
/// payload of `offcpu-time` to be in its own format. It shows this field only when asked to.
pub(super) const BATCH_FIELD: perfring::SampleType = perfring::SampleType::TRANSACTION;
