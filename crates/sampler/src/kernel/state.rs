//! The maps: what the programs keep for each CPU, and what all CPUs share.

use std::sync::atomic::AtomicU64;

use ebpf::{Array, Builder, Host, PerfEventArray, Place, Record, Span};

use crate::Context;
use crate::tick::Head;

ebpf::record! {
    /// What a timer's last tick left for the next one. It is all zeros before the first.
    pub(crate) struct Previous {
        time_ns: u64,
        /// How late in its period it ran.
        late_ns: u64,
        /// By how much the clock outran the wall.
        lead_ns: u64,
        steal_ns: u64,
        was_throttled: u64,
        /// 1 if the kernel stopped the timer on an idle CPU, where it may stay stopped for long.
        needs_restart: u64,
        was_unreadable: u64,
        /// Not zero if another tool had a program on one of our events.
        had_other_program: u64,
        /// The address of the timer's `struct perf_event`, if a raw tracepoint's program needs it.
        timer: u64,
        /// The address of the cgroup's task that it interrupted, or 0 if a pause is to end the streak.
        task: u64,
        /// That task's id in our pid namespace.
        tid: u64,
        /// A number that changes when that task sleeps, moves to another CPU or exits.
        departures: u64,
    }

    /// A streak that has ended, as the program writes it out.
    pub(crate) struct StreakEnd {
        start_ns: u64,
        end_ns: u64,
        hits: u64,
    }

    /// The parts of a [`Tally`](crate::Tally) that the program counts.
    pub(crate) struct Counted {
        ticks: u64,
        hits: u64,
        capped: u64,
        lost: u64,
        errors: u64,
        skipped: u64,
        observed_ns: u64,
        throttled_ns: u64,
    }

    /// One CPU's state. The tick's slots follow it, and then an [`EventState`] for each event.
    pub(crate) struct State {
        previous: Previous,
        clock_total_ns: u64,
        /// 1 if a hit since the last tick met another tool's program.
        hit_met_other_program: u64,
        last_output_ns: u64,
        /// The time from which the next hit may be delivered.
        allowed_from_ns: u64,
        /// How many hits have had a copy of their stack, and how many may until the ring is read again.
        copies: u64,
        copies_allowed: u64,
        /// The time from which the next hit may have one.
        copy_from_ns: u64,
        true_ticks: u64,
        streak_end_ns: u64,
        streak_has_hits: u64,
        /// 1 while `ended` is yet to be written out.
        has_ended: u64,
        ended: StreakEnd,
        counted: Counted,
        tick: Head,
    }

    pub(crate) struct EventState {
        /// Its total at the last tick.
        total: u64,
        /// Its total now, if a raw tracepoint counts it.
        raw_total: u64,
        /// The address at which the kernel lists the programs on its tracepoint, once that is known.
        program_list: u64,
    }

    /// How much of the run's limits has been taken.
    pub(crate) struct Taken {
        ticks: u64,
        hits: u64,
    }
}

/// The events through which the program writes to a CPU's ring.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Output {
    /// A tick, with its stack.
    Tick,
    /// A [`StreakEnd`], without a stack.
    StreakEnd,
    /// Nothing, but it wakes the reader.
    Wake,
    /// A tick with [`Config::hit_sample`](crate::Config::hit_sample).
    TickWithCopy,
}

impl Output {
    pub const ALL: [Self; 4] = [Self::Tick, Self::StreakEnd, Self::Wake, Self::TickWithCopy];
}

#[derive(Debug)]
pub(crate) struct Maps {
    pub states: Array<State>,
    pub taken: Array<Taken>,
    /// For each CPU, the timer and then its members.
    pub counters: PerfEventArray,
    /// For each CPU, each kind of [`Output`].
    pub outputs: PerfEventArray,
    pub events: usize,
}

impl Maps {
    pub fn new(host: Host, cpus: usize, events: usize) -> Result<Self, ebpf::Error> {
        let tail_words = event_offset(events, events);
        Ok(Self {
            states: Array::with_tail(host, "perfwhen_state", cpus, tail_words)?,
            taken: Array::new(host, "perfwhen_limits", 1)?,
            counters: PerfEventArray::new(host, "perfwhen_counts", cpus * (1 + events))?,
            outputs: PerfEventArray::new(host, "perfwhen_rings", cpus * Output::ALL.len())?,
            events,
        })
    }

    /// An event's own memory on one CPU.
    pub fn event(&self, cpu: u32, index: usize) -> EventState<&AtomicU64> {
        let tail = self.states.tail(cpu as usize);
        let mut words = tail[event_offset(self.events, index)..].iter();
        Record::build(&mut || words.next().expect("the tail holds every event"))
    }

    /// In a program: the state of the CPU that it runs on, and that CPU.
    pub fn this_cpu(&self, code: &mut Builder<'_>) -> (CpuState, ebpf::Var) {
        let cpu = code.cpu();
        let state = CpuState {
            fixed: self.states.get(code, cpu),
            events: self.events,
        };
        (state, cpu)
    }
}

fn event_offset(events: usize, index: usize) -> usize {
    Context::SLOTS + events + index * <EventState>::WORDS
}

/// A [`State`] and what follows it, inside a program.
#[derive(Clone, Copy)]
pub(crate) struct CpuState {
    fixed: State<Place>,
    events: usize,
}

impl std::ops::Deref for CpuState {
    type Target = State<Place>;

    fn deref(&self) -> &Self::Target {
        &self.fixed
    }
}

impl CpuState {
    pub fn first_slot(self) -> Place {
        Span::from(self.tick).first.after(<Head>::WORDS)
    }

    pub fn slot(self, context: Context) -> Place {
        self.first_slot().after(context.slot())
    }

    pub fn count(self, index: usize) -> Place {
        self.first_slot().after(Context::SLOTS + index)
    }

    pub fn event(self, index: usize) -> EventState<Place> {
        let offset = event_offset(self.events, index);
        self.first_slot().after(offset).record()
    }

    /// The tick with its slots.
    pub fn whole_tick(self) -> Span {
        Span {
            first: Span::from(self.tick).first,
            words: <Head>::WORDS + Context::SLOTS + self.events,
        }
    }
}
