//! Turns the kernel's reports of waits and batches into samples.

use std::io::Write;

use ebpf::Record as _;
use perfring::{Layout, RawRecord, SampleId, SampleType, context, kind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::state::{Batch, Header, Report, Thread, message};
use super::kernel::{LastWaits, Surveyed};
use super::{WaitSample, WaitWriter};
use crate::{Error, Sink};

/// The wait whose stack stands for a batch.
#[derive(Default)]
struct Chosen {
    chain: Vec<u64>,
    length_ns: u64,
    run_queue_ns: u64,
    cpu: Option<u32>,
}

pub(crate) struct SampledWaits<'a> {
    writer: WaitWriter<'a>,
    /// By thread and class of length.
    chosen: FxHashMap<(u64, u64), Chosen>,
    /// The threads whose last wait, and whose last batches, have been written since sampling began
    /// to stop. A thread may report them just as the survey finds them.
    has_last_wait: FxHashSet<u64>,
    has_last_batches: FxHashSet<u64>,
    /// Where the file ends, if that is before sampling does.
    cut_ns: Option<u64>,
    chain: Vec<u64>,
}

impl<'a> SampledWaits<'a> {
    pub fn new(writer: WaitWriter<'a>) -> Self {
        Self {
            writer,
            chosen: FxHashMap::default(),
            has_last_wait: FxHashSet::default(),
            has_last_batches: FxHashSet::default(),
            cut_ns: None,
            chain: Vec::new(),
        }
    }

    pub fn resume(&mut self) {
        self.has_last_wait.clear();
        self.has_last_batches.clear();
    }

    /// Leaves out the time after `time_ns`. Later reports still tell of waits that began before.
    pub fn cut_at(&mut self, time_ns: u64) {
        self.cut_ns = Some(time_ns);
    }

    /// Takes a record that one of the programs has written.
    pub fn report<W: Write>(
        &mut self,
        layout: &Layout,
        record: RawRecord<'_>,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        if record.kind() != kind::SAMPLE {
            return Ok(());
        }
        let sample = layout.sample(record)?;
        let Some(report) = Report::from_bytes(sample.raw()) else {
            return Ok(());
        };
        let Header {
            message,
            thread,
            late_ns,
        } = report.header;
        let id = SampleId {
            pid: sample.pid(),
            tid: sample.tid(),
            time_ns: sample.time_ns().map(|it| it.saturating_sub(late_ns)),
            cpu: sample.cpu(),
            ..SampleId::default()
        };
        if message == message::ALL_BATCHES {
            if late_ns > 0 && !self.has_last_batches.insert(thread) {
                return Ok(());
            }
            let batches = Thread::from_bytes(sample.raw()).map(|it| it.batches);
            return self.write_batches(thread, id, batches.iter().flatten(), sink);
        }
        self.chain.clear();
        if layout.attr().sample_type.contains(SampleType::IP) {
            sink.call_chain_of_resumed(&sample, &mut self.chain);
        }
        if report.is_newborn != 0 {
            drop_user_callers(&mut self.chain);
        }
        let cpu = Some(report.cpu as u32);
        if message == message::WAIT {
            if late_ns > 0 && !self.has_last_wait.insert(thread) {
                return Ok(());
            }
            let id = SampleId { cpu, ..id };
            return self.write_wait(id, report.length_ns, report.run_queue_ns, sink);
        }
        if message == message::CHOSEN && self.cut_ns.is_none() {
            let chosen = self.chosen.entry((thread, report.class)).or_default();
            // If the ring had no room for this stack, an earlier one is better than none.
            if !self.chain.is_empty() || chosen.chain.is_empty() {
                std::mem::swap(&mut chosen.chain, &mut self.chain);
                chosen.length_ns = report.length_ns;
                chosen.run_queue_ns = report.run_queue_ns;
                chosen.cpu = cpu;
            }
        }
        self.write_batch((thread, report.class), id, Batch(report.full_batch), sink)
    }

    /// Sampling has stopped. Writes the waits and the batches that were open then.
    pub fn pause<W: Write>(&mut self, last: &LastWaits, sink: &mut Sink<W>) -> Result<(), Error> {
        for Surveyed { state, user } in &last.threads {
            let task = state.task();
            let id = SampleId {
                pid: Some(task.pid),
                tid: Some(task.tid),
                time_ns: Some(last.end_ns),
                cpu: Some(state.cpu as u32),
                ..SampleId::default()
            };
            let has_batches = state.batches.iter().any(|&it| Batch(it).count() > 0);
            if has_batches && self.has_last_batches.insert(state.thread) {
                self.write_batches(state.thread, id, &state.batches, sink)?;
            }
            if state.length_ns > 0 && self.has_last_wait.insert(state.thread) {
                let kernel = state.kernel_stack.split(|&address| address == 0).next();
                let kernel = kernel.unwrap_or_default();
                sink.chain_of_copy(task, last.end_ns, kernel, user.as_ref(), &mut self.chain);
                self.write_wait(id, state.length_ns, state.run_queue_ns, sink)?;
            }
        }
        Ok(())
    }

    /// Writes one wait, whose stack is in `self.chain`.
    fn write_wait<W: Write>(
        &mut self,
        id: SampleId,
        length_ns: u64,
        run_queue_ns: u64,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        let (id, excess_ns) = self.before_cut(id);
        let wait = WaitSample {
            id,
            length_ns: length_ns.saturating_sub(excess_ns),
            run_queue_ns: run_queue_ns.saturating_sub(excess_ns),
            batched: 0,
            chain: &self.chain,
        };
        self.writer.write(&wait, sink)
    }

    fn write_batches<'b, W: Write>(
        &mut self,
        thread: u64,
        id: SampleId,
        batches: impl IntoIterator<Item = &'b u64>,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        (0..).zip(batches).try_for_each(|(class, &batch)| {
            self.write_batch((thread, class), id, Batch(batch), sink)
        })
    }

    fn write_batch<W: Write>(
        &mut self,
        key: (u64, u64),
        id: SampleId,
        batch: Batch,
        sink: &mut Sink<W>,
    ) -> Result<(), Error> {
        if batch.count() == 0 {
            return Ok(());
        }
        let chosen = match self.chosen.remove(&key) {
            None if self.cut_ns.is_some() => return Ok(()),
            chosen => chosen.unwrap_or_default(),
        };
        // The batch's own share would show blocked time at a stack that was only ever preempted.
        let run_queue_ns = u128::from(batch.total_ns()) * u128::from(chosen.run_queue_ns)
            / u128::from(chosen.length_ns.max(1));
        let wait = WaitSample {
            id: SampleId {
                cpu: chosen.cpu.or(id.cpu),
                ..self.before_cut(id).0
            },
            length_ns: batch.total_ns(),
            run_queue_ns: run_queue_ns as u64,
            batched: batch.count(),
            chain: &chosen.chain,
        };
        self.writer.write(&wait, sink)
    }

    /// `id` moved back to the file's end if it lies beyond that, and how far it was moved.
    fn before_cut(&self, id: SampleId) -> (SampleId, u64) {
        let time_ns = id.time_ns.unwrap_or_default();
        let excess_ns = time_ns.saturating_sub(self.cut_ns.unwrap_or(u64::MAX));
        let time_ns = Some(time_ns - excess_ns);
        (SampleId { time_ns, ..id }, excess_ns)
    }
}

/// A new thread has its own stack, but still its parent's frame pointer, which leads to junk.
fn drop_user_callers(chain: &mut Vec<u64>) {
    let user = chain.iter().position(|&word| word == context::USER);
    let is_address = |&index: &usize| chain[index] < context::FIRST_MARKER;
    if let Some(leaf) = user.and_then(|start| (start..chain.len()).find(is_address)) {
        chain.truncate(leaf + 1);
    }
}
