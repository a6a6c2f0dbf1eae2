//! Estimates of the memory that open files take, and the limit on it.

use std::iter::Sum;
use std::ops::Add;

/// Caches get one such part of a limit, and tables the rest.
const PARTS: usize = 6;
/// Reading tables again takes about a tenth of a core at this rate.
const MAX_UNLOADED_BYTES_PER_SECOND: u64 = 32 << 20;

/// One file's tables that are larger would hold up the reader for too long each time they were read again.
const MAX_UNLOADED_BYTES: usize = 20 << 20;

/// Bytes of memory, by what it costs to get their contents back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// Blocks of files and earlier answers, each of which comes back in microseconds.
    pub caches: usize,
    /// Sorted symbols and parsed debug info, which take milliseconds.
    pub tables: usize,
}

impl Footprint {
    pub fn of_caches(caches: usize) -> Self {
        Self { caches, tables: 0 }
    }

    pub fn of_tables(tables: usize) -> Self {
        Self { caches: 0, tables }
    }

    pub fn total(self) -> usize {
        self.caches + self.tables
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            caches: self.caches + other.caches,
            tables: self.tables + other.tables,
        }
    }
}

impl Sum for Footprint {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// Decides how much of what open files hold must go.
pub(crate) struct MemoryLimit {
    most: Footprint,
    /// The sum of all files' last measurements.
    held: Footprint,
    keeps_tables_until_ns: u64,
}

impl MemoryLimit {
    pub fn new(bytes: usize) -> Self {
        Self {
            most: Footprint {
                caches: bytes / PARTS,
                tables: bytes - bytes / PARTS,
            },
            held: Footprint::default(),
            keeps_tables_until_ns: 0,
        }
    }

    /// Replaces a file's `last` measurement with a `new` one.
    ///
    /// Tables that by themselves exceed the limit do not count. They go when their file is closed.
    pub fn update(&mut self, last: &mut Footprint, mut new: Footprint) {
        if new.tables > self.most.tables.max(MAX_UNLOADED_BYTES) {
            new.tables = 0;
        }
        self.held.caches = self.held.caches + new.caches - last.caches;
        self.held.tables = self.held.tables + new.tables - last.tables;
        *last = new;
    }

    /// How many bytes should be freed now.
    ///
    /// Tables that are all in use at once may exceed their limit, since reading them again for
    /// every stack would keep the reader from its rings.
    pub fn excess(&self) -> Footprint {
        let tables = self.held.tables.saturating_sub(self.most.tables);
        let may_unload = tables > 0 && crate::now_ns() >= self.keeps_tables_until_ns;
        Footprint {
            // Freeing more than is needed makes this rare.
            caches: match self.held.caches > self.most.caches {
                true => self.held.caches - self.most.caches / 2,
                false => 0,
            },
            tables: if may_unload { tables } else { 0 },
        }
    }

    /// Notes that `bytes` of tables were freed.
    pub fn note_unloaded(&mut self, bytes: usize) {
        let pause_ns = bytes as u64 * 1000 / MAX_UNLOADED_BYTES_PER_SECOND * 1_000_000;
        self.keeps_tables_until_ns = self.keeps_tables_until_ns.max(crate::now_ns()) + pause_ns;
    }
}

#[cfg(test)]
mod tests {
    use super::{Footprint, MemoryLimit};

    #[test]
    fn only_tables_that_can_fit_are_given_up() {
        let mut limit = MemoryLimit::new(24 << 20);
        let mut files = [Footprint::default(); 2];
        for file in &mut files {
            limit.update(file, Footprint::of_tables(15 << 20));
        }
        assert_eq!(limit.excess().tables, 10 << 20);
        limit.update(&mut files[0], Footprint::of_tables(100 << 20));
        assert_eq!(limit.excess().tables, 0);
    }
}
