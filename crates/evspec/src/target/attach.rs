//! Opens events on every thread of running processes, and covers each thread exactly once.
//!
//! A thread that starts while we attach may have inherited all of its parent's events, some or
//! none. Attaching to it could count it twice, and leaving it could miss it. Mostly no thread
//! starts; if one does, we begin again with [witnesses](super::witness) that tell the cases apart.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::witness::{Heritage, Witnesses};
use super::{Tasks, Thread};
use crate::{Error, Refusal};

/// Time for a `clone` that was under way to show in `/proc`, or for a new thread to run.
const SETTLE: Duration = Duration::from_millis(1);
const MOST_ROUNDS: usize = 200;

/// What [`Tasks::attach`] opened.
#[derive(Debug)]
pub struct Attached<T> {
    /// Each thread that has events of its own, in order.
    pub threads: Vec<(Thread, T)>,
    /// How many threads started meanwhile and may be missed. None is ever covered twice.
    pub uncertain: usize,
}

impl<T> Attached<T> {
    /// What to tell the user, if some threads may be missed.
    pub fn warning(&self) -> Option<String> {
        let count = self.uncertain;
        (count > 0).then(|| format!("{count} threads started while attaching, and may be missed"))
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
            attached = match self.attach_with_witnesses(&mut open) {
                Ok(attached) => attached,
                // Witnesses take many descriptors and some locked memory. Any other error recurs.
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
        let mut present = self.threads();
        present.sort_unstable();
        let mut threads = Vec::with_capacity(present.len());
        for &thread in &present {
            threads.extend(unless_gone(open(thread))?.map(|events| (thread, events)));
        }
        let mut uncertain = 0;
        if inherit && !self.launched {
            std::thread::sleep(SETTLE);
            let is_new = |thread: &Thread| present.binary_search(thread).is_err();
            uncertain = self.threads().into_iter().filter(is_new).count();
        }
        Ok(Attached { threads, uncertain })
    }

    fn attach_with_witnesses<T>(
        &self,
        open: &mut impl FnMut(Thread) -> Result<T, Error>,
    ) -> Result<Attached<T>, Error> {
        let mut witnesses = Witnesses::new()?;
        let mut roots = BTreeMap::new();
        let mut gone = HashSet::new();
        let mut unsettled = 0;
        for round in 0..MOST_ROUNDS {
            unsettled = 0;
            for thread in self.threads() {
                if roots.contains_key(&thread) || gone.contains(&thread) {
                    continue;
                }
                // The first listing was made before there was anything to inherit.
                let heritage = match round {
                    0 => Heritage::Nothing,
                    _ => witnesses.heritage(thread),
                };
                unsettled += usize::from(heritage != Heritage::Everything);
                match heritage {
                    Heritage::Everything | Heritage::Unknown => {}
                    // Closing takes the copies away too. The next round attaches to both threads.
                    Heritage::Part { root } => {
                        roots.remove(&root);
                        witnesses.dismiss(root);
                    }
                    Heritage::Nothing => match unless_gone(witnesses.around(thread, &mut *open))? {
                        Some(events) => drop(roots.insert(thread, events)),
                        None => drop(gone.insert(thread)),
                    },
                }
            }
            if unsettled == 0 {
                break;
            }
            std::thread::sleep(SETTLE);
        }
        Ok(Attached {
            threads: roots.into_iter().collect(),
            uncertain: unsettled,
        })
    }
}

fn unless_gone<T>(opened: Result<T, Error>) -> Result<Option<T>, Error> {
    match opened {
        Err(error) if error.refusal() == Some(Refusal::TaskGone) => Ok(None),
        opened => opened.map(Some),
    }
}
