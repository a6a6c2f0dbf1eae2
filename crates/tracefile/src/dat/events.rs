//! Merges the CPUs of all buffers by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::header::{Header, Statistics};
use super::pages::{Layout, Pages};
use super::storage::Storage;
use crate::error::Result;

/// In the clock's units, which are nearly always nanoseconds.
const LATE_START: u64 = 100_000_000;

/// One trace event.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TraceEvent<'a> {
    /// When it happened.
    pub time_ns: u64,
    /// Where it happened.
    pub cpu: u32,
    /// Its buffer's position in [`Header::buffers`].
    pub buffer: usize,
    /// The id of its format.
    pub id: u16,
    /// The thread that was running.
    pub tid: u32,
    /// All its bytes, the common fields included.
    pub payload: &'a [u8],
    /// Set if this CPU's part of the buffer lost events just before it.
    pub gap: Option<Gap>,
}

/// A point from which one CPU's events are missing from a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// The CPU.
    pub cpu: u32,
    /// The buffer's position in [`Header::buffers`].
    pub buffer: usize,
    /// The time of the last event before it; 0 if there is none.
    pub after_ns: u64,
}

/// What is known once all events were read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ending {
    /// Whether nothing was cut off the file.
    pub is_complete: bool,
    /// How many events the kernel lost, at least.
    pub lost: u64,
    /// The CPUs whose events may end before the recording did.
    pub gaps: Vec<Gap>,
}

#[derive(Debug)]
struct Stream {
    pages: Pages,
    /// Its place, and the time of the event handed out last.
    gap: Gap,
    statistics: Statistics,
    lost: u64,
    may_be_partial: bool,
    /// Whether its start was removed, by a recorder that keeps only the latest part.
    is_trimmed: bool,
}

/// One pass over a recording's events.
#[derive(Debug)]
pub struct Events<'a> {
    storage: &'a Storage,
    header: &'a Header,
    streams: Vec<Stream>,
    /// Each stream's current timestamp. The top one was handed out last.
    heap: BinaryHeap<Reverse<(u64, usize)>>,
    has_started: bool,
}

impl<'a> Events<'a> {
    pub(super) fn new(storage: &'a Storage, header: &'a Header) -> Self {
        let layout = Layout::new(&header.tracing);
        let mut streams = Vec::new();
        for (index, buffer) in header.buffers.iter().enumerate() {
            let statistics = header.statistics.get(index).map_or(&[][..], Vec::as_slice);
            for (position, &extent) in buffer.extents.iter().enumerate() {
                let counted = statistics.iter().find(|it| it.cpu == extent.cpu);
                streams.push(Stream {
                    pages: Pages::new(layout, buffer, extent),
                    gap: Gap {
                        cpu: extent.cpu,
                        buffer: index,
                        after_ns: 0,
                    },
                    statistics: counted.copied().unwrap_or_default(),
                    lost: 0,
                    is_trimmed: false,
                    may_be_partial: buffer.is_salvaged && position + 1 == buffer.extents.len(),
                });
            }
        }
        Self {
            storage,
            header,
            streams,
            heap: BinaryHeap::new(),
            has_started: false,
        }
    }

    /// The next event, or `None` at the end.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<TraceEvent<'_>>> {
        self.advance()?;
        let Some(&Reverse((timestamp, index))) = self.heap.peek() else {
            return Ok(None);
        };
        let stream = &mut self.streams[index];
        let abi = self.header.tracing.abi;
        let missed = std::mem::take(&mut stream.pages.missed);
        let is_trimmed = std::mem::take(&mut stream.is_trimmed);
        stream.lost = stream.lost.saturating_add(missed);
        let gap = stream.gap;
        let time_ns = self.header.timing.nanoseconds(timestamp);
        stream.gap.after_ns = time_ns;
        // Every kernel since 2.6.31 starts an event with its type, two bytes of flags and the thread.
        let payload = stream.pages.payload();
        let number = |range| abi.unsigned(payload.get(range)?);
        let (id, tid) = number(0..2)
            .zip(number(4..8))
            .ok_or_else(|| stream.pages.short_event())?;
        Ok(Some(TraceEvent {
            time_ns,
            cpu: gap.cpu,
            buffer: gap.buffer,
            id: id as u16,
            tid: tid as u32,
            payload,
            gap: (missed > 0 || is_trimmed).then_some(gap),
        }))
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_started, true) {
            self.start()?;
        } else if let Some(mut top) = self.heap.peek_mut() {
            let pages = &mut self.streams[top.0.1].pages;
            match pages.advance(self.storage)? {
                true => top.0.0 = pages.timestamp,
                false => drop(PeekMut::pop(top)),
            }
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        for (index, Stream { pages, .. }) in self.streams.iter_mut().enumerate() {
            if pages.advance(self.storage)? {
                self.heap.push(Reverse((pages.timestamp, index)));
            }
        }
        // A CPU that begins late was either silent, or has far fewer events than the kernel counted.
        let first = self.heap.peek().map_or(0, |top| top.0.0);
        for &Reverse((timestamp, index)) in &self.heap {
            let stream = &mut self.streams[index];
            if timestamp - first > LATE_START {
                let mut pages = stream.pages.clone();
                let mut more =
                    (1..stream.statistics.events / 2).map(|_| pages.advance(self.storage));
                stream.is_trimmed = more.any(|more| matches!(more, Ok(false))) && !pages.is_cut;
            }
        }
        Ok(())
    }

    /// How the recording ended, once [`next_event`](Self::next_event) has returned `None`.
    pub fn ending(&self) -> Ending {
        let mut ending = Ending {
            is_complete: !self.header.is_cut,
            ..Ending::default()
        };
        for stream in &self.streams {
            let pages = &stream.pages;
            let counted = stream.statistics;
            let overwritten = stream
                .lost
                .saturating_add(pages.missed)
                .max(counted.overwritten);
            ending.lost = ending
                .lost
                .saturating_add(overwritten)
                .saturating_add(counted.dropped);
            ending.is_complete &= !pages.is_cut;
            if pages.is_cut || stream.may_be_partial || pages.missed > 0 || counted.dropped > 0 {
                ending.gaps.push(stream.gap);
            }
        }
        ending
    }
}
