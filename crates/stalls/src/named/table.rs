//! The open spans that belong to a key, and not to a thread.
//!
//! It is no hash map, since user space must look through it. While bpf(2) walks a map, the kernel
//! skips tracepoints' programs on that CPU, and so hides their hits from every tool.

use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Block, Builder, Host, Place, Value, Var};

use super::maps::Fields;
use crate::kernel::state::LongSpan;

const WAYS: usize = 8;
const BUCKETS: usize = 1024;
/// Enough for a span on each idle CPU.
const BUCKETS_WITHOUT_KEYS: usize = 128;

ebpf::record! {
    pub struct Way {
        /// Zero while it is free.
        key: u64,
        /// Whoever raises it from zero has the way.
        claims: u64,
        start_ns: u64,
    }

    pub struct Slot {
        /// Its parts are those of the starting thread's whole life, as they stood at the start.
        long: LongSpan,
        fields: Fields,
    }
}

#[derive(Debug)]
pub struct Table {
    buckets: Array<[Way; WAYS]>,
    slots: Array<Slot>,
}

/// One place of the table, in a program.
#[derive(Clone, Copy)]
pub struct Entry {
    pub way: Way<Place>,
    pub slot: Slot<Place>,
}

impl Table {
    pub fn new(has_keys: bool) -> Result<Self, ebpf::Error> {
        let buckets = if has_keys {
            BUCKETS
        } else {
            BUCKETS_WITHOUT_KEYS
        };
        Ok(Self {
            buckets: Array::new(Host::Kernel, "why_keys", buckets)?,
            slots: Array::new(Host::Kernel, "why_keyed", buckets * WAYS)?,
        })
    }

    /// The entry of `key`, which is never zero. If there is none, it leaves `missing`.
    pub fn find(&self, code: &mut Builder<'_>, key: Var, missing: Block) -> Entry {
        self.choose(code, key, |code, ways, chosen, found| {
            for (index, way) in ways.iter().enumerate() {
                code.set(chosen, index);
                code.leave_if(way.key.equals(key), found);
            }
            code.leave(missing);
        })
    }

    /// An entry for a new key. If all that it could have are taken, this is the oldest of them.
    pub fn claim(&self, code: &mut Builder<'_>, key: Var) -> Entry {
        self.choose(code, key, |code, ways, chosen, found| {
            for (index, way) in ways.iter().enumerate() {
                code.when(way.claims.is_zero(), |code| {
                    code.set(chosen, index);
                    let earlier = code.fetch_add(way.claims, 1);
                    code.leave_if(earlier.is_zero(), found);
                });
            }
            let oldest_ns = code.keep(u64::MAX);
            for (index, way) in ways.iter().enumerate() {
                code.when(way.start_ns.below(oldest_ns), |code| {
                    code.set(oldest_ns, way.start_ns);
                    code.set(chosen, index);
                });
            }
        })
    }

    fn choose(
        &self,
        code: &mut Builder<'_>,
        key: Var,
        search: impl FnOnce(&mut Builder<'_>, [Way<Place>; WAYS], Var, Block),
    ) -> Entry {
        let bucket = code.keep((key >> 1) % self.buckets.entries());
        let ways = self.buckets.get(code, bucket);
        let chosen = code.keep(0);
        code.block(|code, found| search(code, ways, chosen, found));
        Entry {
            way: code.element(&ways, chosen),
            slot: self.slots.get(code, bucket * WAYS + chosen),
        }
    }

    /// The slot and the start of each open span.
    pub fn open_spans(&self) -> impl Iterator<Item = (usize, u64)> {
        let ways = (0..self.buckets.entries()).flat_map(|bucket| self.buckets.shared(bucket));
        let starts = ways.map(|way| way.start_ns.load(Relaxed)).enumerate();
        starts.filter(|(_, start_ns)| *start_ns > 0)
    }

    pub fn read(&self, slot: usize) -> Slot {
        self.slots.read(slot)
    }

    /// Asks to hear how the span in `slot` ends. That fails if it is no longer the one from `start_ns`.
    pub fn mark_announced(&self, slot: usize, start_ns: u64) -> bool {
        let span = self.slots.shared(slot).long.span;
        span.is_announced
            .store(1, std::sync::atomic::Ordering::SeqCst);
        span.start_ns.load(std::sync::atomic::Ordering::SeqCst) == start_ns
    }
}

impl Entry {
    pub fn release(&self, code: &mut Builder<'_>) {
        code.set(self.way.key, 0);
        code.set(self.way.start_ns, 0);
        code.set(self.way.claims, 0);
    }
}

/// Makes a key of one more word. Keys are odd, and so never zero.
pub fn mix(code: &mut Builder<'_>, key: Var, word: impl Into<ebpf::Int>) {
    code.set(key, (key * 31 + word) * 0x9e37_79b9_7f4a_7c15_u64);
    code.set(key, (key ^ key >> 29) * 0xbf58_476d_1ce4_e5b9_u64);
    code.set(key, key ^ key >> 32 | 1);
}
