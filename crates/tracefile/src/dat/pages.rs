//! The pages of one CPU's ring buffer, as the kernel wrote them.

use std::ops::Range;

use tracefs::{Abi, Field};

use super::header::{Buffer, Extent};
use super::storage::Storage;
use crate::TracingData;
use crate::error::{Error, Result};

const READ_SIZE: u64 = 64 << 10;
/// Flags in a page's `commit`: events were lost before it, and their number follows its data.
const MISSED: u64 = 1 << 31;
const MISSED_STORED: u64 = 1 << 30;
const DELTA_BITS: u32 = 27;
const DELTA_MASK: u64 = (1 << DELTA_BITS) - 1;
/// An absolute timestamp holds only this many bits.
const ABSOLUTE_MASK: u64 = (1 << 59) - 1;
const PADDING: u64 = 29;
const TIME_EXTEND: u64 = 30;
const TIME_STAMP: u64 = 31;

/// Where the parts of a page lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    abi: Abi,
    data_offset: usize,
}

impl Layout {
    pub fn new(tracing: &TracingData) -> Self {
        let fields = Field::parse_all(&tracing.header_page).unwrap_or_default();
        let data = fields.iter().find(|field| field.name == "data");
        let abi = tracing.abi;
        let data_offset = data.map_or(0, |field| field.offset).max(8 + abi.long_size);
        Self { abi, data_offset }
    }
}

/// Steps through one CPU's events.
#[derive(Clone, Debug)]
pub(super) struct Pages {
    layout: Layout,
    page_size: usize,
    is_compressed: bool,
    unread: Range<u64>,
    /// Known once the first chunk is read.
    chunks_left: Option<u32>,
    bytes: Vec<u8>,
    /// Where `bytes`, or their packed form, start in the file.
    offset: u64,
    next_page: usize,
    /// What is left of the current page's data, which may reach past a cut.
    data: Range<usize>,
    payload: Range<usize>,
    /// The current event's time, in the clock's units.
    pub timestamp: u64,
    /// How many events were lost since this was last taken; 1 where the kernel did not count.
    pub missed: u64,
    pub is_cut: bool,
}

impl Pages {
    pub fn new(layout: Layout, buffer: &Buffer, extent: Extent) -> Self {
        Self {
            layout,
            page_size: buffer.page_size as usize,
            is_compressed: buffer.is_compressed,
            unread: extent.offset..extent.offset.saturating_add(extent.size),
            chunks_left: None,
            bytes: Vec::new(),
            offset: extent.offset,
            next_page: 0,
            data: 0..0,
            payload: 0..0,
            timestamp: 0,
            missed: 0,
            is_cut: false,
        }
    }

    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.bytes[self.payload.clone()]
    }

    /// Moves to the next event, and returns whether there is one.
    #[inline]
    pub fn advance(&mut self, storage: &Storage) -> Result<bool> {
        loop {
            while self.data.is_empty() {
                if !self.turn_page(storage)? {
                    return Ok(false);
                }
            }
            match self.step() {
                Some(true) => return Ok(true),
                Some(false) => {}
                None if self.data.end > self.bytes.len() => {
                    self.is_cut = true;
                    self.data = 0..0;
                }
                None => return Err(self.damage(self.data.start, "an event runs past its page")),
            }
        }
    }

    /// Passes one entry, and returns whether it is an event. `None` if it does not fit.
    #[inline]
    fn step(&mut self) -> Option<bool> {
        let abi = self.layout.abi;
        let start = self.data.start;
        let data = self.bytes.get(start..self.data.end.min(self.bytes.len()))?;
        let word = |index: usize| abi.unsigned(data.get(4 * index..4 * index + 4)?);
        let (kind, delta) = match (word(0)?, abi.big_endian) {
            (header, true) => (header >> DELTA_BITS, header & DELTA_MASK),
            (header, false) => (header & 31, header >> 5),
        };
        let later = |delta| self.timestamp.wrapping_add(delta);
        let (size, payload_start, timestamp) = match kind {
            PADDING if delta == 0 => (data.len(), None, self.timestamp),
            PADDING => ((4 + word(1)? as usize).min(data.len()), None, later(delta)),
            TIME_EXTEND => (8, None, later(word(1)? << DELTA_BITS | delta)),
            TIME_STAMP => (
                8,
                None,
                self.timestamp & !ABSOLUTE_MASK | word(1)? << DELTA_BITS | delta,
            ),
            0 => (
                (4 + word(1)? as usize).next_multiple_of(4).max(8),
                Some(8),
                later(delta),
            ),
            words => (4 + 4 * words as usize, Some(4), later(delta)),
        };
        data.get(..size)?;
        self.timestamp = timestamp;
        self.data.start = start + size;
        self.payload = start + payload_start.unwrap_or(size)..start + size;
        Some(payload_start.is_some())
    }

    fn turn_page(&mut self, storage: &Storage) -> Result<bool> {
        while self.next_page >= self.bytes.len() {
            if !self.refill(storage)? {
                return Ok(false);
            }
        }
        let Layout { abi, data_offset } = self.layout;
        let start = self.next_page;
        self.next_page += self.page_size;
        let page = &self.bytes[start..self.next_page.min(self.bytes.len())];
        let number = |offset, size| abi.unsigned(page.get(offset..offset + size)?);
        let Some((timestamp, commit)) = number(0, 8).zip(number(8, abi.long_size)) else {
            self.is_cut = true;
            return Ok(true);
        };
        let size = (commit % MISSED_STORED) as usize;
        let end = data_offset + size;
        if end > self.page_size {
            let problem = format!("a page of {} bytes claims {size}", self.page_size);
            return Err(self.damage(start, &problem));
        }
        if commit & MISSED != 0 {
            let count = number(end, abi.long_size).filter(|_| commit & MISSED_STORED != 0);
            self.missed = self.missed.saturating_add(count.unwrap_or(1).max(1));
        }
        self.timestamp = timestamp;
        self.data = start + data_offset..start + end;
        Ok(true)
    }

    fn refill(&mut self, storage: &Storage) -> Result<bool> {
        if self.is_cut || self.unread.is_empty() && self.chunks_left.is_none() {
            return Ok(false);
        }
        self.offset = self.unread.start;
        self.next_page = 0;
        self.bytes.clear();
        if !self.is_compressed {
            let size = (self.unread.end - self.offset).min(READ_SIZE.max(self.page_size as u64));
            self.bytes = storage.read_up_to(self.offset, size)?;
            self.is_cut = (self.bytes.len() as u64) < size;
            self.unread.start += size;
            return Ok(true);
        }
        match self.chunks_left {
            None => {
                self.chunks_left = storage.u32_at(self.offset)?;
                self.is_cut = self.chunks_left.is_none();
                self.unread.start = self.offset.saturating_add(4);
            }
            Some(0) => return Ok(false),
            Some(left) => match storage.unpack(self.offset)? {
                Some((bytes, end)) => {
                    self.bytes = bytes;
                    self.unread.start = end;
                    self.chunks_left = Some(left - 1);
                }
                None => self.is_cut = true,
            },
        }
        Ok(true)
    }

    #[cold]
    pub fn damage(&self, position: usize, problem: &str) -> Error {
        let inside = if self.is_compressed { 0 } else { position };
        Error::damaged(self.offset + inside as u64, problem)
    }

    #[cold]
    pub fn short_event(&self) -> Error {
        self.damage(
            self.payload.start,
            "an event is too short to say what it is",
        )
    }
}
