//! Measuring, and usually judging, in a BPF program that is attached to each timer.

mod code;
mod context;
mod program;
mod state;

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use evspec::CpuSet;
use perfring::bpf::{PerfEventArray, Program, ProgramType, SharedArray};
use perfring::{Attr, Event, Layout, RawRecord, RecordError, Sample, Scope, Words, kind};
use session::{RingKind, RingSet};

use self::context::Reader;
use self::state::{Output, Shape, shared};
use crate::rings::{stamped, with_sample};
use crate::tick::word;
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

#[derive(Debug)]
struct Maps {
    states: SharedArray,
    shared: SharedArray,
    /// For each CPU, the timer and then its members.
    counters: PerfEventArray,
    /// For each CPU, each kind of [`Output`].
    outputs: PerfEventArray,
}

/// What the program has written to a ring.
pub(crate) enum Message<'a> {
    Tick(Sample<'a>),
    StreakEnd(Streak),
    Wake,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    program: Program,
    pub listing: condexpr::bpf::Program,
    /// Whether the program holds the condition, rather than sending every tick out.
    pub judges: bool,
    pub delivered: Vec<Context>,
    maps: Maps,
    shape: Shape,
    limits: [(usize, Option<u64>); 2],
    tick_layout: Layout,
    note_layout: Layout,
    /// By CPU, in the order of [`Output::ALL`].
    outputs: BTreeMap<u32, Vec<Event>>,
}

impl Kernel {
    pub fn load(
        config: &Config,
        reach: Reach,
        analyzer: &impl Analyzer,
        judges: bool,
    ) -> Result<Self, Error> {
        let shape = Shape {
            events: config.schema.events().len(),
        };
        let cpus = CpuSet::possible()?
            .iter()
            .last()
            .map_or(0, |last| last as usize + 1);
        let refused = |error: perfring::bpf::Error| match error.errno() {
            Some(1) => Error::BpfRefused(format!(
                "{error}; it takes root, or CAP_BPF and CAP_PERFMON"
            )),
            _ => Error::BpfRefused(error.to_string()),
        };
        let maps = Maps {
            states: SharedArray::new("perfwhen_state", shape.state_words(), cpus)
                .map_err(refused)?,
            shared: SharedArray::new("perfwhen_limits", shared::WORDS, 1).map_err(refused)?,
            counters: PerfEventArray::new("perfwhen_counts", cpus * shape.counters())
                .map_err(refused)?,
            outputs: PerfEventArray::new("perfwhen_rings", cpus * Output::ALL.len())
                .map_err(refused)?,
        };

        let reader = Reader::new().map_err(Error::BpfRefused)?;
        let mut delivered = Vec::new();
        for context in Context::ALL {
            let is_used = analyzer.uses(context);
            if is_used || config.whole_context || ALWAYS_DELIVERED.contains(&context) {
                match reader.why_unavailable(context) {
                    None => delivered.push(context),
                    Some(reason) if is_used => {
                        return Err(Error::Unavailable {
                            variable: context.name(),
                            reason,
                        });
                    }
                    Some(reason) if ALWAYS_DELIVERED.contains(&context) => {
                        return Err(Error::BpfRefused(reason));
                    }
                    Some(_) => {}
                }
            }
        }
        let condition = analyzer.condition().filter(|_| judges);
        let source = program::Source {
            config,
            reach,
            condition,
            delivered: &delivered,
            reader: &reader,
            maps: &maps,
            shape,
        };
        let listing = source.compile().map_err(Error::BpfRefused)?;
        drop(reader);
        let program = Program::load(
            "perfwhen_tick",
            ProgramType::PerfEvent,
            listing.instructions(),
        );
        Ok(Self {
            program: program.map_err(refused)?,
            listing,
            judges,
            delivered,
            maps,
            shape,
            limits: [
                (shared::TICKS, config.max_ticks),
                (shared::HITS, config.max_hits),
            ],
            tick_layout: Layout::new(&stamped(
                with_sample(Attr::bpf_output(), &config.sample),
                false,
            )),
            note_layout: Layout::new(&stamped(Attr::bpf_output(), false)),
            outputs: BTreeMap::new(),
        })
    }

    fn state(&self, cpu: u32) -> &[AtomicU64] {
        let words = self.shape.state_words();
        &self.maps.states.words()[cpu as usize * words..][..words]
    }

    /// Puts the program on a timer that is still at zero.
    pub fn attach(&mut self, group: &mut Group, rings: &RingSet) -> Result<(), Error> {
        let cpu = group.cpu;
        let mut outputs = Vec::new();
        for output in Output::ALL {
            let attr = match output {
                Output::Tick => *self.tick_layout.attr(),
                Output::Note => *self.note_layout.attr(),
                Output::Wake => Attr {
                    wakeup: 1,
                    ..*self.note_layout.attr()
                },
            };
            let name = "the event that carries hits";
            let event = rings.open(name, &attr, Scope::Cpu(cpu), RingKind::Samples)?;
            self.maps
                .outputs
                .set(cpu as usize * Output::ALL.len() + output as usize, &event)?;
            outputs.push(event);
        }
        self.outputs.insert(cpu, outputs);

        let state = self.state(cpu);
        for (index, counter) in [&group.leader]
            .into_iter()
            .chain(&group.members)
            .enumerate()
        {
            self.maps
                .counters
                .set(cpu as usize * self.shape.counters() + index, counter)?;
            state[self.shape.total(index)].store(0, Relaxed);
        }
        for word in [
            state::PREVIOUS_NS,
            state::PREVIOUS_LATE_NS,
            state::PREVIOUS_STEAL_NS,
            state::WAS_THROTTLED,
        ] {
            state[word].store(0, Relaxed);
        }
        state[state::TICK + word::FOLLOWS_GAP].store(1, Relaxed);
        group
            .leader
            .set_bpf(self.program.as_fd())
            .map_err(Error::during("attach the BPF program"))
    }

    /// Decodes a sample from `cpu`'s ring.
    pub fn message<'a>(
        &'a self,
        cpu: u32,
        record: RawRecord<'a>,
    ) -> Result<Message<'a>, RecordError> {
        let id = self.note_layout.event_id(record);
        let is = |output: Output| {
            self.outputs
                .get(&cpu)
                .map(|events| events[output as usize].id())
                == id
        };
        if is(Output::Tick) {
            return self.tick_layout.sample(record).map(Message::Tick);
        }
        if !is(Output::Note) {
            return Ok(Message::Wake);
        }
        let words = Words::new(self.note_layout.sample(record)?.raw());
        let [start_ns, end_ns, hits] = [0, 1, 2].map(|index| words.get(index).unwrap_or(0));
        Ok(Message::StreakEnd(Streak {
            lane: cpu,
            start_ns,
            end_ns,
            hits,
        }))
    }

    /// The time that a tick is shown with. Its record is stamped up to some microseconds later.
    pub fn tick_time_ns(&self, cpu: u32, record: RawRecord<'_>) -> Option<u64> {
        match (record.kind() == kind::SAMPLE).then(|| self.message(cpu, record))? {
            Ok(Message::Tick(sample)) => Words::new(sample.raw()).get(word::TIME),
            _ => None,
        }
    }

    /// The streaks of a stopped timer whose ends have not been written out.
    pub fn take_streaks(&self, cpu: u32) -> impl Iterator<Item = Streak> {
        let state = self.state(cpu);
        let ended = [
            state::NOTE_IS_PENDING,
            state::NOTE_START_NS,
            state::NOTE_END_NS,
            state::NOTE_HITS,
        ];
        let (start, hits) = (
            state::TICK + word::STREAK_START,
            state::TICK + word::STREAK_HITS,
        );
        let open = [
            state::STREAK_WAS_DELIVERED,
            start,
            state::STREAK_END_NS,
            hits,
        ];
        [ended, open]
            .into_iter()
            .filter_map(move |[is_there, rest @ ..]| {
                let [start_ns, end_ns, hits] = rest.map(|word| state[word].load(Relaxed));
                (state[is_there].swap(0, Relaxed) != 0).then_some(Streak {
                    lane: cpu,
                    start_ns,
                    end_ns,
                    hits,
                })
            })
    }

    pub fn has_reached_a_limit(&self) -> bool {
        let taken = |word: usize| self.maps.shared.words()[word].load(Relaxed);
        self.limits
            .iter()
            .any(|&(word, limit)| limit.is_some_and(|limit| taken(word) >= limit))
    }

    pub fn tally(&self, cpu: u32, now_ns: u64) -> Tally {
        let get = |word: usize| self.state(cpu)[word].load(Relaxed);
        let still_throttled_ns =
            get(state::WAS_THROTTLED) * now_ns.saturating_sub(get(state::PREVIOUS_NS));
        Tally {
            ticks: get(state::TICKS),
            hits: get(state::HITS),
            capped: get(state::CAPPED),
            lost: get(state::LOST),
            errors: get(state::ERRORS),
            skipped: get(state::SKIPPED),
            observed_ns: get(state::OBSERVED_NS),
            throttled_ns: get(state::THROTTLED_NS) + still_throttled_ns,
            ..Tally::default()
        }
    }
}
