//! Lets gimli read a [`Section`] that is in memory only in part.

use std::borrow::Cow;
use std::fmt;

use gimli::{Error, ReaderOffsetId, RunTimeEndian};

use super::Section;

/// A range of a section. Most reads only shorten the window, as they would a slice.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub section: &'a Section,
    /// What is at hand of the range's first bytes.
    window: &'a [u8],
    /// How many bytes of the range follow the window.
    beyond: usize,
    end: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(section: &'a Section, len: usize) -> Self {
        Self {
            section,
            window: &[],
            beyond: len,
            end: len,
        }
    }

    pub fn bytes(&self) -> gimli::Result<Cow<'a, [u8]>> {
        let mut reader = *self;
        reader.fill()?;
        if reader.beyond == 0 {
            return Ok(Cow::Borrowed(reader.window));
        }
        let mut bytes = vec![0; self.left()];
        reader.read_across_blocks(&mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    #[inline]
    fn left(&self) -> usize {
        self.window.len() + self.beyond
    }

    #[inline]
    fn position(&self) -> usize {
        self.end - self.left()
    }

    /// Makes the range `len` bytes long, of which `bytes` are the first.
    #[inline]
    fn show(&mut self, bytes: &'a [u8], len: usize) {
        self.window = &bytes[..bytes.len().min(len)];
        self.beyond = len - self.window.len();
    }

    #[inline]
    fn fill(&mut self) -> gimli::Result<()> {
        if self.window.is_empty() && self.beyond > 0 {
            self.show(self.section.bytes_at(self.position())?, self.beyond);
        }
        Ok(())
    }

    #[inline]
    fn require(&self, len: usize) -> gimli::Result<()> {
        match len <= self.left() {
            true => Ok(()),
            false => Err(Error::UnexpectedEof(gimli::Reader::offset_id(self))),
        }
    }

    #[cold]
    fn read_across_blocks(&mut self, mut buffer: &mut [u8]) -> gimli::Result<()> {
        self.require(buffer.len())?;
        while !buffer.is_empty() {
            self.fill()?;
            let (now, later) = buffer.split_at_mut(self.window.len().min(buffer.len()));
            now.copy_from_slice(&self.window[..now.len()]);
            self.window = &self.window[now.len()..];
            buffer = later;
        }
        Ok(())
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.position()..self.end).fmt(formatter)
    }
}

impl gimli::Reader for Reader<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.section.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.left()
    }

    #[inline]
    fn empty(&mut self) {
        self.end = self.position();
        self.show(&[], 0);
    }

    #[inline]
    fn truncate(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.end = self.position() + len;
        self.show(self.window, len);
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.position().wrapping_sub(base.position())
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position() as u64)
    }

    /// Ids do not say which section they are from.
    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        let mut reader = *self;
        loop {
            reader.require(1)?;
            reader.fill()?;
            match memchr::memchr(byte, reader.window) {
                Some(index) => return Ok(reader.offset_from(self) + index),
                None => reader.window = &[],
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) -> gimli::Result<()> {
        if let Some(rest) = self.window.get(len..) {
            self.window = rest;
        } else {
            self.require(len)?;
            self.show(&[], self.left() - len);
        }
        Ok(())
    }

    #[inline]
    fn split(&mut self, len: usize) -> gimli::Result<Self> {
        let mut first = *self;
        first.truncate(len)?;
        self.skip(len)?;
        Ok(first)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        self.bytes()
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        let text = String::from_utf8(self.bytes()?.into_owned());
        text.map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(match self.bytes()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        let Some((bytes, rest)) = self.window.split_at_checked(buffer.len()) else {
            return self.read_across_blocks(buffer);
        };
        buffer.copy_from_slice(bytes);
        self.window = rest;
        Ok(())
    }

    /// Most are one byte long, and every entry starts with one.
    #[inline(always)]
    fn read_uleb128(&mut self) -> gimli::Result<u64> {
        match self.window {
            [byte @ ..0x80, rest @ ..] => {
                self.window = rest;
                Ok((*byte).into())
            }
            _ => gimli::leb128::read::unsigned(self),
        }
    }
}
