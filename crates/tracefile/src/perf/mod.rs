//! perf.data, as a file or as a pipe, from perfwhen, perf, simpleperf and hiperf.

mod blame;
mod blob;
mod buffer;
mod features;
mod header;
mod hiperf;
mod host;
mod notes;
mod open;
mod queue;
mod reader;
mod records;
mod scan;
mod simpleperf;
mod swap;
mod window;
mod writer;

pub use blame::{Blame, BlamedTask};
pub use blob::Blob;
pub use header::{
    BuildId, EventDesc, Group, Header, Losses, ModuleSymbols, Placement, Recorder, Symbol,
};
pub use hiperf::StackTable;
pub use host::{Clock, Host};
pub use queue::{Batch, Entry};
pub use reader::{Ending, Reader};
pub use writer::{Compression, Writer};

/// "PERFILE2" on a little-endian machine.
const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: u64 = 104;

/// The types of the records that recorders add to the kernel's.
mod user {
    pub const ATTR: u32 = 64;
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// The last type that perf 6.16 knows.
    pub const LAST: u32 = 84;

    /// The `EVENT_UPDATE` that carries a name.
    pub const UPDATE_NAME: u64 = 2;
}

/// The byte order of a perf.data that starts with `start`; `None` if it is not one.
pub(crate) fn is_big_endian(start: &[u8]) -> Option<bool> {
    let magic = u64::from_le_bytes(*start.first_chunk()?);
    (magic == MAGIC || magic == MAGIC.swap_bytes()).then_some(magic != MAGIC)
}
