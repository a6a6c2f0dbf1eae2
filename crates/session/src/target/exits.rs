//! One descriptor that wakes its reader whenever a target task exits.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use evspec::Refusal;
use perfring::{Attr, AttrFlags, Ring, Scope};
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Tasks, Workload};
use crate::{Error, explain_ring, open_event};

#[derive(Debug)]
pub(crate) struct Exits {
    epoll: OwnedFd,
    /// How many more tasks must exit. It orders no other memory.
    awaited: AtomicU64,
    _watched: Vec<(OwnedFd, Option<Ring>)>,
}

impl Exits {
    /// The run is over when all of `tasks` have exited, or when `workload` has.
    pub fn new(tasks: Option<&Tasks>, workload: Option<&Workload>) -> Result<Self, Error> {
        let mut watched = Vec::new();
        let pids = tasks.iter().flat_map(|tasks| &tasks.pids);
        for pid in pids.filter_map(|&pid| Pid::from_raw(pid as i32)) {
            match pidfd_open(pid, PidfdFlags::empty()) {
                Err(Errno::SRCH) => {}
                pidfd => watched.push((pidfd.map_err(explain_pidfd)?, None)),
            }
        }
        for thread in tasks.iter().flat_map(|tasks| &tasks.threads) {
            match watch_thread(thread.tid) {
                Err(error) if error.refusal() == Some(Refusal::TaskGone) => {}
                watch => watched.push(watch?),
            }
        }
        let failed = |errno| Error::during("wait for the target to exit")(errno);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?;
        let awaited = tasks.map_or(1, |_| watched.len() as u64);
        // Each descriptor carries the number of awaited exits that it stands for.
        let weighted = watched.iter().map(|(task, _)| (task.as_fd(), 1));
        for (descriptor, weight) in weighted.chain(workload.map(|it| (it.as_fd(), awaited))) {
            let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
            epoll::add(&epoll, descriptor, epoll::EventData::new_u64(weight), once)
                .map_err(failed)?;
        }
        Ok(Self {
            epoll,
            awaited: AtomicU64::new(awaited),
            _watched: watched,
        })
    }

    /// Counts the exits since the last call.
    pub fn collect(&self) {
        let mut space = [MaybeUninit::uninit(); 64];
        while let Ok((exits @ [_, ..], _)) =
            epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        {
            let count = exits.iter().map(|exit| exit.data.u64()).sum();
            let less = |awaited: u64| Some(awaited.saturating_sub(count));
            let _ = self.awaited.fetch_update(Relaxed, Relaxed, less);
        }
    }

    pub fn are_over(&self) -> bool {
        self.awaited.load(Relaxed) == 0
    }
}

pub(super) fn explain_pidfd(errno: Errno) -> Error {
    match errno {
        Errno::NOSYS | Errno::PERM => Error::NoPidfd(io::Error::from(errno)),
        _ => Error::during("wait for the target to exit")(errno),
    }
}

/// Threads have no pidfd before Linux 6.9, but an event with a ring hangs up when its thread exits.
fn watch_thread(tid: u32) -> Result<(OwnedFd, Option<Ring>), Error> {
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::EXCLUDE_KERNEL | AttrFlags::DISABLED;
    let scope = Scope::Thread { tid, cpu: None };
    let event = open_event(&format!("an event on thread {tid}"), &attr, scope)?;
    let ring = Ring::map(&event, 1).map_err(|cause| explain_ring(1, cause))?;
    Ok((event.into(), Some(ring)))
}

impl AsFd for Exits {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
