//! Checked reads of a header's bytes, in either byte order.

use tracefs::Abi;

use crate::error::{Error, Result};

/// The unread part of a section. Reading past its end is an error with the file offset.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    /// Where `rest` starts in the file.
    pub offset: u64,
    pub big_endian: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(rest: &'a [u8], offset: u64, big_endian: bool) -> Self {
        Self {
            rest,
            offset,
            big_endian,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::damaged(self.offset, problem)
    }

    pub fn bytes(&mut self, size: u64) -> Result<&'a [u8]> {
        let left = self.rest.len();
        let Some(bytes) = self.rest.split_off(..size.try_into().unwrap_or(usize::MAX)) else {
            return Err(self.error(format!("{size} bytes are needed where {left} remain")));
        };
        self.offset = self.offset.wrapping_add(size);
        Ok(bytes)
    }

    /// The next `size` bytes, as a cursor of their own.
    pub fn section(&mut self, size: u64) -> Result<Self> {
        let offset = self.offset;
        Ok(Self::new(self.bytes(size)?, offset, self.big_endian))
    }

    fn integer(&mut self, size: u64) -> Result<u64> {
        let abi = Abi {
            big_endian: self.big_endian,
            ..Abi::NATIVE
        };
        Ok(abi.unsigned(self.bytes(size)?).unwrap_or_default())
    }

    pub fn u8(&mut self) -> Result<u8> {
        Ok(self.integer(1)? as u8)
    }

    pub fn u16(&mut self) -> Result<u16> {
        Ok(self.integer(2)? as u16)
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.integer(4)? as u32)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.integer(8)
    }

    /// A 32-bit size, and that many bytes.
    pub fn sized32(&mut self) -> Result<Self> {
        let size = self.u32()?;
        self.section(size.into())
    }

    /// A 64-bit size, and that many bytes.
    pub fn sized64(&mut self) -> Result<Self> {
        let size = self.u64()?;
        self.section(size)
    }

    /// The bytes before the next NUL, which is skipped; without one, all that remain.
    pub fn c_bytes(&mut self) -> &'a [u8] {
        let (text, used) = match memchr::memchr(0, self.rest) {
            Some(end) => (&self.rest[..end], end + 1),
            None => (self.rest, self.rest.len()),
        };
        self.rest = &self.rest[used..];
        self.offset = self.offset.wrapping_add(used as u64);
        text
    }

    pub fn c_string(&mut self) -> String {
        String::from_utf8_lossy(self.c_bytes()).into_owned()
    }

    /// A 32-bit count, and that many items. Each item must use up some bytes.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u32()?).map(|_| item(self)).collect()
    }
}
