//! Follows a recording's events, and keeps the state of each CPU and thread.

mod cpus;
mod finish;
mod scheduler;
mod threads;
mod throttling;

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use self::cpus::{CpuState, Runner};
pub use self::finish::Selection;
use self::threads::{Thread, ThreadId};
use crate::entries::Entry;
use crate::log::{Role, Shape, intern};
use crate::{
    Action, FieldsId, Frame, FrameId, KindId, Mark, Named, StackId, Timeline, TimelineEvent,
};

/// What is known of a recording before its events, and what is wanted of it.
#[derive(Clone, Debug)]
pub struct TimelineOptions {
    /// Whether it has context switches. If not, runs are inferred from each event's thread.
    pub has_switches: bool,
    /// Whether it watched every CPU, so that no task can have run unseen.
    pub covers_all_cpus: bool,
    /// Switches on this many CPUs prove that it did.
    pub online_cpus: u32,
    /// The CPUs that get a track even without events.
    pub known_cpus: Vec<u32>,
    /// Only time on these CPUs counts, and only they are shown.
    pub cpus: Option<Vec<u32>>,
    /// Only this time counts, and only it is shown.
    pub span_ns: RangeInclusive<u64>,
    /// Whether to keep totals alone, in memory that does not grow with the events.
    pub totals_only: bool,
}

impl Default for TimelineOptions {
    fn default() -> Self {
        Self {
            has_switches: true,
            covers_all_cpus: true,
            online_cpus: u32::MAX,
            known_cpus: Vec::new(),
            cpus: None,
            span_ns: 0..=u64::MAX,
            totals_only: false,
        }
    }
}

/// Takes events in time order, and makes a [`Timeline`].
#[derive(Debug)]
pub struct TimelineBuilder {
    settings: TimelineOptions,
    timeline: Timeline,
    /// Parallel to the timeline's CPUs.
    cpu_states: Vec<CpuState>,
    /// By CPU number plus one; the first is for events without a CPU.
    core_of_cpu: Vec<Option<u16>>,
    threads: Vec<Thread>,
    thread_of_tid: FxHashMap<u32, ThreadId>,
    task_of_name: FxHashMap<(ThreadId, Vec<u8>), u32>,
    /// The name and process to give a thread when it is first seen.
    hints: FxHashMap<u32, (Vec<u8>, Option<u32>)>,
    first_ns: Option<u64>,
    /// The later of that and the start of the span that counts.
    start_ns: u64,
    now_ns: u64,
    /// When the latest loss of events ended.
    blind_until_ns: u64,
    /// The same, counting too the time before a CPU's history begins.
    patchy_until_ns: u64,
    seen: Seen,
}

/// What the recording has turned out to hold.
#[derive(Debug, Default)]
struct Seen {
    switches: u64,
    switching_cpus: u32,
    wakes: bool,
    wakings: bool,
    migrations: bool,
    forks: bool,
    partial_switches: bool,
    /// Switches away from a task that was not known to run.
    missing_switches: u64,
    /// Those that touch the span and the CPUs that count.
    shown_missing_switches: u64,
}

impl Seen {
    /// Whether switches are missing by design, as under a filter, and not by accident.
    fn is_patchy(&self) -> bool {
        self.missing_switches * 4 > self.switches
    }
}

impl TimelineBuilder {
    /// Starts an empty timeline.
    pub fn new(settings: TimelineOptions) -> Self {
        let mut builder = Self {
            start_ns: *settings.span_ns.start(),
            settings,
            timeline: Timeline::default(),
            cpu_states: Vec::new(),
            core_of_cpu: Vec::new(),
            threads: Vec::new(),
            thread_of_tid: FxHashMap::default(),
            task_of_name: FxHashMap::default(),
            hints: FxHashMap::default(),
            first_ns: None,
            now_ns: 0,
            blind_until_ns: 0,
            patchy_until_ns: 0,
            seen: Seen::default(),
        };
        for cpu in std::mem::take(&mut builder.settings.known_cpus) {
            builder.core(Some(cpu));
        }
        builder
    }

    /// Introduces an event's name.
    pub fn kind(&mut self, name: &str) -> KindId {
        KindId(intern(&mut self.timeline.log.kinds, name) as u32)
    }

    /// Stores an event's fields. Events with equal fields can share the result.
    pub fn fields(&mut self, text: &str) -> FieldsId {
        self.timeline.log.texts.add(text)
    }

    /// Stores a frame, for stacks to share.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.timeline.log.frames.insert_full(frame).0 as u32)
    }

    /// Stores a stack, leaf first.
    pub fn stack(&mut self, frames: &[FrameId]) -> StackId {
        let log = &mut self.timeline.log;
        match frames.iter().map(|frame| frame.0).collect::<Vec<_>>() {
            frames if frames.is_empty() => StackId::default(),
            frames => StackId(log.stacks.insert_full(frames).0 as u32 + 1),
        }
    }

    /// Whether an event at this time is kept, so that its fields and stack are worth the work.
    #[inline]
    pub fn keeps(&self, time_ns: u64) -> bool {
        !self.settings.totals_only && self.settings.span_ns.contains(&time_ns)
    }

    /// What [`TimelineOptions::has_switches`] said.
    #[inline]
    pub fn has_switches(&self) -> bool {
        self.settings.has_switches
    }

    /// How many events have been kept.
    pub fn event_count(&self) -> usize {
        self.timeline.event_count()
    }

    /// Adds an event. One that is older than the last counts as simultaneous with it.
    pub fn add(&mut self, event: &TimelineEvent<'_>) {
        self.advance(event.time_ns);
        let core = self.core(event.cpu);
        let runner = match (&event.action, event.tid) {
            (Action::Switch { prev, .. }, _) => self.runner_on(core, *prev),
            (Action::SwitchIn, Some(tid)) => self.live_runner(Named::new(tid, b"")),
            (
                Action::Mark {
                    is_incident: true, ..
                },
                _,
            ) => Runner::Unknown,
            (_, Some(tid)) => self.runner_on(core, Named::new(tid, b"")),
            (_, None) => self.cpu_states[core].runner,
        };
        if let (Runner::Thread(thread), Some(pid)) = (runner, event.pid) {
            self.task_mut(thread).pid = Some(pid);
        }
        let (role, other) = self.apply(core, runner, &event.action);
        if !self.keeps(self.now_ns) {
            return;
        }
        let cpu = core as u16;
        let task = self.occupant(runner);
        let stack = event.stack;
        if let Action::Mark {
            length_ns,
            is_incident,
        } = event.action
        {
            self.timeline.marks.push(Mark {
                span_ns: self.now_ns.saturating_sub(length_ns)..self.now_ns,
                cpu,
                is_incident,
                task,
                stack,
            });
        }
        let shape = Shape {
            kind: event.kind,
            cpu,
            task,
            other: self.occupant(other),
            role,
            flags: event.flags,
            stack,
        };
        let log = &mut self.timeline.log;
        let known = log.shapes.get_index_of(&shape);
        let shape = known.unwrap_or_else(|| log.shapes.insert_full(shape).0);
        log.entries.push(Entry {
            time_ns: self.now_ns,
            shape: shape as u32,
            fields: event.fields,
        });
    }

    /// Returns the other task that the event is about, if any.
    #[inline(always)]
    fn apply(&mut self, core: usize, runner: Runner, action: &Action<'_>) -> (Role, Runner) {
        self.note_logger(core, runner, action);
        match *action {
            Action::Trace | Action::Sample { .. } | Action::Mark { .. } => {}
            Action::Switch {
                departure, next, ..
            } => {
                let next = self.live_runner(next);
                self.switch(core, runner, departure, next);
                return (Role::Switch, next);
            }
            Action::SwitchIn => self.switch_in(core, runner),
            Action::SwitchOut(departure) => self.switch_out(core, runner, departure),
            Action::Wake { task, stage, cpu } => return self.wake(runner, task, stage, cpu),
            Action::Migrate { task, cpu } => return (Role::Plain, self.migrate(task, cpu)),
            Action::Fork(child) => return (Role::Plain, self.start_thread(runner, child)),
            Action::Interrupt { name, is_soft } => self.enter_interrupt(core, name, is_soft),
            Action::Return { is_soft } => self.leave_interrupt(core, is_soft),
        }
        (Role::Plain, Runner::Unknown)
    }

    #[inline]
    fn advance(&mut self, time_ns: u64) {
        if self.first_ns.is_none() {
            self.first_ns = Some(time_ns);
            self.start_ns = self.start_ns.max(time_ns);
        }
        self.now_ns = self.now_ns.max(time_ns);
    }

    /// The nearest time within the span that counts.
    #[inline]
    fn clip(&self, time_ns: u64) -> u64 {
        time_ns.max(self.start_ns).min(*self.settings.span_ns.end())
    }

    /// Where a change at `time_ns` goes in a track, if anywhere.
    #[inline]
    fn track_time(&self, time_ns: u64) -> Option<u64> {
        let is_kept = !self.settings.totals_only
            && self.first_ns.is_some()
            && time_ns.max(self.start_ns) <= *self.settings.span_ns.end();
        is_kept.then(|| self.clip(time_ns))
    }

    /// Whether something that happens on `core` now is counted.
    #[inline]
    fn counts(&self, core: usize) -> bool {
        self.timeline.cpus[core].is_selected && self.settings.span_ns.contains(&self.now_ns)
    }
}
