//! Saves the moments around incidents as perf.data files that stand alone.
//!
//! The rings are copied at an incident's first hit, before they can lose its past, and again after
//! its end. Incidents that overlap share one file.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::path::PathBuf;
use std::time::Duration;

use evspec::CpuSet;
use ksym::{Stack, Symbolizer};
use perfring::{Attr, CpuMode, Layout, Merge, Record, Records, SampleFields, SampleId, SampleType};
use sampler::monotonic_ns;
use tracefile::perf::{self, Compression, Header, Writer};

use super::flight::{Flight, History};
use super::folder::Folder;
use super::incidents::Incidents;
use super::transcript::{Entry, Transcript, stored};
use super::{Error, Incident, Listener};
use recorder::{describe_kernel, embed};

const HIT_EVENT: &str = "perfwhen:hit";
const INCIDENT_EVENT: &str = "perfwhen:incident";
const INCIDENT_ID: u64 = Transcript::ID + 1;

/// A snapshot is saved this long after its first hit, even if its incidents go on.
const MAX_WAIT_NS: u64 = 10_000_000_000;
const MAX_INCIDENTS: usize = 1000;
const MAX_HITS: usize = 10_000;
/// After saving one, we rest for this many times as long. A storm then shares fewer files.
const REST_FACTOR: u64 = 4;

/// Where snapshots go, and what they cover.
#[derive(Clone, Debug)]
pub struct SnapshotSettings {
    /// It is created if need be.
    pub folder: PathBuf,
    /// Our oldest snapshots there are deleted to keep them all within this size.
    pub max_bytes: u64,
    /// How much to keep from before an incident.
    pub before: Duration,
    /// How much to keep from after it.
    pub after: Duration,
}

/// A snapshot in the making.
struct Take {
    path: PathBuf,
    from_ns: u64,
    first_hit_ns: u64,
    histories: BTreeMap<u32, History>,
    transcript: Transcript,
    hits: Vec<u8>,
    stacks: Vec<Stack>,
    /// How many incidents have joined, and those of them that have ended.
    joined: usize,
    ended: Vec<Incident>,
}

pub(super) struct Snapshots {
    pub flight: Flight,
    folder: Folder,
    before_ns: u64,
    after_ns: u64,
    take: Option<Take>,
    rests_until_ns: u64,
    is_failing: bool,
}

impl Snapshots {
    pub fn open(settings: SnapshotSettings, cpus: &CpuSet) -> Result<Self, Error> {
        let folder = Folder::open(&settings.folder, settings.max_bytes).map_err(Error::Create)?;
        let flight = Flight::open(cpus, settings.before.max(settings.after))?;
        let [before_ns, after_ns] =
            [settings.before, settings.after].map(|time| time.as_nanos().min(1 << 62) as u64);
        Ok(Self {
            flight,
            folder,
            before_ns,
            after_ns,
            take: None,
            rests_until_ns: 0,
            is_failing: false,
        })
    }

    pub fn follow(&mut self, record: &Record<'_>) {
        self.take
            .iter_mut()
            .for_each(|take| take.transcript.follow(record));
    }

    /// Adds a hit of `incident`. Its first one gives the incident a snapshot.
    pub fn add(
        &mut self,
        entry: &Entry<'_>,
        incident: &mut Incident,
        is_first: bool,
        symbolizer: &mut Symbolizer,
    ) {
        if is_first {
            let take = self.take.get_or_insert_with(|| Take {
                path: self.folder.name(incident.start_unix_ns),
                from_ns: incident.start_ns.saturating_sub(self.before_ns),
                first_hit_ns: entry.tick.time_ns(),
                histories: BTreeMap::new(),
                transcript: Transcript::new(true),
                hits: Vec::new(),
                stacks: Vec::new(),
                joined: 0,
                ended: Vec::new(),
            });
            if take.joined < MAX_INCIDENTS {
                take.joined += 1;
                incident.snapshot = Some(take.path.clone());
            }
        }
        if let Some(take) = self
            .take
            .as_mut()
            .filter(|take| take.holds(incident) && take.stacks.len() < MAX_HITS)
            && take
                .transcript
                .write(entry, symbolizer, &mut take.hits)
                .is_ok()
        {
            take.stacks.push(entry.stack.clone());
        }
    }

    /// Keeps an ended incident until its snapshot is saved, and gives back any other.
    pub fn hold(&mut self, incident: Incident) -> Option<Incident> {
        match self.take.as_mut().filter(|take| take.holds(&incident)) {
            None => Some(incident),
            Some(_) if incident.is_open => Some(Incident {
                snapshot: None,
                ..incident
            }),
            Some(take) => {
                take.ended.push(incident);
                None
            }
        }
    }

    /// Where the snapshot in the making ends, as far as is known.
    fn end_ns(&self, take: &Take) -> u64 {
        let last_end_ns = take
            .ended
            .iter()
            .map(|incident| incident.end_ns)
            .max()
            .filter(|_| take.ended.len() == take.joined);
        last_end_ns
            .unwrap_or(u64::MAX)
            .min(take.first_hit_ns + MAX_WAIT_NS)
            + self.after_ns
    }

    /// How long until [`tend`](Self::tend) saves a snapshot.
    pub fn timeout(&self) -> Option<Duration> {
        let due_ns = self.end_ns(self.take.as_ref()?).max(self.rests_until_ns);
        Some(Duration::from_nanos(due_ns.saturating_sub(monotonic_ns())))
    }

    /// Copies the rings and saves the snapshot when that is due. Returns the incidents that it held.
    pub fn tend(
        &mut self,
        is_last: bool,
        incidents: &mut Incidents,
        symbolizer: &mut Symbolizer,
        listener: &mut impl Listener,
    ) -> Vec<Incident> {
        let is_due = is_last || self.timeout().is_some_and(|left| left.is_zero());
        let Some(mut take) = self.take.take_if(|_| is_due) else {
            if let Some(take) = self.take.as_mut().filter(|take| take.histories.is_empty()) {
                self.flight
                    .harvest(take.from_ns, u64::MAX, &mut take.histories);
            }
            return Vec::new();
        };
        let began_ns = monotonic_ns();
        self.flight
            .harvest(take.from_ns, self.end_ns(&take), &mut take.histories);
        let mut open: Vec<_> = incidents
            .open_mut()
            .filter(|incident| take.holds(incident))
            .collect();
        let encoded = take.encode(
            &self.flight,
            take.ended.iter().chain(open.iter().map(|it| &**it)),
            symbolizer,
        );
        let saved = encoded.and_then(|bytes| self.folder.save(&take.path, &bytes));
        let was_failing = std::mem::replace(&mut self.is_failing, saved.is_err());
        if let Err(error) = saved {
            open.extend(&mut take.ended);
            open.into_iter()
                .for_each(|incident| incident.snapshot = None);
            if !was_failing {
                listener.warn(&format_args!(
                    "a snapshot was not saved, and the watch goes on: {error}"
                ));
            }
        }
        let now_ns = monotonic_ns();
        self.rests_until_ns = now_ns + REST_FACTOR * (now_ns - began_ns);
        take.ended
    }
}

impl Take {
    fn holds(&self, incident: &Incident) -> bool {
        incident.snapshot.as_ref() == Some(&self.path)
    }

    fn encode<'a>(
        &self,
        flight: &Flight,
        incidents: impl Iterator<Item = &'a Incident>,
        symbolizer: &mut Symbolizer,
    ) -> io::Result<Vec<u8>> {
        let marks = Layout::new(&stored(Attr {
            sample_type: SampleType::PERIOD,
            sample_period: 1,
            ..Attr::dummy()
        }));
        let mut own = Vec::new();
        let kernel = describe_kernel(&self.transcript.layout, Transcript::nobody(), &mut own)
            .map_err(io::Error::other)?;
        own.extend_from_slice(&self.hits);
        let mut marked = Vec::new();
        for incident in incidents {
            let (pid, tid) = incident
                .tasks
                .first()
                .map(|task| (task.pid, task.tid))
                .unzip();
            let id = SampleId {
                pid,
                tid,
                time_ns: Some(incident.end_ns),
                cpu: Some(incident.cpu),
                id: Some(INCIDENT_ID),
                stream_id: None,
            };
            let fields = SampleFields {
                mode: CpuMode::Kernel,
                id,
                period: incident.length_ns(),
                ..SampleFields::default()
            };
            marks
                .encode_sample(&fields, &mut marked)
                .map_err(io::Error::other)?;
        }

        let mut merge = Merge::default();
        let histories = self
            .histories
            .values()
            .map(|history| (&flight.layout, &history.records));
        for (layout, records) in [(&self.transcript.layout, &own), (&marks, &marked)]
            .into_iter()
            .chain(histories)
        {
            Records::new(records)
                .for_each(|record| merge.push(0, layout.time_ns(record).unwrap_or(0), record));
        }
        let incident_event = perf::EventDesc {
            name: INCIDENT_EVENT.into(),
            attr: *marks.attr(),
            ids: vec![INCIDENT_ID],
        };
        let mut header = Header::new(
            [
                vec![self.transcript.event(HIT_EVENT), incident_event],
                flight.stored.clone(),
            ]
            .concat(),
        );
        header.tracing = Some(flight.tracing.clone());
        let mut writer = Writer::file(Cursor::new(Vec::new()), &header, Compression::None)?;
        writer.write_build_ids(kernel.as_slice())?;
        embed(
            &mut writer,
            &symbolizer.export_apart(&self.stacks),
            symbolizer,
            &mut Default::default(),
        )?;
        merge.release(u64::MAX, |_, _, record| {
            writer.write_records(record.bytes())
        })?;
        Ok(writer.finish()?.0.into_inner())
    }
}
