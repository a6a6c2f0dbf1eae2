//! Opens events on every thread of running processes, and covers each thread exactly once.
//!
//! A thread that starts while we attach may have inherited all of its parent's events, some or
//! none. Attaching to it could count it twice, and leaving it could miss it. Mostly no thread
//! starts; if one does, we begin again with [markers](super::markers) that tell the cases apart.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use evspec::Refusal;

use super::family::FamilyTree;
use super::markers::{Inherited, Markers};
use super::{Tasks, Thread};
use crate::{Error, Warning};

/// Time for a `clone` that was under way to show in `/proc`, or for a new thread to run.
const SETTLE: Duration = Duration::from_millis(1);
const MOST_ROUNDS: usize = 200;

/// What [`Tasks::attach`] opened.
#[derive(Debug)]
pub struct Attached<T> {
    /// Each thread that has events of its own. None is ever covered twice.
    pub threads: BTreeMap<Thread, T>,
    /// How many threads started meanwhile and may be missed.
    uncertain: usize,
    /// How many threads of descendants this user may not observe.
    forbidden: usize,
}

impl<T> Attached<T> {
    fn new() -> Self {
        Self {
            threads: BTreeMap::new(),
            uncertain: 0,
            forbidden: 0,
        }
    }

    /// What to tell the user about the threads that may be missed.
    pub fn warnings(&self) -> Vec<Warning> {
        let warnings = [
            (self.uncertain > 0).then_some(Warning::UncertainThreads(self.uncertain)),
            (self.forbidden > 0).then_some(Warning::ForbiddenThreads(self.forbidden)),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn add(
        &mut self,
        tasks: &Tasks,
        thread: Thread,
        opened: Result<T, Error>,
    ) -> Result<(), Error> {
        match opened {
            Ok(events) => drop(self.threads.insert(thread, events)),
            Err(error) => match error.refusal() {
                Some(Refusal::TaskGone) => {}
                Some(Refusal::Permission) if !tasks.names(thread) => self.forbidden += 1,
                _ => return Err(error),
            },
        }
        Ok(())
    }
}

impl Tasks {
    /// Calls `open` for each thread, passing over those that exit meanwhile.
    ///
    /// `inherit` says whether `open`'s events are inherited. If so, a result may be dropped and its
    /// thread opened again, so a result must own all the events that were opened for it.
    pub fn attach<T>(
        &self,
        inherit: bool,
        mut open: impl FnMut(Thread) -> Result<T, Error>,
    ) -> Result<Attached<T>, Error> {
        let mut attached = self.attach_plainly(inherit, &mut open)?;
        if attached.uncertain > 0 {
            drop(attached);
            attached = match self.attach_with_markers(&mut open) {
                Ok(attached) => attached,
                // Markers take many descriptors and some locked memory. Any other error recurs.
                Err(_) => self.attach_plainly(inherit, &mut open)?,
            };
        }
        match attached.threads.is_empty() {
            true => Err(Error::TargetGone),
            false => Ok(attached),
        }
    }

    fn attach_plainly<T>(
        &self,
        inherit: bool,
        open: &mut impl FnMut(Thread) -> Result<T, Error>,
    ) -> Result<Attached<T>, Error> {
        let mut tree = FamilyTree::default();
        let present = self.threads_in(&mut tree);
        let mut attached = Attached::new();
        for &thread in &present {
            attached.add(self, thread, open(thread))?;
        }
        if inherit && !self.is_suspended {
            std::thread::sleep(SETTLE);
            let is_new = |thread: &Thread| present.binary_search(thread).is_err();
            attached.uncertain = self
                .threads_in(&mut tree)
                .into_iter()
                .filter(is_new)
                .count();
        }
        Ok(attached)
    }

    fn attach_with_markers<T>(
        &self,
        open: &mut impl FnMut(Thread) -> Result<T, Error>,
    ) -> Result<Attached<T>, Error> {
        let mut markers = Markers::new()?;
        let mut attached = Attached::new();
        let mut tried = HashSet::new();
        for round in 0..MOST_ROUNDS {
            let mut changes = 0;
            let mut unknown = Vec::new();
            for thread in self.threads() {
                let inherited = match round {
                    _ if tried.contains(&thread) => continue,
                    // The first listing was made before there was anything to inherit.
                    0 => Inherited::Nothing,
                    _ => markers.inherited_by(thread),
                };
                match inherited {
                    Inherited::Everything => {}
                    Inherited::Unknown => unknown.push(thread),
                    // Closing takes the copies away too. The next round attaches to both threads.
                    Inherited::Part { ancestor } => {
                        attached.threads.remove(&ancestor);
                        tried.remove(&ancestor);
                        markers.close(ancestor);
                        changes += 1;
                    }
                    Inherited::Nothing => {
                        attached.add(self, thread, markers.around(thread, &mut *open))?;
                        tried.insert(thread);
                        changes += 1;
                    }
                }
            }
            if changes > 0 || !unknown.is_empty() {
                std::thread::sleep(SETTLE);
            }
            // Once all threads of one listing are covered, so are those that they start later.
            unknown.retain(|&thread| markers.inherited_by(thread) != Inherited::Everything);
            attached.uncertain = changes + unknown.len();
            if attached.uncertain == 0 {
                break;
            }
        }
        Ok(attached)
    }
}
