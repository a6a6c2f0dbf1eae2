//! Gives each thread of a launched command its own counters before it first runs.
//!
//! This serves the kernels that write no READ record when a thread exits, such as 6.1 and 6.12.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use evspec::Refusal;
use perfring::AttrFlags;
use session::{Milestone, Thread, Workload};

use crate::Error;
use crate::plan::{CounterSet, Plan};
use crate::tally::Tallies;

/// Shared with the thread that traces the command.
pub(crate) struct TracedThreads(Arc<Mutex<Threads>>);

struct Threads {
    plan: Plan,
    living: HashMap<Thread, CounterSet>,
    exited: Tallies,
    names: HashMap<Thread, String>,
    is_counting: bool,
    failure: Option<Error>,
}

impl TracedThreads {
    /// Counts the command's later threads and processes. `None` if it may not be traced.
    pub fn open(plan: &Plan, workload: &Workload) -> Option<Self> {
        let threads = Arc::new(Mutex::new(Threads {
            plan: plan.clone(),
            living: HashMap::new(),
            exited: Tallies::new(),
            names: HashMap::new(),
            is_counting: true,
            failure: None,
        }));
        let shared = Arc::downgrade(&threads);
        let traced = workload.trace(move |thread, milestone| {
            if let Some(traced) = shared.upgrade().map(Self) {
                let mut threads = traced.lock();
                threads.failure = threads
                    .note(thread, milestone)
                    .err()
                    .or(threads.failure.take());
            }
        });
        traced.ok().map(|()| Self(threads))
    }

    fn lock(&self) -> MutexGuard<'_, Threads> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stop(&self) -> io::Result<()> {
        let mut threads = self.lock();
        threads.is_counting = false;
        threads.living.values().try_for_each(CounterSet::disable)
    }

    /// The readings so far. `names` is brought up to date.
    pub fn read(&self, names: &mut HashMap<Thread, String>) -> Result<Tallies, Error> {
        let threads = &mut *self.lock();
        if let Some(failure) = threads.failure.take() {
            return Err(failure);
        }
        names.extend(threads.names.drain());
        let mut readings = threads.exited.clone();
        for (&thread, set) in &mut threads.living {
            names.extend(thread.comm().map(|name| (thread, name)));
            set.read(Some(thread), &mut readings)?;
        }
        Ok(readings)
    }
}

impl Threads {
    fn note(&mut self, thread: Thread, milestone: Milestone) -> Result<(), Error> {
        if milestone == Milestone::Exited {
            self.names.extend(thread.comm().map(|name| (thread, name)));
            if let Some(mut set) = self.living.remove(&thread) {
                set.read(Some(thread), &mut self.exited)?;
            }
        } else if self.is_counting {
            match self.plan.open_on_thread(thread, AttrFlags::empty()) {
                Err(error) if error.refusal() == Some(Refusal::TaskGone) => {}
                set => self.living.entry(thread).or_insert(set?).enable()?,
            }
        }
        Ok(())
    }
}
