//! Counts samples by address first, so that each address is named once.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::profile::Context;
use crate::trie::{Node, ROOT, Trie};
use crate::{Event, EventId, Frame, Map, Profile, Task, Unit, Weight};

const RECENT_TASKS: usize = 64;

/// One stack and what it stands for.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a, L> {
    /// From [`Collector::event`].
    pub event: EventId,
    /// The thread that ran.
    pub task: &'a Task,
    /// Where it ran.
    pub cpu: Option<u32>,
    /// The sample's period, in the event's unit.
    pub weight: u64,
    /// Innermost first: the kernel's locations, then the user locations that led to them.
    pub stack: &'a [L],
    /// Whether outer frames are missing.
    pub truncated: bool,
}

/// Builds a [`Profile`] from stacks of `L`, which is any cheap name for a place in code.
pub struct Collector<L> {
    profile: Profile,
    limit: usize,
    /// Stacks of locations, outermost first. `None` is where a truncated one starts.
    stacks: Trie<Option<L>>,
    /// For each of those that has been named, the profile's stack.
    named: Vec<Node>,
    /// Weights by stacks of locations.
    weights: Map<Context, Weight>,
    /// A location's frames within `frames`, outermost first.
    locations: FxHashMap<L, Range<usize>>,
    frames: Vec<u32>,
    /// The last stack of some recent tasks. A task's next mostly begins alike, which saves look-ups.
    last: [Vec<(Option<L>, Node)>; RECENT_TASKS],
}

impl<L: Copy + Eq + Hash> Default for Collector<L> {
    fn default() -> Self {
        Self::new()
    }
}

impl<L: Copy + Eq + Hash> Collector<L> {
    /// A collector that keeps every distinct stack.
    pub fn new() -> Self {
        Self::bounded(usize::MAX)
    }

    /// A collector for runs without an end. Whenever [`name`](Self::name) finds more than `limit`
    /// entries of some 100 bytes, it gathers the lightest stacks as `[other]`. Totals stay right.
    pub fn bounded(limit: usize) -> Self {
        Self {
            profile: Profile::default(),
            limit,
            stacks: Trie::default(),
            named: vec![ROOT],
            weights: Map::default(),
            locations: FxHashMap::default(),
            frames: Vec::new(),
            last: std::array::from_fn(|_| Vec::new()),
        }
    }

    /// Declares an event, or finds it again.
    pub fn event(&mut self, name: &str, unit: Unit) -> EventId {
        self.profile.intern_event(Event {
            name: name.into(),
            unit,
        })
    }

    /// Counts a sample.
    pub fn add(&mut self, sample: Sample<'_, L>) {
        let task = self.profile.intern_task(sample.task);
        let (mut stack, last) = (ROOT, &mut self.last[task as usize % RECENT_TASKS]);
        let keys = sample.stack.iter().rev().map(|&location| Some(location));
        for (depth, key) in sample
            .truncated
            .then_some(None)
            .into_iter()
            .chain(keys)
            .enumerate()
        {
            stack = match last.get(depth) {
                Some(&(same, node)) if same == key => node,
                _ => {
                    let node = self.stacks.child(stack, key);
                    last.truncate(depth);
                    last.push((key, node));
                    node
                }
            };
        }
        let context = Context {
            event: sample.event,
            task,
            cpu: sample.cpu,
            stack,
        };
        *self.weights.entry(context).or_default() += Weight {
            value: sample.weight,
            samples: 1,
            base: 0,
        };
    }

    /// The locations that the next [`name`](Self::name) will ask about, with repeats.
    pub fn unnamed(&self) -> impl Iterator<Item = L> {
        let new = self
            .stacks
            .edges()
            .skip(self.named.len() - 1)
            .filter_map(|(_, key)| key);
        new.filter(|location| !self.locations.contains_key(location))
    }

    /// Names the locations that are new. `frames` appends a location's frames, innermost first.
    ///
    /// It costs next to nothing if none is, so a live capture calls it while names are still to be had.
    pub fn name(&mut self, mut frames: impl FnMut(L, &mut Vec<Frame>)) {
        let mut found = Vec::new();
        while let Some((parent, key)) = self.stacks.edge(self.named.len() as Node) {
            let Some(location) = key else {
                self.named.push(self.profile.root(Frame::truncated()));
                continue;
            };
            let range = self.locations.entry(location).or_insert_with(|| {
                frames(location, &mut found);
                let start = self.frames.len();
                self.frames.extend(
                    found
                        .drain(..)
                        .rev()
                        .map(|frame| self.profile.intern_frame(frame)),
                );
                start..self.frames.len()
            });
            let calls = self.frames[range.clone()].iter();
            let named = calls.fold(self.named[parent as usize], |stack, &frame| {
                self.profile.stacks.child(stack, frame)
            });
            self.named.push(named);
        }
        if self.stacks.len() + self.weights.len() > self.limit / 2 {
            let mut profile = std::mem::replace(self, Self::bounded(self.limit)).into_profile();
            if profile.size() > self.limit / 2 {
                profile.shrink_to(self.limit / 4);
            }
            self.profile = profile;
        }
    }

    /// Names what is left, as [`name`](Self::name) does, and returns the profile.
    pub fn finish(mut self, frames: impl FnMut(L, &mut Vec<Frame>)) -> Profile {
        self.name(frames);
        self.into_profile()
    }

    fn into_profile(mut self) -> Profile {
        self.profile.weights.reserve(self.weights.len());
        for (context, weight) in self.weights {
            let stack = match self.named[context.stack as usize] {
                ROOT => self.profile.root(Frame::marker("[no stack]")),
                stack => stack,
            };
            self.profile.add(Context { stack, ..context }, weight);
        }
        self.profile
    }
}
