//! Counts samples by address first, so that each address is named once.

use std::hash::Hash;

use crate::profile::Context;
use crate::shrink::{NODE_BYTES, WEIGHT_BYTES};
use crate::trie::{Node, ROOT, Trie};
use crate::weights::Weights;
use crate::{EventId, Frame, Profile, ProfileEvent, Set, Task, Unit, Weight};

const RECENT_TASKS: usize = 64;
/// In place of a location's position, where a truncated stack starts.
const TRUNCATED: u32 = u32::MAX;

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
    /// Stacks of positions in `locations`, outermost first.
    stacks: Trie,
    /// For each of those that has been named, the profile's stack.
    named: Vec<Node>,
    /// Weights by stacks of locations.
    weights: Weights,
    locations: Set<L>,
    /// The frames of each location that has been named, outermost first, one run after another.
    frames: Vec<u32>,
    /// Where each run starts, and the last one ends.
    bounds: Vec<u32>,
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
    /// entries of some 60 bytes, it gathers the lightest calls as `[other]` under their callers, and
    /// the lightest threads by name. Totals stay right, and the profile gets a warning.
    pub fn bounded(limit: usize) -> Self {
        Self {
            profile: Profile::default(),
            limit,
            stacks: Trie::default(),
            named: vec![ROOT],
            weights: Weights::default(),
            locations: Set::default(),
            frames: Vec::new(),
            bounds: vec![0],
            last: std::array::from_fn(|_| Vec::new()),
        }
    }

    /// Declares an event, or finds it again.
    pub fn event(&mut self, name: &str, unit: Unit) -> EventId {
        self.profile.intern_event(ProfileEvent {
            name: name.into(),
            unit,
        })
    }

    /// Counts a sample.
    pub fn add(&mut self, sample: Sample<'_, L>) {
        self.add_counted(sample, 1);
    }

    /// Counts a sample that stands for `count` of them. Its weight is that of them all.
    pub fn add_counted(&mut self, sample: Sample<'_, L>, count: u64) {
        let task = self.profile.intern_task(sample.task);
        let mut stack = ROOT;
        let last = &mut self.last[task as usize % RECENT_TASKS];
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
                    let node = callee(&mut self.stacks, &mut self.locations, stack, key);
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
        let weight = Weight {
            value: sample.weight,
            samples: count,
            base: 0,
        };
        self.weights.add(context, weight);
    }

    /// The locations that the next [`name`](Self::name) will ask about, in its order.
    pub fn unnamed(&mut self) -> impl Iterator<Item = L> {
        self.locations[self.bounds.len() - 1..].iter().copied()
    }

    /// Names the locations that are new. `frames` appends a location's frames, innermost first.
    ///
    /// It costs next to nothing if none is, so a live capture calls it while names are still to be had.
    pub fn name(&mut self, mut frames: impl FnMut(L, &mut Vec<Frame>)) {
        let mut found = Vec::new();
        for &location in &self.locations[self.bounds.len() - 1..] {
            frames(location, &mut found);
            let outermost_first = found.drain(..).rev();
            self.frames
                .extend(outermost_first.map(|frame| self.profile.intern_frame(frame)));
            self.bounds.push(self.frames.len() as u32);
        }
        while let Some(edge) = self.stacks.edge(self.named.len() as Node) {
            self.named.push(match edge {
                (_, TRUNCATED) => self.profile.root(Frame::truncated()),
                (parent, position) => {
                    let [start, end] = [0, 1].map(|n| self.bounds[position as usize + n] as usize);
                    let calls = self.frames[start..end].iter();
                    calls.fold(self.named[parent as usize], |stack, &frame| {
                        self.profile.stacks.child(stack, frame)
                    })
                }
            });
        }
        let max_bytes = self.limit.saturating_mul(WEIGHT_BYTES);
        if self.bytes() > max_bytes {
            let profile = std::mem::replace(self, Self::bounded(self.limit)).into_profile();
            self.profile = match profile.bytes() > max_bytes / 3 * 2 {
                true => profile.shrunk(max_bytes / 2),
                false => profile,
            };
        }
    }

    fn bytes(&self) -> usize {
        let entries = self.weights.len() + self.locations.len();
        self.profile.bytes() + self.stacks.len() * NODE_BYTES + entries * WEIGHT_BYTES
    }

    /// Names what is left, as [`name`](Self::name) does, and returns the profile.
    pub fn finish(mut self, frames: impl FnMut(L, &mut Vec<Frame>)) -> Profile {
        self.name(frames);
        self.into_profile()
    }

    /// As [`finish`](Self::finish), for a collector that goes on. It copies the profile.
    pub fn so_far(&mut self, frames: impl FnMut(L, &mut Vec<Frame>)) -> Profile {
        self.name(frames);
        self.with_weights(self.profile.clone(), self.weights.clone())
    }

    /// Hands over the samples so far, and goes on with the same events. Locations that
    /// [`name`](Self::name) has not seen get no frames.
    pub fn take(&mut self) -> Profile {
        let profile = std::mem::replace(self, Self::bounded(self.limit)).finish(|_, _| {});
        self.profile.events.clone_from(&profile.events);
        profile
    }

    fn into_profile(mut self) -> Profile {
        let profile = std::mem::take(&mut self.profile);
        let weights = std::mem::take(&mut self.weights);
        self.with_weights(profile, weights)
    }

    /// Adds `weights` by stacks of locations to a `profile` that has their named stacks.
    fn with_weights(&self, mut profile: Profile, mut weights: Weights) -> Profile {
        weights.rewrite(|context, weight| {
            let stack = match self.named[context.stack as usize] {
                ROOT => profile.root(Frame::marker("[no stack]")),
                stack => stack,
            };
            Some((Context { stack, ..context }, weight))
        });
        profile.weights.append(weights);
        profile
    }
}

/// The stack in which `callers` lead to `location`. `None` starts a truncated one.
#[inline]
fn callee<L: Copy + Eq + Hash>(
    stacks: &mut Trie,
    locations: &mut Set<L>,
    callers: Node,
    location: Option<L>,
) -> Node {
    let Some(location) = location else {
        return stacks.child(callers, TRUNCATED);
    };
    match stacks.next_child(callers) {
        Some((child, key)) if locations.get_index(key as usize) == Some(&location) => child,
        _ => {
            let known = locations.get_index_of(&location);
            let position = known.unwrap_or_else(|| locations.insert_full(location).0);
            stacks.child(callers, position as u32)
        }
    }
}
