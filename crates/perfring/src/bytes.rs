//! Bounds-checked reads from a record. Records in a file need not be aligned.

use std::fmt;

/// A borrowed array of 64-bit numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl<'a> Words<'a> {
    /// The whole numbers in `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    /// How many numbers there are.
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The number at `index`.
    #[inline]
    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).map(|word| u64::from_ne_bytes(*word))
    }

    /// Each number in turn.
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + 'a {
        self.0.iter().map(|word| u64::from_ne_bytes(*word))
    }

    /// The bytes behind the numbers.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0.as_flattened()
    }
}

impl fmt::Debug for Words<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// The part of a record that has not been read yet.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<&'a [u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(array)
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(|bytes| u16::from_ne_bytes(*bytes))
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(|bytes| u32::from_ne_bytes(*bytes))
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(|bytes| u64::from_ne_bytes(*bytes))
    }

    /// Reads a number only if the record has it. The outer `None` means that the record is short.
    #[inline]
    pub fn u64_if(&mut self, present: bool) -> Option<Option<u64>> {
        if present {
            self.u64().map(Some)
        } else {
            Some(None)
        }
    }

    #[inline]
    pub fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        let (bytes, rest) = self.0.split_at_checked(usize::try_from(len).ok()?)?;
        self.0 = rest;
        Some(bytes)
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        self.bytes(count.checked_mul(8)?).map(Words::new)
    }

    /// The text up to the first NUL.
    pub fn text(self) -> &'a [u8] {
        std::ffi::CStr::from_bytes_until_nul(self.0).map_or(self.0, |text| text.to_bytes())
    }
}
