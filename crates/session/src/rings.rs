//! Each CPU's rings, sized to the memory that may be locked.
//!
//! Samples and side-band records have a ring each, so that a storm of samples cannot cost us a
//! process's mappings, nor a storm of forks a sample.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use evspec::explain::{explain_open, sysctl};
use perfclock::ClockId;
use perfring::{Attr, AttrFlags, Batch, Event, OverwriteRing, Ring, Scope, page_size};

use crate::Error;

/// A mapping's record holds a path of up to 4,096 bytes.
const LARGEST_SIDE_BAND_RECORD: usize = 4096 + 256;

/// What a ring holds. Rings are read in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RingKind {
    /// Samples, and whatever else their events write.
    Samples,
    /// Names, mappings, births and deaths.
    SideBand,
}

impl RingKind {
    /// The ring of this kind on `cpu`.
    pub fn on(self, cpu: u32) -> RingId {
        RingId { kind: self, cpu }
    }
}

/// One ring of a [`RingSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RingId {
    /// What it holds.
    pub kind: RingKind,
    /// Where its events count.
    pub cpu: u32,
}

/// The size of each ring of one kind.
#[derive(Clone, Copy, Debug)]
pub struct RingSize {
    /// A power of two.
    pub pages: usize,
    /// How far it may shrink where little memory may be locked.
    pub min_pages: usize,
    /// How full it gets before it wakes its reader. At zero, each record does.
    pub watermark_percent: u8,
}

impl RingSize {
    /// Exactly this size, which never shrinks.
    pub fn of_pages(pages: usize) -> Self {
        Self {
            pages,
            min_pages: pages,
            watermark_percent: 50,
        }
    }

    /// At least this size, if so much may be locked.
    pub fn of_bytes(bytes: usize) -> Self {
        Self::of_pages(bytes.div_ceil(page_size()).next_power_of_two()).shrinking_to(2)
    }

    /// Sets [`min_pages`](Self::min_pages).
    pub fn shrinking_to(self, min_pages: usize) -> Self {
        Self { min_pages, ..self }
    }

    /// Sets [`watermark_percent`](Self::watermark_percent).
    pub fn waking_at_percent(mut self, percent: u8) -> Self {
        self.watermark_percent = percent;
        self
    }

    /// Small enough for so many `rings` to fit in `total_bytes`.
    pub fn within(mut self, total_bytes: usize, rings: usize) -> Self {
        let share = total_bytes / rings.max(1) / page_size();
        self.pages = self.pages.min(1 << share.max(1).ilog2());
        self
    }
}

/// The rings to map.
#[derive(Clone, Debug)]
pub struct RingPlan {
    /// The size of the rings for samples.
    pub samples: RingSize,
    /// The size of the side-band rings, which a session has on every online CPU.
    pub side_band: RingSize,
    /// Whether a session has rings for samples on every online CPU, and not only on the target's.
    pub samples_on_every_cpu: bool,
    /// Whether the rings belong to CPUs, which takes privileges. Otherwise they belong to this
    /// process, and any event on a task slows down every context switch of the machine a little.
    pub whole_cpus: bool,
    /// The clock of all events that write to the rings.
    pub clock: ClockId,
    /// What a message calls the events, if this user may not open any.
    pub name: String,
}

impl RingPlan {
    /// Rings that belong to whole CPUs, on the monotonic clock.
    pub fn new(samples: RingSize, side_band: RingSize) -> Self {
        Self {
            samples,
            side_band,
            samples_on_every_cpu: false,
            whole_cpus: true,
            clock: ClockId::Monotonic,
            name: "an event".into(),
        }
    }

    /// Halves the larger of the sizes that may shrink, if one may.
    fn shrink(&mut self) -> bool {
        let sizes = [&mut self.samples, &mut self.side_band].into_iter();
        let may_shrink = sizes.filter(|size| size.pages > size.min_pages);
        let largest = may_shrink.max_by_key(|size| size.pages);
        largest.map(|size| size.pages /= 2).is_some()
    }
}

/// A [`Ring`] or an [`OverwriteRing`].
pub trait RingBuffer: Sized {
    /// The flags that its events must have.
    const FLAGS: AttrFlags;
    /// Maps `pages` data pages for `event`.
    fn map(event: &Event, pages: usize) -> io::Result<Self>;
}

impl RingBuffer for Ring {
    const FLAGS: AttrFlags = AttrFlags::empty();
    fn map(event: &Event, pages: usize) -> io::Result<Self> {
        Ring::map(event, pages)
    }
}

impl RingBuffer for OverwriteRing {
    const FLAGS: AttrFlags = AttrFlags::WRITE_BACKWARD;
    fn map(event: &Event, pages: usize) -> io::Result<Self> {
        OverwriteRing::map(event, pages)
    }
}

/// A ring, and an event that exists only to own it, so that its writers can come and go.
#[derive(Debug)]
struct OwnedRing<R> {
    ring: R,
    owner: Event,
}

/// Rings that any event on their CPU can write to.
#[derive(Debug)]
pub struct RingSet<R = Ring> {
    plan: RingPlan,
    rings: BTreeMap<RingId, OwnedRing<R>>,
}

impl<R: RingBuffer> RingSet<R> {
    /// A set with no rings yet.
    pub fn new(plan: RingPlan) -> Self {
        let rings = BTreeMap::new();
        Self { plan, rings }
    }

    /// The plan, with the sizes that new rings get.
    pub fn plan(&self) -> &RingPlan {
        &self.plan
    }

    /// Maps each of these rings that is missing, shrinking them to what may be locked.
    pub fn add(&mut self, wanted: &[RingId]) -> Result<(), Error> {
        loop {
            let missing = wanted.iter().filter(|id| !self.rings.contains_key(id));
            let mapped = missing.map(|&id| Ok((id, self.map(id)?)));
            match mapped.collect::<Result<Vec<_>, Error>>() {
                Err(Error::Ring { .. }) if self.plan.shrink() => {}
                mapped => return mapped.map(|rings| self.rings.extend(rings)),
            }
        }
    }

    fn map(&self, RingId { kind, cpu }: RingId) -> Result<OwnedRing<R>, Error> {
        let size = match kind {
            RingKind::Samples => self.plan.samples,
            RingKind::SideBand => self.plan.side_band,
        };
        let mut attr = Attr::dummy();
        attr.flags = R::FLAGS | AttrFlags::DISABLED | AttrFlags::WATERMARK;
        attr.flags |= AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
        attr.set_clock(self.plan.clock as i32);
        // A ring never gets quite full, so a watermark of 100% would never be passed.
        let percent = usize::from(size.watermark_percent.min(90));
        let watermark = size.pages.saturating_mul(page_size()) / 100 * percent;
        attr.wakeup = u32::try_from(watermark).unwrap_or(u32::MAX).max(1);
        let scope = match self.plan.whole_cpus {
            true => Scope::Cpu(cpu),
            false => Scope::Thread {
                tid: std::process::id(),
                cpu: Some(cpu),
            },
        };
        let owner = open_event(&self.plan.name, &attr, scope)?;
        let ring = R::map(&owner, size.pages).map_err(|cause| explain_ring(size.pages, cause))?;
        Ok(OwnedRing { ring, owner })
    }

    /// Whether this ring is mapped.
    pub fn contains(&self, id: RingId) -> bool {
        self.rings.contains_key(&id)
    }

    /// Sends `event`'s records to a ring of its CPU.
    pub fn connect(&self, event: &Event, id: RingId) -> Result<(), Error> {
        let owned = self.rings.get(&id).ok_or(io::ErrorKind::NotFound.into());
        let connected = owned.and_then(|owned| event.set_output(&owned.owner));
        connected.map_err(Error::during("share a ring"))
    }

    /// Opens an event that writes to a ring of `scope`'s CPU. `name` is what a message calls it.
    ///
    /// # Panics
    ///
    /// If `scope` is not limited to one CPU.
    pub fn open(
        &self,
        name: &str,
        attr: &Attr,
        scope: Scope<'_>,
        kind: RingKind,
    ) -> Result<Event, Error> {
        let cpu = scope.cpu().expect("an event that shares a ring has a CPU");
        let event = open_event(name, attr, scope)?;
        self.connect(&event, kind.on(cpu))?;
        Ok(event)
    }

    /// The rings for samples, and then the side-band rings.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (RingId, &mut R)> {
        let rings = self.rings.iter_mut();
        rings.map(|(&id, owned)| (id, &mut owned.ring))
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.values().map(|owned| owned.owner.as_fd())
    }
}

impl RingSet {
    /// Lends `each` the records of every ring that has any, the side-band rings last.
    ///
    /// Its last argument says that side-band records may have been dropped after these. The kernel
    /// tells of a loss only before the next record that fits, which may come much later.
    pub fn drain<E: From<perfring::RecordError>>(
        &mut self,
        mut each: impl FnMut(RingId, &Batch<'_>, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        for (id, ring) in self.iter_mut().filter(|(_, ring)| !ring.is_empty()) {
            let size = ring.size();
            let batch = ring.batch()?;
            let used: usize = batch.parts().iter().map(|part| part.len()).sum();
            let is_full = used + LARGEST_SIDE_BAND_RECORD.min(size / 4) > size;
            each(id, &batch, is_full && id.kind == RingKind::SideBand)?;
        }
        Ok(())
    }
}

/// Opens an event that the user did not name, and explains a refusal. A message calls it `name`.
pub fn open_event(name: &str, attr: &Attr, scope: Scope<'_>) -> Result<Event, Error> {
    Event::open(attr, scope, None).map_err(|cause| explain_open(name, attr, scope, cause).into())
}

/// Explains why a ring of `pages` data pages could not be mapped.
pub fn explain_ring(pages: usize, cause: io::Error) -> Error {
    let explanation = match cause.raw_os_error() {
        Some(libc::EPERM) => format!(
            "too little locked memory (kernel.perf_event_mlock_kb is {} for each CPU, shared by \
             this user's rings, plus `ulimit -l`); raise either limit",
            sysctl("perf_event_mlock_kb").unwrap_or_default(),
        ),
        Some(libc::ENOMEM) => "out of memory".into(),
        _ => cause.to_string(),
    };
    Error::Ring { pages, explanation }
}
