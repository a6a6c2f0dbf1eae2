//! Unpacks gzip as it is read, within limits that stop a small file from filling the machine.

use std::io::{self, ErrorKind, Read, Take};

use flate2::read::MultiGzDecoder;

pub(crate) const MAGIC: &[u8] = &[0x1f, 0x8b];

/// Anything may unpack to this much.
const FREE_BYTES: u64 = 64 << 20;
/// Beyond that, each packed byte may give this many. A run of one byte gives about 1,000.
const MOST_BYTES_PER_BYTE: u64 = 400;
const MOST_BYTES: u64 = 32 << 30;

pub(crate) struct Gunzip<R> {
    /// The `Take` counts the packed bytes.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: Read> Gunzip<R> {
    pub fn new(packed: R) -> Self {
        Self {
            decoder: MultiGzDecoder::new(packed.take(u64::MAX)),
            unpacked: 0,
        }
    }
}

impl<R: Read> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self
            .decoder
            .read(buffer)
            .map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => io::Error::other("its gzip data is cut off"),
                ErrorKind::InvalidInput => {
                    io::Error::other(format!("its gzip data is damaged: {error}"))
                }
                _ => error,
            })?;
        self.unpacked += count as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        let excess = if self.unpacked > MOST_BYTES {
            format!("{} GiB", MOST_BYTES >> 30)
        } else if self.unpacked > FREE_BYTES + packed * MOST_BYTES_PER_BYTE {
            format!("{MOST_BYTES_PER_BYTE} times its size")
        } else {
            return Ok(count);
        };
        Err(io::Error::other(format!(
            "it unpacks to more than {excess}; if you trust it, unpack it first"
        )))
    }
}
