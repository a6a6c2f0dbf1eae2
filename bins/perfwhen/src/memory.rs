//! The allocator. Running out of memory is a failure like any other: a message and status 1, not an abort.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const MESSAGE: &[u8] =
    b"perfwhen: error: out of memory; raise `ulimit -v` and `ulimit -d`, or free some\n";

struct Allocator;

/// Gives freed memory back to the system, as a run of weeks needs.
pub struct Trimmer {
    last: Instant,
}

impl Trimmer {
    /// Each time walks through all free blocks.
    const INTERVAL: Duration = Duration::from_secs(10);

    /// From now on, large blocks go back as soon as they are freed.
    ///
    /// Once one has been freed, glibc would put the next in its heap, where they leave resident holes.
    pub fn start() -> Self {
        #[cfg(target_env = "gnu")]
        for (option, bytes) in [
            (libc::M_MMAP_THRESHOLD, 512 << 10),
            (libc::M_TRIM_THRESHOLD, 1 << 20),
        ] {
            // SAFETY: it only sets a number, under the allocator's lock.
            unsafe { libc::mallopt(option, bytes) };
        }
        let last = Instant::now();
        Self { last }
    }

    /// Gives back the holes that a burst of stack copies has left in the heap.
    pub fn trim_if_due(&mut self) {
        if self.last.elapsed() >= Self::INTERVAL {
            self.last = Instant::now();
            #[cfg(target_env = "gnu")]
            // SAFETY: it touches only free blocks, under the allocator's lock.
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}

#[inline]
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let _ = rustix::io::write(rustix::stdio::stderr(), MESSAGE);
        // Anything more would allocate.
        signal_hook::low_level::exit(1);
    }
    memory
}

// SAFETY: each call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        or_exit(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}
