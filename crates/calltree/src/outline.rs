//! The tree at the grain of functions, which trees, flame graphs and folded text all show.

use std::borrow::Cow;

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
    pub nodes: Trie<u32>,
    /// The profile's weights, with stacks that are nodes of this tree.
    pub weights: Vec<(Context, Weight)>,
}

impl<'a> Outline<'a> {
    /// The tree of `event`, or of all events.
    pub fn new(profile: &'a Profile, event: Option<EventId>, task_names: TaskNames) -> Self {
        let all = profile
            .weights
            .iter()
            .map(|(context, weight)| (*context, *weight));
        let mut weights: Vec<_> = all
            .filter(|(context, _)| event.is_none_or(|event| event == context.event))
            .collect();
        let comm = |context: &Context| &*profile.tasks[context.task as usize].comm;
        let with_tasks = !profile.is_comparison()
            && match task_names {
                TaskNames::Always => true,
                TaskNames::IfSeveral => weights
                    .windows(2)
                    .any(|pair| comm(&pair[0].0) != comm(&pair[1].0)),
                TaskNames::Never => false,
            };

        if with_tasks {
            weights.sort_by_key(|(context, _)| context.task);
        }
        let mut labels = Set::default();
        let mut nodes = Trie::default();
        let mut frame_labels = vec![None; profile.frames.len()];
        let mut task_roots = vec![None; profile.tasks.len()];
        let mut copier = Copier::new(&profile.stacks);
        for (context, _) in &mut weights {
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
            context.stack = copier.copy(context.stack, root, |parent, index| {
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
        }
        Self {
            labels,
            nodes,
            weights,
        }
    }

    /// Each node's own weight.
    pub fn own_weights(&self) -> Vec<Weight> {
        let mut own = vec![Weight::default(); self.nodes.len()];
        for &(context, weight) in &self.weights {
            own[context.stack as usize] += weight;
        }
        own
    }

    /// Each node's weight with that of all below it.
    pub fn totals(&self, own: &[Weight]) -> Vec<Weight> {
        let mut totals = own.to_vec();
        for (index, (parent, _)) in self.nodes.edges().enumerate().rev() {
            let below = totals[index + 1];
            totals[parent as usize] += below;
        }
        totals
    }

    /// The nodes that are `shown`, each before its children, with their labels and depths from 0.
    /// Siblings come by `rank`, then by name.
    pub fn walk<R: Ord>(
        &self,
        shown: impl Fn(Node) -> bool,
        rank: impl Fn(Node) -> R,
    ) -> Vec<(Node, u32, usize)> {
        let mut by_name: Vec<usize> = (0..self.labels.len()).collect();
        by_name.sort_unstable_by_key(|&label| &self.labels[label]);
        let mut places = vec![0; by_name.len()];
        for (place, label) in by_name.into_iter().enumerate() {
            places[label] = place as u32;
        }
        let edges = self.nodes.edges().zip(1..).filter(|&(_, node)| shown(node));
        let mut edges: Vec<_> = edges
            .map(|((parent, label), node)| {
                (parent, rank(node), places[label as usize], node, label)
            })
            .collect();
        edges.sort_unstable();
        let mut first_child = vec![edges.len(); self.nodes.len()];
        for (index, edge) in edges.iter().enumerate().rev() {
            first_child[edge.0 as usize] = index;
        }

        let mut order = Vec::with_capacity(edges.len());
        let mut path = vec![(ROOT, first_child[0])];
        while let Some((parent, next)) = path.last_mut() {
            let Some(&(.., node, label)) = edges.get(*next).filter(|edge| edge.0 == *parent) else {
                path.pop();
                continue;
            };
            *next += 1;
            order.push((node, label, path.len() - 1));
            path.push((node, first_child[node as usize]));
        }
        order
    }
}
