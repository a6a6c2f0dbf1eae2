//! Chooses where ticks are measured and judged, and takes each record of theirs to the sink.

use perfring::{AttrFlags, Layout, RawRecord, Record, Sample, kind};

use crate::kernel::{Kernel, Message};
use crate::timers::{Group, Reach, Timers};
use crate::user::{self, Deltas};
use crate::{
    Analyzer, Config, Context, Error, Evaluation, Judge, Notice, Sink, Tally, Tick, Verdict,
};

/// Loads a program if the run is to have one: to judge, or to read context that samples lack.
pub(super) fn load_kernel(
    config: &Config,
    reach: Reach,
    analyzer: &impl Analyzer,
    notices: &mut Vec<Notice>,
) -> Result<Option<Kernel>, Error> {
    let mut used = Context::ALL
        .into_iter()
        .filter(|context| analyzer.uses(*context));
    let lacking =
        used.find_map(|it| Some((it.name(), user::why_unavailable(it, reach == Reach::Tasks)?)));
    let unavailable = |why_no_program: &str| {
        lacking.map(|(variable, why)| Error::Unavailable {
            variable,
            reason: format!("{why}, and {why_no_program}"),
        })
    };
    let insists = config.evaluation == Evaluation::Kernel;
    if reach == Reach::Tasks {
        let why =
            "BPF cannot read the counters of tasks; watch CPUs, with `pid == N` in the condition";
        let refusal = unavailable(why).or(insists.then_some(Error::NotInKernel(why)));
        return refusal.map_or(Ok(None), Err);
    }
    let judges = config.evaluation != Evaluation::User && analyzer.condition().is_some();
    if insists && !judges {
        return Err(Error::NotInKernel("the analyzer is not a condition"));
    }
    if !judges && lacking.is_none() {
        return Ok(None);
    }
    match Kernel::load(config, reach, analyzer, judges) {
        Err(Error::BpfRefused(why)) if !insists => match unavailable(&why) {
            Some(error) => Err(error),
            None => {
                notices.push(Notice::JudgingInUserSpace(why));
                Ok(None)
            }
        },
        loaded => loaded.map(Some),
    }
}

/// Where intervals come from.
#[derive(Debug)]
enum Source {
    Program(Box<Kernel>),
    GroupReads(Box<(Deltas, Layout)>),
}

#[derive(Debug)]
pub(super) struct Engine<A> {
    source: Source,
    court: Court<A>,
    measured: Vec<Context>,
    per_thread: bool,
    /// Births are announced even where the new threads are not watched, and their exits are not.
    follows_births: bool,
}

/// The user-space judge, with the tick that is before it.
#[derive(Debug)]
struct Court<A> {
    judge: Judge<A>,
    tick: Tick,
    every_tick: bool,
    max_ticks: Option<u64>,
    max_hits: Option<u64>,
}

impl<A: Analyzer> Court<A> {
    fn is_closed(&self) -> bool {
        self.judge.has_reached(self.max_ticks, self.max_hits)
    }

    fn hear(&mut self, sample: &Sample<'_>, sink: &mut impl Sink) -> Result<(), Error> {
        if self.is_closed() {
            return Ok(());
        }
        if let Some(streak) = self.judge.judge(&mut self.tick) {
            sink.streak_end(streak)?;
        }
        if self.every_tick || self.tick.verdict() == Verdict::Hit {
            sink.tick(&self.tick, sample)?;
        }
        Ok(())
    }
}

impl<A: Analyzer> Engine<A> {
    pub fn new(
        config: &Config,
        reach: Reach,
        analyzer: A,
        kernel: Option<Kernel>,
        timers: &Timers,
    ) -> Self {
        let per_thread = reach == Reach::Tasks;
        let wants_comm = config.whole_context || analyzer.uses(Context::Comm);
        let in_samples = |context: &Context| {
            user::why_unavailable(*context, per_thread).is_none()
                && (wants_comm || *context != Context::Comm)
        };
        let (measured, source) = match kernel {
            Some(kernel) => (kernel.delivered.clone(), Source::Program(Box::new(kernel))),
            None => {
                let deltas = Deltas::new(config, reach, timers.kernel_hidden);
                let measured = Context::ALL.into_iter().filter(in_samples).collect();
                (
                    measured,
                    Source::GroupReads(Box::new((deltas, Layout::new(&timers.leader)))),
                )
            }
        };
        let court = Court {
            judge: Judge::new(analyzer, config.rule, per_thread),
            tick: Tick::new(config.schema.events().len()),
            every_tick: config.every_tick,
            max_ticks: config.max_ticks,
            max_hits: config.max_hits,
        };
        Self {
            source,
            court,
            measured,
            per_thread,
            follows_births: timers.side_band.flags.contains(AttrFlags::INHERIT),
        }
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        match &self.source {
            Source::Program(kernel) => Some(kernel),
            Source::GroupReads(_) => None,
        }
    }

    pub fn measured(&self) -> &[Context] {
        &self.measured
    }

    /// Takes on a CPU's timer, which is still at zero.
    pub fn add_cpu(&mut self, group: &mut Group, rings: &session::RingSet) -> Result<(), Error> {
        match &mut self.source {
            Source::Program(kernel) => kernel.attach(group, rings)?,
            Source::GroupReads(reads) => reads.0.start(group.cpu, 0),
        }
        Ok(())
    }

    pub fn add_thread(&mut self, tid: u32, born_ns: u64) {
        if let Source::GroupReads(reads) = &mut self.source {
            reads.0.start(tid, born_ns);
        }
    }

    /// Follows a target's threads through their births and deaths.
    pub fn follow(&mut self, record: &Record<'_>, sink: &mut impl Sink) -> Result<(), Error> {
        match (record, &mut self.source) {
            (Record::Fork(task), _) if self.follows_births => {
                self.add_thread(task.tid, task.time_ns)
            }
            (Record::Exit(task), Source::GroupReads(reads)) if self.per_thread => {
                reads.0.forget(task.tid);
                self.court
                    .judge
                    .end(task.tid)
                    .map(|streak| sink.streak_end(streak))
                    .transpose()?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The sample of a tick, if that is what this record from `cpu`'s ring of ticks is.
    pub fn sample<'a>(&'a self, cpu: u32, record: RawRecord<'a>) -> Option<Sample<'a>> {
        match &self.source {
            _ if record.kind() != kind::SAMPLE => None,
            Source::GroupReads(reads) => reads.1.sample(record).ok(),
            Source::Program(kernel) => match kernel.message(cpu, record) {
                Ok(Message::Tick(sample)) => Some(sample),
                _ => None,
            },
        }
    }

    /// Takes a record from `cpu`'s ring of ticks.
    pub fn take(
        &mut self,
        cpu: u32,
        record: RawRecord<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        let court = &mut self.court;
        match &mut self.source {
            // The program counts its own losses.
            Source::Program(_) if record.kind() != kind::SAMPLE => {}
            Source::Program(kernel) => match kernel.message(cpu, record)? {
                Message::Tick(sample) if court.tick.read(sample.raw()).is_some() => {
                    match kernel.judges {
                        true => sink.tick(&court.tick, &sample)?,
                        false => court.hear(&sample, sink)?,
                    }
                }
                Message::StreakEnd(streak) => sink.streak_end(streak)?,
                Message::Tick(_) | Message::Wake => {}
            },
            Source::GroupReads(reads) => {
                let (deltas, layout) = &mut **reads;
                match layout.decode(record)? {
                    Record::Sample(sample) if deltas.measure(cpu, &sample, &mut court.tick) => {
                        if self.measured.last() == Some(&Context::Comm) {
                            court.tick.set_comm([0; 2]);
                            court.tick.set_comm(sink.comm(&court.tick));
                        }
                        court.hear(&sample, sink)?;
                    }
                    Record::Lost { count, .. } => {
                        deltas.lose(cpu, count, layout.time_ns(record).unwrap_or(0));
                    }
                    Record::Throttle(throttle) => deltas.throttle(cpu, throttle),
                    Record::Unthrottle(throttle) => {
                        deltas.unthrottle(cpu, layout.sample_id(record).tid.unwrap_or(0), throttle);
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Ends the streaks of CPUs whose timers have stopped.
    pub fn end_streaks(
        &mut self,
        cpus: impl IntoIterator<Item = u32>,
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        for cpu in cpus.into_iter().filter(|_| !self.per_thread) {
            let in_user_space = self.court.judge.end(cpu);
            let in_kernel = self
                .kernel()
                .into_iter()
                .flat_map(|kernel| kernel.take_streaks(cpu));
            in_kernel
                .chain(in_user_space)
                .try_for_each(|streak| sink.streak_end(streak))?;
        }
        Ok(())
    }

    pub fn end_thread_streaks(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        let mut streaks = self.court.judge.end_all().into_iter();
        Ok(streaks.try_for_each(|streak| sink.streak_end(streak))?)
    }

    pub fn has_reached_a_limit(&self) -> bool {
        self.court.is_closed() || self.kernel().is_some_and(Kernel::has_reached_a_limit)
    }

    pub fn tally(&self, cpu: u32, now_ns: u64) -> Tally {
        let judged = self.court.judge.tally(cpu);
        match &self.source {
            Source::Program(kernel) => kernel.tally(cpu, now_ns) + judged,
            Source::GroupReads(reads) => Tally {
                lost: reads.0.lost(cpu),
                throttled_ns: reads.0.throttled_ns(cpu, now_ns),
                ..judged
            },
        }
    }
}
