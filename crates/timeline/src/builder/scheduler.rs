//! Switches, wake-ups, and the waits between them.

use super::threads::Life;
use super::{Builder, Runner, ThreadId};
use crate::log::Role;
use crate::{Departure, Named, State, Wake};

impl Builder {
    #[inline]
    pub(super) fn switch(&mut self, core: usize, prev: Runner, departure: Departure, next: Runner) {
        self.depart(core, prev, departure);
        self.arrive(core, next);
    }

    pub(super) fn switch_in(&mut self, core: usize, runner: Runner) {
        self.seen.partial_switches = true;
        self.cores[core].opening = None;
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
        let (now_ns, counts) = (self.now_ns, self.counts(core));
        self.seen.switches += 1;
        let (opening, is_real) = (self.cores[core].opening.take(), self.is_real(core));
        if let Some(opening) = opening.filter(|_| is_real) {
            self.close_opening(core, opening, prev);
            if !std::mem::replace(&mut self.cores[core].has_switched, true) {
                self.seen.switching_cpus += 1;
                self.settings.covers_all_cpus |=
                    self.seen.switching_cpus >= self.settings.online_cpus;
            }
        } else if is_real && self.cores[core].runner != prev {
            // Switches are missing, and they may have come at any time since the last one.
            self.forget(core, 0);
            self.seen.surprises += 1;
            self.blind_until_ns = now_ns;
        }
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
        (thread.life, thread.left_ns, thread.queue) = (life, now_ns, Some(core));
    }

    #[inline]
    fn arrive(&mut self, core: usize, next: Runner) {
        if let Runner::Thread(id) = next {
            let thread = self.thread_mut(id);
            thread.life = Life::Alive;
            let has_moved = thread.last_core.is_some_and(|last| last != core);
            // Another CPU can log the wake-up before this one has logged the switch to sleep.
            if std::mem::take(&mut thread.was_woken_early)
                && matches!(thread.state, State::Sleeping | State::Blocked)
            {
                let since_ns = thread.since_ns;
                self.set_state(id, State::Waiting, since_ns);
            }
            self.end_absence(id, core);
            self.task_mut(id).migrations += u64::from(has_moved && self.counts(core));
        }
        self.start_run(core, next, self.now_ns);
    }

    /// Counts a wait for `core` that ends now, unless the thread may have run unseen during it.
    #[inline]
    pub(super) fn end_absence(&mut self, id: ThreadId, core: usize) {
        let thread = self.thread(id);
        let (since_ns, is_waiting) = (thread.since_ns, thread.state == State::Waiting);
        if !is_waiting && !matches!(thread.state, State::Sleeping | State::Blocked) {
            return;
        }
        let moved_unseen = self.seen.migrations && thread.queue.is_some_and(|queue| queue != core);
        let was_passed_over =
            !self.settings.covers_all_cpus && self.cores[core].idled_ns > since_ns;
        if since_ns < self.blind_until_ns || is_waiting && (moved_unseen || was_passed_over) {
            return self.set_state(id, State::Unknown, since_ns);
        }
        let wait = self.clip(since_ns)..self.clip(self.now_ns);
        if is_waiting && !wait.is_empty() && self.timeline.cpus[core].is_selected {
            let (task, length_ns) = (self.task_mut(id), wait.end - wait.start);
            task.waits += 1;
            task.wait_ns += length_ns;
            if length_ns > task.max_wait_ns() {
                task.longest_wait_ns = wait;
            }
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
            Wake::New => self.bear(waker, task),
            _ => self.living(task),
        };
        let (Runner::Thread(id), true) = (woken, self.settings.has_switches) else {
            return (Role::Plain, woken);
        };
        let (queue, is_echo) = (
            cpu.map(|_| self.core(cpu)),
            stage == Wake::Done && self.seen.wakings,
        );
        let blind_until_ns = self.blind_until_ns;
        let thread = self.thread_mut(id);
        thread.queue = queue;
        match thread.state {
            _ if is_echo => return (Role::Plain, woken),
            State::Running(_) => thread.was_woken_early = true,
            State::Waiting if thread.since_ns >= blind_until_ns => {}
            state => {
                // A thread that is not known to sleep may turn out to have been running.
                thread.was_woken_early =
                    stage != Wake::New && matches!(state, State::Absent | State::Unknown);
                if thread.since_ns < blind_until_ns && state != State::Absent {
                    let since_ns = thread.since_ns;
                    self.set_state(id, State::Unknown, since_ns);
                }
                self.set_state(id, State::Waiting, self.now_ns);
            }
        }
        (Role::Wake, woken)
    }

    pub(super) fn migrate(&mut self, task: Named<'_>, cpu: u32) -> Runner {
        self.seen.migrations = true;
        let (moved, queue) = (self.runner(task), self.core(Some(cpu)));
        if let Runner::Thread(id) = moved {
            self.thread_mut(id).queue = Some(queue);
        }
        moved
    }
}
