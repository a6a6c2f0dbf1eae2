//! Random access to a zlib stream, in little memory.

use std::ops::Range;

use sirocco::Format;
use sirocco::inflate::Decoder;

use crate::open::Source;

/// A stream can be resumed this often, in bytes of output, for so much memory each time.
const CHECKPOINT: usize = 512 << 10;
const CHECKPOINT_BYTES: usize = 62 << 10;
/// Deflate's 32 kB of history, and room to decode into.
const BUFFER: usize = 96 << 10;
/// The checksum at the other end is left out too, since most streams are never read that far.
const HEADER_BYTES: u64 = 2;
/// How much of the file is read at a time.
const INPUT_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Zlib {
    /// The stream at each multiple of [`CHECKPOINT`] reached so far.
    checkpoints: Vec<Stream>,
    latest: Option<Stream>,
    /// What was last read from the file, and its offset there.
    input: Vec<u8>,
    input_offset: u64,
}

struct Stream {
    /// `None` after the end, since it would take what follows for a new stream.
    decoder: Option<Box<Decoder>>,
    /// The offset in the file of the next input.
    read: u64,
    /// The part of the output that `buffer` starts with.
    held: Range<usize>,
    buffer: Vec<u8>,
}

impl Zlib {
    /// The bytes at `wanted`, at most 32 kB, of what is `stored` in `source`.
    pub fn read(
        &mut self,
        source: &Source,
        stored: &Range<u64>,
        wanted: Range<usize>,
    ) -> Option<Vec<u8>> {
        let mut stream = self.stream_for(wanted.start, stored);
        while stream.held.end < wanted.end {
            if stream.read.wrapping_sub(self.input_offset) >= self.input.len() as u64 {
                let left = stored.end.checked_sub(stream.read)?;
                self.input = source.read(stream.read, INPUT_BYTES.min(left))?;
                self.input_offset = stream.read;
            }
            let input = &self.input[(stream.read - self.input_offset) as usize..];
            let next_checkpoint = self.checkpoints.len() * CHECKPOINT;
            stream.decode(input, wanted.end.min(next_checkpoint))?;
            if stream.held.end == next_checkpoint {
                stream.drop_all_but_history();
                self.checkpoints.push(stream.copy(0));
            }
        }
        let start = wanted.start.checked_sub(stream.held.start)?;
        let bytes = stream.buffer[start..][..wanted.len()].to_vec();
        self.latest = Some(stream);
        Some(bytes)
    }

    pub fn held_bytes(&self) -> usize {
        let latest = self.latest.as_ref().map_or(0, |_| BUFFER);
        self.checkpoints.len() * CHECKPOINT_BYTES + latest + self.input.len()
    }

    /// The stream that has the least to decode before `position`.
    fn stream_for(&mut self, position: usize, stored: &Range<u64>) -> Stream {
        if self.checkpoints.is_empty() {
            self.checkpoints.push(Stream {
                decoder: Some(Box::new(Decoder::new(Format::Deflate))),
                read: stored.start + HEADER_BYTES,
                held: 0..0,
                buffer: Vec::new(),
            });
        }
        let nearest = &self.checkpoints[(position / CHECKPOINT).min(self.checkpoints.len() - 1)];
        let is_nearer = |it: &Stream| it.held.start <= position && it.held.end >= nearest.held.end;
        let latest = self.latest.take().filter(is_nearer);
        latest.unwrap_or_else(|| nearest.copy(BUFFER))
    }
}

impl Stream {
    /// Decodes some of `input`, towards `goal`. `None` if it is stuck.
    fn decode(&mut self, input: &[u8], goal: usize) -> Option<()> {
        if self.held.len() == BUFFER {
            self.drop_all_but_history();
        }
        let room = &mut self.buffer[..BUFFER.min(goal - self.held.start)];
        let step = self.decoder.as_mut()?.decompress(input, room, false).ok()?;
        self.read += step.consumed as u64;
        self.held.end += step.output.len();
        self.decoder.take_if(|_| step.done);
        (step.consumed + step.output.len() > 0).then_some(())
    }

    fn drop_all_but_history(&mut self) {
        if let Some(decoder) = &mut self.decoder {
            self.held.start += decoder.make_room(&mut self.buffer);
        }
    }

    /// A copy whose buffer has at least `room` bytes.
    fn copy(&self, room: usize) -> Self {
        let mut buffer = vec![0; room.max(self.held.len())];
        buffer[..self.held.len()].copy_from_slice(&self.buffer[..self.held.len()]);
        Self {
            decoder: self.decoder.clone(),
            read: self.read,
            held: self.held.clone(),
            buffer,
        }
    }
}

#[cfg(test)]
mod tests {
    use sirocco::deflate::Level;

    use super::*;

    fn text(len: usize) -> Vec<u8> {
        let words = (0_u64..).map(|n| format!("{} ", n.wrapping_mul(n) % 9973));
        words.flat_map(String::into_bytes).take(len).collect()
    }

    fn packed(plain: &[u8], level: Level) -> (Source, Range<u64>) {
        let bytes = [
            b"before",
            &sirocco::compress(Format::Zlib, level, plain)[..],
        ]
        .concat();
        let stored = 6..bytes.len() as u64;
        (Source::Memory(bytes, None), stored)
    }

    #[test]
    fn blocks_come_right_in_any_order() {
        for (len, level) in [
            (3 * CHECKPOINT + 77, Level::DEFAULT),
            (2 * CHECKPOINT, Level::NONE),
            (100, Level::DEFAULT),
        ] {
            let plain = text(len);
            let mut zlib = Zlib::default();
            let (source, stored) = packed(&plain, level);
            let blocks = len.div_ceil(8192);
            let scattered = (0..40).map(|n| n * 61 % blocks);
            for block in scattered.chain((0..blocks).rev().take(80)).chain(0..blocks) {
                let wanted = block * 8192..len.min((block + 1) * 8192);
                let bytes = zlib.read(&source, &stored, wanted.clone());
                assert!(bytes.as_deref() == Some(&plain[wanted]), "{block} of {len}");
            }
        }
    }

    #[test]
    fn a_stream_that_ends_early_gives_only_what_it_holds() {
        for len in [16384, BUFFER - 8192, BUFFER, CHECKPOINT] {
            let plain = text(len);
            let mut zlib = Zlib::default();
            let deflated = sirocco::compress(Format::Deflate, Level::DEFAULT, &plain);
            let twice = [&[0x78, 0x9c][..], &deflated, &deflated].concat();
            let stored = 0..twice.len() as u64;
            let source = Source::Memory(twice, None);
            for start in [len - 8192, len, len - 8192, len + 16384, 0] {
                let wanted = start..start + 8192;
                let bytes = zlib.read(&source, &stored, wanted.clone());
                assert!(bytes.as_deref() == plain.get(wanted), "{start} of {len}");
            }
            let cut = 0..deflated.len() as u64 / 2;
            assert_eq!(Zlib::default().read(&source, &cut, len - 8192..len), None);
        }
    }
}
