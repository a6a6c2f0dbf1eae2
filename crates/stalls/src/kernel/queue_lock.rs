//! Recognizes a pool whose threads queue on a mutex for the right to wait for work.
//!
//! One thread holds the mutex while it idles, as with Rust's `Mutex<Receiver>` or a lock around
//! `accept`. The others wait for that mutex, and are just as idle.

use ebpf::{Builder, Place, Test, Value, Var};

use super::hook::Hook;
use super::state::{Habits, Thread, WaitingPlace, doubt, wait_kind};

/// A mutex is the queue's after this many hand-overs in a row from a thread that had been idle.
const CONFIRMING_HANDOVERS: u64 = 3;

fn has_no_place(habits: Habits<Place>) -> Test {
    habits.has_main_place.is_zero() & habits.waits_elsewhere.is_zero()
}

/// A target thread has blocked on a mutex.
pub fn judge_mutex(code: &mut Builder<'_>, thread: Thread<Place>) {
    let Thread { wait, habits, .. } = thread;
    let is_candidate = habits.queue_lock.equals(wait.object);
    let is_first_wait = habits.is_newborn.is_set() & has_no_place(habits);
    code.when(is_candidate.clone() | is_first_wait, |code| {
        code.set(wait.doubt, doubt::MAYBE_QUEUE_LOCK)
    });
    code.when(
        is_candidate & habits.queue_handovers.at_least(CONFIRMING_HANDOVERS),
        |code| code.set(wait.is_idle, 1),
    );
}

impl Hook<'_> {
    /// In the waker of a target thread. A waker that has been idle since the thread blocked on its
    /// mutex was idle while it held that mutex. If both wait for work in the same call, they are a pool.
    pub fn note_handover(&self, code: &mut Builder<'_>, thread: Thread<Place>, waited_ns: Var) {
        let Thread { wait, habits, .. } = thread;
        code.block(|code, done| {
            code.leave_if(
                wait.kind.differs(wait_kind::MUTEX) | wait.is_idle.is_set(),
                done,
            );
            code.block(|code, busy| {
                let task = code.current_task_typed();
                let waker = self.plan.thread(code, task, busy);
                code.leave_if(waker.habits.rested_ns.at_most(self.now - waited_ns), busy);
                let is_shared =
                    |place: &WaitingPlace<Place>| place.call.equals(waker.habits.rested_in);
                let is_same_pool = habits
                    .places
                    .iter()
                    .map(is_shared)
                    .fold(has_no_place(habits), |a, b| a | b);
                code.leave_if(!is_same_pool, busy);
                for habits in [habits, waker.habits] {
                    code.when(habits.queue_lock.differs(wait.object), |code| {
                        code.set(habits.queue_lock, wait.object);
                        code.set(habits.queue_handovers, 0);
                    });
                }
                code.add(habits.queue_handovers, 1);
                let was_doubted = wait.doubt.equals(doubt::MAYBE_QUEUE_LOCK);
                code.when(thread.span.is_announced.is_zero() | was_doubted, |code| {
                    self.abandon_turn(code, thread)
                });
                code.set(wait.is_idle, thread.span.start_ns.is_zero());
                code.leave(done);
            });
            code.when(habits.queue_lock.equals(wait.object), |code| {
                code.set(habits.queue_lock, 0)
            });
        });
    }
}
