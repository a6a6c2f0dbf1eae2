//! A ring for each CPU, in which a program's new records replace the oldest.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapOptions;

use super::{Array, RawMap, copy_of, keyed, raw, shape};
use crate::{Builder, Error, Helper, Host, Place, Record, Value};

crate::record! {
    struct Head {
        /// How many records programs have begun to write, and how many of those are whole.
        begun: u64,
        done: u64,
        /// The position of this CPU's ring, counted from 1. A CPU without a ring has 0.
        ring: u64,
    }
}

/// Rings that cost their reader nothing, not even resident memory, until it copies one.
/// From Linux 5.12, or 5.18 on arm64.
#[derive(Debug)]
pub struct OverwriteRings<R> {
    heads: Array<Head>,
    slots: Arc<RawMap>,
    capacity: usize,
    record: PhantomData<R>,
}

impl<R: Record<Word = u64>> OverwriteRings<R> {
    /// Creates a ring of `capacity` records for each of `cpus` in the running kernel.
    pub fn new(name: &str, cpus: &[u32], capacity: usize) -> Result<Self, Error> {
        let last_cpu = cpus.iter().max().map_or(0, |&cpu| cpu as usize);
        let heads = Array::<Head>::new(Host::Kernel, name, last_cpu + 1)?;
        for (ring, &cpu) in (1..).zip(cpus) {
            heads.shared(cpu as usize).ring.store(ring, Relaxed);
        }
        let entries = capacity.saturating_mul(cpus.len());
        let slots = shape(raw::ARRAY, raw::MAPPABLE, 8 * R::WORDS, entries);
        Ok(Self {
            heads,
            slots: RawMap::unshared(Host::Kernel, name, slots)?,
            capacity,
            record: PhantomData,
        })
    }

    /// Whether `cpu` has a ring.
    pub fn covers(&self, cpu: u32) -> bool {
        (cpu as usize) < self.heads.entries() && self.heads.read(cpu as usize).ring != 0
    }

    /// In a program: adds a record to this CPU's ring. `fill` gets it with an older one's words, and
    /// must not exit. On a CPU without a ring, the program returns 0.
    pub fn write<'btf>(
        &self,
        code: &mut Builder<'btf>,
        fill: impl FnOnce(&mut Builder<'btf>, R::With<Place>),
    ) {
        let cpu = code.cpu();
        let head = self.heads.get(code, cpu);
        code.exit_if(head.ring.is_zero());
        // Another program may interrupt this one. Only additions that fetch order the stores between them.
        let position = code.fetch_add(head.begun, 1);
        let index = (head.ring - 1) * self.capacity + position % self.capacity;
        let slot = keyed(code, Helper::MapLookupElem, &self.slots, index, None);
        code.when(slot.is_set(), |code| fill(code, slot.at(0).record()));
        code.fetch_add(head.done, 1);
    }

    /// Replaces `out` with the records of `cpu`, newest first, up to and including the first that
    /// `is_last`. Returns whether older ones were written.
    ///
    /// Programs go on writing meanwhile, so that no record is lost to the copy.
    ///
    /// # Panics
    ///
    /// If `cpu` has no ring.
    pub fn snapshot(
        &self,
        cpu: u32,
        is_last: impl Fn(&R) -> bool,
        out: &mut Vec<R>,
    ) -> Result<bool, Error> {
        assert!(self.covers(cpu), "CPU {cpu} has no ring");
        let head = self.heads.shared(cpu as usize);
        let words = self.capacity * R::WORDS;
        let map = self.slots.kernel.as_ref().expect("the map is the kernel's");
        let memory = MmapOptions::new()
            .offset((head.ring.load(Relaxed) - 1) * 8 * words as u64)
            .len(8 * words)
            .map_raw(&map.fd)
            .map_err(Error::during("map a BPF map's memory"))?;
        // SAFETY: the mapping holds that many aligned words, cannot shrink, and outlives the slice.
        // Programs write to it at any time, which atomics allow.
        let ring: &[AtomicU64] =
            unsafe { std::slice::from_raw_parts(memory.as_ptr().cast(), words) };

        let written = loop {
            let done = head.done.load(Acquire);
            if head.begun.load(Acquire) == done {
                break done;
            }
            std::thread::yield_now();
        };
        out.clear();
        for position in (0..written).rev().take(self.capacity) {
            let slot = (position % self.capacity as u64) as usize;
            let record = copy_of(&ring[slot * R::WORDS..][..R::WORDS]);
            out.push(record);
            if is_last(&record) {
                break;
            }
        }
        // New records have landed on the oldest ones.
        fence(Acquire);
        let landed = head.begun.load(Relaxed) - written;
        out.truncate(self.capacity.saturating_sub(landed as usize));
        Ok(written > out.len() as u64)
    }
}
