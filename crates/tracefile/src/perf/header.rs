//! Everything that a perf.data says about its records.

use perfring::Attr;
use tracefs::Format;

use super::{Blame, Blob, Host, StackTable};
use crate::TracingData;

/// What a recording holds and where it was made.
///
/// To write one, start from [`Header::new`]. The fields after `blobs` are only ever read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Header {
    /// What was measured.
    pub events: Vec<EventDesc>,
    /// Which events were scheduled together.
    pub groups: Vec<Group>,
    /// The machine and the command.
    pub host: Host,
    /// The formats of the tracepoints among the events.
    pub tracing: Option<TracingData>,
    /// The identity of the kernel and of mapped files.
    pub build_ids: Vec<BuildId>,
    /// perfwhen's own data, such as symbols, oldest first.
    pub blobs: Vec<Blob>,
    /// perfwhen's account of what is missing from the recording.
    pub losses: Option<Losses>,
    /// In a snapshot, the cause of each incident that has one.
    pub blames: Vec<Blame>,
    /// The tool that wrote the recording.
    pub recorder: Recorder,
    /// Whether it was written as a stream, with `-o -`.
    pub is_pipe: bool,
    /// Whether its records are compressed.
    pub is_compressed: bool,
    /// Whether it was written in big-endian order. Only raw payloads and stack copies still are.
    pub big_endian: bool,
    /// The symbols that simpleperf or hiperf embedded.
    pub symbols: Vec<ModuleSymbols>,
    /// The text of `/proc/kallsyms`, if simpleperf embedded it.
    pub kallsyms: Vec<u8>,
    /// How many branches the CPU can remember, if the recording says.
    pub most_branches: Option<usize>,
    /// The call chains that `hiperf record --dedup_stack` took out of the samples.
    pub stack_table: StackTable,
}

impl Header {
    /// Whether lost records may have told of mappings or tasks. Only perfwhen counts samples apart.
    pub fn may_lack_side_band(&self) -> bool {
        let has_lost_others = |losses: Losses| losses.kernel_other > 0 || losses.buffer_other > 0;
        self.recorder != Recorder::Perfwhen || self.losses.is_some_and(has_lost_others)
    }

    /// Describes a recording of `events` that this process makes, on this machine, from now on.
    pub fn new(events: Vec<EventDesc>) -> Self {
        Self {
            host: Host::current(events.first().map(|event| &event.attr)),
            events,
            ..Self::default()
        }
    }

    /// The format of `event`'s payloads, if it is a tracepoint whose format was recorded.
    pub fn format(&self, event: &EventDesc) -> Option<&Format> {
        let tracing = self.tracing.as_ref();
        let tracing = tracing.filter(|_| event.attr.kind == Attr::TRACEPOINT)?;
        tracing.formats.get(&event.attr.config)
    }

    pub(super) fn name_event(&mut self, is_meant: impl Fn(&EventDesc) -> bool, name: String) {
        let unnamed = |event: &&mut EventDesc| event.name.is_empty() && is_meant(event);
        if let Some(event) = self.events.iter_mut().find(unnamed) {
            event.name = name;
        }
    }
}

/// One event of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventDesc {
    /// The name, such as `cycles:u`. It is empty if the recording does not give one.
    pub name: String,
    /// The attr that describes the records as they are stored.
    pub attr: Attr,
    /// The kernel's id for each of the event's descriptors. They tell whose a record is.
    pub ids: Vec<u64>,
}

/// A run of events that form a group, the leader first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    /// The leader's position among the events.
    pub leader: u32,
    /// How many events there are, with the leader.
    pub size: u32,
}

/// The tools that write perf.data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Recorder {
    #[default]
    Perf,
    Perfwhen,
    Simpleperf,
    Hiperf,
}

/// The build id of a mapped file, a kernel module, or the kernel as `[kernel.kallsyms]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildId {
    /// The path in the mapping's record.
    pub path: Vec<u8>,
    /// Up to 20 bytes.
    pub id: Vec<u8>,
    /// Whether the code runs in the kernel.
    pub is_kernel: bool,
}

/// What did not reach a recording, by the stage that dropped it.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Losses {
    /// Samples that found the kernel's ring full.
    #[prost(uint64, tag = "1")]
    pub kernel_samples: u64,
    /// Other records, such as mappings, that found it full.
    #[prost(uint64, tag = "2")]
    pub kernel_other: u64,
    /// Samples that found the recorder's buffer full.
    #[prost(uint64, tag = "3")]
    pub buffer_samples: u64,
    /// Other records that found it full.
    #[prost(uint64, tag = "4")]
    pub buffer_other: u64,
    /// Samples that were kept, with their stack copies cut short.
    #[prost(uint64, tag = "5")]
    pub cut_stacks: u64,
}

impl Losses {
    /// How many records are missing.
    pub fn total(&self) -> u64 {
        let others = [self.kernel_other, self.buffer_samples, self.buffer_other];
        others
            .into_iter()
            .fold(self.kernel_samples, u64::saturating_add)
    }
}

/// The symbols of one file, as another recorder embedded them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleSymbols {
    /// The path in the mapping's record.
    pub path: Vec<u8>,
    /// What the symbols' addresses mean.
    pub placement: Placement,
    /// Those that samples use, in no order.
    pub symbols: Vec<Symbol>,
}

/// How a sampled address becomes a symbol's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// They are the same, in the kernel.
    Kernel,
    /// They are the same, in code that a process generated.
    Memory,
    /// The byte at `offset` in the file has the address `address`.
    File {
        /// A symbol address.
        address: u64,
        /// An offset in the mapped file.
        offset: u64,
    },
    /// The executable mapping starts at this symbol address.
    MappingStart(u64),
}

/// A function.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Symbol {
    /// Where it starts.
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// Its size, or 0 if that is unknown.
    #[prost(uint32, tag = "2")]
    pub size: u32,
    /// Its name, which may be mangled.
    #[prost(bytes = "vec", tag = "3")]
    pub name: Vec<u8>,
}
