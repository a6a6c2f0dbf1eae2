//! The tree at the grain of functions, which trees, flame graphs and folded text all show.

use std::borrow::Cow;
use std::cmp::Reverse;

use crate::node_weights::NodeWeights;
use crate::profile::Context;
use crate::trie::{Copier, Node, ROOT, Trie};
use crate::{EventId, FrameKind, Profile, Set, Weight};

/// What a node shows. Labels sort by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label<'a> {
    /// See [`Frame::name`](crate::Frame::name).
    pub name: Cow<'a, str>,
    /// The path of the binary.
    pub module: &'a str,
    /// Where it runs.
    pub kind: FrameKind,
    /// Whether it was inlined into its caller.
    pub inline: bool,
}

/// Whether stacks start with their task's name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TaskNames {
    Always,
    /// Not in a comparison, where two builds may well have two names.
    IfSeveral,
    Never,
}

pub(crate) struct Outline<'a> {
    pub labels: Set<Label<'a>>,
    /// Indices of labels.
    pub nodes: Trie,
    profile: &'a Profile,
    /// Positions in the profile's weights, each with the node that its stack ends in.
    ends: Vec<(u32, Node)>,
}

impl<'a> Outline<'a> {
    /// The tree of `event`, or of all events.
    pub fn new(profile: &'a Profile, event: Option<EventId>, task_names: TaskNames) -> Self {
        let contexts = profile.weights.keys();
        let is_wanted = |context: &Context| event.is_none_or(|event| event == context.event);
        let wanted = (0..)
            .zip(contexts)
            .filter(|(_, context)| is_wanted(context));
        let comm = |context: &Context| &*profile.tasks[context.task as usize].comm;
        let with_tasks = !profile.is_comparison()
            && match task_names {
                TaskNames::Always => true,
                TaskNames::IfSeveral => {
                    let mut names = wanted.clone().map(|(_, context)| comm(context));
                    let first = names.next();
                    names.any(|name| Some(name) != first)
                }
                TaskNames::Never => false,
            };

        let mut order = Vec::from_iter(wanted.map(|(position, context)| (position, context.task)));
        if with_tasks {
            order.sort_by_key(|&(_, task)| task);
        }
        let mut labels = Set::default();
        let mut nodes = Trie::default();
        let mut frame_labels = vec![None; profile.frames.len()];
        let mut task_roots = vec![None; profile.tasks.len()];
        let mut copier = Copier::new(&profile.stacks);
        let ends = order.into_iter().map(|(position, _)| {
            let context = &contexts[position as usize];
            let root =
                *task_roots[context.task as usize].get_or_insert_with(|| match comm(context) {
                    name if with_tasks && !name.is_empty() => {
                        let label = Label {
                            name: name.into(),
                            module: "",
                            kind: FrameKind::Marker,
                            inline: false,
                        };
                        nodes.child(ROOT, labels.insert_full(label).0 as u32)
                    }
                    _ => ROOT,
                });
            let end = copier.copy(context.stack, root, |parent, index| {
                let label = *frame_labels[index as usize].get_or_insert_with(|| {
                    let frame = &profile.frames[index as usize];
                    let label = Label {
                        name: frame.name(),
                        module: &frame.module,
                        kind: frame.kind,
                        inline: frame.inline,
                    };
                    labels.insert_full(label).0 as u32
                });
                nodes.child(parent, label)
            });
            (position, end)
        });
        let ends = ends.collect();
        Self {
            labels,
            nodes,
            profile,
            ends,
        }
    }

    /// The profile's weights, with stacks that are nodes of this tree.
    pub fn weights(&self) -> impl Iterator<Item = (Context, Weight)> {
        self.ends.iter().map(|&(position, stack)| {
            let (context, weight) = self.profile.weights.at(position);
            (Context { stack, ..context }, weight)
        })
    }

    /// The weight of all its samples.
    pub fn whole(&self) -> Weight {
        let mut whole = Weight::default();
        self.weights().for_each(|(_, weight)| whole += weight);
        whole
    }

    /// Each node's own weight.
    pub fn own_weights(&self) -> NodeWeights {
        let weights = self.weights();
        NodeWeights::new(
            &self.nodes,
            weights.map(|(context, weight)| (context.stack, weight)),
        )
    }

    /// The nodes that are `shown`, each before its children, with their labels and depths from 0.
    /// Siblings come by `rank`, then by name.
    pub fn walk<R: Ord>(
        &self,
        shown: impl Fn(Node) -> bool,
        rank: impl Fn(Node) -> R,
    ) -> impl Iterator<Item = (Node, u32, usize)> {
        let mut by_name: Vec<usize> = (0..self.labels.len()).collect();
        by_name.sort_unstable_by_key(|&label| &self.labels[label]);
        let mut places = vec![0; by_name.len()];
        for (place, label) in by_name.into_iter().enumerate() {
            places[label] = place as u32;
        }
        // Only the children that do not directly follow their parent have to be looked up.
        let mut branches = Vec::new();
        let mut has_branches = vec![false; self.nodes.len()];
        for ((parent, label), node) in self.nodes.edges().zip(1..) {
            if parent + 1 != node && shown(node) {
                branches.push((parent, node, label));
                has_branches[parent as usize] = true;
            }
        }
        branches.sort_unstable_by_key(|&(parent, ..)| parent);

        let mut pending = Vec::new();
        let mut parent = ROOT;
        let mut depth = 0;
        std::iter::from_fn(move || {
            let siblings = pending.len();
            let next = self.nodes.next_child(parent).filter(|it| shown(it.0));
            pending.extend(next.map(|(node, label)| (node, label, depth)));
            if has_branches[parent as usize] {
                let start = branches.partition_point(|it| it.0 < parent);
                let children = branches[start..].iter().take_while(|it| it.0 == parent);
                pending.extend(children.map(|&(_, node, label)| (node, label, depth)));
                pending[siblings..].sort_unstable_by_key(|&(node, label, _)| {
                    Reverse((rank(node), places[label as usize]))
                });
            }
            let line = pending.pop()?;
            parent = line.0;
            depth = line.2 + 1;
            Some(line)
        })
    }
}
