//! Saves the moments around incidents as perf.data files that stand alone.
//!
//! The rings are copied when an incident begins, before they can lose its past, and again after
//! its end. Incidents that overlap share one file.

mod encode;
mod flight;
mod folder;
mod names;
pub mod stored;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use ksym::now_ns;
use perfring::SampleFields;
use resolve::Resolver;
use tracefile::perf::Blob;

use self::encode::Marks;
pub(crate) use self::encode::hit_event;
use self::flight::{FlightRecorder, History};
use self::folder::Folder;
use crate::{Detail, Error, Incident, Thread, Trigger};

/// A snapshot is saved this long after its first incident was reported, even if that goes on.
const MAX_WAIT_NS: u64 = 10_000_000_000;
const MAX_INCIDENTS: usize = 1000;
/// After saving one, we rest for this many times as long. A storm then shares fewer files.
const REST_FACTOR: u64 = 4;

/// Where snapshots go, and what they cover.
#[derive(Clone, Debug)]
pub struct SnapshotOptions {
    /// It is created if need be.
    pub folder: PathBuf,
    /// Our oldest snapshots there are deleted to keep them all within this size.
    pub max_bytes: u64,
    /// How much to keep from before an incident.
    pub before: Duration,
    /// How much to keep from after it.
    pub after: Duration,
}

impl SnapshotOptions {
    /// A second before each incident and 100 ms after it, within 1 GB.
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            max_bytes: 1 << 30,
            before: Duration::from_secs(1),
            after: Duration::from_millis(100),
        }
    }
}

/// A snapshot that has not been saved yet.
struct PendingSnapshot<D> {
    path: PathBuf,
    from_ns: u64,
    /// Incidents that go on beyond this time do not hold it up.
    deadline_ns: u64,
    histories: BTreeMap<u32, History>,
    marks: Marks,
    /// How many incidents have joined, and those of them that have ended.
    joined: usize,
    ended: Vec<Incident<D>>,
}

impl<D> PendingSnapshot<D> {
    fn holds(&self, incident: &Incident<D>) -> bool {
        incident.snapshot.as_ref() == Some(&self.path)
    }

    /// When its last incident ends, as far as is known.
    fn last_end_ns(&self) -> u64 {
        let ends = self.ended.iter().map(|incident| incident.end_ns);
        let last_ns = ends.max().filter(|_| self.ended.len() == self.joined);
        last_ns.unwrap_or(u64::MAX).min(self.deadline_ns)
    }
}

pub(crate) struct Snapshots<D> {
    flight: FlightRecorder,
    blobs: Vec<Blob>,
    folder: Folder,
    before_ns: u64,
    after_ns: u64,
    pending: Option<PendingSnapshot<D>>,
    rests_until_ns: u64,
    is_failing: bool,
}

impl<D: Detail> Snapshots<D> {
    pub fn open<T: Trigger>(options: SnapshotOptions, trigger: &T) -> Result<Self, Error> {
        let folder = Folder::open(&options.folder, options.max_bytes).map_err(Error::Create)?;
        let span = options
            .before
            .saturating_add(T::REPORT_DELAY)
            .max(options.after);
        let nanoseconds = |time: Duration| time.as_nanos().min(1 << 62) as u64;
        Ok(Self {
            flight: FlightRecorder::open(&trigger.cpus(), span, trigger.closer())?,
            blobs: trigger.snapshot_blobs(),
            folder,
            before_ns: nanoseconds(options.before),
            after_ns: nanoseconds(options.after),
            pending: None,
            rests_until_ns: 0,
            is_failing: false,
        })
    }

    pub fn add_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        Ok(self.flight.open_cpu(cpu)?)
    }

    /// Gives a new incident a snapshot, unless the pending one is full.
    pub fn join(&mut self, incident: &mut Incident<D>) {
        let pending = self.pending.get_or_insert_with(|| PendingSnapshot {
            path: self.folder.name(incident.start_unix_ns),
            from_ns: incident.start_ns.saturating_sub(self.before_ns),
            deadline_ns: incident.end_ns + MAX_WAIT_NS,
            histories: BTreeMap::new(),
            marks: Marks::default(),
            joined: 0,
            ended: Vec::new(),
        });
        if pending.joined < MAX_INCIDENTS {
            pending.joined += 1;
            incident.snapshot = Some(pending.path.clone());
        }
    }

    /// Whether the incident's snapshot has yet to be saved.
    pub fn is_pending(&self, incident: &Incident<D>) -> bool {
        self.pending.as_ref().is_some_and(|it| it.holds(incident))
    }

    pub fn add_hit(
        &mut self,
        incident: &Incident<D>,
        hit: &SampleFields<'_>,
        thread: &Thread,
        resolver: &mut Resolver,
    ) {
        if let Some(pending) = self.pending.as_mut().filter(|it| it.holds(incident)) {
            pending.marks.add_hit(hit, thread, resolver);
        }
    }

    /// Keeps an ended incident until its snapshot is saved, and gives back any other.
    pub fn hold(&mut self, incident: Incident<D>, resolver: &mut Resolver) -> Option<Incident<D>> {
        let Some(pending) = self.pending.as_mut().filter(|it| it.holds(&incident)) else {
            return Some(incident);
        };
        pending.marks.add_incident(&incident, resolver);
        pending.ended.push(incident);
        None
    }

    /// How long until the pending snapshot is due.
    pub fn timeout(&self) -> Option<Duration> {
        let end_ns = self.pending.as_ref()?.last_end_ns() + self.after_ns;
        let due_ns = end_ns.max(self.rests_until_ns);
        Some(Duration::from_nanos(due_ns.saturating_sub(now_ns())))
    }

    /// Copies the rings, and saves the snapshot if that is due. Returns the incidents that it held.
    pub fn save_if_due<'a>(
        &mut self,
        is_last: bool,
        open: impl Iterator<Item = &'a mut Incident<D>>,
        resolver: &mut Resolver,
        warn: impl FnOnce(&dyn Display),
    ) -> Vec<Incident<D>>
    where
        D: 'a,
    {
        let is_due = is_last || self.timeout().is_some_and(|left| left.is_zero());
        let Some(mut pending) = self.pending.take_if(|_| is_due) else {
            if let Some(new) = self.pending.as_mut().filter(|it| it.histories.is_empty()) {
                self.flight.copy(new.from_ns, u64::MAX, &mut new.histories);
            }
            return Vec::new();
        };
        let began_ns = now_ns();
        let to_ns = pending.last_end_ns() + self.after_ns;
        self.flight
            .copy(pending.from_ns, to_ns, &mut pending.histories);
        let open: Vec<_> = open.filter(|incident| pending.holds(incident)).collect();
        for incident in &open {
            pending.marks.add_incident(incident, resolver);
        }
        let saved = self.folder.save(&pending.path, |file| {
            let marks = &pending.marks;
            marks.encode(
                file,
                &self.flight,
                &pending.histories,
                &self.blobs,
                resolver,
            )
        });
        let was_failing = std::mem::replace(&mut self.is_failing, saved.is_err());
        if let Err(error) = saved {
            open.into_iter().for_each(|it| it.snapshot = None);
            pending.ended.iter_mut().for_each(|it| it.snapshot = None);
            if !was_failing {
                warn(&format_args!(
                    "a snapshot was not saved, and the watch goes on: {error}"
                ));
            }
        }
        let ended_ns = now_ns();
        self.rests_until_ns = ended_ns + REST_FACTOR * (ended_ns - began_ns);
        pending.ended
    }
}
