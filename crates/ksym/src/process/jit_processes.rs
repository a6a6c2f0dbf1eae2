//! Holds on to what leads to a process's perf map, from the moment that it maps generated code.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::jit::is_anonymous;
use crate::open;
use crate::procfs::{self, Owner};

/// Each may hold a descriptor.
const MAX_PROCESSES: usize = 64;
/// Far longer than naming lags behind the records.
const LIFETIME: Duration = Duration::from_secs(10);

/// What only a living process tells.
#[derive(Clone)]
pub(super) struct Seen {
    pub owner: Owner,
    pub tmp: Option<Arc<OwnedFd>>,
}

/// Lets the thread that reads records keep perf maps within reach, while a
/// [`Symbolizer`](crate::Symbolizer) in another thread is busy. A container's map vanishes with it.
#[derive(Clone, Default)]
pub struct JitProcesses(Arc<Mutex<FxHashMap<u32, (Instant, Seen)>>>);

impl JitProcesses {
    /// The process has just mapped executable memory of this name.
    pub fn note_mapping(&self, pid: u32, path: &Path) {
        if !is_anonymous(path) {
            return;
        }
        let mut processes = self.lock();
        if processes.len() < MAX_PROCESSES
            && !processes.contains_key(&pid)
            && let Some(owner) = procfs::owner(pid).filter(|_| procfs::is_ours())
        {
            let tmp = open::root_of(pid).ok().as_ref().and_then(foreign_tmp);
            processes.insert(pid, (Instant::now(), Seen { owner, tmp }));
        }
    }

    pub(super) fn get(&self, pid: u32) -> Option<Seen> {
        Some(self.lock().get(&pid)?.1.clone())
    }

    pub(super) fn drop_old(&self) {
        self.lock()
            .retain(|_, (since, _)| since.elapsed() < LIFETIME);
    }

    fn lock(&self) -> MutexGuard<'_, FxHashMap<u32, (Instant, Seen)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The `/tmp` inside `root`, unless it is ours.
pub(super) fn foreign_tmp(root: &OwnedFd) -> Option<Arc<OwnedFd>> {
    let place = |stat: rustix::fs::Stat| (stat.st_dev, stat.st_ino);
    let tmp = open::tmp_of(root)?;
    (rustix::fs::fstat(&tmp).map(place) != rustix::fs::stat("/tmp").map(place)).then(|| tmp.into())
}
