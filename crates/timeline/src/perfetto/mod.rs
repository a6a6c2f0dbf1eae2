//! A timeline as a Perfetto trace, whose viewer then shows its own CPU and thread-state tracks.

mod schema;

use std::io::{self, Write};
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashMap;

use self::schema::{Body, FtraceEvent, Packet};
use crate::entries::{Entries, Entry};
use crate::log::Role;
use crate::{Cpu, Occupant, State, Timeline};

const EVENTS_PER_BUNDLE: usize = 1024;
/// Above any thread id. Perfetto has no notion of unknown time, so made-up threads fill it.
const FIRST_MADE_UP_TID: u32 = 1 << 30;

/// Writes the trace.
pub fn write(timeline: &Timeline, out: impl Write) -> io::Result<()> {
    let mut writer = Writer {
        timeline,
        out,
        tracks: 0,
    };
    writer.processes()?;
    let mut entries = vec![Entries::default(); timeline.cpus.len()];
    for entry in timeline.log.entries.iter() {
        let shape = &timeline.log.shapes[entry.shape as usize];
        // Switches come from the tracks.
        if shape.role != Role::Switch {
            entries[usize::from(shape.cpu)].push(entry);
        }
    }
    for (index, (cpu, entries)) in timeline.cpus.iter().zip(entries).enumerate() {
        if cpu.is_selected {
            writer.cpu(index, cpu, &entries)?;
        }
    }
    writer.throttling()?;
    writer.stalls()?;
    writer.bundles(0, reused_ids(timeline))
}

struct Writer<'a, W> {
    timeline: &'a Timeline,
    out: W,
    tracks: u64,
}

impl<W: Write> Writer<'_, W> {
    fn packet(&mut self, fill: impl FnOnce(&mut Packet)) -> io::Result<()> {
        let mut packet = Packet {
            trusted_packet_sequence_id: 1,
            ..Packet::default()
        };
        fill(&mut packet);
        let packet = Some(packet);
        self.out
            .write_all(&schema::Trace { packet }.encode_to_vec())
    }

    fn processes(&mut self) -> io::Result<()> {
        let mut tree = schema::ProcessTree::default();
        for task in self.timeline.tasks.iter().filter(|task| task.is_selected) {
            let (Some(pid), tid, name) = (task.pid, task.tid, task.comm.clone()) else {
                continue;
            };
            match pid == tid {
                true => tree.processes.push(schema::Process { pid, cmdline: name }),
                false => tree.threads.push(schema::Thread {
                    tid,
                    name,
                    tgid: pid,
                }),
            }
        }
        let start_ns = self.timeline.span_ns.start;
        self.packet(|packet| (packet.timestamp, packet.process_tree) = (Some(start_ns), Some(tree)))
    }

    fn cpu(&mut self, index: usize, cpu: &Cpu, entries: &Entries) -> io::Result<()> {
        let timeline = self.timeline;
        let number = cpu.number.unwrap_or(0);
        let mut switches = switches(timeline, cpu).peekable();
        let mut others = entries
            .iter()
            .map(|entry| event(timeline, cpu, entry))
            .peekable();
        let merged = std::iter::from_fn(|| match (switches.peek(), others.peek()) {
            (Some(switch), Some(other)) if other.timestamp <= switch.timestamp => others.next(),
            _ => switches.next().or_else(|| others.next()),
        });
        self.bundles(number, merged)?;
        let interrupts = cpu
            .interrupts
            .spans(timeline.span_ns.end)
            .filter_map(|(span, it)| {
                Some((
                    span,
                    timeline.log.interrupts[usize::from(it?.name)].as_str(),
                ))
            });
        self.slices(format!("CPU {number} interrupts"), interrupts)?;
        for (is_incident, name) in [(true, "incident"), (false, "hit")] {
            let marks = timeline.marks.iter();
            let marks =
                marks.filter(|it| usize::from(it.cpu) == index && it.is_incident == is_incident);
            self.slices(
                format!("CPU {number} {name}s"),
                marks.map(|it| (it.span_ns.clone(), name)),
            )?;
        }
        Ok(())
    }

    /// Perfetto has no such state of a thread, so each throttled task gets a track.
    fn throttling(&mut self) -> io::Result<()> {
        let timeline = self.timeline;
        for task in timeline
            .tasks
            .iter()
            .filter(|it| it.is_selected && it.throttled_ns > 0)
        {
            let spans = task.states.spans(timeline.span_ns.end);
            let spans = spans.filter_map(|(span, state)| {
                (state == State::Throttled).then_some((span, "throttled"))
            });
            self.slices(format!("{}-{} throttled", task.comm, task.tid), spans)?;
        }
        Ok(())
    }

    fn stalls(&mut self) -> io::Result<()> {
        for stall in &self.timeline.stalls {
            for thread in &stall.threads {
                let slice = (stall.span_ns.clone(), stall.cause.as_str());
                self.slices(
                    format!("{}-{} {}", thread.comm, thread.tid, thread.role()),
                    [slice].into_iter(),
                )?;
            }
        }
        Ok(())
    }

    fn bundles(
        &mut self,
        cpu: u32,
        events: impl IntoIterator<Item = FtraceEvent>,
    ) -> io::Result<()> {
        let mut events = events.into_iter().peekable();
        while events.peek().is_some() {
            let mut event = Vec::with_capacity(EVENTS_PER_BUNDLE);
            event.extend(events.by_ref().take(EVENTS_PER_BUNDLE));
            self.packet(|packet| packet.ftrace_events = Some(schema::Bundle { cpu, event }))?;
        }
        Ok(())
    }

    fn slices<'s>(
        &mut self,
        name: String,
        slices: impl Iterator<Item = (Range<u64>, &'s str)>,
    ) -> io::Result<()> {
        let mut slices = slices.peekable();
        if slices.peek().is_none() {
            return Ok(());
        }
        self.tracks += 1;
        let uuid = self.tracks;
        let mut last_ns = 0;
        self.packet(|packet| {
            packet.track_descriptor = Some(schema::TrackDescriptor { uuid, name })
        })?;
        for (span, name) in slices {
            for (time_ns, kind, name) in [
                (span.start, schema::SLICE_BEGIN, name),
                (span.end, schema::SLICE_END, ""),
            ] {
                // Slices of one track must not overlap.
                last_ns = time_ns.max(last_ns);
                let event = schema::TrackEvent {
                    kind,
                    track_uuid: uuid,
                    name: name.into(),
                };
                self.packet(|packet| {
                    (packet.timestamp, packet.track_event) = (Some(last_ns), Some(event))
                })?;
            }
        }
        Ok(())
    }
}

fn identity(timeline: &Timeline, cpu: &Cpu, who: Occupant) -> (u32, String) {
    let made_up_tid = FIRST_MADE_UP_TID + 2 * cpu.number.unwrap_or(0);
    match who {
        Occupant::Unknown => (made_up_tid, "[unknown]".into()),
        Occupant::Other => (made_up_tid + 1, "[filtered out]".into()),
        Occupant::Idle => (0, "swapper".into()),
        Occupant::Task(task) => {
            let task = &timeline.tasks[task as usize];
            (task.tid, task.comm.clone())
        }
    }
}

/// Made from the track and not from the events, so that every kind of recording gives them.
fn switches(timeline: &Timeline, cpu: &Cpu) -> impl Iterator<Item = FtraceEvent> {
    let Range { start, end } = timeline.span_ns;
    let opening = (cpu.number.is_some() && cpu.occupants.at(start).is_none())
        .then_some((start, Occupant::Unknown));
    let changes = opening.into_iter().chain(cpu.occupants.changes());
    let mut prev = Occupant::Idle;
    changes
        .chain(cpu.number.map(|_| (end, Occupant::Idle)))
        .map(move |(timestamp, next)| {
            let prev = std::mem::replace(&mut prev, next);
            let state = prev
                .task()
                .and_then(|task| timeline.tasks[task].states.at(timestamp));
            let thread = |who: Occupant| who.task().map(|task| timeline.tasks[task].thread);
            // These bits mean the same in every kernel.
            let prev_state = match state {
                Some(State::Waiting | State::Throttled | State::Running(_)) => 0,
                Some(State::Absent) if thread(prev) == thread(next) => 0,
                Some(State::Absent) => 16,
                Some(State::Blocked) => 2,
                _ => (prev != Occupant::Idle).into(),
            };
            let (prev_pid, prev_comm) = identity(timeline, cpu, prev);
            let (next_pid, next_comm) = identity(timeline, cpu, next);
            let switch = schema::Switch {
                prev_comm,
                prev_pid,
                prev_state,
                next_comm,
                next_pid,
            };
            FtraceEvent {
                timestamp,
                pid: prev_pid,
                body: Some(Body::Switch(switch)),
            }
        })
}

fn event(timeline: &Timeline, cpu: &Cpu, entry: Entry) -> FtraceEvent {
    let log = &timeline.log;
    let shape = &log.shapes[entry.shape as usize];
    let body = match shape.role {
        Role::Wake => {
            let (pid, comm) = identity(timeline, cpu, shape.other);
            Body::Waking(schema::Subject { comm, pid })
        }
        Role::Plain | Role::Switch => {
            let frames = log.stack(shape.stack).iter();
            let frames: Vec<_> = frames
                .map(|&it| log.frames[it as usize].name.as_str())
                .collect();
            let stack = (!frames.is_empty()).then(|| frames.join(" <- "));
            let fields = [("fields", log.texts.text(entry.fields)), ("stack", stack)];
            let field = |(name, text): (&str, Option<String>)| {
                Some(schema::Field {
                    name: name.into(),
                    str_value: text?,
                })
            };
            Body::Generic(schema::Generic {
                event_name: log.kinds[shape.kind.0 as usize].clone(),
                field: fields.into_iter().filter_map(field).collect(),
            })
        }
    };
    let pid = shape.task.task().map_or(0, |task| timeline.tasks[task].tid);
    FtraceEvent {
        timestamp: entry.time_ns,
        pid,
        body: Some(body),
    }
}

/// Ends a thread just before another takes its id, or Perfetto would join the two.
fn reused_ids(timeline: &Timeline) -> Vec<FtraceEvent> {
    let mut latest = FxHashMap::default();
    let mut events = Vec::new();
    for task in timeline.tasks.iter().filter(|task| task.is_selected) {
        if let Some((start_ns, _)) = task.states.changes().next()
            && latest
                .insert(task.tid, task.thread)
                .is_some_and(|it| it != task.thread)
        {
            let body = Body::ProcessFree(schema::Subject {
                comm: String::new(),
                pid: task.tid,
            });
            events.push(FtraceEvent {
                timestamp: start_ns.saturating_sub(1),
                pid: 0,
                body: Some(body),
            });
        }
    }
    events.sort_by_key(|event| event.timestamp);
    events
}
