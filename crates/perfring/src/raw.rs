//! Records before decoding: a header and some bytes.

/// The kernel's record types (`PERF_RECORD_*`).
#[allow(missing_docs)]
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CGROUP: u32 = 19;
    /// Types from here on are written by tools, and have no [`SampleId`](crate::SampleId).
    pub const FIRST_USER: u32 = 64;
}

/// Why a record could not be read or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// A field, or a length inside the record, reaches past the record's end.
    #[error("a record of type {kind} is too short for its fields ({size} bytes)")]
    Short {
        /// The record's type.
        kind: u32,
        /// The record's size.
        size: usize,
    },
    /// A record to be written would not fit the header's 16-bit size.
    #[error("a record of type {kind} would take {size} bytes, more than the format allows")]
    TooLong {
        /// The record's type.
        kind: u32,
        /// The record's size.
        size: usize,
    },
    /// The ring's contents are not a sequence of whole records.
    #[error("the ring does not hold whole records")]
    BrokenRing,
}

/// What the CPU was running when a record was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CpuMode {
    #[default]
    Unknown = 0,
    Kernel = 1,
    User = 2,
    Hypervisor = 3,
    GuestKernel = 4,
    GuestUser = 5,
}

/// One whole record, header included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawRecord<'a> {
    bytes: &'a [u8],
}

impl<'a> RawRecord<'a> {
    /// The size of `struct perf_event_header`.
    pub const HEADER_SIZE: usize = 8;

    /// The record at the start of `bytes`, unless it is cut off or its size is impossible.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let size = declared_size(bytes).filter(|size| *size >= Self::HEADER_SIZE)?;
        Some(Self {
            bytes: bytes.get(..size)?,
        })
    }

    #[inline]
    fn header(self) -> [u8; 8] {
        self.bytes.first_chunk().copied().unwrap_or_default()
    }

    /// The record's type: see [`kind`].
    #[inline]
    pub fn kind(self) -> u32 {
        let [a, b, c, d, ..] = self.header();
        u32::from_ne_bytes([a, b, c, d])
    }

    /// The header's `misc` bits.
    #[inline]
    pub fn misc(self) -> u16 {
        let [.., low, high, _, _] = self.header();
        u16::from_ne_bytes([low, high])
    }

    /// What the CPU was running.
    #[inline]
    pub fn cpu_mode(self) -> CpuMode {
        match self.misc() & 7 {
            1 => CpuMode::Kernel,
            2 => CpuMode::User,
            3 => CpuMode::Hypervisor,
            4 => CpuMode::GuestKernel,
            5 => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        }
    }

    /// The header and the body.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// What follows the header.
    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.bytes[Self::HEADER_SIZE..]
    }

    #[cold]
    pub(crate) fn too_short(self) -> RecordError {
        RecordError::Short {
            kind: self.kind(),
            size: self.bytes.len(),
        }
    }
}

/// The size that the header at the start of `bytes` gives.
#[inline]
pub(crate) fn declared_size(bytes: &[u8]) -> Option<usize> {
    let [.., low, high] = *bytes.first_chunk::<8>()?;
    Some(usize::from(u16::from_ne_bytes([low, high])))
}

/// The records that lie one after another in plain memory.
#[derive(Clone, Debug, Default)]
pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    /// Starts at the first byte of `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// The bytes not yet read. After the last record, any that remain are cut off or damaged.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = RawRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<RawRecord<'a>> {
        let record = RawRecord::first(self.rest)?;
        self.rest = &self.rest[record.bytes.len()..];
        Some(record)
    }
}
