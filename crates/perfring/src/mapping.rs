//! The memory that the kernel shares with a ring's reader.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::event::Output;
use crate::{Event, RingMemory, ordering};

const HEAD: usize = std::mem::offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = std::mem::offset_of!(perf_event_mmap_page, data_tail);

/// The size of the pages that rings are measured in.
pub fn page_size() -> usize {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// An event's control page and data pages. [`Ring::map`](crate::Ring::map) makes one.
#[derive(Debug)]
pub struct Mapping {
    map: MmapRaw,
    data_offset: usize,
    /// Tells the event that its ring is mapped. It comes after `map`, so it is dropped last.
    _claim: Arc<()>,
}

impl Mapping {
    /// The kernel spares unread records only in a writable mapping.
    pub(crate) fn new(event: &Event, pages: usize, writable: bool) -> io::Result<Self> {
        let data_offset = page_size();
        let len = pages
            .checked_add(1)
            .and_then(|pages| pages.checked_mul(data_offset));
        let Some(len) = len.filter(|_| pages.is_power_of_two()) else {
            let message = "a ring's size must be a power of two of pages";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        };
        let mut output = event.output();
        if output.has_reader() {
            let message = "the event's ring is mapped already";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        let mut options = MmapOptions::new();
        options.len(len);
        let fd = event.as_fd();
        let map = if writable {
            options.map_raw(&fd)
        } else {
            options.map_raw_read_only(&fd)
        }?;
        let claim = Arc::new(());
        *output = Output::Own(Arc::downgrade(&claim));
        Ok(Self {
            map,
            data_offset,
            _claim: claim,
        })
    }

    /// Appends data that the kernel may be overwriting. Loading the head afterwards tells how much.
    pub(crate) fn copy_racily(&self, range: Range<usize>, out: &mut Vec<u8>) {
        out.reserve(range.len());
        let words = (range.start / 8..range.end.min(self.size()) / 8)
            .map(|word| self.word(self.data_offset + 8 * word));
        out.extend(words.flat_map(|word| word.load(Ordering::Relaxed).to_ne_bytes()));
        // These loads end before the next one of the head.
        std::sync::atomic::fence(Ordering::Acquire);
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass aligned offsets inside the mapping, which lives as long as
        // `self`. The kernel accesses these words whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}

impl RingMemory for Mapping {
    #[inline]
    fn size(&self) -> usize {
        self.map.len() - self.data_offset
    }

    #[inline]
    fn head(&self) -> u64 {
        ordering::load_head(self.word(HEAD))
    }

    #[inline]
    fn set_tail(&self, tail: u64) {
        ordering::store_tail(self.word(TAIL), tail);
    }

    #[inline]
    fn data(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= self.size());
        // SAFETY: the range is inside the mapping. The kernel leaves it alone until the tail
        // passes it. Only this mapping moves the tail, since `new` refuses a second one.
        unsafe {
            std::slice::from_raw_parts(
                self.map.as_ptr().add(self.data_offset + range.start),
                range.len(),
            )
        }
    }
}
