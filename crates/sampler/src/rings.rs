//! Each CPU's two rings, and their merge by time.
//!
//! Ticks and side-band records have a ring each, so that a storm of hits cannot cost us a process's
//! mappings, nor a storm of forks a hit.

use std::os::fd::{AsFd, BorrowedFd};

use perfring::{Attr, AttrFlags, Event, Layout, Merge, RawRecord, Ring, SampleType, Scope, kind};

use crate::kernel::Kernel;
use crate::{Config, Error};

/// What every event that writes to these rings has in common. Records then start alike.
pub(crate) fn stamped(mut attr: Attr, kernel_hidden: bool) -> Attr {
    attr.sample_type |=
        SampleType::IDENTIFIER | SampleType::IP | SampleType::TID | SampleType::TIME;
    attr.sample_type |= SampleType::STREAM_ID;
    attr.flags |= AttrFlags::SAMPLE_ID_ALL;
    if kernel_hidden {
        attr.flags |=
            AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV | AttrFlags::EXCLUDE_CALLCHAIN_KERNEL;
    }
    attr.set_monotonic_clock();
    attr
}

/// `attr`, with the stack that the caller wants for each delivered tick.
pub(crate) fn with_sample(attr: Attr, sample: &Attr) -> Attr {
    Attr {
        kind: attr.kind,
        config: attr.config,
        sample_period: attr.sample_period,
        sample_type: attr.sample_type | sample.sample_type,
        read_format: attr.read_format,
        flags: attr.flags | sample.flags,
        ..*sample
    }
}

/// In the order in which the rings are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stream {
    Ticks,
    SideBand,
}

/// A ring, and an event that exists only to own it, so that its writers can come and go.
#[derive(Debug)]
struct Owned {
    ring: Ring,
    owner: Event,
    cpu: u32,
    stream: Stream,
    last_time_ns: u64,
}

#[derive(Debug)]
pub(crate) struct Rings {
    rings: Vec<Owned>,
    merge: Merge,
    /// Finds the time of any record in these rings.
    layout: Layout,
    per_thread: bool,
    tick_pages: usize,
    may_shrink: bool,
    watermark_percent: u8,
    side_band_pages: usize,
    /// Whether each side-band record wakes us, so that new threads can be attached to.
    pub side_band_wakes: bool,
}

impl Rings {
    pub fn new(config: &Config, cpus: usize, per_thread: bool) -> Self {
        let pages = |bytes: usize| bytes.div_ceil(perfring::page_size()).next_power_of_two();
        // Room for every tick to be a hit while the reader spends a second on a module's symbols.
        let record_bytes =
            600 + config.sample.sample_stack_user as usize + 24 * config.schema.events().len();
        let records = (1_000_000_000 / config.period_ns).max(16) as usize;
        let most_bytes = ((256 << 20) / cpus.max(1)).min(if record_bytes > 4096 {
            16 << 20
        } else {
            2 << 20
        });
        let tick_bytes = (record_bytes * records).min(most_bytes).max(64 << 10);
        Self {
            rings: Vec::new(),
            merge: Merge::default(),
            layout: Layout::new(&stamped(Attr::dummy(), false)),
            per_thread,
            tick_pages: config.ring_pages.unwrap_or(pages(tick_bytes)),
            may_shrink: config.ring_pages.is_none(),
            watermark_percent: config.watermark_percent.unwrap_or(50),
            side_band_pages: pages(if per_thread { 128 << 10 } else { 256 << 10 }),
            side_band_wakes: false,
        }
    }

    /// Maps each of these rings that is missing, shrinking default sizes to what may be locked.
    pub fn add(&mut self, wanted: &[(u32, Stream)]) -> Result<(), Error> {
        let before = self.rings.len();
        loop {
            let mapped = wanted.iter().try_for_each(|&(cpu, stream)| {
                if self.find(cpu, stream).is_none() {
                    self.rings.push(self.map(cpu, stream)?);
                }
                Ok(())
            });
            let is_full = matches!(mapped, Err(Error::Event(evspec::Error::Ring { .. })));
            if !is_full || !self.may_shrink || self.tick_pages <= 16 {
                self.rings.sort_by_key(|it| it.stream);
                return mapped;
            }
            self.rings.truncate(before);
            self.tick_pages /= 2;
            self.side_band_pages = self.side_band_pages.min(self.tick_pages);
        }
    }

    fn map(&self, cpu: u32, stream: Stream) -> Result<Owned, Error> {
        let (pages, percent) = match stream {
            Stream::Ticks => (self.tick_pages, self.watermark_percent),
            Stream::SideBand => (
                self.side_band_pages,
                if self.side_band_wakes { 0 } else { 50 },
            ),
        };
        let mut attr = stamped(Attr::dummy(), true);
        attr.flags |= AttrFlags::DISABLED | AttrFlags::WATERMARK;
        // A ring never gets quite full, so a watermark of 100% would never be passed.
        let watermark =
            pages.saturating_mul(perfring::page_size()) / 100 * usize::from(percent.min(90));
        attr.wakeup = u32::try_from(watermark).unwrap_or(u32::MAX).max(1);
        // The first event on any task makes the kernel wait for all CPUs, so a CPU's watch has none.
        let scope = match self.per_thread {
            true => Scope::Thread {
                tid: std::process::id(),
                cpu: Some(cpu),
            },
            false => Scope::Cpu(cpu),
        };
        let owner = open_own("the timer", &attr, scope)?;
        let ring = Ring::map(&owner, pages).map_err(|cause| evspec::explain_ring(pages, cause))?;
        Ok(Owned {
            ring,
            owner,
            cpu,
            stream,
            last_time_ns: 0,
        })
    }

    fn find(&self, cpu: u32, stream: Stream) -> Option<&Owned> {
        self.rings
            .iter()
            .find(|it| it.cpu == cpu && it.stream == stream)
    }

    /// Sends `event`'s records to one of `cpu`'s rings.
    pub fn connect(&self, event: &Event, cpu: u32, stream: Stream) -> Result<(), Error> {
        let owned = self
            .find(cpu, stream)
            .expect("a CPU's rings are mapped before its events open");
        event
            .set_output(&owned.owner)
            .map_err(Error::during("share a ring"))
    }

    pub fn pending_since_ns(&self) -> Option<u64> {
        self.merge.oldest_ns()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(|it| it.owner.as_fd())
    }

    /// Moves every record into the merge, showing it to `preview` on the way. Returns whether there
    /// were any ticks. `kernel` is the program that writes those, if there is one.
    pub fn read(
        &mut self,
        kernel: Option<&Kernel>,
        mut preview: impl FnMut(u32, Stream, u64, RawRecord<'_>),
    ) -> Result<bool, Error> {
        let mut found_ticks = false;
        for owned in self.rings.iter_mut().filter(|it| !it.ring.is_empty()) {
            found_ticks |= owned.stream == Stream::Ticks;
            let source = owned.cpu << 1 | u32::from(owned.stream == Stream::SideBand);
            for record in owned.ring.batch()?.records() {
                let time_ns = match kernel {
                    // A loss began right after the record before it, whatever time it carries.
                    _ if record.kind() == kind::LOST => None,
                    Some(kernel) if owned.stream == Stream::Ticks => {
                        kernel.tick_time_ns(owned.cpu, record)
                    }
                    _ => self.layout.time_ns(record),
                };
                owned.last_time_ns = owned.last_time_ns.max(time_ns.unwrap_or(0));
                self.merge.push(source, owned.last_time_ns, record);
                preview(owned.cpu, owned.stream, owned.last_time_ns, record);
            }
        }
        Ok(found_ticks)
    }

    /// Hands over, in time order, the records that the read before last had seen, or else `all`.
    pub fn release(
        &mut self,
        all: bool,
        mut deliver: impl FnMut(u32, Stream, u64, RawRecord<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let horizon_ns = if all {
            u64::MAX
        } else {
            self.merge.finish_round()
        };
        self.merge.release(horizon_ns, |source, time_ns, record| {
            let stream = if source & 1 == 0 {
                Stream::Ticks
            } else {
                Stream::SideBand
            };
            deliver(source >> 1, stream, time_ns, record)
        })
    }
}

/// Opens one of the sampler's own events. `name` is what a message calls it.
pub(crate) fn open_own(name: &str, attr: &Attr, scope: Scope<'_>) -> Result<Event, evspec::Error> {
    Event::open(attr, scope, None).map_err(|cause| evspec::explain_open(name, attr, scope, cause))
}
