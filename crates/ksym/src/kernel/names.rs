//! A list of kernel function names in a third of their size.
//!
//! The names are made of a few thousand words, so each is stored as the numbers of its words.

use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;

use crate::table::push_number;

/// Finding a name steps over fewer than this many others.
const NAMES_PER_MARK: usize = 16;
/// More than a kernel needs. Pages are not resident until written, and growing would leave copies behind.
const RESERVED_BYTES: usize = 4 << 20;

/// Up to 8 bytes, ending at the first underscore, padded with zeros.
type Word = u64;

pub(super) struct Names {
    words: Vec<Word>,
    /// Each word's position from 1, while names are being added.
    numbers: FxHashMap<Word, u32>,
    /// For each name, LEB128 word numbers and then 0.
    bytes: Vec<u8>,
    marks: Vec<usize>,
    len: usize,
}

impl Default for Names {
    fn default() -> Self {
        let (words, numbers, marks) = Default::default();
        Self {
            words,
            numbers,
            bytes: Vec::with_capacity(RESERVED_BYTES),
            marks,
            len: 0,
        }
    }
}

impl Names {
    pub fn push(&mut self, name: &[u8]) {
        if self.len.is_multiple_of(NAMES_PER_MARK) {
            self.marks.push(self.bytes.len());
        }
        let mut word = 0;
        let mut shift = 0;
        for (index, &byte) in name.iter().enumerate() {
            word |= Word::from(byte) << shift;
            shift += 8;
            if byte == b'_' || shift == Word::BITS || index + 1 == name.len() {
                let number = *self.numbers.entry(word).or_insert_with(|| {
                    self.words.push(word);
                    self.words.len() as u32
                });
                push_number(&mut self.bytes, number.into());
                word = 0;
                shift = 0;
            }
        }
        self.bytes.push(0);
        self.len += 1;
    }

    /// Frees what only [`push`](Self::push) needs.
    pub fn finish(&mut self) {
        self.numbers = FxHashMap::default();
        self.bytes.shrink_to_fit();
    }

    pub fn get(&self, index: usize) -> Option<Vec<u8>> {
        // No number but the terminator holds a zero byte.
        let mut names =
            self.bytes[*self.marks.get(index / NAMES_PER_MARK)?..].split(|&byte| byte == 0);
        let mut numbers = EndianSlice::new(names.nth(index % NAMES_PER_MARK)?, LittleEndian);
        let mut name = Vec::new();
        while let Ok(number) = numbers.read_uleb128() {
            name.extend(
                self.words[number as usize - 1]
                    .to_le_bytes()
                    .into_iter()
                    .take_while(|&byte| byte != 0),
            );
        }
        Some(name)
    }
}
