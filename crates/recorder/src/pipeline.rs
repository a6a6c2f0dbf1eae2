//! Takes the buffer's rounds to the sink, in time order.

use std::collections::VecDeque;
use std::io::Write;

use perfring::{Layout, Merge, RawRecord, Record, Records, kind};
use resolve::Resolver;
use rustc_hash::FxHashSet;
use session::{Subject, Target, Thread};
use tracefile::perf::Losses;
use tracefs::{Abi, Field};

use super::buffer::{Layouts, Mark, Rounds};
use super::gaps::{Boundary, Gaps};
use super::off_cpu::OffCpu;
use super::plan::{Plan, Role, off_cpu_attr};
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
    off_cpu: Option<OffCpu<'a>>,
    /// Where a wake-up's payload has the thread that was woken.
    woken_pid: Option<Field>,
    marks: VecDeque<Mark>,
    gaps: Gaps,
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
        let switches = plan
            .streams
            .iter()
            .position(|stream| stream.role == Role::OffCpu);
        let off_cpu = switches.map(|stream| {
            let layout = Layout::new(&off_cpu_attr(&plan.attrs[stream]));
            OffCpu::new(
                layout,
                ids[stream][0],
                plan.follows_children,
                &options.exclusions,
            )
        });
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
            marks: VecDeque::new(),
            gaps: Gaps::default(),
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

    pub fn run(
        mut self,
        rounds: Rounds,
        target: &Target,
        observer: &mut dyn Observer,
    ) -> Result<RecordSummary, Error> {
        let stop_reason = match self.write_rounds(&rounds, target, observer) {
            Ok(()) => StopReason::Finished,
            Err(Interruption::Limit(stop_reason)) => stop_reason,
            Err(Interruption::Failed(error)) => return Err(error),
        };
        if let Some(off_cpu) = self.off_cpu.as_mut().filter(|_| !self.is_paused) {
            off_cpu.pause(self.latest_ns, &mut self.sink)?;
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
        target: &Target,
        observer: &mut dyn Observer,
    ) -> Result<(), Interruption> {
        let mut merge = Merge::default();
        let mut checkpoint_ns = 0;
        while let Some(mut round) = rounds.next() {
            round
                .notices
                .drain(..)
                .for_each(|notice| observer.notice(notice));
            self.follow_gaps(&round.gaps, target)?;
            self.losses = round.losses;
            self.marks.extend(&round.marks);
            let horizon_ns = self.layouts.merge(&round, &mut merge);
            let time_ns = round.time_ns;
            self.release(&mut merge, horizon_ns)?;
            rounds.give_back(round);
            if time_ns.abs_diff(checkpoint_ns) > CHECKPOINT_NS {
                checkpoint_ns = time_ns;
                self.checkpoint()?;
                self.warn(observer);
                observer.progress(&self.summary());
            }
        }
        self.release(&mut merge, u64::MAX)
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
        let (marker, description) = match boundary {
            Boundary::Start => (Resolver::GAP_START, Vec::new()),
            Boundary::End(description) => (Resolver::GAP_END, description),
        };
        self.stride_bytes = self.stride_bytes.saturating_sub(description.len() as u64);
        self.sink.writer.write_record(tracking, &marker, id)?;
        Records::new(&description).try_for_each(|it| self.sink.write(tracking, time_ns, it))
    }

    fn release(&mut self, merge: &mut Merge, horizon_ns: u64) -> Result<(), Interruption> {
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.time_ns <= horizon_ns) {
            merge.release(mark.time_ns, |stream, time_ns, record| {
                self.write(stream, time_ns, record)
            })?;
            self.apply(mark)?;
        }
        merge.release(horizon_ns, |stream, time_ns, record| {
            self.write(stream, time_ns, record)
        })
    }

    fn apply(&mut self, Mark { time_ns, runs }: Mark) -> Result<(), Error> {
        self.is_paused = !runs;
        self.resumes += u32::from(runs);
        let clock = self.options.clock;
        let is_launch = self.plan.starts_at_exec && self.resumes == 1;
        match &mut self.off_cpu {
            Some(off_cpu) if runs => {
                off_cpu.resume(time_ns, (!is_launch).then_some(clock), &mut self.sink)
            }
            Some(off_cpu) => off_cpu.pause(time_ns, &mut self.sink)?,
            None => {}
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
        while let Some((due_ns, boundary)) = self.gaps.take_due(time_ns) {
            self.write_boundary(due_ns, boundary)?;
        }
        if self.stride_bytes == 0 {
            self.checkpoint()?;
        }
        self.stride_bytes = self
            .stride_bytes
            .saturating_sub(record.bytes().len() as u64);
        self.latest_ns = time_ns;
        let layout = self.layouts.get(stream);
        let role = self.plan.streams[stream as usize].role;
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
