//! Work on several cores whose results are taken in order, so that they do not depend on timing.

use std::num::NonZero;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

/// What is done in order is about a quarter of the work, so more threads would only wait.
const MAX_THREADS: usize = 4;

/// One job's place in the order. Its result may borrow from the job, as it never leaves the thread.
pub(crate) struct Turn<S> {
    from: Receiver<S>,
    to: SyncSender<S>,
}

impl<S> Turn<S> {
    /// Waits until all earlier jobs have had the state, and passes it on after `change`.
    pub fn take(self, change: impl FnOnce(&mut S)) {
        // The state is lost only if another thread has panicked, which `run` passes on.
        if let Ok(mut state) = self.from.recv() {
            change(&mut state);
            let _ = self.to.send(state);
        }
    }
}

struct Jobs<F, S> {
    next: F,
    has_more: bool,
    /// Where the state arrives after the latest job.
    state: Receiver<S>,
}

/// Has `work` done on each job, which must take its turn. Returns the state after the last.
///
/// `next` overwrites an old job with the next one, and returns whether more may follow.
/// Threads start only if the first job is not the last.
pub(crate) fn run<J: Default, S: Send>(
    state: S,
    next: impl FnMut(&mut J) -> bool + Send,
    work: impl Fn(&J, Turn<S>) + Sync,
) -> S {
    let (first, receiver) = sync_channel(1);
    let _ = first.send(state);
    let jobs = Mutex::new(Jobs {
        next,
        has_more: true,
        state: receiver,
    });
    // Also returns whether more may follow.
    let fetch = |job: &mut J| {
        let mut jobs = jobs.lock().ok().filter(|jobs| jobs.has_more)?;
        jobs.has_more = (jobs.next)(job);
        let (to, after) = sync_channel(1);
        let from = std::mem::replace(&mut jobs.state, after);
        Some((Turn { from, to }, jobs.has_more))
    };
    let work_off = |mut job: J| {
        while let Some((turn, _)) = fetch(&mut job) {
            work(&job, turn);
        }
    };
    thread::scope(|scope| {
        let mut job = J::default();
        let Some((turn, has_more)) = fetch(&mut job) else {
            return;
        };
        if has_more {
            let cores = thread::available_parallelism().map_or(1, NonZero::get);
            for _ in 1..cores.min(MAX_THREADS) {
                // If no thread can start, this one does it all.
                let _ = thread::Builder::new().spawn_scoped(scope, || work_off(J::default()));
            }
        }
        work(&job, turn);
        work_off(job);
    });
    let jobs = jobs.into_inner().unwrap_or_else(PoisonError::into_inner);
    jobs.state.recv().expect("each job takes its turn")
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_come_in_the_order_of_the_jobs() {
        for count in [1, 2, 500] {
            let mut started = 0;
            let next = |job: &mut u32| {
                *job = started;
                started += 1;
                started < count
            };
            let order = super::run(Vec::new(), next, |&job, turn| {
                (0..job % 3).for_each(|_| std::thread::yield_now());
                turn.take(|order| order.push(job));
            });
            assert_eq!(order, Vec::from_iter(0..count));
        }
    }
}
