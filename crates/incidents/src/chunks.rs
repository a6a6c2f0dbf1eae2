//! Cuts text into runs of whole lines, which can be parsed apart from each other.

use std::io::{self, BufRead, Read};

/// Parsing this much takes far longer than handing it to a thread, and its result fits a core's cache.
const CHUNK_BYTES: usize = 256 << 10;
/// Of a longer line, only the start is kept. That is some 100,000 frames.
const MAX_LINE_BYTES: usize = 16 << 20;
pub(crate) const LINE_START_BYTES: usize = 200;

pub(crate) struct Chunks<R> {
    text: R,
    has_ended: bool,
    /// Why the text could not be read to its end.
    pub failure: Option<io::Error>,
}

impl<R: BufRead> Chunks<R> {
    pub fn new(text: R) -> Self {
        Self {
            text,
            has_ended: false,
            failure: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Puts the next lines in `chunk`. A line that a failure cuts off is left out.
    pub fn next(&mut self, chunk: &mut Vec<u8>) {
        chunk.clear();
        if let Err(error) = self.fill(chunk) {
            chunk.truncate(last_line_start(chunk));
            self.has_ended = true;
            self.failure = Some(error);
        }
    }

    fn fill(&mut self, chunk: &mut Vec<u8>) -> io::Result<()> {
        let text = &mut self.text;
        self.has_ended = text.take(CHUNK_BYTES as u64).read_to_end(chunk)? < CHUNK_BYTES;
        if self.has_ended {
            return Ok(());
        }
        let start = last_line_start(chunk);
        let room = start + MAX_LINE_BYTES - chunk.len();
        if text.take(room as u64).read_until(b'\n', chunk)? == room && !chunk.ends_with(b"\n") {
            text.skip_until(b'\n')?;
            chunk.truncate(start + LINE_START_BYTES);
        }
        Ok(())
    }
}

fn last_line_start(text: &[u8]) -> usize {
    memchr::memrchr(b'\n', text).map_or(0, |end| end + 1)
}

/// The lines of a chunk, each with its end if it has one.
pub(crate) fn lines(mut chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = memchr::memchr(b'\n', chunk).map_or(chunk.len(), |end| end + 1);
        chunk.split_off(..length).filter(|line| !line.is_empty())
    })
}
