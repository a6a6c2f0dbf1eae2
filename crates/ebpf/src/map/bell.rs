//! Lets a program wake user space, with no perf event.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use memmap2::{MmapOptions, MmapRaw};

use super::{RawMap, handle, raw};
use crate::sys::MapShape;
use crate::{Builder, Error, Helper, Host};

/// A descriptor that polls readable once a program has rung. It is a BPF ring buffer whose
/// records are never read. From Linux 5.8.
#[derive(Debug)]
pub struct Bell {
    map: Arc<RawMap>,
    /// The pages that begin with the consumer's and the producer's position.
    consumer: MmapRaw,
    producer: MmapRaw,
}

impl Bell {
    /// Creates it, silent.
    pub fn new(name: &str) -> Result<Self, Error> {
        // SAFETY: this only returns a number.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let shape = MapShape {
            map_type: raw::RINGBUF,
            flags: 0,
            key_bytes: 0,
            value_bytes: 0,
            entries: page,
        };
        let map = RawMap::create(Host::Kernel, name, shape)?;
        let fd = descriptor(&map);
        let mut options = MmapOptions::new();
        let consumer = options.len(page).map_raw(&fd);
        let producer = options.offset(page as u64).map_raw_read_only(&fd);
        Ok(Self {
            consumer: consumer.map_err(Error::during("map a BPF map's memory"))?,
            producer: producer.map_err(Error::during("map a BPF map's memory"))?,
            map,
        })
    }

    /// In a program: rings it.
    pub fn ring(&self, code: &mut Builder<'_>) {
        const FORCE_WAKEUP: u32 = 2;
        code.with_word(|code, word| {
            code.set(word, 0);
            let map = handle(code, &self.map);
            let arguments = [map, word.address(), 8.into(), FORCE_WAKEUP.into()];
            code.call(Helper::RingbufOutput, arguments);
        });
    }

    /// Whether it has rung since the last call. Afterwards it no longer polls readable.
    pub fn take(&self) -> bool {
        let position = |page: &MmapRaw| {
            // SAFETY: the page is aligned, lives as long as `self`, and begins with a `long` that
            // the kernel uses atomically. The read-only one is only loaded from.
            unsafe { AtomicUsize::from_ptr(page.as_mut_ptr().cast()) }
        };
        let produced = position(&self.producer).load(Acquire);
        position(&self.consumer).swap(produced, Release) != produced
    }
}

fn descriptor(map: &RawMap) -> BorrowedFd<'_> {
    let map = map.kernel.as_ref();
    map.expect("a bell lives in the kernel").fd.as_fd()
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        descriptor(&self.map)
    }
}
