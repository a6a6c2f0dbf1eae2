//! Holds each new thread of a launched command, with ptrace, until its events are open.
#![allow(unsafe_code)]

use std::collections::hash_map::{Entry, HashMap};
use std::sync::mpsc;
use std::{io, mem, thread};

use super::Thread;

/// A moment at which a thread waits for the callback to return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    /// It has not yet run an instruction.
    Born,
    /// It has exited, and still has its name.
    Exited,
}

/// Traces `root` on a thread of its own, which ends when `root` exits.
pub(super) fn trace(
    root: u32,
    callback: impl FnMut(Thread, Milestone) + Send + 'static,
) -> io::Result<()> {
    let (sender, seized) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let births =
            libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        let result = request(libc::PTRACE_SEIZE as _, root, births);
        let is_seized = result.is_ok();
        let _ = sender.send(result);
        if is_seized {
            serve(root, callback);
        }
    })?;
    seized.recv().map_err(io::Error::other)?
}

/// When this thread ends, the kernel lets go of whichever tasks are left.
fn serve(root: u32, mut callback: impl FnMut(Thread, Milestone)) {
    // Without a descriptor to spare, `/proc` is closed to us. The callback must hear of the thread
    // all the same, so that it can fail where it would otherwise miss it.
    let find = |tid| Thread::find(tid).unwrap_or(Thread { pid: tid, tid });
    let mut known = HashMap::from([(root, find(root))]);
    while let Some((tid, stop)) = wait(
        libc::P_ALL,
        0,
        libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT,
    ) {
        let Some(status) = stop else {
            let thread = known.remove(&tid).unwrap_or_else(|| find(tid));
            callback(thread, Milestone::Exited);
            if tid == root {
                // Its status is left for the workload to collect.
                return;
            }
            wait(libc::P_PID, tid, libc::WEXITED);
            continue;
        };
        if let Entry::Vacant(new) = known.entry(tid) {
            callback(*new.insert(find(tid)), Milestone::Born);
        }
        let signal = status & 0xff;
        let event = status >> 8;
        // These fail only for a task that has been killed, whose exit comes next.
        let _ = match event {
            0 => request(libc::PTRACE_CONT as _, tid, signal),
            // Job control has stopped it, so it stays stopped until SIGCONT.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                request(libc::PTRACE_LISTEN as _, tid, 0)
            }
            _ => request(libc::PTRACE_CONT as _, tid, 0),
        };
    }
}

/// Waits for this thread's tracees alone. Gives the tid and, unless it has exited, why it stopped.
fn wait(kind: libc::idtype_t, tid: u32, flags: i32) -> Option<(u32, Option<i32>)> {
    // SAFETY: all zeros is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        while libc::waitid(
            kind,
            tid,
            &mut info,
            flags | libc::__WALL | libc::__WNOTHREAD,
        ) != 0
        {
            if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
                return None;
            }
        }
        let stop = (info.si_code == libc::CLD_TRAPPED).then(|| info.si_status());
        Some((info.si_pid().unsigned_abs(), stop))
    }
}

fn request(request: libc::c_long, tid: u32, data: i32) -> io::Result<()> {
    let tid = libc::c_long::from(tid as i32);
    let data = libc::c_long::from(data);
    // SAFETY: the requests in this file take a number, and touch none of our memory.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid, 0usize, data) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
