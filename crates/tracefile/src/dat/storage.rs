//! Reads and unpacks parts of the file.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use crate::cursor::Cursor;
use crate::error::{Error, Result};

/// The most that a header, a section or a chunk may hold. The largest, kallsyms, has about 20 MB.
pub(super) const LARGEST_PART: u64 = 256 << 20;

/// The ways in which trace-cmd packs data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Compression {
    Zstd,
    Zlib,
}

#[derive(Debug)]
pub(super) struct Storage {
    file: File,
    pub size: u64,
    pub big_endian: bool,
    pub compression: Option<Compression>,
}

impl Storage {
    pub fn new(file: File) -> Result<Self> {
        Ok(Self {
            size: file.metadata()?.len(),
            file,
            big_endian: false,
            compression: None,
        })
    }

    pub fn cursor<'a>(&self, bytes: &'a [u8], offset: u64) -> Cursor<'a> {
        Cursor::new(bytes, offset, self.big_endian)
    }

    /// Fewer than `size` bytes only where the file ends.
    pub fn read_up_to(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let size = size.min(self.size.saturating_sub(offset));
        let mut bytes = vec![0; within_limit(size, offset)?];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// `None` if the file ends first.
    pub fn read(&self, offset: u64, size: u64) -> Result<Option<Vec<u8>>> {
        let is_whole = offset.saturating_add(size) <= self.size;
        is_whole.then(|| self.read_up_to(offset, size)).transpose()
    }

    pub fn u32_at(&self, offset: u64) -> Result<Option<u32>> {
        let bytes = self.read(offset, 4)?;
        bytes.map(|it| self.cursor(&it, offset).u32()).transpose()
    }

    /// The content of the packed block at `offset`, and where it ends. `None` if it is cut off.
    pub fn unpack(&self, offset: u64) -> Result<Option<(Vec<u8>, u64)>> {
        let Some(sizes) = self.read(offset, 8)? else {
            return Ok(None);
        };
        let mut sizes = self.cursor(&sizes, offset);
        let packed_size = u64::from(sizes.u32()?);
        let size = u64::from(sizes.u32()?);
        within_limit(packed_size, offset)?;
        let Some(packed) = self.read(offset + 8, packed_size)? else {
            return Ok(None);
        };
        let mut bytes = Vec::with_capacity(within_limit(size, offset)?);
        let unpacked = match self.compression {
            _ if size == 0 => Ok(0),
            Some(Compression::Zstd) => {
                zstd::bulk::Decompressor::new()?.decompress_to_buffer(&packed, &mut bytes)
            }
            Some(Compression::Zlib) => flate2::read::ZlibDecoder::new(&packed[..])
                .take(size)
                .read_to_end(&mut bytes),
            None => return Err(Error::damaged(offset, "packed data, but no compression")),
        };
        unpacked.map_err(|error| Error::damaged(offset, format!("cannot unpack: {error}")))?;
        Ok(Some((bytes, offset + 8 + packed_size)))
    }
}

fn within_limit(size: u64, offset: u64) -> Result<usize> {
    match size <= LARGEST_PART {
        true => Ok(size as usize),
        false => Err(Error::damaged(
            offset,
            format!("a part of {size} bytes is over the limit of {LARGEST_PART}"),
        )),
    }
}
