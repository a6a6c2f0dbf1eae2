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
    target: &session::Target,
    analyzer: &impl Analyzer,
    notices: &mut Vec<Notice>,
) -> Result<Option<Kernel>, Error> {
    let reach = Reach::of(target);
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
    let why = match Kernel::load(config, target, analyzer, judges) {
        Err(Error::BpfRefused(why)) if !insists => why,
        loaded => return loaded.map(Some),
    };
    // A kernel that refuses the judging may still take a program that only measures.
    let measuring = match unavailable(&why) {
        Some(error) => Some(Kernel::load(config, target, analyzer, false).map_err(|_| error)?),
        None => None,
    };
    notices.push(Notice::JudgingInUserSpace(why));
    Ok(measuring)
}

/// Where intervals come from.
#[derive(Debug)]
enum Source {
    Program(Box<Kernel>),
    GroupReads(Box<Deltas>, Box<Layout>),
}

#[derive(Debug)]
pub(super) struct Engine<A> {
    source: Source,
    judging: UserJudging<A>,
    measured: Vec<Context>,
    per_thread: bool,
    pause_ns: u64,
    /// Whether new threads are watched. Otherwise their forks are reported, but never their exits.
    follows_births: bool,
}

/// The user-space judge, with the run's limits and the latest tick.
#[derive(Debug)]
struct UserJudging<A> {
    judge: Judge<A>,
    tick: Tick,
    every_tick: bool,
    max_ticks: Option<u64>,
    max_hits: Option<u64>,
}

impl<A: Analyzer> UserJudging<A> {
    fn has_reached_a_limit(&self) -> bool {
        self.judge.has_reached(self.max_ticks, self.max_hits)
    }

    fn judge_tick(&mut self, sample: &Sample<'_>, sink: &mut impl Sink) -> Result<(), Error> {
        if self.has_reached_a_limit() {
            return Ok(());
        }
        if let Some(streak) = self.judge.judge(&mut self.tick) {
            sink.streak_end(streak)?;
        }
        if let Some(error) = self.judge.take_error() {
            sink.analyzer_error(&self.tick, error);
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
                let layout = Layout::new(&timers.leader);
                (measured, Source::GroupReads(deltas.into(), layout.into()))
            }
        };
        let judging = UserJudging {
            judge: Judge::new(analyzer, config.rule, per_thread),
            tick: Tick::new(config.schema.events().len()),
            every_tick: config.every_tick,
            max_ticks: config.max_ticks,
            max_hits: config.max_hits,
        };
        Self {
            source,
            judging,
            measured,
            per_thread,
            pause_ns: config.pause_ns(),
            follows_births: timers.side_band.flags.contains(AttrFlags::INHERIT),
        }
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        match &self.source {
            Source::Program(kernel) => Some(kernel),
            Source::GroupReads(..) => None,
        }
    }

    pub fn measured(&self) -> &[Context] {
        &self.measured
    }

    /// Takes on a CPU's timer, which is still at zero.
    pub fn add_cpu(&mut self, group: &mut Group, rings: &session::RingSet) -> Result<(), Error> {
        match &mut self.source {
            Source::Program(kernel) => kernel.attach(group, rings)?,
            Source::GroupReads(deltas, _) => deltas.start(group.cpu, 0),
        }
        Ok(())
    }

    pub fn add_thread(&mut self, tid: u32, born_ns: u64) {
        if let Source::GroupReads(deltas, _) = &mut self.source {
            deltas.start(tid, born_ns);
        }
    }

    /// Follows a target's threads through their births and deaths.
    pub fn follow(&mut self, record: &Record<'_>, sink: &mut impl Sink) -> Result<(), Error> {
        match (record, &mut self.source) {
            (Record::Fork(task), _) if self.follows_births => {
                self.add_thread(task.tid, task.time_ns)
            }
            (Record::Exit(task), Source::GroupReads(deltas, _)) if self.per_thread => {
                deltas.forget(task.tid);
                self.judging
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
            Source::GroupReads(_, layout) => layout.sample(record).ok(),
            Source::Program(kernel) => match kernel.message(cpu, record) {
                Ok(Message::Tick(sample)) => Some(sample),
                _ => None,
            },
        }
    }

    /// Keeps `idle_cpus` to those whose timers are throttled, by the records that user space gets.
    pub fn note_throttling(&self, cpu: u32, record: RawRecord<'_>, idle_cpus: &mut Vec<u32>) {
        match (&self.source, record.kind()) {
            _ if self.per_thread => {}
            (Source::GroupReads(_, layout), kind::THROTTLE)
                if layout.sample_id(record).tid == Some(0) =>
            {
                idle_cpus.push(cpu)
            }
            (_, kind::UNTHROTTLE) => idle_cpus.retain(|it| *it != cpu),
            _ => {}
        }
    }

    /// Drops the intervals that began before `time_ns`. The kernel's program does that by itself.
    pub fn set_hidden_until(&mut self, time_ns: u64) {
        if let Source::GroupReads(deltas, _) = &mut self.source {
            deltas.hidden_until_ns = time_ns;
        }
    }

    /// Takes a record from `cpu`'s ring of ticks.
    pub fn take(
        &mut self,
        cpu: u32,
        record: RawRecord<'_>,
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        let judging = &mut self.judging;
        match &mut self.source {
            // The program counts its own losses.
            Source::Program(_) if record.kind() != kind::SAMPLE => {}
            Source::Program(kernel) => match kernel.message(cpu, record)? {
                Message::Tick(sample) if judging.tick.read(sample.raw()).is_some() => {
                    match kernel.judges {
                        true => sink.tick(&judging.tick, &sample)?,
                        false => judging.judge_tick(&sample, sink)?,
                    }
                }
                Message::StreakEnd(streak) => sink.streak_end(streak)?,
                Message::Tick(_) | Message::Wake => {}
            },
            Source::GroupReads(deltas, layout) => match layout.decode(record)? {
                Record::Sample(sample) if deltas.measure(cpu, &sample, &mut judging.tick) => {
                    if self.measured.last() == Some(&Context::Comm) {
                        judging.tick.set_comm([0; 2]);
                        judging.tick.set_comm(sink.comm(&judging.tick));
                    }
                    judging.judge_tick(&sample, sink)?;
                    let cpu_or_tid = judging.tick.streak(self.per_thread).cpu_or_tid;
                    if judging.judge.is_open(cpu_or_tid) {
                        deltas.note_true_tick(&judging.tick);
                    }
                }
                Record::Lost { count, .. } => {
                    deltas.lose(cpu, count, layout.time_ns(record).unwrap_or(0));
                }
                Record::Throttle(throttle) => deltas.throttle(cpu, throttle),
                Record::Unthrottle(throttle) => {
                    deltas.unthrottle(cpu, layout.sample_id(record).tid.unwrap_or(0), throttle);
                }
                _ => {}
            },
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
            let in_user_space = self.judging.judge.end(cpu);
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

    pub fn end_paused_streaks(&mut self, until_ns: u64, sink: &mut impl Sink) -> Result<(), Error> {
        let since_ns = until_ns.saturating_sub(self.pause_ns);
        let judge = &mut self.judging.judge;
        let streaks = match &mut self.source {
            Source::Program(kernel) if kernel.judges => kernel.take_paused_streaks(since_ns),
            Source::Program(kernel) => judge.end_where(|cpu| kernel.has_paused(cpu, since_ns)),
            Source::GroupReads(deltas, _) => judge.end_where(|id| deltas.has_paused(id, until_ns)),
        };
        Ok(streaks
            .into_iter()
            .try_for_each(|streak| sink.streak_end(streak))?)
    }

    pub fn end_thread_streaks(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        let mut streaks = self.judging.judge.end_all().into_iter();
        Ok(streaks.try_for_each(|streak| sink.streak_end(streak))?)
    }

    pub fn has_reached_a_limit(&self) -> bool {
        self.judging.has_reached_a_limit() || self.kernel().is_some_and(Kernel::has_reached_a_limit)
    }

    pub fn tally(&self, cpu: u32, now_ns: u64) -> Tally {
        let judged = self.judging.judge.tally(cpu);
        match &self.source {
            Source::Program(kernel) => kernel.tally(cpu, now_ns) + judged,
            Source::GroupReads(deltas, _) => Tally {
                lost: deltas.lost(cpu),
                throttled_ns: deltas.throttled_ns(cpu, now_ns),
                ..judged
            },
        }
    }
}
