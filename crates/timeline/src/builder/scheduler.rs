//! Switches, wake-ups, and the waits between them.

use super::threads::Life;
use super::{CpuState, Runner, ThreadId, TimelineBuilder};
use crate::log::Role;
use crate::{Departure, Named, State, Wake};

/// A wake-up that races with its task's switch to sleep comes at most this long before it.
pub(super) const LONGEST_RACE_NS: u64 = 2_000_000;

/// A longer run of the hotplug thread spans a time in which its CPU was offline.
const LONGEST_HOTPLUG_RUN_NS: u64 = 100_000_000;

impl TimelineBuilder {
    #[inline]
    pub(super) fn switch(&mut self, core: usize, prev: Runner, departure: Departure, next: Runner) {
        self.depart(core, prev, departure);
        self.arrive(core, next);
    }

    pub(super) fn switch_in(&mut self, core: usize, runner: Runner) {
        self.seen.partial_switches = true;
        self.cpu_states[core].opening = None;
        self.cpu_states[core].logger = None;
        self.forget(core, 0);
        self.arrive(core, runner);
    }

    pub(super) fn switch_out(&mut self, core: usize, runner: Runner, departure: Departure) {
        self.seen.partial_switches = true;
        self.depart(core, runner, departure);
        self.set_runner(core, Runner::Unknown, self.now_ns);
    }

    #[inline]
    fn depart(&mut self, core: usize, prev: Runner, departure: Departure) {
        let now_ns = self.now_ns;
        let counts = self.counts(core);
        self.seen.switches += 1;
        let is_real = self.is_real(core);
        let CpuState {
            runner, since_ns, ..
        } = self.cpu_states[core];
        if is_real && (runner != prev || now_ns.saturating_sub(since_ns) > LONGEST_HOTPLUG_RUN_NS) {
            self.notice_offline(core);
        }
        let opening = self.cpu_states[core].opening.take();
        if let Some(opening) = opening.filter(|_| is_real) {
            self.close_opening(core, opening, prev);
            if !std::mem::replace(&mut self.cpu_states[core].has_switched, true) {
                self.seen.switching_cpus += 1;
                self.settings.covers_all_cpus |=
                    self.seen.switching_cpus >= self.settings.online_cpus;
            }
        } else if is_real && self.cpu_states[core].runner != prev {
            // Switches are missing, and they may have come at any time since the last one.
            let is_shown = self.timeline.cpus[core].is_selected
                && (counts || self.clip(self.cpu_states[core].since_ns) < self.clip(now_ns));
            self.seen.shown_missing_switches += u64::from(is_shown);
            self.forget(core, 0);
            self.start_late_run(core, prev, self.logging_since_ns(core, prev));
            self.seen.missing_switches += 1;
            self.cpu_states[core].blind_until_ns = now_ns;
            if self.seen.is_patchy() {
                self.blind_until_ns = now_ns;
            }
        }
        self.cpu_states[core].logger = None;
        self.cpu_states[core].departed = prev;
        // On PREEMPT_RT, a softirq can be switched out.
        self.leave_interrupts(core, now_ns);
        self.timeline.cpus[core].switches += u64::from(counts);
        let Runner::Thread(id) = prev else {
            return;
        };
        if let State::Running(other) = self.thread(id).state
            && usize::from(other) != core
        {
            self.forget(other.into(), 0);
        }
        let task = self.task_mut(id);
        task.switches += u64::from(counts);
        task.preemptions += u64::from(counts && departure == Departure::Preempted);
        let (state, life) = match departure {
            Departure::Preempted => (State::Waiting, Life::Alive),
            Departure::Sleeping => (State::Sleeping, Life::Alive),
            Departure::Blocked => (State::Blocked, Life::Alive),
            Departure::Dead => (State::Absent, Life::Dead),
        };
        self.set_state(id, state, now_ns);
        let thread = self.thread_mut(id);
        thread.life = life;
        thread.left_ns = now_ns;
        // Older kernels show a thread that is woken on its way to sleep as preempted.
        let is_racing = thread
            .early_wake_ns
            .is_some_and(|it| now_ns - it <= LONGEST_RACE_NS);
        thread.join_queue(Some(core), now_ns, state == State::Waiting && !is_racing);
    }

    #[inline]
    fn arrive(&mut self, core: usize, next: Runner) {
        if let Runner::Thread(id) = next {
            let thread = self.thread_mut(id);
            thread.life = Life::Alive;
            let has_moved = thread.last_core.is_some_and(|last| last != core);
            // Another CPU can log the wake-up before this one has logged the switch to sleep.
            if thread
                .early_wake_ns
                .take()
                .is_some_and(|it| thread.since_ns.saturating_sub(it) <= LONGEST_RACE_NS)
                && matches!(thread.state, State::Sleeping | State::Blocked)
            {
                let since_ns = thread.since_ns;
                self.set_state(id, State::Waiting, since_ns);
            }
            self.count_absence(id, core);
            // Unless the recording says when, a preempted thread is taken to move just before it runs.
            let thread = self.thread(id);
            if let Some(old) = thread.queue.filter(|&it| it != core && thread.is_preempted) {
                self.note_queue(id, old, self.now_ns);
            }
            if self.now_ns > *self.settings.span_ns.end() {
                self.note_queue(id, core, self.now_ns);
            }
            self.task_mut(id).migrations += u64::from(has_moved && self.counts(core));
        }
        self.start_run(core, next, self.now_ns);
    }

    /// Ends a wait for `core` that no run follows.
    pub(super) fn end_absence(&mut self, id: ThreadId, core: usize) {
        self.count_absence(id, core);
        self.note_queue(id, core, self.now_ns);
    }

    /// Notes that a thread which waits or is throttled was in the queue of `core` up to `until_ns`.
    #[cold]
    pub(super) fn note_queue(&mut self, id: ThreadId, core: usize, until_ns: u64) {
        let thread = self.thread(id);
        let until_ns = self.clip(until_ns);
        let is_queued = matches!(thread.state, State::Waiting | State::Throttled);
        if is_queued && self.clip(thread.since_ns) < until_ns && !self.settings.totals_only {
            self.task_mut(id).queues.push((until_ns, core as u16));
        }
    }

    /// Counts a wait for `core` that ends now, unless the thread may have run unseen during it.
    #[inline]
    fn count_absence(&mut self, id: ThreadId, core: usize) {
        let thread = self.thread(id);
        let since_ns = thread.since_ns;
        let is_waiting = thread.state == State::Waiting;
        if !is_waiting && !matches!(thread.state, State::Sleeping | State::Blocked) {
            return;
        }
        if self.may_have_run_unseen(id, core) {
            return self.set_state(id, State::Unknown, since_ns);
        }
        if is_waiting {
            self.split_throttling(id, core);
            self.count_wait(id, core, self.now_ns);
        }
    }

    /// Counts the thread's current state, up to `end_ns`, as a wait for `core`.
    #[inline(always)]
    pub(super) fn count_wait(&mut self, id: ThreadId, core: usize, end_ns: u64) {
        let wait = self.clip(self.thread(id).since_ns)..self.clip(end_ns);
        if !wait.is_empty() && self.timeline.cpus[core].is_selected {
            let length_ns = wait.end - wait.start;
            let task = self.task_mut(id);
            task.waits += 1;
            task.wait_ns += length_ns;
            if length_ns > task.max_wait_ns() {
                task.longest_wait_ns = wait;
            }
        }
    }

    /// Whether a gap in the recording could hide a run of a thread that seems to be off all CPUs.
    #[inline]
    fn may_have_run_unseen(&self, id: ThreadId, core: usize) -> bool {
        let thread = self.thread(id);
        let queue = &self.cpu_states[core];
        let since_ns = thread.since_ns;
        let lacks_cpus = !self.settings.covers_all_cpus || since_ns < self.patchy_until_ns;
        since_ns < self.blind_until_ns
            || match thread.state {
                State::Waiting => {
                    since_ns < queue.blind_until_ns
                        || self.seen.migrations && thread.queue.is_some_and(|it| it != core)
                        || lacks_cpus && queue.idled_ns > since_ns
                }
                _ => since_ns < self.patchy_until_ns,
            }
    }

    #[inline]
    pub(super) fn wake(
        &mut self,
        waker: Runner,
        task: Named<'_>,
        stage: Wake,
        cpu: Option<u32>,
    ) -> (Role, Runner) {
        self.seen.wakes |= stage != Wake::New;
        self.seen.wakings |= stage == Wake::Begun;
        let woken = match stage {
            Wake::New => self.start_thread(waker, task),
            _ => self.live_runner(task),
        };
        let (Runner::Thread(id), true) = (woken, self.settings.has_switches) else {
            return (Role::Plain, woken);
        };
        let queue = cpu.map(|_| self.core(cpu));
        let is_repeat = stage == Wake::Done && self.seen.wakings;
        let now_ns = self.now_ns;
        let thread = self.thread(id);
        let state = thread.state;
        let since_ns = thread.since_ns;
        let is_doubtful = self.may_have_run_unseen(id, thread.queue.unwrap_or(0));
        self.thread_mut(id).join_queue(queue, now_ns, false);
        match state {
            _ if is_repeat => return (Role::Plain, woken),
            State::Running(_) => self.thread_mut(id).early_wake_ns = Some(now_ns),
            State::Waiting if !is_doubtful => {}
            _ => {
                // A thread that is not known to sleep may turn out to have been running.
                let may_run = stage != Wake::New && matches!(state, State::Absent | State::Unknown);
                self.thread_mut(id).early_wake_ns = may_run.then_some(now_ns);
                if is_doubtful && state != State::Absent {
                    self.set_state(id, State::Unknown, since_ns);
                }
                self.set_state(id, State::Waiting, now_ns);
            }
        }
        (Role::Wake, woken)
    }

    pub(super) fn migrate(&mut self, task: Named<'_>, cpu: u32) -> Runner {
        self.seen.migrations = true;
        let moved = self.runner(task);
        let queue = self.core(Some(cpu));
        if let Runner::Thread(id) = moved {
            if let (State::Waiting, Some(old)) = (self.thread(id).state, self.thread(id).queue)
                && !self.may_have_run_unseen(id, old)
            {
                self.split_throttling(id, old);
                self.note_queue(id, old, self.now_ns);
            }
            let now_ns = self.now_ns;
            self.thread_mut(id).join_queue(Some(queue), now_ns, false);
        }
        moved
    }
}
