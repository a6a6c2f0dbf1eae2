//! Keeps the profile of an endless run within a size, and gives up only its finest detail.
//!
//! The heaviest samples stay as they are. The rest lose what weighs less than a threshold: a light
//! thread goes by its name alone, and light calls become one `[other]` under their caller. So the
//! total stays exact, and so does the weight of every call and thread that was always kept.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use crate::profile::Context;
use crate::trie::{Copier, Node, ROOT};
use crate::{EventId, Frame, Map, Profile, Task, Weight};

/// The task and the call that stand for what a bounded collector let go.
pub(crate) const OTHER: &str = "[other]";
const WARNING: &str =
    "to bound memory, the rarest calls are gathered as [other], and the rarest threads by name";

/// About how much memory each part of a profile takes, with its text and its place in a table.
pub(crate) const NODE_BYTES: usize = 16;
pub(crate) const WEIGHT_BYTES: usize = 60;
const TASK_BYTES: usize = 120;
const FRAME_BYTES: usize = 240;

/// What is kept of a sample's thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum KeptTask {
    Whole(u32),
    /// The name of this task.
    Name(u32),
    Nothing,
}

/// What is kept of a sample that is not among the heaviest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Gathered {
    event: EventId,
    task: KeptTask,
    stack: Node,
    /// Whether calls are missing after `stack`.
    is_cut: bool,
}

/// Adds up the memory that some of a profile's samples need.
#[derive(Clone)]
struct Estimate<'a> {
    profile: &'a Profile,
    nodes: Vec<bool>,
    frames: Vec<bool>,
    tasks: Vec<bool>,
    bytes: usize,
}

impl<'a> Estimate<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            nodes: vec![false; profile.stacks.len()],
            frames: vec![false; profile.frames.len()],
            tasks: vec![false; profile.tasks.len()],
            bytes: 0,
        }
    }

    fn add(&mut self, task: KeptTask, mut stack: Node) {
        let is_new = |seen: &mut bool| !std::mem::replace(seen, true);
        self.bytes += WEIGHT_BYTES;
        if let KeptTask::Whole(task) | KeptTask::Name(task) = task
            && is_new(&mut self.tasks[task as usize])
        {
            self.bytes += TASK_BYTES;
        }
        while let Some((parent, frame)) = self.profile.stacks.edge(stack)
            && is_new(&mut self.nodes[stack as usize])
        {
            self.bytes += NODE_BYTES;
            if is_new(&mut self.frames[frame as usize]) {
                self.bytes += FRAME_BYTES;
            }
            stack = parent;
        }
    }
}

/// What each call, thread and thread's name weighs in all.
struct Totals<'a> {
    profile: &'a Profile,
    nodes: Vec<u64>,
    tasks: Vec<u64>,
    /// For each task, the first of its name, and for those the weight of all.
    namesakes: Vec<u32>,
    names: Vec<u64>,
}

impl<'a> Totals<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut first_by_name = Map::default();
        let tasks = (0..).zip(&profile.tasks);
        let namesakes =
            tasks.map(|(at, it)| *first_by_name.entry((&it.host, &it.comm)).or_insert(at));
        let mut totals = Self {
            profile,
            nodes: vec![0; profile.stacks.len()],
            tasks: vec![0; profile.tasks.len()],
            namesakes: namesakes.collect(),
            names: vec![0; profile.tasks.len()],
        };
        let add = |total: &mut u64, value| *total = total.saturating_add(value);
        for (context, weight) in profile.weights.iter() {
            let namesake = totals.namesakes[context.task as usize];
            add(&mut totals.nodes[context.stack as usize], weight.value);
            add(&mut totals.tasks[context.task as usize], weight.value);
            add(&mut totals.names[namesake as usize], weight.value);
        }
        for (position, (parent, _)) in profile.stacks.edges().enumerate().rev() {
            let child = totals.nodes[position + 1];
            add(&mut totals.nodes[parent as usize], child);
        }
        totals
    }

    /// Tells what is left of a sample without all that weighs `threshold` or less.
    fn gatherer(&self, threshold: u64) -> impl Fn(&Context) -> Gathered {
        let mut node = ROOT;
        let kept_callers = self.profile.stacks.inherit(ROOT, |kept, _| {
            node += 1;
            if self.nodes[node as usize] > threshold {
                node
            } else {
                kept
            }
        });
        move |context| {
            let namesake = self.namesakes[context.task as usize];
            let task = if self.tasks[context.task as usize] > threshold {
                KeptTask::Whole(context.task)
            } else if self.names[namesake as usize] > threshold {
                KeptTask::Name(namesake)
            } else {
                KeptTask::Nothing
            };
            let stack = kept_callers[context.stack as usize];
            Gathered {
                event: context.event,
                task,
                stack,
                is_cut: stack != context.stack,
            }
        }
    }

    /// A low threshold at which `samples` fit in `bytes`, beside those in `estimate`.
    fn threshold_for(&self, samples: &[u32], estimate: &Estimate<'_>, bytes: usize) -> u64 {
        let weights = &self.profile.weights;
        let fits = |threshold| {
            let gather = self.gatherer(threshold);
            let mut estimate = estimate.clone();
            let mut seen = FxHashSet::default();
            samples.iter().all(|&position| {
                let gathered = gather(&weights.at(position).0);
                if seen.insert(gathered) {
                    estimate.add(gathered.task, gathered.stack);
                }
                estimate.bytes <= bytes
            })
        };
        let lightest = samples
            .last()
            .map_or(0, |&position| weights.at(position).1.value);
        let whole = self.nodes[ROOT as usize];
        let next = |threshold: &u64| Some(threshold.saturating_add(threshold / 2 + 1));
        let thresholds = std::iter::successors(Some(lightest), next);
        let mut thresholds = thresholds.take_while(|&threshold| threshold < whole);
        thresholds
            .find(|&threshold| fits(threshold))
            .unwrap_or(whole)
    }
}

impl Profile {
    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.stacks.len() * NODE_BYTES
            + self.weights.len() * WEIGHT_BYTES
            + self.tasks.len() * TASK_BYTES
            + self.frames.len() * FRAME_BYTES
    }

    /// Whether the innermost calls of `stack` have been let go.
    pub(crate) fn is_cut(&self, stack: Node) -> bool {
        let leaf = self.stacks.edge(stack);
        leaf.is_some_and(|(_, frame)| self.frames[frame as usize].is_marker(OTHER))
    }

    /// The same samples, in about so many `bytes`.
    pub(crate) fn shrunk(&self, bytes: usize) -> Self {
        let mut order = Vec::from_iter(0..self.weights.len() as u32);
        order.sort_by_key(|&position| Reverse(self.weights.at(position).1.value));
        let mut estimate = Estimate::new(self);
        let (heaviest, rest): (Vec<u32>, Vec<u32>) = order.into_iter().partition(|&position| {
            let (context, _) = self.weights.at(position);
            // What was cut before weighs more and more, and must not crowd out a stack that is new.
            let stays = estimate.bytes < bytes / 3 && !self.is_cut(context.stack);
            if stays {
                estimate.add(KeptTask::Whole(context.task), context.stack);
            }
            stays
        });
        let totals = Totals::new(self);
        let gather = totals.gatherer(totals.threshold_for(&rest, &estimate, bytes));

        let mut shrunk = Self {
            events: self.events.clone(),
            warnings: vec![WARNING.into()],
            ..Self::default()
        };
        let mut copier = Copier::new(&self.stacks);
        let mut add = |gathered: Gathered, cpu, weight: Weight| {
            let mut stack = copier.copy(gathered.stack, ROOT, |parent, frame| {
                let frame = shrunk.intern_frame(self.frames[frame as usize].clone());
                shrunk.stacks.child(parent, frame)
            });
            if gathered.is_cut {
                let other = shrunk.intern_frame(Frame::marker(OTHER));
                stack = shrunk.stacks.child(stack, other);
            }
            let context = Context {
                event: gathered.event,
                task: shrunk.intern_task(&self.task_of(gathered.task)),
                cpu,
                stack,
            };
            shrunk.add(context, weight);
        };
        for (context, weight) in heaviest.into_iter().map(|it| self.weights.at(it)) {
            let whole = Gathered {
                event: context.event,
                task: KeptTask::Whole(context.task),
                stack: context.stack,
                is_cut: false,
            };
            add(whole, context.cpu, weight);
        }
        for (context, weight) in rest.into_iter().map(|it| self.weights.at(it)) {
            add(gather(&context), None, weight);
        }
        shrunk
    }

    fn task_of(&self, kept: KeptTask) -> Task {
        match kept {
            KeptTask::Whole(task) => self.tasks[task as usize].clone(),
            KeptTask::Name(task) => Task {
                pid: None,
                tid: None,
                ..self.tasks[task as usize].clone()
            },
            KeptTask::Nothing => Task {
                comm: OTHER.into(),
                ..Task::default()
            },
        }
    }
}
