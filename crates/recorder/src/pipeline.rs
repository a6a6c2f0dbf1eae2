//! Takes the buffer's rounds to the sink, in time order.

use std::collections::VecDeque;
use std::io::{PipeWriter, Write};

use perfring::{Merge, RawRecord, Record, Records, kind};
use resolve::Resolver;
use rustc_hash::FxHashSet;
use session::{Subject, Target, Thread};
use tracefile::perf::Losses;
use tracefs::{Abi, Field};

use super::buffer::{Layouts, Mark, Rounds};
use super::gaps::{Boundary, Gaps};
use super::off_cpu::kernel::WaitSampler;
use super::off_cpu::{SampledWaits, SwitchedWaits, WaitWriter};
use super::plan::{Plan, Role};
use super::space::Space;
use super::{
    Error, Exclusions, Notice, Observer, RecordOptions, RecordSummary, RunningThreads, Sink,
    StopReason,
};

/// While the rings fill fast, several rounds share a checkpoint.
const CHECKPOINT_NS: u64 = 80_000_000;
/// A byte of records rarely brings more than this many bytes of new names.
const NAMES_PER_BYTE: u64 = 16;
const LONGEST_STRIDE_BYTES: u64 = 16 << 20;

/// Why the records stop being written before they end.
enum Interruption {
    Limit(StopReason),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) struct Pipeline<'a, W: Write> {
    plan: &'a Plan,
    options: &'a RecordOptions,
    layouts: Layouts,
    sink: Sink<W>,
    space: Space,
    off_cpu: Option<SwitchedWaits<'a>>,
    sampled_waits: Option<SampledWaits<'a>>,
    /// Where a wake-up's payload has the thread that was woken.
    woken_pid: Option<Field>,
    marks: VecDeque<Mark>,
    gaps: Gaps,
    /// When the last gap that was written ended, or `u64::MAX` while it lasts.
    gap_end_ns: u64,
    exclusions: Option<&'a Exclusions>,
    losses: Losses,
    throttles: u64,
    resumes: u32,
    is_paused: bool,
    latest_ns: u64,
    /// The trailer repeats the header.
    trailer_bytes: u64,
    /// How many more bytes of records may be written before the room is measured again.
    stride_bytes: u64,
}

impl<'a, W: Write> Pipeline<'a, W> {
    pub fn new(
        plan: &'a Plan,
        options: &'a RecordOptions,
        ids: &[Vec<u64>],
        sink: Sink<W>,
        space: Space,
    ) -> Self {
        let stream = plan.streams.iter().position(|it| it.role.is_off_cpu());
        let writer =
            stream.map(|it| WaitWriter::new(&plan.off_cpu_attr(), ids[it][0], &options.exclusions));
        let (off_cpu, sampled_waits) = match plan.wait_sampler {
            Some(_) => (None, writer.map(SampledWaits::new)),
            None => (
                writer.map(|it| SwitchedWaits::new(it, plan.follows_children)),
                None,
            ),
        };
        let wake_ups = plan.streams.iter().find(|it| it.role == Role::WakeUps);
        Self {
            woken_pid: wake_ups.and_then(|it| it.event.format()?.field("pid").cloned()),
            plan,
            options,
            layouts: Layouts::new(&plan.stored_attrs, ids),
            trailer_bytes: 2 * sink.writer.size(),
            sink,
            space,
            off_cpu,
            sampled_waits,
            marks: VecDeque::new(),
            gaps: Gaps::default(),
            gap_end_ns: 0,
            exclusions: Some(&options.exclusions).filter(|it| **it != Exclusions::default()),
            losses: Losses::default(),
            throttles: 0,
            resumes: 0,
            is_paused: true,
            latest_ns: 0,
            stride_bytes: 0,
        }
    }

    /// Writes and returns the records for what was there before. Changes must be tracked by now.
    pub fn describe(&mut self, target: &Target) -> Result<Vec<u8>, Error> {
        let mut records = Vec::new();
        if self.plan.has_addresses() && self.plan.in_kernel {
            self.sink.writer.describe_kernel()?;
        }
        let mut threads = self.describe_tasks(target, 0, &mut records)?;
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.follow(&match &target.subject {
                Subject::System => threads,
                Subject::Cgroup(cgroup) => {
                    let members = FxHashSet::from_iter(cgroup.threads());
                    threads.retain(|it| members.contains(&it.tid));
                    threads
                }
                Subject::Tasks(tasks) => tasks.threads(),
            });
        }
        Records::new(&records)
            .try_for_each(|record| self.sink.write(self.plan.tracking(), 0, record))?;
        Ok(records)
    }

    /// Returns the threads described.
    fn describe_tasks(
        &self,
        target: &Target,
        time_ns: u64,
        out: &mut Vec<u8>,
    ) -> Result<Vec<Thread>, Error> {
        let running = match target
            .tasks()
            .filter(|_| !self.plan.streams[self.plan.tracking()].is_wide)
        {
            Some(tasks) => RunningThreads::of(tasks.processes()),
            None => RunningThreads::all(),
        };
        let (layout, id) = self.layouts.own(time_ns, 0);
        running.describe_names(layout, id, out)?;
        if self.plan.has_addresses() {
            running.describe_mappings(layout, id, self.options.keep_stacks, out)?;
        }
        Ok(running.threads)
    }

    /// Dropping `halt` ends the rounds.
    pub fn run(
        mut self,
        rounds: Rounds,
        halt: PipeWriter,
        target: &Target,
        observer: &mut dyn Observer,
    ) -> Result<RecordSummary, Error> {
        let mut merge = Merge::default();
        let written = self.write_rounds(&rounds, &mut merge, target, observer);
        drop(halt);
        let stop_reason = match written {
            Ok(()) => StopReason::Finished,
            Err(Interruption::Limit(stop_reason)) => stop_reason,
            Err(Interruption::Failed(error)) => return Err(error),
        };
        if let Some(off_cpu) = self.off_cpu.as_mut().filter(|_| !self.is_paused) {
            off_cpu.pause(self.latest_ns, &mut self.sink)?;
        }
        if stop_reason != StopReason::Finished {
            self.write_waits_before_limit(&rounds, &mut merge)?;
        }
        let unfollowed = self.plan.wait_sampler.as_ref().map(WaitSampler::unfollowed);
        if let Some(count @ 1..) = unfollowed {
            observer.notice(Notice::ThreadsUnfollowed(count));
        }
        self.warn(observer);
        if self.throttles > 0 {
            observer.notice(Notice::Throttled(self.throttles));
        }
        let summary = self.summary();
        Ok(RecordSummary {
            bytes: self.sink.finish(self.losses)?,
            stop_reason,
            ..summary
        })
    }

    fn write_rounds(
        &mut self,
        rounds: &Rounds,
        merge: &mut Merge,
        target: &Target,
        observer: &mut dyn Observer,
    ) -> Result<(), Interruption> {
        let mut checkpoint_ns = 0;
        while let Some(mut round) = rounds.next() {
            round
                .notices
                .drain(..)
                .for_each(|notice| observer.notice(notice));
            self.follow_gaps(&round.gaps, target)?;
            self.losses = round.losses;
            self.marks.extend(round.marks.drain(..));
            let horizon_ns = self.layouts.merge(&round, merge);
            let time_ns = round.time_ns;
            self.release(merge, horizon_ns, target)?;
            rounds.give_back(round);
            if time_ns.abs_diff(checkpoint_ns) > CHECKPOINT_NS {
                checkpoint_ns = time_ns;
                self.checkpoint()?;
                self.warn(observer);
                observer.progress(&self.summary());
            }
        }
        self.release(merge, u64::MAX, target)
    }

    /// The kernel reports a wait at its end. So those that were open when the file reached a limit
    /// are among the records that follow.
    fn write_waits_before_limit(
        &mut self,
        rounds: &Rounds,
        merge: &mut Merge,
    ) -> Result<(), Error> {
        let Some(waits) = &mut self.sampled_waits else {
            return Ok(());
        };
        waits.cut_at(self.latest_ns);
        while let Some(mut round) = rounds.next() {
            self.marks.extend(round.marks.drain(..));
            self.layouts.merge(&round, merge);
            rounds.give_back(round);
        }
        let pause = self
            .marks
            .iter()
            .find_map(|it| Some((it.time_ns, it.last_waits.as_ref()?)));
        let Some((time_ns, last_waits)) = pause.filter(|_| !self.is_paused) else {
            return Ok(());
        };
        merge.release(time_ns, |stream, _, record| {
            match self.plan.streams[stream as usize].role {
                Role::WaitReports(_) => {
                    waits.report(self.layouts.get(stream), record, &mut self.sink)
                }
                _ => Ok(()),
            }
        })?;
        waits.pause(last_waits, &mut self.sink)
    }

    fn follow_gaps(&mut self, starts_ns: &[u64], target: &Target) -> Result<(), Error> {
        for &start_ns in starts_ns {
            self.gaps.open(start_ns.max(self.latest_ns));
        }
        let clock = self.options.clock;
        let start_ns = clock.now_ns();
        if self.gaps.wants_description(start_ns) {
            let mut records = Vec::new();
            self.describe_tasks(target, start_ns, &mut records)?;
            self.gaps.close(records, start_ns, clock.now_ns());
        }
        Ok(())
    }

    #[cold]
    fn write_boundary(&mut self, time_ns: u64, boundary: Boundary) -> Result<(), Error> {
        let tracking = self.plan.tracking();
        let (_, id) = self.layouts.own(time_ns, 0);
        self.gap_end_ns = match boundary {
            Boundary::Start => u64::MAX,
            Boundary::End(_) => time_ns,
        };
        let (marker, description) = match boundary {
            Boundary::Start => (Resolver::GAP_START, Vec::new()),
            Boundary::End(description) => (Resolver::GAP_END, description),
        };
        self.stride_bytes = self.stride_bytes.saturating_sub(description.len() as u64);
        self.sink.writer.write_record(tracking, &marker, id)?;
        Records::new(&description).try_for_each(|it| self.sink.write(tracking, time_ns, it))
    }

    fn release(
        &mut self,
        merge: &mut Merge,
        horizon_ns: u64,
        target: &Target,
    ) -> Result<(), Interruption> {
        // A mark stays until it is applied, since a limit may be reached on the way to it.
        while let Some(mark) = self.marks.front().filter(|it| it.time_ns <= horizon_ns) {
            merge.release(mark.time_ns, |stream, time_ns, record| {
                self.write(stream, time_ns, record)
            })?;
            self.marks
                .pop_front()
                .map_or(Ok(()), |it| self.apply(it, target))?;
        }
        merge.release(horizon_ns, |stream, time_ns, record| {
            self.write(stream, time_ns, record)
        })
    }

    fn apply(&mut self, mark: Mark, target: &Target) -> Result<(), Error> {
        self.is_paused = !mark.runs;
        if !mark.runs {
            return self.write_last_waits(&mark, target);
        }
        self.resumes += 1;
        let is_launch = self.plan.starts_at_exec && self.resumes == 1;
        let clock = (!is_launch).then_some(self.options.clock);
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.resume(mark.time_ns, clock, &mut self.sink);
        }
        self.sampled_waits.iter_mut().for_each(SampledWaits::resume);
        Ok(())
    }

    /// Writes the waits that a pause ends. One of them may hold a thread's whole recording, so
    /// they do not go without names because side-band records were lost a moment before.
    fn write_last_waits(&mut self, mark: &Mark, target: &Target) -> Result<(), Error> {
        if !self.options.off_cpu {
            return Ok(());
        }
        let end_ns = mark
            .last_waits
            .as_ref()
            .map_or(mark.time_ns, |it| it.end_ns);
        self.write_boundaries_before(end_ns)?;
        let gap_end_ns = self.gap_end_ns;
        let is_in_gap = gap_end_ns > end_ns;
        if is_in_gap {
            let mut records = Vec::new();
            self.describe_tasks(target, end_ns, &mut records)?;
            self.write_boundary(end_ns, Boundary::End(records))?;
        }
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.pause(end_ns, &mut self.sink)?;
        }
        if let (Some(waits), Some(last)) = (&mut self.sampled_waits, &mark.last_waits) {
            waits.pause(last, &mut self.sink)?;
        }
        if is_in_gap {
            self.write_boundary(end_ns, Boundary::Start)?;
            self.gap_end_ns = gap_end_ns;
        }
        Ok(())
    }

    #[inline]
    fn write_boundaries_before(&mut self, time_ns: u64) -> Result<(), Error> {
        while let Some((due_ns, boundary)) = self.gaps.take_due(time_ns) {
            self.write_boundary(due_ns, boundary)?;
        }
        Ok(())
    }

    #[inline]
    fn write(
        &mut self,
        stream: u32,
        time_ns: u64,
        record: RawRecord<'_>,
    ) -> Result<(), Interruption> {
        self.write_boundaries_before(time_ns)?;
        let role = self.plan.streams[stream as usize].role;
        if let (Role::WaitReports(_), Some(waits)) = (role, &mut self.sampled_waits) {
            // First, because a limit would drop the record, and with it time before that limit.
            waits.report(self.layouts.get(stream), record, &mut self.sink)?;
            self.latest_ns = time_ns;
        }
        if self.stride_bytes == 0 {
            self.checkpoint()?;
        }
        self.stride_bytes = self
            .stride_bytes
            .saturating_sub(record.bytes().len() as u64);
        self.latest_ns = time_ns;
        let layout = self.layouts.get(stream);
        if let Some(exclusions) = self.exclusions
            && role == Role::Samples
            && record.kind() == kind::SAMPLE
            && exclusions.covers(layout.sample_id(record), &mut self.sink.resolver)
        {
            return Ok(());
        }
        match (role, &mut self.off_cpu) {
            (Role::Tracking, Some(off_cpu)) => {
                off_cpu.observe(&layout.decode(record)?, layout.sample_id(record))
            }
            (Role::Tracking, None) => {}
            (Role::WaitReports(_), _) => return Ok(()),
            (Role::OffCpu, Some(off_cpu)) => {
                return Ok(off_cpu.switch(layout, record, &mut self.sink)?);
            }
            (Role::WakeUps, Some(off_cpu)) => {
                if let (Record::Sample(sample), Some(pid)) =
                    (layout.decode(record)?, &self.woken_pid)
                    && let Some(tid) = pid.integer(sample.raw(), Abi::NATIVE)
                {
                    off_cpu.wake(tid as u32, time_ns);
                }
                return Ok(());
            }
            _ => self.throttles += u64::from(record.kind() == kind::THROTTLE),
        }
        Ok(self.sink.write(stream as usize, time_ns, record)?)
    }

    /// Writes everything out, and decides how far to go before the next time: less and less near
    /// a limit, since names and compression make the size unknown until then.
    fn checkpoint(&mut self) -> Result<(), Interruption> {
        self.sink.checkpoint(self.losses)?;
        let (room, stop_reason) = self.space.room(self.sink.writer.size());
        let room = room
            .checked_sub(self.trailer_bytes)
            .ok_or(Interruption::Limit(stop_reason))?;
        self.stride_bytes = (room / NAMES_PER_BYTE).clamp(1, LONGEST_STRIDE_BYTES);
        Ok(())
    }

    fn warn(&mut self, observer: &mut dyn Observer) {
        for warning in self.sink.resolver.take_warnings() {
            observer.notice(Notice::Symbols(warning));
        }
    }

    fn summary(&self) -> RecordSummary {
        RecordSummary {
            samples: self.sink.samples,
            bytes: self.sink.writer.size(),
            losses: self.losses,
            is_paused: self.is_paused,
            stop_reason: StopReason::Finished,
        }
    }
}
