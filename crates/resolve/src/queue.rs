//! The live changes that have left their rings, and wait for their turn.
//!
//! On a machine that builds or runs scripts, most of them are the mappings of programs that have
//! already exited without a sample. Those are skipped.

use std::collections::VecDeque;
use std::ffi::OsString;

use ksym::Symbolizer;
use rustc_hash::FxHashMap;

use crate::change::Change;

/// Past this, the older half is applied although nobody has asked.
const MAX_CHANGES: usize = 1 << 18;
/// Forgetting a process only costs the saving.
const MAX_PROCESSES: usize = 8192;
/// About as many mappings as one read of the rings brings.
const MAX_SPARE_PATHS: usize = 4096;

/// What the queued changes say about one pid.
#[derive(Clone, Copy, Default)]
struct Lifetime {
    exec_ns: Option<u64>,
    exit_ns: Option<u64>,
    /// Whether it was sampled, had threads or children that its mappings live on in, or was
    /// several programs in turn.
    is_needed: bool,
}

#[derive(Default)]
pub(crate) struct Queue {
    changes: VecDeque<(u64, Change)>,
    is_unsorted: bool,
    lifetimes: FxHashMap<u32, Lifetime>,
    /// The buffers of skipped mappings, since allocating each anew would be a good part of the work.
    spare_paths: Vec<OsString>,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn push(&mut self, change: Change, time_ns: u64, symbolizer: &mut Symbolizer) {
        change.announce(symbolizer, time_ns);
        match change {
            Change::Exec(task, _) => {
                let lifetime = self.lifetime(task.pid);
                lifetime.is_needed |= lifetime.exec_ns.replace(time_ns).is_some();
            }
            Change::Exit(task) => {
                let lifetime = self.lifetime(task.pid);
                lifetime.is_needed |= lifetime.exit_ns.replace(time_ns).is_some();
            }
            Change::Fork { parent, .. } => self.keep_mappings_of(parent.pid),
            _ => {}
        }
        self.is_unsorted |= self.changes.back().is_some_and(|last| last.0 > time_ns);
        self.changes.push_back((time_ns, change));
        if self.changes.len() >= MAX_CHANGES {
            self.sort();
            self.apply_until(self.changes[MAX_CHANGES / 2].0, symbolizer);
        }
    }

    pub fn spare_path(&mut self) -> OsString {
        self.spare_paths.pop().unwrap_or_default()
    }

    pub fn keep_mappings_of(&mut self, pid: u32) {
        self.lifetime(pid).is_needed = true;
    }

    /// Applies the changes up to and including `until_ns`, oldest first.
    pub fn apply_until(&mut self, until_ns: u64, symbolizer: &mut Symbolizer) {
        self.sort();
        while let Some((time_ns, change)) = self.changes.pop_front_if(|it| it.0 <= until_ns) {
            if !self.is_needless(&change, time_ns) {
                change.apply(symbolizer, time_ns);
            } else if let Change::Map(_, mapping) = change
                && self.spare_paths.len() < MAX_SPARE_PATHS
            {
                self.spare_paths.push(mapping.path.into());
            }
        }
    }

    fn sort(&mut self) {
        if std::mem::take(&mut self.is_unsorted) {
            self.changes.make_contiguous().sort_by_key(|it| it.0);
        }
    }

    fn lifetime(&mut self, pid: u32) -> &mut Lifetime {
        self.lifetimes.entry(pid).or_default()
    }

    fn is_needless(&mut self, change: &Change, time_ns: u64) -> bool {
        match change {
            Change::Map(task, _) => self.lifetimes.get(&task.pid).is_some_and(|it| {
                let span = it.exec_ns.zip(it.exit_ns).filter(|_| !it.is_needed);
                span.is_some_and(|(exec_ns, exit_ns)| (exec_ns..=exit_ns).contains(&time_ns))
            }),
            Change::Exit(task) => {
                // A later process with this pid may be queued, and must not be half forgotten.
                let is_last =
                    |it: &Lifetime| it.exit_ns == Some(time_ns) && it.exec_ns <= Some(time_ns);
                if self.lifetimes.get(&task.pid).is_some_and(is_last) {
                    self.lifetimes.remove(&task.pid);
                }
                if self.lifetimes.len() > MAX_PROCESSES {
                    self.lifetimes.clear();
                }
                false
            }
            _ => false,
        }
    }
}
