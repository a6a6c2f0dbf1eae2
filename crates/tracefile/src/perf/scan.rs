//! Reads and decompresses a stream of records, and notices how it ends.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

use super::queue::Batch;
use super::records::{Records, Stop};
use super::window::Window;
use super::{Ending, Header};
use crate::error::{Error, Result};

/// How much may wait for its turn. Two rounds must fit, and a round grows with the CPUs.
const LEAST_HELD_BYTES: usize = 256 << 20;
const HELD_BYTES_PER_CPU: usize = 16 << 20;
const MOST_HELD_BYTES: usize = 2 << 30;

/// The records of a recording, and what is known about where they end.
pub(super) struct Stream {
    pub input: Box<dyn Read + Send>,
    pub offset: u64,
    /// The end that a finished file's header gives.
    pub end: Option<u64>,
    /// Whether the file is already known to be cut off or unfinished.
    pub is_cut: bool,
}

pub(super) struct Scanner {
    stream: Stream,
    plain: Window,
    inflated: Window,
    inflater: Inflater,
    is_inflating: bool,
    needs_bytes: bool,
    most_held_bytes: usize,
    pub records: Records,
}

impl Scanner {
    pub fn new(stream: Stream, header: &Header) -> Result<Self> {
        let mut records = Records::default();
        records.big_endian = header.big_endian;
        for event in &header.events {
            records.add_event(event, stream.offset)?;
        }
        Ok(Self {
            plain: Window::new(stream.offset, false),
            inflated: Window::new(stream.offset, true),
            inflater: Inflater::default(),
            is_inflating: false,
            needs_bytes: true,
            most_held_bytes: LEAST_HELD_BYTES,
            stream,
            records,
        })
    }

    pub fn expect_cpus(&mut self, cpus: u32) {
        let bytes = HELD_BYTES_PER_CPU.saturating_mul(cpus as usize);
        self.most_held_bytes = bytes.clamp(LEAST_HELD_BYTES, MOST_HELD_BYTES);
    }

    /// Reads a little further. The last batch comes with the way in which the recording ended.
    pub fn step(&mut self) -> (Batch, Option<Result<Ending>>) {
        let ending = match self.advance() {
            Ok(true) => None,
            Ok(false) => Some(self.ending()),
            Err(error) => Some(Err(error)),
        };
        let queue = &mut self.records.queue;
        self.plain.seal(queue);
        self.inflated.seal(queue);
        if ending.is_some() {
            queue.finish();
        }
        let mut batch = queue.release(self.most_held_bytes);
        batch.notes = std::mem::take(&mut self.records.notes);
        (batch, ending)
    }

    /// Returns whether more may follow.
    fn advance(&mut self) -> Result<bool> {
        if self.is_inflating {
            let filled = self.inflated.fill(&mut self.inflater);
            self.is_inflating =
                filled.map_err(|error| Error::damaged(self.inflated.offset, error))?;
            return match self.records.scan(&mut self.inflated)? {
                Stop::Compressed(_) => {
                    Err(Error::damaged(self.inflated.offset, "nested compression"))
                }
                Stop::Starved | Stop::End => Ok(true),
            };
        }
        if self.needs_bytes && !self.plain.fill(&mut self.stream.input)? {
            return Ok(false);
        }
        self.needs_bytes = false;
        let position = self.plain.position();
        match self.records.scan(&mut self.plain) {
            Ok(Stop::Starved) => self.needs_bytes = true,
            Ok(Stop::End) => return Ok(false),
            Ok(Stop::Compressed(bytes)) => {
                self.inflated.offset = position;
                self.inflater.input = bytes;
                self.inflater.used = 0;
                self.is_inflating = true;
            }
            // A crash can leave the end of an unfinished file as zeros.
            Err(_) if self.stream.is_cut && self.plain.unread().starts_with(&[0; 8]) => {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn ending(&self) -> Result<Ending> {
        let records = &self.records;
        let is_between_records = self.plain.unread().is_empty() && records.long.is_none();
        let read_to = self.plain.offset.wrapping_add(self.plain.end as u64);
        if self.stream.end == Some(read_to) && !is_between_records && !records.has_ended {
            let offset = records.long.as_ref().map(|long| long.note.offset);
            let problem = "a record's size reaches past the end of the data";
            return Err(Error::damaged(
                offset.unwrap_or(self.plain.position()),
                problem,
            ));
        }
        let is_whole = is_between_records && self.inflated.unread().is_empty();
        // Another recorder's pipe does not say where it ends, and neither does a rewritten file.
        let looks_finished = is_whole && (self.stream.end.is_some() || !records.has_blobs);
        Ok(Ending {
            is_complete: !self.stream.is_cut && (records.has_ended || looks_finished),
            unknown_records: records.unknown,
            late_records: records.queue.late,
        })
    }
}

/// One zstd stream, which continues from each compressed record into the next.
#[derive(Default)]
struct Inflater {
    decoder: Option<Decoder<'static>>,
    input: Vec<u8>,
    used: usize,
}

impl Read for Inflater {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let decoder = match &mut self.decoder {
            Some(decoder) => decoder,
            none => none.insert(Decoder::new()?),
        };
        loop {
            let status = decoder.run_on_buffers(&self.input[self.used..], output)?;
            self.used += status.bytes_read;
            if status.bytes_written > 0 || status.bytes_read == 0 {
                return Ok(status.bytes_written);
            }
        }
    }
}
