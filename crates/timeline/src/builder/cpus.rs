//! What each CPU runs, and how sure that is.

use super::throttling::IdleSpans;
use super::{ThreadId, TimelineBuilder};
use crate::log::intern;
use crate::{Action, Cpu, Interrupt, State};

/// No kernel can be built for more, so a higher number is as good as none.
const MOST_CPUS: u32 = 8192;
/// Without context switches, a CPU that is silent for longer may have done anything.
const LONGEST_INFERRED_NS: u64 = 20_000_000;
/// A task logs events, such as its stack, for a moment after its own switch event.
const LONGEST_SWITCH_NS: u64 = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Runner {
    #[default]
    Unknown,
    Idle,
    Thread(ThreadId),
}

#[derive(Debug, Default)]
pub(super) struct CpuState {
    pub runner: Runner,
    pub since_ns: u64,
    /// Up to here, a switch would have been seen.
    pub last_event_ns: u64,
    /// When its latest stretch of missing switches ended.
    pub blind_until_ns: u64,
    pub has_switched: bool,
    /// Who left at the last switch.
    pub departed: Runner,
    /// The thread of the latest events, if it is not `runner`, and the time of the first of them.
    pub logger: Option<(Runner, u64)>,
    /// When it last fell idle.
    pub idled_ns: u64,
    pub idle_spans: IdleSpans,
    /// Whether its events ended because it was taken offline.
    pub went_offline: bool,
    /// Set until the first switch, or the first after a loss, shows who was running.
    pub opening: Option<Opening>,
    /// How far the last event's thread may be assumed to run on.
    reach_ns: u64,
    /// Innermost last.
    interrupts: Vec<Interrupt>,
    interrupted_ns: u64,
}

/// The time before a CPU's first switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opening {
    /// It reaches back to the start of the recording, with one thread's events alone.
    Unbroken,
    /// It follows a loss, or has seen several threads.
    Broken,
}

impl TimelineBuilder {
    /// Events of `cpu`, or of all CPUs, are missing between those before and those to come.
    ///
    /// `after_ns` is the time of the last event before the gap, if other events came since.
    pub fn lose(&mut self, cpu: Option<u32>, after_ns: Option<u64>) {
        let cores = match cpu.map(|_| self.core(cpu)) {
            Some(core) => core..core + 1,
            None => 0..self.cpu_states.len(),
        };
        self.patchy_until_ns = self.now_ns.saturating_add(1);
        for core in cores {
            let last_event_ns = self.cpu_states[core]
                .last_event_ns
                .min(after_ns.unwrap_or(u64::MAX));
            self.forget(core, last_event_ns);
            self.leave_interrupts(core, last_event_ns);
            let core = &mut self.cpu_states[core];
            core.opening = Some(Opening::Broken);
            core.logger = None;
            core.blind_until_ns = self.patchy_until_ns;
            if core.has_switched {
                self.blind_until_ns = self.patchy_until_ns;
            }
        }
    }

    /// The position of a CPU.
    #[inline]
    pub(super) fn core(&mut self, cpu: Option<u32>) -> usize {
        let number = cpu.filter(|&cpu| cpu < MOST_CPUS);
        let slot = number.map_or(0, |cpu| cpu as usize + 1);
        match self.core_of_cpu.get(slot) {
            Some(&Some(core)) => core.into(),
            _ => self.new_core(number, slot),
        }
    }

    #[cold]
    fn new_core(&mut self, number: Option<u32>, slot: usize) -> usize {
        self.core_of_cpu
            .resize(self.core_of_cpu.len().max(slot + 1), None);
        self.core_of_cpu[slot] = Some(self.cpu_states.len() as u16);
        let wanted = self.settings.cpus.as_ref();
        self.timeline.cpus.push(Cpu {
            number,
            is_selected: wanted.is_none_or(|cpus| number.is_some_and(|it| cpus.contains(&it))),
            ..Cpu::default()
        });
        self.cpu_states.push(CpuState {
            opening: Some(Opening::Unbroken),
            ..CpuState::default()
        });
        self.cpu_states.len() - 1
    }

    /// Whether `core` is one CPU, and not the heap of events without one.
    #[inline]
    pub(super) fn is_real(&self, core: usize) -> bool {
        self.timeline.cpus[core].number.is_some()
    }

    /// Ends the CPU's current run at `at_ns`, which may lie in the past, and starts another.
    #[inline(always)]
    pub(super) fn set_runner(&mut self, core: usize, runner: Runner, at_ns: u64) {
        if !self.is_real(core) {
            return;
        }
        let CpuState {
            runner: before,
            since_ns,
            ..
        } = self.cpu_states[core];
        let at_ns = at_ns.max(since_ns);
        let length_ns = self.clip(at_ns) - self.clip(since_ns);
        let time_ns = self.track_time(at_ns);
        let occupant = self.occupant(runner);
        let cpu = &mut self.timeline.cpus[core];
        let core = &mut self.cpu_states[core];
        match before {
            Runner::Unknown => {}
            Runner::Idle => {
                cpu.idle_ns += length_ns;
                core.idle_spans.add(since_ns..at_ns);
            }
            Runner::Thread(_) => cpu.busy_ns += length_ns,
        }
        core.runner = runner;
        core.since_ns = at_ns;
        if runner == Runner::Idle {
            core.idled_ns = at_ns;
        }
        if let Some(time_ns) = time_ns {
            cpu.occupants.set(time_ns, occupant);
        }
    }

    /// Puts `runner` on the CPU from `at_ns`. If it was thought to run elsewhere, that ends.
    #[inline(always)]
    pub(super) fn start_run(&mut self, core: usize, runner: Runner, at_ns: u64) {
        let mut at_ns = at_ns.max(self.cpu_states[core].since_ns);
        if let Runner::Thread(id) = runner {
            if let State::Running(other) = self.thread(id).state {
                at_ns = at_ns.max(self.thread(id).since_ns);
                let other = usize::from(other);
                if self.cpu_states[other].runner == runner {
                    self.forget(other, self.cpu_states[other].last_event_ns.min(at_ns));
                }
            }
            self.set_state(id, State::Running(core as u16), at_ns);
            self.thread_mut(id).last_core = Some(core);
        }
        self.set_runner(core, runner, at_ns);
    }

    /// From `at_ns` on, nothing is known of the CPU or of the thread that it ran.
    pub(super) fn forget(&mut self, core: usize, at_ns: u64) {
        let at_ns = at_ns.max(self.cpu_states[core].since_ns);
        if let Runner::Thread(id) = self.cpu_states[core].runner
            && self.thread(id).state == State::Running(core as u16)
        {
            self.set_state(id, State::Unknown, at_ns);
            self.thread_mut(id).left_ns = at_ns;
        }
        self.set_runner(core, Runner::Unknown, at_ns);
    }

    /// Call it where no switch has ended the CPU's run in time. If that is the hotplug thread's, the CPU has
    /// gone offline: perf's events end there, and the thread did not run on.
    #[cold]
    pub(super) fn notice_offline(&mut self, core: usize) {
        if matches!(self.cpu_states[core].runner, Runner::Thread(id) if self.thread(id).is_hotplug_thread())
        {
            self.forget(core, 0);
            let cpu = &mut self.cpu_states[core];
            cpu.went_offline = true;
            cpu.opening = Some(Opening::Broken);
            cpu.blind_until_ns = self.now_ns;
        }
    }

    /// Takes note that `runner` logged an event on `core`.
    #[inline(always)]
    pub(super) fn note_logger(&mut self, core: usize, runner: Runner, action: &Action<'_>) {
        if runner == Runner::Unknown {
            return;
        }
        if !self.settings.has_switches {
            return self.infer(core, runner, action);
        }
        let now_ns = self.now_ns;
        let core = &mut self.cpu_states[core];
        // Samples may come through another ring than switches do.
        if !matches!(action, Action::Sample { .. } | Action::Mark { .. }) {
            core.last_event_ns = now_ns;
        }
        if runner == core.runner {
            core.logger = None;
        } else if core.logger.is_none_or(|(seen, _)| seen != runner)
            && (runner != core.departed || now_ns - core.since_ns > LONGEST_SWITCH_NS)
            && core.logger.replace((runner, now_ns)).is_some()
        {
            core.opening = core.opening.map(|_| Opening::Broken);
        }
    }

    /// A run lasts from one event to the next, if that comes soon enough.
    fn infer(&mut self, core: usize, runner: Runner, action: &Action<'_>) {
        let length_ns = match *action {
            Action::Sample {
                interval_ns: Some(interval_ns),
            } => interval_ns.saturating_mul(2),
            _ => LONGEST_INFERRED_NS,
        };
        let next_reach_ns = self.now_ns.saturating_add(length_ns);
        if !self.is_real(core) {
            return self.infer_anywhere(core, runner, next_reach_ns);
        }
        let CpuState {
            runner: before,
            last_event_ns,
            reach_ns,
            ..
        } = self.cpu_states[core];
        if self.now_ns > reach_ns {
            self.forget(core, last_event_ns);
        } else if before != runner {
            self.forget(core, self.now_ns);
        }
        if self.cpu_states[core].runner != runner {
            self.start_run(core, runner, self.now_ns);
        }
        let core = &mut self.cpu_states[core];
        core.last_event_ns = self.now_ns;
        core.reach_ns = next_reach_ns;
    }

    /// Where CPUs are not recorded, each thread's own events stand in for a CPU's.
    fn infer_anywhere(&mut self, core: usize, runner: Runner, next_reach_ns: u64) {
        let Runner::Thread(id) = runner else {
            return;
        };
        let now_ns = self.now_ns;
        let running = State::Running(core as u16);
        if now_ns > self.thread(id).reach_ns {
            self.end_inferred_run(id);
        }
        if !matches!(self.thread(id).state, State::Running(_)) {
            self.set_state(id, running, now_ns);
        }
        let thread = self.thread_mut(id);
        thread.last_event_ns = now_ns;
        thread.reach_ns = next_reach_ns;
    }

    pub(super) fn end_inferred_run(&mut self, id: ThreadId) {
        let thread = self.thread(id);
        if matches!(thread.state, State::Running(core) if !self.is_real(core.into())) {
            self.set_state(
                id,
                State::Unknown,
                thread.last_event_ns.max(thread.since_ns),
            );
        }
    }

    /// Gives `runner` the time before the CPU's first switch, as far as it can have run then.
    #[cold]
    pub(super) fn close_opening(&mut self, core: usize, opening: Opening, runner: Runner) {
        let was_elsewhere = matches!(runner, Runner::Thread(id) if self.thread(id).left_ns > 0 || self.thread(id).last_core.is_some());
        match opening == Opening::Unbroken && !was_elsewhere && !self.seen.partial_switches {
            true => self.start_run(core, runner, self.first_ns.unwrap_or_default()),
            false => self.start_late_run(core, runner, self.logging_since_ns(core, runner)),
        }
    }

    /// Since when the CPU's events have been `runner`'s.
    pub(super) fn logging_since_ns(&self, core: usize, runner: Runner) -> u64 {
        let logger = self.cpu_states[core].logger.filter(|it| it.0 == runner);
        logger.map_or(self.now_ns, |it| it.1)
    }

    /// Starts a run that had begun, unseen, by `at_ns`.
    #[cold]
    pub(super) fn start_late_run(&mut self, core: usize, runner: Runner, mut at_ns: u64) {
        if let Runner::Thread(id) = runner {
            let thread = self.thread(id);
            at_ns = at_ns.max(thread.left_ns);
            match thread.state {
                State::Running(_) => at_ns = self.now_ns,
                State::Absent => {}
                _ => self.set_state(id, State::Unknown, thread.since_ns),
            }
        }
        self.start_run(core, runner, at_ns);
    }

    pub(super) fn enter_interrupt(&mut self, core: usize, name: &str, is_soft: bool) {
        let name = intern(&mut self.timeline.log.interrupts, name).min(u16::MAX.into()) as u16;
        // Neither kind nests in itself, so one that is still open has lost its end.
        self.change_interrupts(core, self.now_ns, |open| {
            open.retain(|it| it.is_soft && !is_soft);
            open.push(Interrupt { name, is_soft });
        });
    }

    pub(super) fn leave_interrupt(&mut self, core: usize, is_soft: bool) {
        self.change_interrupts(core, self.now_ns, |open| {
            open.retain(|it| it.is_soft && !is_soft)
        });
    }

    #[inline]
    pub(super) fn leave_interrupts(&mut self, core: usize, at_ns: u64) {
        if !self.cpu_states[core].interrupts.is_empty() {
            self.change_interrupts(core, at_ns, Vec::clear);
        }
    }

    fn change_interrupts(
        &mut self,
        core: usize,
        at_ns: u64,
        change: impl FnOnce(&mut Vec<Interrupt>),
    ) {
        let since_ns = self.cpu_states[core].interrupted_ns;
        let at_ns = at_ns.max(since_ns);
        let length_ns = self.clip(at_ns) - self.clip(since_ns);
        let time_ns = self.track_time(at_ns);
        let cpu = &mut self.timeline.cpus[core];
        let core = &mut self.cpu_states[core];
        match core.interrupts.last() {
            Some(Interrupt { is_soft: true, .. }) => cpu.softirq_ns += length_ns,
            Some(_) => cpu.irq_ns += length_ns,
            None => {}
        }
        change(&mut core.interrupts);
        core.interrupted_ns = at_ns;
        if let Some(time_ns) = time_ns {
            cpu.interrupts.set(time_ns, core.interrupts.last().copied());
        }
    }
}
