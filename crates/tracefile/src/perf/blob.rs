//! perfwhen's own data, carried in records that every other reader skips.
//!
//! perf stops at a record of an unknown type, but it skips the obsolete `EVENT_TYPE`. Ours start
//! with a magic word in place of that record's event number. docs/file-formats.md has the layout.

use crate::cursor::Cursor;
use crate::error::Result;

pub(super) const MAGIC: &[u8] = b"perfwhen";
/// The most that one record carries.
const PART_SIZE: usize = 60_000;

/// A copy of a feature section, whose number is the version, for when the trailer is never written.
pub(super) const FEATURE: &str = "feature";
pub(super) const BOOT_ID: &str = "boot-id";
pub(super) const LOSSES: &str = "losses";
/// The last record of a recording that was finished.
pub(super) const END: &str = "end";

/// Named bytes that only perfwhen reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Blob {
    /// What the bytes are, such as [`Blob::SYMBOLS`].
    pub name: String,
    /// The version of their layout.
    pub version: u32,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl Blob {
    /// The name of the blobs that hold the symbols of a recording's samples.
    pub const SYMBOLS: &str = "symbols";
    /// The name of the blobs that each hold a [`Blame`](super::Blame).
    pub const BLAME: &str = "blame";
}

/// The bodies of the records that carry a blob.
pub(super) fn parts(name: &str, version: u32, bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let count = bytes.len().div_ceil(PART_SIZE).max(1);
    (0..count).map(move |index| {
        let part = bytes.chunks(PART_SIZE).nth(index).unwrap_or_default();
        let numbers = [version, (count - 1 - index) as u32, part.len() as u32];
        let numbers = numbers.map(u32::to_ne_bytes);
        [MAGIC, name.as_bytes(), b"\0", numbers.as_flattened(), part].concat()
    })
}

/// Whether the body of an `EVENT_TYPE` record is part of a blob.
pub(super) fn is_part(body: &[u8]) -> bool {
    body.starts_with(MAGIC)
}

pub(super) fn is_end(body: &[u8]) -> bool {
    is_part(body) && Cursor::new(&body[MAGIC.len()..], 0, false).c_bytes() == END.as_bytes()
}

/// Adds a part to `unfinished`, and returns the blob if that was its last.
pub(super) fn join(mut body: Cursor<'_>, unfinished: &mut Vec<u8>) -> Result<Option<Blob>> {
    body.bytes(MAGIC.len() as u64)?;
    let name = body.c_string();
    let version = body.u32()?;
    let parts_left = body.u32()?;
    unfinished.extend_from_slice(body.sized32()?.rest);
    Ok((parts_left == 0).then(|| Blob {
        name,
        version,
        bytes: std::mem::take(unfinished),
    }))
}
