//! Reads who holds a lock that a thread is still waiting for.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::kernel::state::Wait;
use crate::kernel::waits::{FUTEX_COMMAND, FUTEX_LOCK_PI};

const FUTEX_WAIT: u64 = 0;
const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;

/// Whether a futex wait is one that only a mutex makes. Rust's condition variables wait as its
/// mutexes do, with `FUTEX_WAIT_BITSET`.
pub(super) fn is_surely_a_mutex(wait: &Wait) -> bool {
    let command = wait.operation & FUTEX_COMMAND;
    command == FUTEX_WAIT || FUTEX_LOCK_PI.contains(&command)
}

/// The thread that holds a mutex of the process `pid`: glibc's, or one that inherits priority or is robust.
pub(super) fn of_mutex(pid: u32, wait: &Wait) -> Option<u32> {
    let mut words = [[0; 4]; 4];
    let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
    memory
        .read_exact_at(words.as_flattened_mut(), wait.object)
        .ok()?;
    let owner = match words.map(u32::from_ne_bytes) {
        _ if !is_surely_a_mutex(wait) => return None,
        // glibc's `__lock`, `__count`, `__owner` and `__nusers`.
        [2, _, owner, 1..0x1_0000] => owner,
        [word, _, owner, _] if word & FUTEX_WAITERS != 0 && word & FUTEX_TID_MASK == owner => owner,
        _ => return None,
    };
    // The process knows its threads by the ids of its own pid namespace.
    let is_owner = |tid: &u32| {
        let status =
            fs::read_to_string(format!("/proc/{pid}/task/{tid}/status")).unwrap_or_default();
        let ids = status.lines().find(|line| line.starts_with("NSpid:"));
        ids.and_then(|ids| ids.split_whitespace().last()?.parse().ok()) == Some(owner)
    };
    let threads = session::Thread::of_process(pid).map(|thread| thread.tid);
    std::iter::once(owner).chain(threads).find(is_owner)
}

/// The process that holds the file lock for which `pid` waits, unless it waits for several.
pub(super) fn of_file_lock(pid: u32) -> Option<u32> {
    holder_in(&fs::read_to_string("/proc/locks").ok()?, pid)
}

/// Each lock's line is followed by one for each waiter, marked with an arrow.
fn holder_in(locks: &str, waiter: u32) -> Option<u32> {
    let mut holder = None;
    let mut holders = Vec::new();
    for line in locks.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[..] {
            [_, "->", _, _, _, pid, ..] if pid.parse() == Ok(waiter) => holders.push(holder),
            [_, "->", ..] => {}
            [_, _, _, _, pid, ..] => holder = pid.parse::<u32>().ok(),
            _ => holder = None,
        }
    }
    holders.dedup();
    match holders[..] {
        [only] => only,
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::holder_in;

    #[test]
    fn a_file_lock_has_a_holder_only_if_that_is_beyond_doubt() {
        let locks = "1: FLOCK  ADVISORY  WRITE 10 fe:00:7 0 EOF\n\
                     1: -> FLOCK  ADVISORY  WRITE 11 fe:00:7 0 EOF\n\
                     1:  -> FLOCK  ADVISORY  WRITE 12 fe:00:7 0 EOF\n\
                     2: POSIX  ADVISORY  WRITE 20 fe:00:8 0 EOF\n\
                     2: -> POSIX  ADVISORY  WRITE 12 fe:00:8 0 EOF\n\
                     3: OFDLCK ADVISORY  WRITE -1 fe:00:9 0 EOF\n\
                     3: -> POSIX  ADVISORY  WRITE 13 fe:00:9 0 EOF\n";
        let holders = [10, 11, 12, 13].map(|waiter| holder_in(locks, waiter));
        assert_eq!(holders, [None, Some(10), None, None]);
    }
}
