//! The memory orderings of a ring's head and tail.
//!
//! The loom test compiles this file too, with loom's atomics in place of the standard ones.

use super::atomic::{AtomicU64, Ordering, fence};

/// Loads the head. Reads of the records before it are ordered after the load.
#[inline]
pub fn load_head(head: &AtomicU64) -> u64 {
    // Only a relaxed load is allowed on read-only memory, so a fence does the acquiring.
    let head = head.load(Ordering::Relaxed);
    fence(Ordering::Acquire);
    head
}

/// Stores the tail. Earlier reads of records end before the kernel may overwrite them.
#[inline]
pub fn store_tail(tail: &AtomicU64, value: u64) {
    tail.store(value, Ordering::Release);
}
