//! Joins a snapshot's hits and incidents with the scheduler's events in one perf.data.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use perfring::{Attr, CpuMode, RawRecord, SampleFields, SampleId, SampleType};
use recorder::{Excerpt, KeptSample};
use recording::tracks::{HIT_EVENT, INCIDENT_EVENT};
use resolve::Resolver;
use tracefile::perf::{Blame, BlamedTask, Blob, EventDesc, Header};

use super::flight::{FlightRecorder, History, identified};
use super::names::with_names;
use super::stored::{CULPRIT_EVENT, StoredCause};
use crate::{Detail, Incident, Thread};

/// The places of our own events in the header.
const HITS: usize = 0;
const INCIDENTS: usize = 1;
const CULPRITS: usize = 2;
/// The id of the first of them. The kernel counts its own up from 1, and never gets here.
const FIRST_ID: u64 = 1 << 62;
const MAX_HITS: usize = 10_000;

/// The first event of a watch's file, whose periods are lengths of time.
pub(crate) fn hit_event(name: &str, has_stacks: bool) -> EventDesc {
    let mut attr = identified(Attr::cpu_clock(1));
    attr.sample_type |= SampleType::IP | SampleType::PERIOD | SampleType::RAW;
    attr.sample_type.set(SampleType::CALLCHAIN, has_stacks);
    EventDesc {
        name: name.into(),
        attr,
        ids: vec![FIRST_ID],
    }
}

/// A sample of `thread`, for the header's event number `event`.
fn keep(
    event: usize,
    fields: &SampleFields<'_>,
    thread: &Thread,
    resolver: &mut Resolver,
) -> KeptSample {
    let comm = thread.comm.clone().unwrap_or_default();
    KeptSample::new(event, fields, &comm, &thread.stack, resolver)
}

/// What a snapshot has besides the scheduler's events.
#[derive(Default)]
pub(super) struct Marks {
    samples: Vec<KeptSample>,
    hits: usize,
    blames: Vec<Blame>,
    causes: Vec<StoredCause>,
    ends_ns: BTreeSet<u64>,
}

impl Marks {
    pub fn add_hit(&mut self, hit: &SampleFields<'_>, thread: &Thread, resolver: &mut Resolver) {
        if self.hits < MAX_HITS {
            self.hits += 1;
            self.samples.push(keep(HITS, hit, thread, resolver));
        }
    }

    pub fn add_incident(&mut self, incident: &Incident<impl Detail>, resolver: &mut Resolver) {
        let mut chain = Vec::new();
        let mut mark = |event, thread: &Thread| {
            Resolver::chain_of(&thread.stack, &mut chain);
            let leaf = thread.stack.iter().next();
            let fields = SampleFields {
                mode: match leaf {
                    Some((_, location)) if !location.is_kernel() => CpuMode::User,
                    _ => CpuMode::Kernel,
                },
                id: SampleId {
                    pid: Some(thread.pid),
                    tid: Some(thread.tid),
                    time_ns: Some(incident.end_ns),
                    cpu: Some(incident.cpu),
                    ..SampleId::default()
                },
                ip: leaf.map_or(0, |(address, _)| address),
                period: incident.length_ns(),
                callchain: &chain,
                ..SampleFields::default()
            };
            self.samples.push(keep(event, &fields, thread, resolver));
        };
        let victim = incident.detail.thread().cloned().unwrap_or_default();
        if let Some(culprits) = incident.detail.culprits() {
            mark(HITS, &victim);
            culprits.iter().for_each(|it| mark(CULPRITS, &it.thread));
            let culprits = culprits.iter().map(|it| BlamedTask {
                evidence: it.evidence.clone(),
                held_up: it.held_up.map(|position| position as u32),
                ..blamed(&it.thread)
            });
            self.blames.push(Blame {
                start_ns: incident.start_ns,
                end_ns: incident.end_ns,
                cause: incident.detail.cause().unwrap_or_default().into(),
                victims: vec![blamed(&victim)],
                culprits: culprits.collect(),
            });
        } else if let Some(cause) = incident.detail.cause() {
            self.causes.push(StoredCause {
                start_ns: incident.start_ns,
                cpu: incident.cpu,
                cause: cause.into(),
                function: incident.detail.blamed_function().map(Into::into),
            });
        }
        let stack = Default::default();
        mark(INCIDENTS, &Thread { stack, ..victim });
        self.ends_ns.insert(incident.end_ns);
    }

    /// Writes the snapshot to `file`, which is empty.
    pub fn encode(
        &self,
        file: &mut File,
        flight: &FlightRecorder,
        histories: &BTreeMap<u32, History>,
        blobs: &[Blob],
        resolver: &mut Resolver,
    ) -> io::Result<()> {
        let mut events = vec![
            hit_event(HIT_EVENT, true),
            EventDesc {
                name: INCIDENT_EVENT.into(),
                attr: identified(Attr {
                    sample_type: SampleType::PERIOD,
                    sample_period: 1,
                    ..Attr::dummy()
                }),
                ids: vec![FIRST_ID + INCIDENTS as u64],
            },
        ];
        if self.blames.iter().any(|blame| !blame.culprits.is_empty()) {
            events.push(EventDesc {
                ids: vec![FIRST_ID + CULPRITS as u64],
                ..hit_event(CULPRIT_EVENT, true)
            });
        }
        events.extend_from_slice(&flight.events);
        let mut header = Header::new(events);
        header.tracing = Some(flight.tracing.clone());
        header.blobs = blobs.into();
        header.blobs.extend(self.blames.iter().map(|blame| Blob {
            name: Blob::BLAME.into(),
            version: 1,
            bytes: blame.to_bytes(),
        }));
        header.blobs.extend(StoredCause::blob(&self.causes));

        let mut excerpt = Excerpt::start(file, &header, &self.samples, resolver)?;
        let write = |time_ns, record: RawRecord<'_>| excerpt.write(time_ns, record);
        with_names(flight, histories, &self.ends_ns, resolver, write)?;
        excerpt.finish().map(drop)
    }
}

fn blamed(thread: &Thread) -> BlamedTask {
    BlamedTask {
        tid: thread.host_tid,
        comm: thread.comm.as_deref().unwrap_or_default().into(),
        ..BlamedTask::default()
    }
}
