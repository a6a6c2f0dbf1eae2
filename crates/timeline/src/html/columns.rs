//! Events and tracks as streams of variable-length integers, which `viewer/model.js` reads.
//!
//! Nearly every change of a track happens at an event, and follows from that event's shape. So
//! an event is stored as a *step*, which is a shape with the changes that it makes, and a time.

use super::pending::Pending;
use crate::log::{Shape, Texts};
use crate::varint::put;
use crate::{FieldsId, Occupant, Set, StackId, Timeline, TrackValue};

const SAME_FIELDS: u64 = 0;
const NEW_FIELDS: u64 = 1;
const NO_TRACK: usize = usize::MAX;
/// The columns that grow with the events are handed on in parts of about this size.
const PART_BYTES: usize = 1 << 17;

/// Numbers what the page uses in the order of first use, so that the rest stays out of it.
#[derive(Default)]
pub(super) struct Used {
    pub tasks: Set<u32>,
    pub stacks: Set<StackId>,
    pub templates: Set<usize>,
}

impl Used {
    pub fn occupant(&mut self, who: Occupant) -> u32 {
        match who {
            Occupant::Task(task) => Occupant::Task(self.tasks.insert_full(task).0 as u32).code(),
            who => who.code(),
        }
    }
}

#[derive(Default)]
pub(super) struct Columns {
    pub used: Used,
    /// For each step: its shape, and the value that it gives each of four tracks, plus one.
    pub steps: Vec<u8>,
    /// For each track: its length, and the changes that no step makes, with their positions.
    pub loose: Vec<u8>,
    /// For each task: how many stays in a CPU's queue follow, and the end and the CPU of each.
    pub queues: Vec<u8>,
    /// What has not been handed on yet.
    part: EventColumns,
    pub step_count: usize,
    pub fields_count: u32,
    pub number_count: usize,
    /// The task and stack of each mark.
    pub marks: Vec<(u32, usize)>,
}

/// The columns for a run of events.
#[derive(Default)]
pub(super) struct EventColumns {
    /// For each event: its step.
    pub events: Vec<u8>,
    /// For each event: the time since the one before.
    pub times: Vec<u8>,
    /// For each event: whether its fields are its step's last, new, or which earlier ones.
    pub fields: Vec<u8>,
    /// For new fields: the template, and how its numbers differ from the step's last.
    pub numbers: Vec<u8>,
}

impl Columns {
    /// `hand_on` gets the events' columns, part by part.
    pub fn new(timeline: &Timeline, mut hand_on: impl FnMut(EventColumns)) -> Self {
        let log = &timeline.log;
        let mut columns = Self::default();
        columns.used.stacks.insert(StackId::default());
        let occupants = number_tasks(timeline, &mut columns.used);
        let mut tracks = tracks(timeline, &occupants);
        let first_task = 2 * timeline.cpus.len();
        let track_of = |who: Occupant| who.task().map_or(NO_TRACK, |task| first_task + task);
        let mut steps = Set::<(u32, [u32; 4])>::default();
        let mut last_fields = Vec::new();
        let mut last_ns = timeline.span_ns.start;
        let mut sent_fields = vec![None; log.texts.len() + 1];
        sent_fields[0] = Some(0);
        // By shape: the last changes that it made, and their step.
        let mut last_steps = vec![None; log.shapes.len()];
        for entry in log.entries.iter() {
            let shape = &log.shapes[entry.shape as usize];
            let cpu = 2 * usize::from(shape.cpu);
            let mut take =
                |track: usize| tracks.get_mut(track).map_or(0, |it| it.take(entry.time_ns));
            let changes = [
                take(cpu),
                take(cpu + 1),
                take(track_of(shape.task)),
                take(track_of(shape.other)),
            ];
            let step = match &mut last_steps[entry.shape as usize] {
                Some((last, step)) if *last == changes => *step,
                last => {
                    let (step, is_new) = steps.insert_full((entry.shape, changes));
                    if is_new {
                        columns.add_step(shape, changes);
                        last_fields.push(FieldsId::default());
                    }
                    last.insert((changes, step)).1
                }
            };
            put(&mut columns.part.events, [step as u64]);
            put(&mut columns.part.times, [entry.time_ns - last_ns]);
            last_ns = entry.time_ns;
            let before = std::mem::replace(&mut last_fields[step], entry.fields);
            let code = match &mut sent_fields[entry.fields.0 as usize] {
                _ if before == entry.fields => SAME_FIELDS,
                Some(position) => u64::from(*position) + 2,
                unsent => {
                    *unsent = Some(columns.add_fields(&log.texts, entry.fields, before));
                    NEW_FIELDS
                }
            };
            put(&mut columns.part.fields, [code]);
            if columns.part.times.len() >= PART_BYTES {
                hand_on(std::mem::take(&mut columns.part));
            }
        }
        hand_on(std::mem::take(&mut columns.part));
        for mark in &timeline.marks {
            let used = &mut columns.used;
            columns.marks.push((
                used.occupant(mark.task),
                used.stacks.insert_full(mark.stack).0,
            ));
        }
        let task_tracks = columns
            .used
            .tasks
            .iter()
            .map(|&task| first_task + task as usize);
        for track in (0..first_task).chain(task_tracks) {
            std::mem::take(&mut tracks[track]).write_loose(&mut columns.loose);
        }
        for &task in &columns.used.tasks {
            let queues = &timeline.tasks[task as usize].queues;
            put(&mut columns.queues, [queues.len() as u64]);
            for &(until_ns, cpu) in queues {
                let offset_ns = until_ns.saturating_sub(timeline.span_ns.start);
                put(&mut columns.queues, [offset_ns, cpu.into()]);
            }
        }
        columns
    }

    fn add_step(&mut self, shape: &Shape, changes: [u32; 4]) {
        let flags = shape
            .flags
            .map_or(0, |flags| u32::from(u16::from_le_bytes(flags)) + 1);
        let task = self.used.occupant(shape.task);
        let other = self.used.occupant(shape.other);
        let stack = self.used.stacks.insert_full(shape.stack).0 as u32;
        let parts = [
            shape.kind.0,
            shape.cpu.into(),
            task,
            other,
            shape.role as u32,
            flags,
            stack,
        ];
        put(&mut self.steps, parts.map(u64::from));
        put(&mut self.steps, changes.map(u64::from));
        self.step_count += 1;
    }

    /// Returns their position in the page, where 0 means none.
    fn add_fields(&mut self, texts: &Texts, fields: FieldsId, before: FieldsId) -> u32 {
        let (template, numbers) = texts.parts(fields).unwrap_or_default();
        let bases = texts.parts(before).filter(|it| it.0 == template);
        put(
            &mut self.part.numbers,
            [self.used.templates.insert_full(template).0 as u64],
        );
        for (index, &number) in numbers.iter().enumerate() {
            let change = number
                .wrapping_sub(bases.map_or(0, |it| it.1[index]))
                .cast_signed();
            put(
                &mut self.part.numbers,
                [(change << 1 ^ change >> 63).cast_unsigned()],
            );
        }
        self.number_count += numbers.len();
        self.fields_count += 1;
        self.fields_count
    }
}

/// Numbers the tasks that have a track or appear in one. Returns the page's code for each occupant's.
fn number_tasks(timeline: &Timeline, used: &mut Used) -> Vec<u32> {
    let mut codes = vec![0; Occupant::Task(timeline.tasks.len() as u32).code() as usize];
    for cpu in timeline.cpus.iter().filter(|cpu| cpu.is_selected) {
        for (_, code) in cpu.occupants.codes() {
            if codes[code as usize] == 0 {
                codes[code as usize] = used.occupant(Occupant::from_code(code));
            }
        }
    }
    for (index, task) in (0..).zip(&timeline.tasks) {
        // A victim may sleep through all of a snapshot.
        let mut involved = timeline.stalls.iter().flat_map(|stall| &stall.threads);
        if task.is_active() || task.is_selected && involved.any(|thread| thread.tid == task.tid) {
            used.tasks.insert(index);
        }
    }
    codes
}

/// Each CPU's occupants and interrupts, and then each task's states.
fn tracks<'a>(timeline: &'a Timeline, occupants: &'a [u32]) -> Vec<Pending<'a>> {
    let start_ns = timeline.span_ns.start;
    let mut tracks = Vec::new();
    for cpu in &timeline.cpus {
        let occupants = Pending::new(&cpu.occupants, start_ns).recoded(occupants);
        let both = [occupants, Pending::new(&cpu.interrupts, start_ns)];
        tracks.extend(both.map(|track| track.shown_if(cpu.is_selected)));
    }
    for task in &timeline.tasks {
        tracks.push(Pending::new(&task.states, start_ns).shown_if(task.is_selected));
    }
    tracks
}
