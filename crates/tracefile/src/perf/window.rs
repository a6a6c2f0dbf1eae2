//! The part of a stream of records that is in memory and not yet looked at.

use std::io::{self, Read};

use super::buffer::Buffer;
use super::queue::{Chunk, Queue};

#[derive(Debug)]
pub(super) struct Window {
    pub bytes: Buffer,
    pub start: usize,
    pub end: usize,
    /// Where `bytes`, or their compressed form, start in the file.
    pub offset: u64,
    pub is_decompressed: bool,
    /// Set once the queue has records in `bytes`.
    pub slot: Option<u16>,
}

impl Window {
    pub fn new(offset: u64, is_decompressed: bool) -> Self {
        Self {
            bytes: Buffer::small(),
            start: 0,
            end: 0,
            offset,
            is_decompressed,
            slot: None,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Where the unread bytes start in the file.
    pub fn position(&self) -> u64 {
        match self.is_decompressed {
            true => self.offset,
            false => self.offset.wrapping_add(self.start as u64),
        }
    }

    /// Gives the queue the bytes that its records lie in.
    pub fn seal(&mut self, queue: &mut Queue) {
        let Some(slot) = self.slot.take() else {
            return;
        };
        let offset = self.offset;
        let was_compressed = self.is_decompressed;
        let bytes = if self.start < self.bytes.len() / 2 {
            Buffer::Copy(self.bytes[..self.start].to_vec())
        } else {
            let mut fresh = queue.spare_buffer(self.end - self.start);
            fresh[..self.end - self.start].copy_from_slice(self.unread());
            self.rewind();
            std::mem::replace(&mut self.bytes, fresh)
        };
        queue.store(
            slot,
            Chunk {
                bytes,
                offset,
                was_compressed,
            },
        );
    }

    fn rewind(&mut self) {
        self.offset = self.position();
        (self.start, self.end) = (0, self.end - self.start);
    }

    /// Reads once more, and returns whether that brought anything. The window must be sealed.
    pub fn fill(&mut self, input: &mut dyn Read) -> io::Result<bool> {
        self.bytes.copy_within(self.start..self.end, 0);
        self.rewind();
        let count = loop {
            match input.read(&mut self.bytes[self.end..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.end += count;
        Ok(count > 0)
    }
}
