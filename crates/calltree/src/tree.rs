//! The tree from its roots down to the callees, or from its leaves up to the callers.

use std::cmp::Reverse;

pub use crate::outline::Label;
use crate::outline::{Outline, TaskNames};
use crate::trie::{Node, ROOT};
use crate::{EventId, Map, Profile, Weight};

/// A node. Lines come each before those below it, and the heaviest sibling first.
#[derive(Clone, Debug)]
pub struct Line<'a> {
    /// Zero at the top.
    pub depth: usize,
    /// The function.
    pub label: Label<'a>,
    /// The samples that this path leads to.
    pub total: Weight,
    /// Those of them whose innermost frame this is.
    pub own: Weight,
}

/// What each function calls, down to `threshold` percent of the whole.
pub fn callees(profile: &Profile, event: EventId, threshold: f64) -> Vec<Line<'_>> {
    let outline = Outline::new(profile, Some(event), TaskNames::IfSeveral);
    let own = outline.own_weights();
    let totals = own.clone().into_totals(&outline.nodes);
    let shown = |node: Node| totals[node].reaches(threshold, totals[ROOT]);
    let order = outline.walk(shown, |node| Reverse(totals[node].value));
    let line = |(node, label, depth): (Node, u32, usize)| Line {
        depth,
        label: outline.labels[label as usize].clone(),
        total: totals[node],
        own: own[node],
    };
    order.map(line).collect()
}

/// The innermost functions and what called them, down to `threshold` percent of the whole.
pub fn callers(profile: &Profile, event: EventId, threshold: f64) -> Vec<Line<'_>> {
    let outline = Outline::new(profile, Some(event), TaskNames::Never);
    let own = outline.own_weights();
    let whole = outline.whole();
    // The whole inverted tree can be far larger than the profile, so only what is shown is built:
    // a line holds its stacks, each as the frame that comes next and the node that it ends in.
    let group = |stacks: Vec<(Node, Node)>, depth: usize| {
        let mut groups = Map::<u32, (Weight, Vec<_>)>::default();
        for (node, end) in stacks {
            if let Some((parent, label)) = outline.nodes.edge(node) {
                let (total, members) = groups.entry(label).or_default();
                *total += own[end];
                members.push((parent, end));
            }
        }
        let shown = groups
            .into_iter()
            .filter(|(_, (total, _))| total.reaches(threshold, whole));
        let mut groups: Vec<_> = shown
            .map(|(label, (total, members))| {
                (&outline.labels[label as usize], total, depth, members)
            })
            .collect();
        groups.sort_unstable_by_key(|&(label, total, ..)| (total.value, Reverse(label)));
        groups
    };
    let leaves = own.iter().map(|(end, _)| (end, end));
    let mut pending = group(leaves.collect(), 0);
    let mut lines = Vec::new();
    while let Some((label, total, depth, members)) = pending.pop() {
        let own = if depth == 0 { total } else { Weight::default() };
        lines.push(Line {
            depth,
            label: label.clone(),
            total,
            own,
        });
        pending.extend(group(members, depth + 1));
    }
    lines
}
