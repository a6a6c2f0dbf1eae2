//! What a trace.dat says before and around its events.

use super::Compression;
use crate::TracingData;
use crate::error::{Error, Result};

/// No kernel can be built for more CPUs.
pub(super) const MOST_CPUS: u32 = 8192;

/// The description of a trace.dat. A text that the file lacks is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Header {
    /// 6 or 7.
    pub version: u8,
    /// How version 7 packs its data.
    pub compression: Option<Compression>,
    /// The formats, symbols and task names.
    pub tracing: TracingData,
    /// One more than the highest CPU number.
    pub cpus: u32,
    /// The system's name, host name, release and machine, with spaces between.
    pub uname: String,
    /// trace-cmd's version.
    pub recorder_version: String,
    /// The tracing instances.
    pub buffers: Vec<Buffer>,
    /// Whether the header itself shows that the file's end is missing.
    pub(super) is_cut: bool,
    pub(super) timing: Timing,
    /// By buffer, what the kernel counted on each CPU.
    pub(super) statistics: Vec<Vec<Statistics>>,
}

/// One tracing instance.
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    /// Its name, which is empty for the top instance.
    pub name: String,
    /// Its trace clock, such as `local`.
    pub clock: String,
    /// Whether the table of its CPUs was cut off, so that their numbers come from their order.
    pub is_salvaged: bool,
    pub(super) page_size: u32,
    pub(super) is_compressed: bool,
    pub(super) extents: Vec<Extent>,
}

/// Where one CPU's pages lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub cpu: u32,
    pub offset: u64,
    pub size: u64,
}

/// Part of `per_cpu/cpuN/stats`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Statistics {
    pub cpu: u32,
    pub events: u64,
    /// Old events that made room for new ones.
    pub overwritten: u64,
    /// New events that found no room.
    pub dropped: u64,
}

/// Turns the ring's timestamps into the times that trace-cmd shows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Timing {
    /// The multiplier and shift that make nanoseconds of cycles.
    pub scale: Option<(u32, u32)>,
    pub offset_ns: i64,
}

impl Timing {
    #[inline]
    pub fn nanoseconds(&self, timestamp: u64) -> u64 {
        let scaled = self.scale.map_or(timestamp, |(multiplier, shift)| {
            (u128::from(timestamp) * u128::from(multiplier)).unbounded_shr(shift) as u64
        });
        scaled.saturating_add_signed(self.offset_ns)
    }
}

impl Header {
    pub(super) fn new(version: u8, tracing: TracingData) -> Self {
        Self {
            version,
            compression: None,
            tracing,
            cpus: 0,
            uname: String::new(),
            recorder_version: String::new(),
            buffers: Vec::new(),
            is_cut: false,
            timing: Timing::default(),
            statistics: Vec::new(),
        }
    }

    /// The clock of a buffer whose times count something other than nanoseconds.
    pub fn unitless_clock(&self) -> Option<&str> {
        let mut clocks = self.buffers.iter().map(|buffer| buffer.clock.as_str());
        clocks.find(|clock| match *clock {
            "counter" | "uptime" => true,
            "x86-tsc" | "ppc-tb" => self.timing.scale.is_none(),
            _ => false,
        })
    }

    /// `offset` is where the buffer is described.
    pub(super) fn add_buffer(&mut self, buffer: Buffer, offset: u64) -> Result<()> {
        let page_size = buffer.page_size;
        if !page_size.is_power_of_two() || !(1 << 8..=1 << 24).contains(&page_size) {
            let problem = format!("a page cannot have {page_size} bytes");
            return Err(Error::damaged(offset, problem));
        }
        for extent in &buffer.extents {
            self.count_cpus(extent.cpu.saturating_add(1), offset)?;
        }
        self.buffers.push(buffer);
        Ok(())
    }

    pub(super) fn count_cpus(&mut self, cpus: u32, offset: u64) -> Result<()> {
        if cpus > MOST_CPUS {
            let problem = format!("{cpus} CPUs are more than the limit of {MOST_CPUS}");
            return Err(Error::damaged(offset, problem));
        }
        self.cpus = self.cpus.max(cpus);
        Ok(())
    }
}
