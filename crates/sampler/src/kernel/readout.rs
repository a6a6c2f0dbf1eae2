//! What user space reads and resets in a CPU's state.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use ebpf::Record;

use super::state::{Maps, State, StreakEnd};
use crate::{Streak, Tally};

impl StreakEnd {
    pub fn on(self, cpu: u32) -> Streak {
        Streak {
            cpu_or_tid: cpu,
            start_ns: self.start_ns,
            end_ns: self.end_ns,
            hits: self.hits,
        }
    }
}

impl Maps {
    pub fn state(&self, cpu: u32) -> State<&AtomicU64> {
        self.states.shared(cpu as usize)
    }

    /// Prepares for a timer that starts from zero, now.
    pub fn reset(&self, cpu: u32) {
        let state = self.state(cpu);
        state.previous.visit(&mut |word| word.store(0, Relaxed));
        state.clock_total_ns.store(0, Relaxed);
        state.tick.follows_gap.store(1, Relaxed);
        for event in (0..self.events).map(|index| self.event(cpu, index)) {
            // Raw tracepoints count all the time. A member's raw total stays zero.
            event.total.store(event.raw_total.load(Relaxed), Relaxed);
        }
    }

    /// The streak that goes on, if one of its hits was delivered and no tick came since `since_ns`.
    pub fn paused_streak(&self, cpu: u32, since_ns: u64) -> Option<Streak> {
        let state = self.states.read(cpu as usize);
        // A tick stores its time before it changes the streak, so this finds one that came between.
        fence(Acquire);
        let has_paused = self.state(cpu).previous.time_ns.load(Relaxed) < since_ns;
        let streak = StreakEnd {
            start_ns: state.tick.streak_start_ns,
            end_ns: state.streak_end_ns,
            hits: state.tick.streak_hits,
        };
        (has_paused && state.streak_was_delivered != 0).then(|| streak.on(cpu))
    }

    /// The streaks of a stopped timer whose ends have not been written out.
    pub fn take_streaks(&self, cpu: u32) -> impl Iterator<Item = Streak> + use<> {
        let state = self.state(cpu);
        let has_ended = state.has_ended.swap(0, Relaxed) != 0;
        let ended = has_ended.then(|| self.states.read(cpu as usize).ended.on(cpu));
        let open = self.paused_streak(cpu, u64::MAX);
        state.streak_was_delivered.store(0, Relaxed);
        ended.into_iter().chain(open)
    }

    pub fn tally(&self, cpu: u32, now_ns: u64) -> Tally {
        let State {
            previous, counted, ..
        } = self.states.read(cpu as usize);
        let still_throttled_ns = previous.was_throttled * now_ns.saturating_sub(previous.time_ns);
        Tally {
            ticks: counted.ticks,
            hits: counted.hits,
            capped: counted.capped,
            lost: counted.lost,
            errors: counted.errors,
            skipped: counted.skipped,
            observed_ns: counted.observed_ns,
            throttled_ns: counted.throttled_ns + still_throttled_ns,
            ..Tally::default()
        }
    }
}
