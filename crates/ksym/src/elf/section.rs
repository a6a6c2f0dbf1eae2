//! Sections that are read, and decompressed, one block at a time.
//!
//! Naming an address touches a sliver of a large program's debug info, so time and memory follow
//! the addresses named and not the size of the file.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use gimli::{Error, RunTimeEndian};
use object::{Endianness, elf};

use super::zlib::Zlib;
use super::{Elf, Reader};
use crate::footprint::Footprint;
use crate::open::{MAX_READ_BYTES, Source};

const BLOCK: usize = 8 << 10;
const MAX_SECTION_BYTES: u64 = 16 << 30;
/// zlib's own limit. Debug info compresses about fourfold.
const MAX_RATIO: u64 = 1032;
/// Enough for the debug info of a C library.
const MAX_KEPT_WHOLE_BYTES: usize = 16 << 20;

pub(crate) struct Section {
    len: usize,
    pub(super) endian: RunTimeEndian,
    contents: Contents,
    loaded_blocks: AtomicUsize,
    /// Whether loading a block loads all before it.
    loads_in_order: bool,
}

/// `None` inside once a read has failed.
type Block = OnceLock<Option<Box<[u8]>>>;

enum Contents {
    Whole(Vec<u8>),
    Blocks {
        source: Arc<Source>,
        stored: Range<u64>,
        zlib: Option<Mutex<Zlib>>,
        blocks: Box<[Block]>,
    },
}

impl Section {
    pub fn in_memory(elf: &Elf, bytes: Vec<u8>) -> Self {
        Self::new(elf, bytes.len(), Contents::Whole(bytes))
    }

    pub fn plain(elf: &Elf, offset: u64, size: u64) -> Option<Self> {
        Self::in_blocks(elf, offset..offset.checked_add(size)?, size, None)
    }

    pub fn compressed(
        elf: &Elf,
        format: elf::CompressionType,
        stored: Range<u64>,
        size: u64,
    ) -> Option<Self> {
        let stored_len = stored.end.checked_sub(stored.start)?;
        if size / MAX_RATIO > stored_len {
            return None;
        }
        if format == elf::ELFCOMPRESS_ZLIB {
            return Self::in_blocks(elf, stored, size, Some(Mutex::default()));
        }
        if format != elf::ELFCOMPRESS_ZSTD || size > MAX_READ_BYTES {
            return None;
        }
        let input = elf.source.read(stored.start, stored_len)?;
        let mut input = &input[..];
        let mut bytes = Vec::new();
        // lld and mold write one frame for each shard.
        while (bytes.len() as u64) < size {
            let frame = ruzstd::decoding::StreamingDecoder::new(&mut input).ok()?;
            frame
                .take(size - bytes.len() as u64)
                .read_to_end(&mut bytes)
                .ok()?;
        }
        Some(Self::in_memory(elf, bytes))
    }

    fn in_blocks(
        elf: &Elf,
        stored: Range<u64>,
        size: u64,
        zlib: Option<Mutex<Zlib>>,
    ) -> Option<Self> {
        if size > MAX_SECTION_BYTES || stored.end > elf.source.len() {
            return None;
        }
        let len = usize::try_from(size).ok()?;
        let source = elf.source.clone();
        let blocks = (0..len.div_ceil(BLOCK)).map(|_| OnceLock::new()).collect();
        Some(Self::new(
            elf,
            len,
            Contents::Blocks {
                source,
                stored,
                zlib,
                blocks,
            },
        ))
    }

    fn new(elf: &Elf, len: usize, contents: Contents) -> Self {
        let endian = match elf.endian {
            Endianness::Little => RunTimeEndian::Little,
            Endianness::Big => RunTimeEndian::Big,
        };
        Self {
            len,
            endian,
            contents,
            loaded_blocks: AtomicUsize::new(0),
            loads_in_order: false,
        }
    }

    /// Spends memory on decompressing nothing twice, unless the section is large.
    pub fn keep_decompressed(&mut self) {
        let is_compressed = matches!(self.contents, Contents::Blocks { zlib: Some(_), .. });
        self.loads_in_order = is_compressed && self.len <= MAX_KEPT_WHOLE_BYTES;
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(self, self.len)
    }

    /// The NUL-terminated string at `offset`.
    pub fn string(&self, offset: usize) -> Option<Cow<'_, [u8]>> {
        use gimli::Reader as _;
        let mut reader = self.reader();
        reader.skip(offset).ok()?;
        reader.read_null_terminated_slice().ok()?.bytes().ok()
    }

    /// Reads block `index` without keeping it.
    fn load(&self, index: usize) -> Option<Vec<u8>> {
        let start = index * BLOCK;
        let len = BLOCK.min(self.len.checked_sub(start)?);
        match &self.contents {
            Contents::Whole(bytes) => Some(bytes[start..][..len].to_vec()),
            Contents::Blocks {
                source,
                stored,
                zlib: None,
                ..
            } => source.read(stored.start + start as u64, len as u64),
            Contents::Blocks {
                source,
                stored,
                zlib: Some(zlib),
                ..
            } => zlib.lock().ok()?.read(source, stored, start..start + len),
        }
    }

    /// Calls `step` with the `N` bytes at offset 0, then with those at each offset it returns.
    /// Nothing is kept that would take much memory, so this may cross the whole section.
    pub fn hop<const N: usize>(&self, mut step: impl FnMut(usize, [u8; N]) -> Option<usize>) {
        let mut offset = 0;
        let mut loaded = (usize::MAX, Cow::default());
        while offset < self.len {
            let mut bytes = [0; N];
            for (byte, at) in bytes.iter_mut().zip(offset..self.len) {
                if loaded.0 != at / BLOCK {
                    let block = match self.loads_in_order {
                        true => self.bytes_at(at / BLOCK * BLOCK).ok().map(Cow::from),
                        false => self.load(at / BLOCK).map(Cow::from),
                    };
                    let Some(block) = block else {
                        return;
                    };
                    loaded = (at / BLOCK, block);
                }
                *byte = loaded.1[at % BLOCK];
            }
            offset = step(offset, bytes)
                .filter(|&next| next > offset)
                .unwrap_or(self.len);
        }
    }

    pub fn footprint(&self) -> Footprint {
        match &self.contents {
            Contents::Whole(bytes) => Footprint::of_tables(bytes.len()),
            Contents::Blocks { blocks, zlib, .. } => {
                let zlib = zlib.as_ref().and_then(|it| it.lock().ok());
                Footprint {
                    caches: self.loaded_blocks.load(Relaxed) * BLOCK,
                    tables: size_of_val(&**blocks) + zlib.map_or(0, |it| it.held_bytes()),
                }
            }
        }
    }

    /// Frees the blocks that have been read.
    pub fn clear_caches(&mut self) {
        if let Contents::Blocks { blocks, .. } = &mut self.contents
            && std::mem::take(self.loaded_blocks.get_mut()) > 0
        {
            blocks.fill_with(OnceLock::new);
        }
    }

    /// From `position` to the end of its block.
    pub(super) fn bytes_at(&self, position: usize) -> gimli::Result<&[u8]> {
        match &self.contents {
            Contents::Whole(bytes) => Ok(&bytes[position..]),
            Contents::Blocks { blocks, .. } => {
                let index = position / BLOCK;
                let block = |index: usize| {
                    let block = blocks[index].get_or_init(|| {
                        self.loaded_blocks.fetch_add(1, Relaxed);
                        self.load(index).map(Into::into)
                    });
                    block.as_deref().ok_or(Error::Io)
                };
                if self.loads_in_order {
                    for passed in self.loaded_blocks.load(Relaxed)..index {
                        block(passed)?;
                    }
                }
                Ok(&block(index)?[position % BLOCK..])
            }
        }
    }
}
