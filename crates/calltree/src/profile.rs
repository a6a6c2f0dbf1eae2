//! The calling-context tree, with each stack's weight by event, task and CPU.

use std::sync::Arc;

use crate::trie::{Copier, Node, ROOT, Trie};
use crate::waits::WaitPlace;
use crate::weights::Weights;
use crate::{Frame, Set, Unit, Weight};

/// What was sampled. Weights of different events are never added together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProfileEvent {
    /// Such as `cpu-clock`.
    pub name: Arc<str>,
    /// What its weights measure.
    pub unit: Unit,
}

/// An event within one profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub(crate) u32);

/// A thread under one of its names. What is not known stays empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    /// The machine's name.
    pub host: Arc<str>,
    /// The thread's name.
    pub comm: Arc<str>,
    /// The process.
    pub pid: Option<u32>,
    /// The thread.
    pub tid: Option<u32>,
}

impl Task {
    /// A thread whose name is unknown or empty goes by its number, as in perf.
    pub fn name_or_number(comm: Option<&Arc<str>>, tid: Option<u32>) -> Arc<str> {
        let number = || Some(format!(":{}", tid?.cast_signed()).into());
        let name = comm.filter(|comm| !comm.is_empty()).cloned();
        name.or_else(number).unwrap_or_default()
    }
}

/// All that tells samples apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Context {
    pub event: EventId,
    pub task: u32,
    pub cpu: Option<u32>,
    pub stack: Node,
}

/// Stacks added up. Its size follows the number of distinct stacks, not of samples.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The heading of a flame graph.
    pub title: String,
    /// How many samples or other records the source lost.
    pub lost: u64,
    /// What else a reader should know before trusting it. Each format shows these.
    pub warnings: Vec<String>,
    /// Where off-CPU time alone was asked for, and the source has each wait: their counts and lengths.
    pub waits: Vec<WaitPlace>,
    /// In a comparison, the base profile's title.
    pub(crate) base_title: Option<String>,
    pub(crate) events: Set<ProfileEvent>,
    pub(crate) tasks: Set<Task>,
    pub(crate) frames: Set<Frame>,
    /// Indices of frames, outermost first.
    pub(crate) stacks: Trie,
    pub(crate) weights: Weights,
}

impl Profile {
    /// Whether it holds no sample.
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    /// Whether it came from [`compare`](Self::compare), so that weights have a `base`.
    pub fn is_comparison(&self) -> bool {
        self.base_title.is_some()
    }

    /// The events that have samples, in the order in which they were declared.
    pub fn events(&self) -> Vec<(EventId, &ProfileEvent)> {
        let mut sampled = vec![false; self.events.len()];
        for context in self.weights.keys() {
            sampled[context.event.0 as usize] = true;
        }
        let all = (0..).map(EventId).zip(&self.events);
        all.filter(|(id, _)| sampled[id.0 as usize]).collect()
    }

    /// Every distinct frame.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter()
    }

    /// Adds `other`'s samples. Events of one name and unit are the same event.
    pub fn merge(&mut self, mut other: Self) {
        if self.is_empty() {
            let lost = self.lost;
            let warnings = std::mem::take(&mut self.warnings);
            *self = other;
            self.note_losses(lost, warnings);
        } else {
            self.align_decimals(&mut other);
            self.absorb(
                &other,
                |frame| Some(frame.clone()),
                |context, weight| Some((context, weight)),
            );
            // A table of some inputs' waits would pass for one of all.
            match self.waits.is_empty() || other.waits.is_empty() && !other.weights.is_empty() {
                true => self.waits.clear(),
                false => self.waits.append(&mut other.waits),
            }
            self.note_losses(other.lost, other.warnings);
        }
    }

    /// Keeps the stacks that have a frame for which `wanted` holds.
    pub fn retain_stacks(&mut self, mut wanted: impl FnMut(&Frame) -> bool) {
        self.waits
            .retain(|place| place.stack.iter().any(&mut wanted));
        let kept = self.stacks_with(wanted);
        self.weights
            .retain(|context, _| kept[context.stack as usize]);
    }

    /// Like [`retain_stacks`](Self::retain_stacks), and ends each at its innermost such frame.
    pub fn cut_stacks_at(&mut self, wanted: impl FnMut(&Frame) -> bool) {
        let wanted: Vec<bool> = self.frames.iter().map(wanted).collect();
        let mut node = ROOT;
        let ends = self.stacks.inherit(None, |end, frame| {
            node += 1;
            if wanted[frame as usize] {
                Some(node)
            } else {
                end
            }
        });
        self.weights.rewrite(|context, weight| {
            let stack = ends[context.stack as usize]?;
            Some((Context { stack, ..context }, weight))
        });
    }

    /// For each stack, whether `wanted` holds for one of its frames.
    pub(crate) fn stacks_with(&self, wanted: impl FnMut(&Frame) -> bool) -> Vec<bool> {
        let wanted: Vec<bool> = self.frames.iter().map(wanted).collect();
        self.stacks
            .inherit(false, |above, frame| above || wanted[frame as usize])
    }

    pub(crate) fn event(&self, id: EventId) -> &ProfileEvent {
        &self.events[id.0 as usize]
    }

    pub(crate) fn weights_of(&self, event: EventId) -> impl Iterator<Item = (Context, Weight)> {
        let all = self
            .weights
            .iter()
            .map(|(context, weight)| (*context, *weight));
        all.filter(move |(context, _)| context.event == event)
    }

    pub(crate) fn intern_event(&mut self, event: ProfileEvent) -> EventId {
        EventId(self.events.insert_full(event).0 as u32)
    }

    pub(crate) fn intern_task(&mut self, task: &Task) -> u32 {
        let known = self.tasks.get_index_of(task);
        known.unwrap_or_else(|| self.tasks.insert_full(task.clone()).0) as u32
    }

    pub(crate) fn intern_frame(&mut self, mut frame: Frame) -> u32 {
        if frame.symbol.is_ok() {
            frame.offset = 0;
        }
        self.frames.insert_full(frame).0 as u32
    }

    /// The stack that has `frame` alone.
    pub(crate) fn root(&mut self, frame: Frame) -> Node {
        let frame = self.intern_frame(frame);
        self.stacks.child(ROOT, frame)
    }

    pub(crate) fn add(&mut self, context: Context, weight: Weight) {
        self.weights.add(context, weight);
    }

    pub(crate) fn note_losses(&mut self, lost: u64, warnings: Vec<String>) {
        self.lost = self.lost.saturating_add(lost);
        for warning in warnings {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }

    /// Copies what `select` leaves of `other`'s samples, with what `rename` leaves of their frames.
    pub(crate) fn absorb(
        &mut self,
        other: &Self,
        rename: impl FnMut(&Frame) -> Option<Frame>,
        select: impl FnMut(Context, Weight) -> Option<(Context, Weight)>,
    ) {
        self.absorb_under(&other.events, other, rename, select);
    }

    /// As [`absorb`](Self::absorb), where the contexts that `select` returns refer to `events`.
    pub(crate) fn absorb_under(
        &mut self,
        events: &Set<ProfileEvent>,
        other: &Self,
        mut rename: impl FnMut(&Frame) -> Option<Frame>,
        mut select: impl FnMut(Context, Weight) -> Option<(Context, Weight)>,
    ) {
        let events = Vec::from_iter(events.iter().map(|event| self.intern_event(event.clone())));
        let mut frames = vec![None; other.frames.len()];
        let mut copier = Copier::new(&other.stacks);
        for (context, weight) in other
            .weights
            .iter()
            .filter_map(|(&context, &weight)| select(context, weight))
        {
            let stack = copier.copy(context.stack, ROOT, |parent, frame| {
                let frame = *frames[frame as usize].get_or_insert_with(|| {
                    rename(&other.frames[frame as usize]).map(|frame| self.intern_frame(frame))
                });
                frame.map_or(parent, |frame| self.stacks.child(parent, frame))
            });
            let task = self.intern_task(&other.tasks[context.task as usize]);
            self.add(
                Context {
                    event: events[context.event.0 as usize],
                    task,
                    cpu: context.cpu,
                    stack,
                },
                weight,
            );
        }
    }
}
