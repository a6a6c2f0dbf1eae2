//! Symbols sorted by address.

use std::cmp::Reverse;

/// How many symbols back to look for one that encloses a smaller one.
const MAX_NESTING: usize = 8;

/// A function in a plain symbol table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Its address.
    pub start: u64,
    /// Its size in bytes; 0 if it reaches to the next symbol.
    pub size: u64,
    /// Its name, mangled or not.
    pub name: &'a [u8],
}

/// A symbol whose name is an offset into some string table.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub start: u64,
    pub size: u32,
    pub name: u32,
}

impl Entry {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }
}

/// The position in `sorted` of the last entry that covers `address`.
pub(crate) fn find<T>(sorted: &[T], address: u64, entry: impl Fn(&T) -> Entry) -> Option<usize> {
    let after = sorted.partition_point(|item| entry(item).start <= address);
    (after.saturating_sub(MAX_NESTING)..after).rfind(|&index| address < entry(&sorted[index]).end())
}

/// Of several names for one address, the one that people know has the highest rank.
pub(crate) fn rank(name: &[u8], exported: bool) -> impl Ord + use<> {
    (exported, Reverse(underscores(name)), Reverse(name.len()))
}

/// How many a name starts with.
pub(crate) fn underscores(name: &[u8]) -> usize {
    name.iter().take_while(|&&byte| byte == b'_').count()
}

/// The name that starts at `offset` of NUL-terminated `names`.
pub(crate) fn name_at(names: &[u8], offset: usize) -> &[u8] {
    let rest = names.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}

/// Symbols that own their names.
#[derive(Default)]
pub(crate) struct SymbolTable {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

impl SymbolTable {
    pub fn push(&mut self, symbol: Symbol<'_>) {
        let Ok(name) = self.names.len().try_into() else {
            return;
        };
        let start = symbol.start;
        let size = symbol.size.try_into().unwrap_or(u32::MAX);
        self.entries.push(Entry { start, size, name });
        self.names.extend_from_slice(symbol.name);
        self.names.push(0);
    }

    /// Sorts, and gives each symbol without a size the one that `size_of` derives from the next.
    /// Symbols with empty names only mark where others end.
    pub fn finish(&mut self, size_of: impl Fn(Symbol<'_>, Option<Symbol<'_>>) -> u64) {
        let names = &self.names;
        let unnamed = |entry: &Entry| names[entry.name as usize] == 0;
        self.entries
            .sort_by_key(|entry| (entry.start, unnamed(entry)));
        self.entries.dedup_by_key(|entry| entry.start);
        for index in 0..self.entries.len() {
            if self.entries[index].size == 0 {
                let next = self.entries.get(index + 1).map(|next| self.symbol(next));
                let size = size_of(self.symbol(&self.entries[index]), next);
                self.entries[index].size = size.try_into().unwrap_or(0);
            }
        }
        self.entries.retain(|entry| !unnamed(entry));
    }

    pub fn get(&self, address: u64) -> Option<Symbol<'_>> {
        let index = find(&self.entries, address, |entry| *entry)?;
        Some(self.symbol(&self.entries[index]))
    }

    fn symbol(&self, entry: &Entry) -> Symbol<'_> {
        Symbol {
            start: entry.start,
            size: entry.size.into(),
            name: name_at(&self.names, entry.name as usize),
        }
    }
}

impl<'a> FromIterator<Symbol<'a>> for SymbolTable {
    fn from_iter<I: IntoIterator<Item = Symbol<'a>>>(symbols: I) -> Self {
        let mut table = Self::default();
        symbols.into_iter().for_each(|symbol| table.push(symbol));
        table.finish(|symbol, next| next.map_or(1, |next| next.start - symbol.start));
        table
    }
}

/// Appends `value` as LEB128.
#[inline]
pub(crate) fn push_number(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}
