//! Symbols stored in a recording, so that it keeps its names without the files.
//!
//! They come in chunks, each complete in itself. A chunk is `KSYM`, a version, then entries. An entry
//! is a tag, its length, then fields; readers skip tags and trailing fields that they do not know.
//! Numbers are LEB128. A string is its position among the chunk's strings, from 1, or 0 for none.
//!
//! | tag | entry | fields |
//! |---|---|---|
//! | 1 | a string | its bytes |
//! | 2 | the file that later places are in | path; identity |
//! | 3 | later places are in the kernel's image | |
//! | 4 | a place | offset; whether a return address; 0 or 1 + reason; offset in the symbol; calls, innermost first, each a name, a file and a line |
//! | 5 | a function without a file | pid, or 2³² − 1 for the kernel; since when; start; size; name; module |
//! | 6 | the kernel's symbols were hidden | |
//! | 7 | which file a mapping meant | path; identity in the mapping's record; identity as in tag 2 |
//! | 8 | an interpreter's frame | its made-up address; 0 for Python; name; file; line |
//! | 16 | a place at which a walk of frame pointers has ended | offset; whether a return address; 0 if callers are missing, 1 at a root, 2 at a root of Go's |
//!
//! An identity is 0; or 1 and 20 bytes of build id; or 2, major, minor, inode and generation.

mod export;
mod import;

pub(crate) use self::export::Exporter;
pub(crate) use self::import::Embedded;
pub use self::import::ImportError;

const MAGIC: &[u8] = b"KSYM";
const VERSION: u64 = 1;
const KERNEL_PID: u32 = u32::MAX;

/// What it means that a walk of frame pointers ends at a location.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WalkEnd {
    /// Callers are missing.
    Early = 0,
    /// It is the first frame of its thread, or the C library's call of the thread's function.
    Root = 1,
    /// It is the first frame of a Go stack, past which a walk can go on into stale frames.
    GoRoot = 2,
}

mod tag {
    pub const STRING: u64 = 1;
    pub const FILE: u64 = 2;
    pub const KERNEL: u64 = 3;
    pub const PLACE: u64 = 4;
    pub const FUNCTION: u64 = 5;
    pub const HIDDEN_KERNEL: u64 = 6;
    pub const ALIAS: u64 = 7;
    pub const INTERPRETED: u64 = 8;
    pub const WALK_END: u64 = 16;
}
