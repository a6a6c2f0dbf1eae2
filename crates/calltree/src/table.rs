//! Self and total weights, grouped by any mix of keys.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::frame::file_name;
use crate::trie::Node;
use crate::{EventId, Frame, Map, Profile, Set, Task, Weight};

/// What rows can be told apart by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Key {
    Host,
    Comm,
    Pid,
    Tid,
    Cpu,
    Module,
    Symbol,
    Line,
    File,
}

impl Key {
    /// Every key.
    pub const ALL: [Self; 9] = [
        Self::Host,
        Self::Comm,
        Self::Pid,
        Self::Tid,
        Self::Cpu,
        Self::Module,
        Self::Symbol,
        Self::Line,
        Self::File,
    ];

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Comm => "comm",
            Self::Pid => "pid",
            Self::Tid => "tid",
            Self::Cpu => "cpu",
            Self::Module => "module",
            Self::Symbol => "symbol",
            Self::Line => "line",
            Self::File => "file",
        }
    }

    fn of_task(self, task: &Task, cpu: Option<u32>) -> Option<Cell<'_>> {
        match self {
            Self::Host => Cell::text(&task.host),
            Self::Comm => Cell::text(&task.comm),
            Self::Pid => task.pid.map(Cell::Number),
            Self::Tid => task.tid.map(Cell::Number),
            Self::Cpu => cpu.map(Cell::Number),
            Self::Module | Self::Symbol | Self::Line | Self::File => None,
        }
    }

    fn of_frame(self, frame: &Frame) -> Option<Cell<'_>> {
        match self {
            Self::Module => Cell::text(&frame.module),
            Self::File => Cell::text(frame.file.as_deref()?),
            Self::Symbol => Some(Cell::Text(frame.name())),
            Self::Line => Some(Cell::Text(match (&frame.file, frame.line, &frame.symbol) {
                (Some(file), Some(line), _) => format!("{file}:{line}").into(),
                (_, _, Err(_)) => {
                    format!("{}+{:#x}", file_name(&frame.module), frame.offset).into()
                }
                _ => frame.name(),
            })),
            Self::Host | Self::Comm | Self::Pid | Self::Tid | Self::Cpu => None,
        }
    }
}

/// A row's value for one key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Cell<'a> {
    Number(u32),
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    fn text(text: &'a str) -> Option<Self> {
        (!text.is_empty()).then_some(Self::Text(text.into()))
    }
}

/// One combination of the keys' values.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    /// A value for each key, where it is known.
    pub cells: Vec<Option<Cell<'a>>>,
    /// The samples whose innermost frame belongs here.
    pub own: Weight,
    /// The samples with any frame that belongs here, each once however often it recurs.
    pub total: Weight,
    /// Whether the row is a symbol that was only ever seen inlined.
    pub inline: bool,
}

/// Rows by their own weight, or in a comparison by how much its share changed.
#[derive(Clone, Debug)]
pub struct Table<'a> {
    /// The rows.
    pub rows: Vec<Row<'a>>,
    /// The weight of all the event's samples.
    pub whole: Weight,
}

/// What one group of tasks spent in one group of frames.
#[derive(Clone, Copy, Default)]
struct Sums {
    own: Weight,
    total: Weight,
    /// The number, from 1, of the last stack that was added to `total`.
    last_stack: usize,
}

impl<'a> Table<'a> {
    /// Groups `event`'s samples by `keys`, and keeps the rows whose total reaches `threshold` percent.
    pub fn new(profile: &'a Profile, event: EventId, keys: &[Key], threshold: f64) -> Self {
        let mut places = Map::<Vec<_>, bool>::default();
        let place_of = |frame: &'a Frame| {
            let entry = places.entry(keys.iter().map(|key| key.of_frame(frame)).collect());
            let place = entry.index() as u32;
            *entry.or_insert(keys.contains(&Key::Symbol)) &= frame.inline;
            place
        };
        let frame_places: Vec<u32> = profile.frames.iter().map(place_of).collect();

        let (groups, stacks, whole) = stacks_by_group(profile, event, keys);
        let mut sums = vec![Sums::default(); places.len()];
        let mut touched = Vec::new();
        let mut rows = Vec::new();
        let mut number = 0;
        for stacks in stacks.chunk_by(|a, b| a.group == b.group) {
            for same in stacks.chunk_by(|a, b| a.stack == b.stack) {
                number += 1;
                let mut weight = Weight::default();
                for it in same {
                    weight += profile.weights.at(it.position).1;
                }
                for (depth, frame) in profile.stacks.upwards(same[0].stack).enumerate() {
                    let place = frame_places[frame as usize];
                    let sums = &mut sums[place as usize];
                    if sums.last_stack == 0 {
                        touched.push(place as usize);
                    }
                    if depth == 0 {
                        sums.own += weight;
                    }
                    if std::mem::replace(&mut sums.last_stack, number) != number {
                        sums.total += weight;
                    }
                }
            }
            let group = &groups[stacks[0].group as usize];
            for place in touched.drain(..) {
                let Sums { own, total, .. } = std::mem::take(&mut sums[place]);
                if let Some((cells, &inline)) = places
                    .get_index(place)
                    .filter(|_| total.reaches(threshold, whole))
                {
                    let cells = cells
                        .iter()
                        .zip(group)
                        .map(|(ours, theirs)| ours.as_ref().or(theirs.as_ref()).cloned());
                    rows.push(Row {
                        cells: cells.collect(),
                        own,
                        total,
                        inline,
                    });
                }
            }
        }

        // The bits of a float that is not negative sort as it does.
        let size = |weight: Weight| match profile.is_comparison() {
            true => weight.change(whole).abs().to_bits(),
            false => weight.value,
        };
        let rank = |row: &Row<'_>| Reverse((size(row.own), size(row.total)));
        rows.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cells.cmp(&b.cells)));
        Self { rows, whole }
    }
}

type Groups<'a> = Set<Vec<Option<Cell<'a>>>>;

/// One of the profile's weights.
struct GroupedStack {
    group: u32,
    stack: Node,
    position: u32,
}

/// The groups of tasks, each group's stacks in a run, and the weight of them all.
fn stacks_by_group<'a>(
    profile: &'a Profile,
    event: EventId,
    keys: &[Key],
) -> (Groups<'a>, Vec<GroupedStack>, Weight) {
    let mut groups = Groups::default();
    let mut known = Map::default();
    let mut stacks = Vec::new();
    let mut whole = Weight::default();
    let weights = (0..).zip(profile.weights.iter());
    for (position, (context, &weight)) in weights.filter(|(_, (it, _))| it.event == event) {
        let group = *known.entry((context.task, context.cpu)).or_insert_with(|| {
            let task = &profile.tasks[context.task as usize];
            groups
                .insert_full(
                    keys.iter()
                        .map(|key| key.of_task(task, context.cpu))
                        .collect(),
                )
                .0
        });
        stacks.push(GroupedStack {
            group: group as u32,
            stack: context.stack,
            position,
        });
        whole += weight;
    }
    stacks.sort_unstable_by_key(|it| (it.group, it.stack));
    (groups, stacks, whole)
}
