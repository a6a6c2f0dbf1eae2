//! A timeline from a perf.data.

use ksym::Stack;
use perfring::{Attr, AttrFlags, Record, SampleId, SampleType, Switch};
use rustc_hash::FxHashMap;
use timeline::{
    Action, Departure, KindId, Named, StackId, Stall, StallThread, Timeline, TimelineBuilder,
    TimelineEvent, TimelineOptions,
};
use tracefile::TracingData;
use tracefile::perf::Blame;
use tracefs::Abi;

use super::TimelineRequest;
use super::stacks::Stacks;
use super::tracepoint::{Texts, Tracepoint};

use crate::{
    Item, KernelNames, ReadError, ReadObserver, ReadProblem, ReadSummary, RecordedEvent, Recording,
    Sample, drop_in_background,
};
use resolve::Resolver;

/// Its samples mark hits: each at the end of its interval, with that length as its period.
pub const HIT_EVENT: &str = "perfwhen:hit";
/// Its samples mark incidents in the same way.
pub const INCIDENT_EVENT: &str = "perfwhen:incident";
/// The names under which context-switch records are shown.
const SWITCH_KINDS: [&str; 4] = ["switch", "switch-in", "switch-out", "exit"];
/// The id in a record of a task that has been reaped.
const GONE: u32 = u32::MAX;
/// `sched_stat_runtime` fires at every switch, but totals need it only where switches are rare.
const THINNING_NS: u64 = 50_000;

/// Reads the recording to its end.
pub(super) fn read(
    mut recording: Recording,
    request: TimelineRequest,
    is_live: bool,
    observer: &mut dyn ReadObserver,
) -> Result<Timeline, ReadError> {
    let tracks = PerfTracks::new(&mut recording, request);
    let mut tracks = tracks.map_err(|problem| recording.error(problem))?;
    let name = recording.name.clone();
    let mut overflow = None;
    let summary = recording.read(
        observer,
        #[inline(always)]
        |item, resolver| {
            if overflow.is_none()
                && let Err(problem) = tracks.add(&item, resolver)
            {
                if !is_live {
                    return Err(ReadError::new(&name, problem));
                }
                overflow = Some(problem);
            }
            Ok(())
        },
    )?;
    let mut timeline = tracks.finish(&recording, &summary);
    timeline.notes.extend(overflow.map(|problem| {
        timeline::Note::Other(format!(
            "the timeline ends before the recording did: {problem}"
        ))
    }));
    drop_in_background(recording);
    Ok(timeline)
}

struct EventKind {
    id: KindId,
    tracepoint: Option<Tracepoint>,
    /// What a sample without a payload does.
    plain: Action<'static>,
    has_callers: bool,
}

/// Takes the items of a [`Recording`], to which no filter was set.
pub struct PerfTracks {
    request: TimelineRequest,
    builder: TimelineBuilder,
    tracing: Option<TracingData>,
    kinds: Vec<Option<EventKind>>,
    switch_kinds: [KindId; 4],
    /// Whether context-switch records say who runs, rather than `sched_switch`.
    follows_records: bool,
    /// The event that gave the first such record, and whether it watches whole CPUs.
    switch_source: Option<(usize, bool)>,
    /// Why threads are about to leave their CPUs, which the records do not say.
    departures: FxHashMap<u32, Departure>,
    /// Whether the recorder ran in a pid namespace, whose ids differ from those in payloads.
    is_contained: bool,
    placed_losses: u64,
    texts: Texts,
    stack: Stack,
    stacks: Stacks,
}

impl PerfTracks {
    /// Prepares for `recording`'s items.
    pub fn new(
        recording: &mut Recording,
        mut request: TimelineRequest,
    ) -> Result<Self, ReadProblem> {
        request.filter = request.filter.placed_on(&recording.header().host)?;
        let header = recording.header();
        let events = recording.events();
        let has = |event: &RecordedEvent, field| event.attr.sample_type.contains(field);
        if !events.iter().any(|event| has(event, SampleType::TIME)) {
            return Err(ReadProblem::NoTimes);
        }
        let abi = header.tracing.as_ref().map_or(Abi::NATIVE, |it| it.abi);
        let find = |test: fn(&Tracepoint) -> bool| {
            let passes = |event: &RecordedEvent| {
                event
                    .format
                    .as_ref()
                    .is_some_and(|it| test(&Tracepoint::new(it, abi)))
            };
            events
                .iter()
                .position(|it| has(it, SampleType::RAW) && has(it, SampleType::CPU) && passes(it))
        };
        let switches = find(Tracepoint::is_switch);
        let wakes = find(Tracepoint::is_wake);
        let flag = |event: &RecordedEvent, flag| event.attr.flags.contains(flag);
        let records = events
            .iter()
            .position(|it| flag(it, AttrFlags::CONTEXT_SWITCH));
        // On chosen tasks, `sched_switch` shows only when they leave; the records show both ways.
        let is_wide = switches
            .is_some_and(|it| wakes.is_some() && !flag(&events[it], AttrFlags::ENABLE_ON_EXEC));
        let records = records.filter(|_| !is_wide);
        let names = events.iter().map(|event| event.name.as_str());
        request
            .filter
            .check_events(names.chain(SWITCH_KINDS.into_iter().filter(|_| records.is_some())))?;

        let host = &header.host;
        let source = records.or(switches);
        // An event has an id for each CPU that it was opened on.
        let ids = source.map_or(0, |event| header.events[event].ids.len());
        let covers_all_cpus = ids == 0
            || ids >= host.cpus_online as usize
            || !source.is_some_and(|it| has(&events[it], SampleType::CPU));
        let has_rows = covers_all_cpus && is_wide && host.cpus_online == host.cpus_available;
        let mut builder = TimelineBuilder::new(TimelineOptions {
            covers_all_cpus,
            online_cpus: host.cpus_online,
            known_cpus: (0..if has_rows {
                host.cpus_online.min(ids as u32)
            } else {
                0
            })
                .collect(),
            ..request.options(source.is_some())
        });
        let tracing = header.tracing.clone();
        let runtimes = events
            .iter()
            .position(|it| it.name.ends_with("sched_stat_runtime"));
        // These repeat what the tracks show, and perf gives them times at the end of time.
        if let Some(off_cpu) = events.iter().position(RecordedEvent::is_off_cpu) {
            recording.skip_event(off_cpu);
        }
        if let Some(runtimes) = runtimes.filter(|_| request.totals_only && source.is_some()) {
            recording.thin_event(runtimes, THINNING_NS);
        }
        // The timeline reads names from payloads itself.
        recording.state.task_names.disable();
        Ok(Self {
            request,
            switch_kinds: SWITCH_KINDS.map(|name| builder.kind(name)),
            builder,
            tracing,
            kinds: Vec::new(),
            follows_records: records.is_some(),
            switch_source: None,
            departures: FxHashMap::default(),
            is_contained: false,
            placed_losses: 0,
            texts: Texts::default(),
            stack: Stack::default(),
            stacks: Stacks::default(),
        })
    }

    /// Takes the next item.
    #[inline(always)]
    pub fn add(&mut self, item: &Item<'_>, resolver: &mut Resolver) -> Result<(), ReadProblem> {
        match item {
            Item::Sample(sample) => self.sample(sample, resolver),
            Item::Record {
                event_index,
                time_ns,
                id,
                record,
            } => self.record(*event_index, *time_ns, id, record),
            Item::Progress { .. } => self.request.check_size(&self.builder)?,
        }
        Ok(())
    }

    /// Ends the timeline. `summary` is what reading the recording returned.
    pub fn finish(mut self, recording: &Recording, summary: &ReadSummary) -> Timeline {
        // A ring that is still full at the end gets no record to say so.
        if !summary.ending.is_complete || summary.lost > self.placed_losses {
            self.builder.lose(None, None);
        }
        let header = recording.header();
        let mut timeline = self.request.finish(
            self.builder,
            &header.host,
            summary.lost,
            summary.ending.is_complete,
        );
        let is_shown = |blame: &&Blame| {
            blame.start_ns <= timeline.span_ns.end && blame.end_ns >= timeline.span_ns.start
        };
        timeline.stalls = header.blames.iter().filter(is_shown).map(stall).collect();
        timeline
    }

    #[inline(always)]
    fn sample(&mut self, sample: &Sample<'_>, resolver: &mut Resolver) {
        let data = &sample.data;
        let payload = sample.payload;
        let time_ns = sample.time_ns;
        if time_ns == 0 {
            return;
        } else if self
            .kinds
            .get(sample.event_index)
            .is_none_or(Option::is_none)
        {
            self.introduce(sample.event_index, sample.event);
        }
        let is_kept = self.builder.keeps(time_ns);
        let stack = if is_kept {
            self.stack(sample, resolver)
        } else {
            StackId::default()
        };
        let Some(kind) = &mut self.kinds[sample.event_index] else {
            return;
        };
        let cpu = data.cpu();
        let mut tid = data.tid().filter(|&it| it != GONE);
        let mut pid = data.pid().filter(|&it| it != GONE);
        let follows_payloads = !self.follows_records && self.builder.has_switches();
        let Some(tracepoint) = kind.tracepoint.as_mut().filter(|_| !payload.is_empty()) else {
            let mut event = TimelineEvent::new(time_ns, cpu, kind.id, 0, kind.plain);
            (event.tid, event.pid) = if self.is_contained && follows_payloads {
                (None, None)
            } else {
                (tid, pid)
            };
            if let Action::Mark { length_ns, .. } = &mut event.action {
                *length_ns = sample.period;
            }
            return self.builder.add(&TimelineEvent { stack, ..event });
        };
        let (mut fields, mut flags) = Default::default();
        if is_kept {
            let symbolizer = resolver.symbolizer();
            let tracing = self.tracing.as_ref();
            let kernel = &mut KernelNames {
                symbolizer,
                tracing,
                time_ns,
            };
            fields = self
                .texts
                .fields(tracepoint, payload, kernel, &mut self.builder);
            flags = tracepoint.flags(payload);
        }
        let true_tid = tracepoint.tid(payload);
        if tid != true_tid {
            self.is_contained |= tid.is_some() && true_tid.is_some();
            if follows_payloads {
                (tid, pid) = (true_tid, None);
            }
        }
        let mut event = TimelineEvent {
            time_ns,
            cpu,
            kind: kind.id,
            tid,
            pid,
            action: Action::Trace,
            flags,
            fields,
            stack,
        };
        tracepoint.read_action(payload, &mut event.action);
        if !follows_payloads || cpu.is_none() {
            match event.action {
                Action::Switch { departure, .. } => {
                    self.departures.extend(tid.map(|tid| (tid, departure)));
                    event.action = Action::Trace;
                }
                Action::Wake { .. } | Action::Migrate { .. } | Action::Fork(_)
                    if self.is_contained =>
                {
                    event.action = Action::Trace
                }
                _ => {}
            }
        }
        self.builder.add(&event);
    }

    #[cold]
    fn introduce(&mut self, index: usize, event: &RecordedEvent) {
        let attr = &event.attr;
        let abi = self.tracing.as_ref().map_or(Abi::NATIVE, |it| it.abi);
        let is_clock = attr.kind == Attr::SOFTWARE && attr.config <= Attr::cpu_clock(0).config + 1;
        let interval_ns = match attr.flags.contains(AttrFlags::FREQ) {
            true => 1_000_000_000_u64.checked_div(attr.sample_period),
            false => is_clock.then_some(attr.sample_period),
        };
        self.kinds
            .resize_with(self.kinds.len().max(index + 1), || None);
        self.kinds[index] = Some(EventKind {
            id: self.builder.kind(&event.name),
            tracepoint: event.format.as_ref().map(|it| Tracepoint::new(it, abi)),
            plain: match event.name.as_str() {
                name @ (HIT_EVENT | INCIDENT_EVENT) => Action::Mark {
                    length_ns: 0,
                    is_incident: name == INCIDENT_EVENT,
                },
                _ => Action::Sample { interval_ns },
            },
            has_callers: attr
                .sample_type
                .intersects(SampleType::CALLCHAIN | SampleType::STACK_USER),
        });
    }

    /// Only a copy of the sample is lent out, so that the caller's can stay in registers.
    #[inline(always)]
    fn stack(&mut self, sample: &Sample<'_>, resolver: &mut Resolver) -> StackId {
        match &self.kinds[sample.event_index] {
            Some(EventKind {
                plain: Action::Mark {
                    is_incident: true, ..
                },
                ..
            }) => return StackId::default(),
            Some(EventKind {
                has_callers: true, ..
            }) => resolver.stack(&{ sample.data }, &mut self.stack),
            // A tracepoint's own address is the same in every sample.
            _ if sample.event.attr.kind == Attr::TRACEPOINT => return StackId::default(),
            _ => resolver.leaf(&{ sample.data }, &mut self.stack),
        }
        self.stacks
            .store(self.stack.locations(), resolver, &mut self.builder)
    }

    #[inline(never)]
    fn record(&mut self, event_index: usize, time_ns: u64, id: &SampleId, record: &Record<'_>) {
        let ids_match = self.follows_records || !self.is_contained || !self.builder.has_switches();
        // Recorders give the time 0 to what they make up for the tasks that already ran.
        let is_real = id.time_ns.is_some_and(|time_ns| time_ns > 0);
        match *record {
            // With a count of zero, only records of mappings or tasks are missing.
            Record::Lost {
                count: count @ 1.., ..
            } => {
                self.placed_losses = self.placed_losses.saturating_add(count);
                self.builder.lose(id.cpu, None);
            }
            Record::Comm(comm) if ids_match => match Named::new(comm.tid, comm.name) {
                named if is_real => self.builder.rename(time_ns, named, Some(comm.pid)),
                named => self.builder.suggest(named, Some(comm.pid)),
            },
            Record::Fork(task) if ids_match && is_real && !task.is_synthetic => {
                self.builder
                    .fork(time_ns, task.parent_tid, task.tid, task.pid);
            }
            Record::Switch(switch) if self.follows_records && is_real => {
                let source = (event_index, switch.other.is_some());
                if *self.switch_source.get_or_insert(source) == source {
                    self.switch(time_ns, id, switch);
                }
            }
            Record::Exit(task) if self.follows_records && is_real => match self.switch_source {
                Some((_, true)) => drop(self.departures.insert(task.tid, Departure::Dead)),
                // A task's own events end before its last switch.
                _ if self.builder.knows(task.tid) => {
                    let kind = self.switch_kinds[3];
                    let action = Action::SwitchOut(Departure::Dead);
                    self.builder
                        .add(&TimelineEvent::new(time_ns, id.cpu, kind, task.tid, action));
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn switch(&mut self, time_ns: u64, id: &SampleId, switch: Switch) {
        let tid = id.tid.unwrap_or(GONE);
        let departure = match self.departures.remove(&tid) {
            _ if switch.is_preempted => Departure::Preempted,
            _ if tid == GONE => Departure::Dead,
            departure => departure.unwrap_or(Departure::Sleeping),
        };
        let (kind, action) = match (switch.other, switch.is_out) {
            // On a whole CPU, the record on the way out has said it all.
            (Some(_), false) => return,
            (Some((_, next)), true) => (
                0,
                Action::Switch {
                    prev: Named::new(tid, b""),
                    departure,
                    next: Named::new(next, b""),
                },
            ),
            (None, false) => (1, Action::SwitchIn),
            (None, true) => (2, Action::SwitchOut(departure)),
        };
        let event = TimelineEvent::new(time_ns, id.cpu, self.switch_kinds[kind], tid, action);
        self.builder.add(&TimelineEvent {
            pid: id.pid.filter(|&it| it != GONE),
            ..event
        });
    }
}

fn stall(blame: &Blame) -> Stall {
    let victims = blame.victims.iter().map(|task| (task, true));
    let culprits = blame.culprits.iter().map(|task| (task, false));
    let threads = victims
        .chain(culprits)
        .map(|(task, is_victim)| StallThread {
            tid: task.tid,
            comm: task.comm.clone(),
            is_victim,
            evidence: task.evidence.clone(),
        });
    Stall {
        span_ns: blame.start_ns..blame.end_ns.max(blame.start_ns),
        cause: blame.cause.clone(),
        threads: threads.collect(),
    }
}
