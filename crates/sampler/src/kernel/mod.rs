//! Measuring, and usually judging, in a BPF program that is attached to each timer.

mod context;
mod program;
mod readout;
mod state;
#[cfg(test)]
mod tests;
mod tracepoints;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use ebpf::btf::{Btf, Detail};
use ebpf::{Builder, Host, Program, ProgramType, Record};
use evspec::{CpuSet, EventSpec};
use perfring::{Attr, Event, Layout, RawRecord, RecordError, Sample, Scope, kind};
use session::{RingKind, RingSet, Target};

use self::program::TickProgram;
use self::state::{Maps, Output, StreakEnd};
use self::tracepoints::Counting;
use crate::rings::{most_copies, stamped, with_sample};
use crate::tick::Head;
use crate::timers::{Group, Reach};
use crate::{Analyzer, Config, Context, Error, Streak, Tally};

/// The context that every delivered tick carries.
const ALWAYS_DELIVERED: [Context; 6] = [
    Context::Period,
    Context::Cpu,
    Context::Pid,
    Context::Tid,
    Context::Idle,
    Context::Comm,
];

/// The first kernel whose atomic additions return the old value, which shared limits need.
const HAS_FETCH_ADD: (u32, u32) = if cfg!(target_arch = "aarch64") {
    (5, 18)
} else {
    (5, 12)
};

/// What the program has written to a ring.
pub(crate) enum Message<'a> {
    Tick(Sample<'a>),
    StreakEnd(Streak),
    Wake,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    program: Program,
    pub listing: ebpf::Code,
    /// Whether the program holds the condition, rather than sending every tick out.
    pub judges: bool,
    pub delivered: Vec<Context>,
    /// The events that each timer's group must have, since no raw tracepoint counts them.
    pub members: Vec<EventSpec>,
    _raw_tracepoints: tracepoints::Links,
    maps: Maps,
    max_ticks: Option<u64>,
    max_hits: Option<u64>,
    tick_layout: Layout,
    copy_layout: Option<Layout>,
    /// For the outputs that have no stack.
    plain_layout: Layout,
    /// By CPU, in the order of [`Output::ALL`].
    outputs: BTreeMap<u32, Vec<Event>>,
    /// By CPU, the last streak that was ended here, which the program will end again.
    paused: BTreeMap<u32, Streak>,
}

fn refused(error: impl Into<ebpf::Error>) -> Error {
    Error::BpfRefused(session::bpf::explain(&error.into()))
}

/// The context that delivered ticks will hold.
fn choose_context(
    config: &Config,
    analyzer: &impl Analyzer,
    btf: &Btf,
) -> Result<Vec<Context>, Error> {
    let mut delivered = Vec::new();
    for context in Context::ALL {
        let is_used = analyzer.uses(context);
        let is_needed = ALWAYS_DELIVERED.contains(&context);
        if !(is_used || is_needed || config.whole_context) {
            continue;
        }
        let variable = context.name();
        match context::why_unavailable(btf, context) {
            None => delivered.push(context),
            Some(reason) if is_used => return Err(Error::Unavailable { variable, reason }),
            Some(reason) if is_needed => return Err(Error::BpfRefused(reason)),
            Some(_) => {}
        }
    }
    Ok(delivered)
}

impl Kernel {
    /// A record that only wakes us counts as old, so that releasing it takes no second read.
    pub const WAKE_TIME_NS: u64 = 0;

    pub fn load(
        config: &Config,
        target: &Target,
        analyzer: &impl Analyzer,
        judges: bool,
    ) -> Result<Self, Error> {
        let events = config.schema.events();
        let last_cpu = CpuSet::possible()?.iter().last().unwrap_or(0);
        let maps = Maps::new(Host::Kernel, last_cpu as usize + 1, events.len()).map_err(refused)?;
        let btf = Btf::kernel(Detail::Layouts).map_err(refused)?;
        let delivered = choose_context(config, analyzer, &btf)?;
        let (counting, links) = tracepoints::attach(config, target, &maps, &btf);
        let source = TickProgram {
            config,
            reach: Reach::of(target),
            condition: analyzer.condition().filter(|_| judges),
            delivered: &delivered,
            counting: &counting,
            maps: &maps,
            #[cfg(feature = "interpreter")]
            interpreters: config.interpreters.as_deref().filter(|it| it.prepare(&btf)),
        };
        let listing = source
            .compile(Builder::with_btf(Host::Kernel, &btf))
            .map_err(refused)?;
        drop(btf);
        let program =
            Program::load("perfwhen_tick", ProgramType::PerfEvent, &listing).map_err(|error| {
                let has_limit = judges && config.max_ticks.or(config.max_hits).is_some();
                if !has_limit || session::bpf::kernel_release() >= HAS_FETCH_ADD {
                    return refused(error);
                }
                let (major, minor) = HAS_FETCH_ADD;
                Error::BpfRefused(format!(
                    "a limit on ticks or hits needs Linux {major}.{minor}"
                ))
            })?;
        let members = events
            .iter()
            .zip(counting)
            .filter(|(_, counting)| *counting != Counting::Raw);
        let layout = |sample| Layout::new(&stamped(with_sample(Attr::bpf_output(), sample), false));
        Ok(Self {
            program,
            listing,
            judges,
            delivered,
            members: members.map(|(event, _)| event.clone()).collect(),
            _raw_tracepoints: links,
            maps,
            max_ticks: config.max_ticks,
            max_hits: config.max_hits,
            tick_layout: layout(&config.sample),
            copy_layout: config.usable_hit_sample(judges).map(layout),
            plain_layout: Layout::new(&stamped(Attr::bpf_output(), false)),
            outputs: BTreeMap::new(),
            paused: BTreeMap::new(),
        })
    }

    /// Puts the program on a timer that is still at zero.
    pub fn attach(&mut self, group: &mut Group, rings: &RingSet) -> Result<(), Error> {
        let cpu = group.cpu;
        let mut outputs = Vec::new();
        for output in Output::ALL {
            let attr = match output {
                Output::Tick => *self.tick_layout.attr(),
                Output::TickWithCopy => match &self.copy_layout {
                    Some(layout) => *layout.attr(),
                    None => continue,
                },
                Output::StreakEnd => *self.plain_layout.attr(),
                Output::Wake => Attr {
                    wakeup: 1,
                    ..*self.plain_layout.attr()
                },
            };
            let name = "the event that carries hits";
            let event = rings.open(name, &attr, Scope::Cpu(cpu), RingKind::Samples)?;
            let index = cpu as usize * Output::ALL.len() + output as usize;
            self.maps.outputs.set(index, &event)?;
            outputs.push(event);
        }
        self.outputs.insert(cpu, outputs);
        let state = self.maps.state(cpu);
        let allowed = state.copies.load(Relaxed) + most_copies(rings.plan().samples);
        state.copies_allowed.store(allowed, Relaxed);

        let counters = [&group.leader].into_iter().chain(&group.members);
        for (index, counter) in (cpu as usize * (1 + self.maps.events)..).zip(counters) {
            self.maps.counters.set(index, counter)?;
        }
        self.maps.reset(cpu);
        let attached = group.leader.set_bpf(self.program.as_fd());
        attached.map_err(Error::during("attach the BPF program"))
    }

    /// Forgets what raw tracepoints counted on `cpu` before its timer, which is about to start.
    pub fn reset(&self, cpu: u32) {
        self.maps.reset(cpu);
    }

    /// Decodes a sample from `cpu`'s ring.
    pub fn message<'a>(
        &'a self,
        cpu: u32,
        record: RawRecord<'a>,
    ) -> Result<Message<'a>, RecordError> {
        let layout = match self.output_of(cpu, record) {
            Some(Output::Tick) => Some(&self.tick_layout),
            Some(Output::TickWithCopy) => self.copy_layout.as_ref(),
            Some(Output::StreakEnd) => None,
            Some(Output::Wake) | None => return Ok(Message::Wake),
        };
        if let Some(layout) = layout {
            return layout.sample(record).map(Message::Tick);
        }
        let end = StreakEnd::from_bytes(self.plain_layout.sample(record)?.raw());
        let streak = end.map(|end| end.on(cpu)).filter(|it| self.is_news(it));
        Ok(streak.map_or(Message::Wake, Message::StreakEnd))
    }

    fn output_of(&self, cpu: u32, record: RawRecord<'_>) -> Option<Output> {
        let id = self.plain_layout.event_id(record)?;
        let index = self
            .outputs
            .get(&cpu)?
            .iter()
            .position(|it| it.id() == id)?;
        Some(Output::ALL[index])
    }

    /// Lets the program copy another stack, if `record`, which is leaving `cpu`'s ring, held one.
    pub fn note_read(&self, cpu: u32, record: RawRecord<'_>) {
        if self.copy_layout.is_some()
            && record.kind() == kind::SAMPLE
            && matches!(self.output_of(cpu, record), Some(Output::TickWithCopy))
        {
            self.maps.state(cpu).copies_allowed.fetch_add(1, Relaxed);
        }
    }

    fn is_news(&self, streak: &Streak) -> bool {
        self.paused.get(&streak.cpu_or_tid) != Some(streak)
    }

    /// The time to merge a record by. A tick's record is stamped some microseconds after the tick.
    pub fn merge_time_ns(&self, cpu: u32, record: RawRecord<'_>) -> Option<u64> {
        match (record.kind() == kind::SAMPLE).then(|| self.message(cpu, record))? {
            Ok(Message::Tick(sample)) => Some(<Head>::from_bytes(sample.raw())?.time_ns),
            Ok(Message::Wake) => Some(Self::WAKE_TIME_NS),
            _ => None,
        }
    }

    /// Whether a cgroup has stopped ticking on `cpu` before `since_ns`.
    pub fn has_paused(&self, cpu: u32, since_ns: u64) -> bool {
        self.maps.has_paused(cpu, since_ns)
    }

    /// Ends the streaks of the CPUs that have had no tick since `since_ns`.
    pub fn take_paused_streaks(&mut self, since_ns: u64) -> Vec<Streak> {
        let cpus = self.outputs.keys();
        let paused = cpus.filter_map(|&cpu| self.maps.paused_streak(cpu, since_ns));
        let streaks: Vec<_> = paused.filter(|it| self.is_news(it)).collect();
        self.paused
            .extend(streaks.iter().map(|it| (it.cpu_or_tid, *it)));
        streaks
    }

    /// The streaks of a stopped timer whose ends have not been written out.
    pub fn take_streaks(&self, cpu: u32) -> impl Iterator<Item = Streak> {
        self.maps.take_streaks(cpu).filter(|it| self.is_news(it))
    }

    /// The idle CPUs whose timers the kernel has throttled since the last call.
    pub fn take_throttled_cpus(&self) -> impl Iterator<Item = u32> {
        let needs_restart = |cpu: &u32| {
            // Loading first leaves the cache line with the CPU that ticks.
            let flag = self.maps.state(*cpu).previous.needs_restart;
            flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0
        };
        self.outputs.keys().copied().filter(needs_restart)
    }

    pub fn has_reached_a_limit(&self) -> bool {
        let taken = self.maps.taken.read(0);
        self.max_ticks.is_some_and(|max| taken.ticks >= max)
            || self.max_hits.is_some_and(|max| taken.hits >= max)
    }

    pub fn tally(&self, cpu: u32, now_ns: u64) -> Tally {
        self.maps.tally(cpu, now_ns)
    }
}
