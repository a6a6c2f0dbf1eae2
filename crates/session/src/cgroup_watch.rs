//! Notices when a cgroup is removed and made again, as at a service's restart.
//!
//! Events stay with the removed cgroup, and count nothing more.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::{Cgroup, Change};

/// How often to look, once this user's inotify instances or watches have run out.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A wait that ends sooner than this has found something that happened before it.
const AT_ONCE: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct CgroupWatch {
    inotify: Option<OwnedFd>,
    /// If a check is due: the earliest time at which the cgroup can have changed.
    changed_at: Option<Instant>,
    last_wait_ended: Instant,
    removed_at: Option<Instant>,
    past_gaps: Duration,
}

impl CgroupWatch {
    /// It hears nothing before the first [`check`](Self::check).
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            changed_at: Some(Instant::now()),
            last_wait_ended: Instant::now(),
            removed_at: None,
            past_gaps: Duration::ZERO,
        }
    }

    /// Readable when a check is due.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// How often a check is due, if there is no descriptor.
    pub fn timeout(&self) -> Option<Duration> {
        self.inotify.is_none().then_some(POLL_INTERVAL)
    }

    /// Notes a wait that has just ended, and whether the descriptor was readable.
    pub fn note_wait(&mut self, began: Instant, is_readable: bool) {
        let now = Instant::now();
        let previous = std::mem::replace(&mut self.last_wait_ended, now);
        if is_readable && now - began > AT_ONCE {
            self.changed_at.get_or_insert(now);
        } else if is_readable || self.inotify.is_none() {
            self.changed_at.get_or_insert(previous);
        }
    }

    pub fn is_missing(&self) -> bool {
        self.removed_at.is_some()
    }

    /// The whole time for which there was no cgroup.
    pub fn gap(&self) -> Duration {
        self.past_gaps + self.removed_at.map_or(Duration::ZERO, |at| at.elapsed())
    }

    /// Replaces `cgroup` if another has taken its path.
    pub fn check(&mut self, cgroup: &mut Cgroup) -> Option<Change> {
        let changed_at = self.changed_at.take()?;
        self.inotify.take_if(|inotify| !rearm(inotify, cgroup));
        match cgroup.reopen() {
            Some(found) if found.id() == cgroup.id() => None,
            Some(found) => {
                *cgroup = found;
                let gap = self.removed_at.take().unwrap_or(changed_at).elapsed();
                self.past_gaps += gap;
                Some(Change::CgroupReplaced { gap })
            }
            None if self.is_missing() => None,
            None => {
                self.removed_at = Some(changed_at);
                Some(Change::CgroupRemoved)
            }
        }
    }
}

/// Empties the queue, and watches each folder above the cgroup, since any of them can be replaced.
fn rearm(inotify: &OwnedFd, cgroup: &Cgroup) -> bool {
    while rustix::io::read(inotify, &mut [0; 4096]).is_ok() {}
    let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    // From the top, so that a folder that is made meanwhile is either watched or announced.
    cgroup.parents().into_iter().rev().all(|folder| {
        let added = inotify::add_watch(inotify, folder, changes);
        matches!(added, Ok(_) | Err(rustix::io::Errno::NOENT))
    })
}
