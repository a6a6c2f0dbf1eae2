//! One descriptor that wakes its reader whenever a target task exits.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use perfring::{Attr, AttrFlags, Ring, Scope};
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Tasks, Workload};
use crate::{Error, Refusal, explain_open, explain_ring};

#[derive(Debug)]
pub(super) struct Exits {
    epoll: OwnedFd,
    awaited: AtomicUsize,
    _watched: Vec<(OwnedFd, Option<Ring>)>,
}

impl Exits {
    /// `workload` wakes the reader too, but is not awaited.
    pub fn new(tasks: &Tasks, workload: Option<&Workload>) -> Result<Self, Error> {
        let failed = |errno: Errno| Error::Wait(io::Error::from(errno));
        let mut watched = Vec::new();
        for pid in tasks
            .pids
            .iter()
            .filter_map(|&pid| Pid::from_raw(pid as i32))
        {
            match pidfd_open(pid, PidfdFlags::empty()) {
                Err(Errno::SRCH) => {}
                pidfd => watched.push((pidfd.map_err(failed)?, None)),
            }
        }
        for thread in &tasks.threads {
            match watch_thread(thread.tid) {
                Err(error) if error.refusal() == Some(Refusal::TaskGone) => {}
                watch => watched.push(watch?),
            }
        }
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed)?;
        let awaited = watched
            .iter()
            .map(|(descriptor, _)| (descriptor.as_fd(), 1));
        for (descriptor, weight) in awaited.chain(workload.map(|it| (it.as_fd(), 0))) {
            let once = epoll::EventFlags::IN | epoll::EventFlags::ONESHOT;
            epoll::add(&epoll, descriptor, epoll::EventData::new_u64(weight), once)
                .map_err(failed)?;
        }
        Ok(Self {
            epoll,
            awaited: AtomicUsize::new(watched.len()),
            _watched: watched,
        })
    }

    pub fn are_all_in(&self) -> bool {
        let mut space = [MaybeUninit::uninit(); 64];
        while let Ok((exits @ [_, ..], _)) =
            epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        {
            let count: u64 = exits.iter().map(|exit| exit.data.u64()).sum();
            self.awaited.fetch_sub(count as usize, Ordering::Relaxed);
        }
        self.awaited.load(Ordering::Relaxed) == 0
    }
}

/// Threads have no pidfd before Linux 6.9, but an event with a ring hangs up when its thread exits.
fn watch_thread(tid: u32) -> Result<(OwnedFd, Option<Ring>), Error> {
    let mut attr = Attr::dummy();
    attr.flags = AttrFlags::EXCLUDE_KERNEL | AttrFlags::DISABLED;
    let scope = Scope::Thread { tid, cpu: None };
    let event = perfring::Event::open(&attr, scope, None);
    let name = format!("an event on thread {tid}");
    let event = event.map_err(|cause| explain_open(&name, &attr, scope, cause))?;
    let ring = Ring::map(&event, 1).map_err(|cause| explain_ring(1, cause))?;
    Ok((event.into(), Some(ring)))
}

impl AsFd for Exits {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
