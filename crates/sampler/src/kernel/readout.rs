//! What user space reads and resets in a CPU's state.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use ebpf::Record;
use session::Thread;

use super::state::{Maps, State, StreakEnd};
use crate::{Streak, Tally};

impl StreakEnd {
    pub fn on(self, cpu: u32) -> Streak {
        Streak {
            cpu_or_tid: cpu,
            cpu,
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

    /// Whether `cpu` has had no tick since `since_ns`, and its task is not just waiting to run.
    pub fn has_paused(&self, cpu: u32, since_ns: u64) -> bool {
        let previous = self.state(cpu).previous;
        let has_no_tick = || previous.time_ns.load(SeqCst) < since_ns;
        let tid = previous.tid.load(Relaxed) as u32;
        let waits = || Thread { pid: tid, tid }.runnable_on() == Some(cpu);
        if !has_no_tick() || previous.task.load(Relaxed) != 0 && waits() {
            return false;
        }
        // The next tick must agree that the streak is over.
        previous.task.store(0, SeqCst);
        has_no_tick()
    }

    /// The streak that goes on, if it has hits and [has paused](Self::has_paused).
    pub fn paused_streak(&self, cpu: u32, since_ns: u64) -> Option<Streak> {
        let streak = self.open_streak(cpu)?;
        // A tick stores its time before it changes the streak, so this finds one that came between.
        fence(Acquire);
        self.has_paused(cpu, since_ns).then_some(streak)
    }

    fn open_streak(&self, cpu: u32) -> Option<Streak> {
        let state = self.states.read(cpu as usize);
        let streak = StreakEnd {
            start_ns: state.tick.streak_start_ns,
            end_ns: state.streak_end_ns,
            hits: state.tick.streak_hits,
        };
        (state.streak_has_hits != 0).then(|| streak.on(cpu))
    }

    /// The streaks of a stopped timer whose ends have not been written out.
    pub fn take_streaks(&self, cpu: u32) -> impl Iterator<Item = Streak> + use<> {
        let state = self.state(cpu);
        let has_ended = state.has_ended.swap(0, Relaxed) != 0;
        let ended = has_ended.then(|| self.states.read(cpu as usize).ended.on(cpu));
        let open = self.open_streak(cpu);
        state.streak_has_hits.store(0, Relaxed);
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
