//! Finds the incidents in a snapshot.
//!
//! A sample of `perfwhen:incident` marks the end of each. A stall's victim and culprits each have one
//! sample at that same time, just before the mark. A timer's hits lie anywhere in its span.

use std::cmp::Reverse;

use ksym::{OpenFiles, Stack};
use recording::tracks::{HIT_EVENT, INCIDENT_EVENT};
use recording::{Input, Item, ReadError, ReadObserver, Recording};
use resolve::Resolver;
use rustc_hash::FxHashMap;
use tracefile::perf::{Blame, Header};
use watch::stored::{CULPRIT_EVENT, StoredCause};

use crate::Error;
use crate::incident::{Frame, Identity, Incident, Party, Text};

/// One of the watch's own samples.
struct Mark {
    end_ns: u64,
    length_ns: u64,
    cpu: u32,
    thread: Party<'static>,
    stack: Stack,
}

/// Each kind in time order.
#[derive(Default)]
struct Marks {
    incidents: Vec<Mark>,
    hits: Vec<Mark>,
    culprits: Vec<Mark>,
}

/// A snapshot has its own symbols. Nothing else is worth a search or a download.
pub(crate) fn symbols() -> ksym::Options {
    ksym::Options {
        debuginfod_urls: None,
        ..ksym::Options::default()
    }
}

/// Gives `sink` each incident in `input`. `files` are the binaries of the snapshots before it.
pub(crate) fn read(
    input: Input,
    name: &str,
    files: &mut OpenFiles,
    observer: &mut dyn ReadObserver,
    mut sink: impl FnMut(&Incident<'_>),
) -> Result<(), Error> {
    let mut recording = input.perf_data(symbols())?;
    let mut events = recording.events().iter();
    if !events.any(|event| event.name == INCIDENT_EVENT) {
        return Err(Error::NotASnapshot(name.into()));
    }
    let symbolizer = recording.resolver().symbolizer();
    symbolizer.reuse_files(std::mem::take(files));
    let marks = Marks::read(&mut recording, observer)?;
    let header = recording.header().clone();
    let causes = StoredCause::all_in(&header);
    let mut blames: Vec<_> = header.blames.iter().collect();
    // They were stored in the order of the marks that share a time.
    blames.sort_by_key(|blame| blame.end_ns);
    let mut blames = blames.into_iter().peekable();
    let mut victims = marks.hits.iter();
    let mut culprits = marks.culprits.iter();
    let resolver = recording.resolver();
    for mark in &marks.incidents {
        let mut incident = mark.incident(&header);
        match blames.next_if(|blame| blame.end_ns == mark.end_ns) {
            Some(blame) => add_blame(
                &mut incident,
                blame,
                victims.next(),
                &mut culprits,
                resolver,
            ),
            None => add_hits(&mut incident, mark, &marks.hits, &causes, resolver),
        }
        sink(&incident);
    }
    *files = resolver.symbolizer().take_files();
    Ok(())
}

impl Marks {
    fn read(recording: &mut Recording, observer: &mut dyn ReadObserver) -> Result<Self, ReadError> {
        let mut marks = Self::default();
        recording.read(observer, |item, resolver| {
            let Item::Sample(sample) = item else {
                return Ok(());
            };
            let list = match sample.event.name.as_str() {
                INCIDENT_EVENT => &mut marks.incidents,
                HIT_EVENT => &mut marks.hits,
                CULPRIT_EVENT => &mut marks.culprits,
                _ => return Ok::<_, ReadError>(()),
            };
            let mut stack = Stack::default();
            resolver.stack(&sample.data, &mut stack);
            list.push(Mark {
                end_ns: sample.time_ns,
                length_ns: sample.period,
                cpu: sample.data.cpu().unwrap_or_default(),
                thread: Party {
                    pid: sample.data.pid(),
                    tid: sample.data.tid(),
                    comm: sample.comm(resolver).map(|comm| Text::from(&**comm)),
                    ..Party::default()
                },
                stack,
            });
            Ok(())
        })?;
        Ok(marks)
    }
}

impl Mark {
    fn start_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.length_ns)
    }

    fn incident(&self, header: &Header) -> Incident<'static> {
        let host = &header.host;
        let start_ns = self.start_ns();
        Incident {
            identity: Identity::Hits {
                start_ns,
                cpu: self.cpu,
            },
            is_open: false,
            start_unix_ns: host
                .unix_offset_ns()
                .map_or(host.started_unix_ns, |offset| {
                    start_ns.saturating_add_signed(offset)
                }),
            length_ns: self.length_ns,
            host: (!host.name.is_empty()).then(|| host.name.as_str().into()),
            cause: None,
            enabled_in: None,
            victim: self.thread.clone(),
            culprits: Vec::new(),
            snapshot: None,
        }
    }

    /// Gives `party` this sample's stack.
    fn name_stack(&self, party: &mut Party<'static>, resolver: &mut Resolver) {
        let hex = |number: u64| Some(Text::from(format!("{number:#x}").as_str()));
        party.truncated = self.stack.is_truncated();
        // A thread without a stack has a sample at address 0.
        for (address, location) in self.stack.iter().filter(|(address, _)| *address != 0) {
            let frames = resolver.frames(location).iter();
            party.stack.extend(frames.map(|frame| Frame {
                address: hex(address),
                symbol: frame.symbol.as_deref().ok().map(Text::from),
                reason: frame.symbol.as_ref().err().map(|it| it.as_str().into()),
                module: Some((*frame.module).into()),
                offset: hex(frame.offset),
                kernel: frame.kernel,
                file: frame.file.as_deref().map(Text::from),
                line: frame.line,
                runtime: frame.runtime.map(|it| it.as_str().into()),
                inline: frame.inline,
            }));
        }
    }
}

fn add_blame<'m>(
    incident: &mut Incident<'static>,
    blame: &Blame,
    victim: Option<&Mark>,
    culprits: &mut impl Iterator<Item = &'m Mark>,
    resolver: &mut Resolver,
) {
    incident.identity = Identity::Stall {
        start_ns: blame.start_ns,
        tid: incident.victim.tid.unwrap_or_default(),
    };
    incident.cause = Some(blame.cause.as_str().into());
    if let Some(mark) = victim {
        mark.name_stack(&mut incident.victim, resolver);
    }
    for (task, mark) in blame.culprits.iter().zip(culprits) {
        let held_up = task
            .held_up
            .and_then(|at| incident.culprits.get(at as usize));
        let mut party = Party {
            held_up: held_up.unwrap_or(&incident.victim).tid,
            comm: Some(task.comm.as_str().into()),
            evidence: Some(task.evidence.as_str().into()),
            ..mark.thread.clone()
        };
        mark.name_stack(&mut party, resolver);
        incident.culprits.push(party);
    }
}

/// Adds the stored cause, and the commonest stack of the hits, as the log has them.
fn add_hits(
    incident: &mut Incident<'static>,
    mark: &Mark,
    hits: &[Mark],
    causes: &[StoredCause],
    resolver: &mut Resolver,
) {
    let is_its = |it: &&StoredCause| it.start_ns == mark.start_ns() && it.cpu == mark.cpu;
    if let Some(stored) = causes.iter().find(is_its) {
        incident.cause = Some(stored.cause.as_str().into());
        incident.enabled_in = stored.function.as_deref().map(Text::from);
    }
    let first = hits.partition_point(|hit| hit.end_ns <= mark.start_ns());
    let during = hits[first..].iter();
    let during = during.take_while(|hit| hit.end_ns <= mark.end_ns);
    // The idle threads of all CPUs share the id 0.
    let is_its = |hit: &&Mark| match mark.thread.tid {
        Some(1..) => hit.thread.tid == mark.thread.tid,
        _ => hit.cpu == mark.cpu,
    };
    let mut counts = FxHashMap::default();
    for hit in during.filter(is_its) {
        let function = resolver.function(&hit.stack);
        let function = function.and_then(|frame| frame.symbol.clone().ok());
        let callers = hit.stack.locations().get(1..);
        counts.entry((function, callers)).or_insert((0, hit)).0 += 1;
    }
    let counts = counts.into_values();
    if let Some((_, hit)) = counts.max_by_key(|(count, hit)| (*count, Reverse(hit.end_ns))) {
        hit.name_stack(&mut incident.victim, resolver);
    }
}
