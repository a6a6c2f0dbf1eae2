//! trace-cmd's trace.dat, versions 6 and 7.
//!
//! ```no_run
//! use tracefile::{Source, dat::Reader};
//!
//! let reader = Reader::new(Source::open("trace.dat")?)?;
//! let mut events = reader.events();
//! while let Some(event) = events.next_event()? {
//!     println!("event {} on CPU {} at {} ns", event.id, event.cpu, event.time_ns);
//! }
//! # Ok::<(), tracefile::Error>(())
//! ```

mod events;
mod header;
mod options;
mod pages;
mod storage;
mod v6;
mod v7;

pub use events::{Ending, Events, Gap, TraceEvent};
pub use header::{Buffer, Header};
pub use storage::Compression;

use self::storage::Storage;
use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::{Kind, Source, TracingData};

/// Holds the part of the header that says which version follows.
const START_SIZE: u64 = 512;

/// An open trace.dat, which can be read any number of times with a bounded heap.
#[derive(Debug)]
pub struct Reader {
    storage: Storage,
    header: Header,
}

impl Reader {
    /// Reads the header. A pipe is first copied to a temporary file.
    pub fn new(source: Source) -> Result<Self> {
        if source.kind() != Kind::TraceDat {
            return Err(source.refusal());
        }
        let mut storage = Storage::new(source.into_file()?)?;
        let start = storage.read_up_to(0, START_SIZE)?;
        let mut cursor = Cursor::new(&start, 0, false);
        let (tracing, version) = TracingData::read_start(&mut cursor)?;
        storage.big_endian = cursor.big_endian;
        let header = match version.as_str() {
            "6" => v6::read(&storage)?,
            "7" => v7::read(&mut storage, tracing, cursor)?,
            _ => {
                return Err(Error::NotRecording(format!(
                    "it is a trace.dat of version \"{}\"; versions 6 and 7 can be read",
                    version.escape_default()
                )));
            }
        };
        Ok(Self { storage, header })
    }

    /// Where and how the recording was made.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The events of all buffers and CPUs, in time order.
    pub fn events(&self) -> Events<'_> {
        Events::new(&self.storage, &self.header)
    }
}

fn latency_refusal() -> Error {
    Error::NotRecording(
        "it holds a latency tracer's text, and no events; `trace-cmd report` prints it".into(),
    )
}
