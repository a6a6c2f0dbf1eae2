//! The slow half of a recorder: from the buffer's rounds to the sink, in time order.

use std::collections::VecDeque;
use std::io::Write;

use perfring::{Layout, Merge, RawRecord, Records, kind};
use session::{Subject, Target, Thread};
use tracefile::perf::Losses;

use super::buffer::{Layouts, Mark, Rounds};
use super::off_cpu::OffCpu;
use super::plan::{Plan, Role, off_cpu_attr};
use super::running::cgroup_members;
use super::space::Space;
use super::{Ending, Error, Exclusions, Notice, Observer, Running, Settings, Sink, Summary};

/// While the rings fill fast, several rounds share a checkpoint.
const CHECKPOINT_NS: u64 = 80_000_000;
/// After lost side-band records, the tasks are described again at most this often.
const REDESCRIBE_NS: u64 = 1_000_000_000;
/// The most by which a sample's new names outweigh it, as a rule.
const NAMES_PER_BYTE: u64 = 16;
const LONGEST_STRIDE_BYTES: u64 = 16 << 20;

/// Why the records stop being written before they end.
enum Interruption {
    Limit(Ending),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Interruption {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(super) struct Pipeline<'a, W: Write> {
    plan: &'a Plan,
    settings: &'a Settings,
    layouts: Layouts,
    sink: Sink<W>,
    space: Space,
    off_cpu: Option<OffCpu<'a>>,
    marks: VecDeque<Mark>,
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
        settings: &'a Settings,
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
                &settings.exclusions,
            )
        });
        Self {
            plan,
            settings,
            layouts: Layouts::new(&plan.stored_attrs, ids),
            trailer_bytes: 2 * sink.writer.size(),
            sink,
            space,
            off_cpu,
            marks: VecDeque::new(),
            exclusions: Some(&settings.exclusions).filter(|it| **it != Exclusions::default()),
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
        let threads = self.describe_tasks(target, 0, &mut records)?;
        if let Some(off_cpu) = &mut self.off_cpu {
            off_cpu.follow(&match &target.subject {
                Subject::System => threads,
                Subject::Cgroup(cgroup) => {
                    let members = cgroup_members(cgroup);
                    threads
                        .into_iter()
                        .filter(|it| members.contains(&it.tid))
                        .collect()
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
            Some(tasks) => Running::of(tasks.processes()),
            None => Running::all(),
        };
        let (layout, id) = self.layouts.own(time_ns, 0);
        running.describe_names(layout, id, out)?;
        if self.plan.has_addresses() {
            running.describe_mappings(layout, id, self.settings.keep_stacks, out)?;
        }
        Ok(running.threads)
    }

    pub fn run(
        mut self,
        rounds: Rounds,
        target: &Target,
        observer: &mut dyn Observer,
    ) -> Result<Summary, Error> {
        let ending = match self.write_rounds(&rounds, target, observer) {
            Ok(()) => Ending::Finished,
            Err(Interruption::Limit(ending)) => ending,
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
        Ok(Summary {
            bytes: self.sink.finish(self.losses)?,
            ending,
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
        let (mut checkpoint_ns, mut described_ns, mut is_outdated) = (0, 0, false);
        while let Some(mut round) = rounds.next() {
            round
                .notices
                .drain(..)
                .for_each(|notice| observer.notice(notice));
            is_outdated |= !round.gaps.is_empty();
            self.losses = round.losses;
            self.marks.extend(&round.marks);
            let horizon_ns = self.layouts.merge(&round, &mut merge);
            let time_ns = round.time_ns;
            if is_outdated && time_ns.abs_diff(described_ns) > REDESCRIBE_NS {
                (is_outdated, described_ns) = (false, time_ns);
                let mut records = Vec::new();
                self.describe_tasks(target, time_ns, &mut records)?;
                Records::new(&records)
                    .for_each(|it| merge.push(self.plan.tracking() as u32, time_ns, it));
            }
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
        let (clock, is_launch) = (
            self.settings.clock,
            self.plan.starts_at_exec && self.resumes == 1,
        );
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
        if self.stride_bytes == 0 {
            self.checkpoint()?;
        }
        self.stride_bytes = self
            .stride_bytes
            .saturating_sub(record.bytes().len() as u64);
        self.latest_ns = time_ns;
        let (layout, role) = (
            self.layouts.get(stream),
            self.plan.streams[stream as usize].role,
        );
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
            _ => self.throttles += u64::from(record.kind() == kind::THROTTLE),
        }
        Ok(self.sink.write(stream as usize, time_ns, record)?)
    }

    /// Writes everything out, and decides how far to go before the next time: less and less near
    /// a limit, since names and compression make the size unknown until then.
    fn checkpoint(&mut self) -> Result<(), Interruption> {
        self.sink.checkpoint(self.losses)?;
        let (room, ending) = self.space.room(self.sink.writer.size());
        let room = room
            .checked_sub(self.trailer_bytes)
            .ok_or(Interruption::Limit(ending))?;
        self.stride_bytes = (room / NAMES_PER_BYTE).clamp(1, LONGEST_STRIDE_BYTES);
        Ok(())
    }

    fn warn(&mut self, observer: &mut dyn Observer) {
        for warning in self.sink.resolver.take_warnings() {
            observer.notice(Notice::Symbols(warning));
        }
    }

    fn summary(&self) -> Summary {
        Summary {
            samples: self.sink.samples,
            bytes: self.sink.writer.size(),
            losses: self.losses,
            is_paused: self.is_paused,
            ending: Ending::Finished,
        }
    }
}
