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
    let totals = outline.totals(&own);
    let shown = |node: Node| totals[node as usize].reaches(threshold, totals[ROOT as usize]);
    let order = outline.walk(shown, |node| Reverse(totals[node as usize].value));
    let line = |(node, label, depth): (Node, u32, usize)| Line {
        depth,
        label: outline.labels[label as usize].clone(),
        total: totals[node as usize],
        own: own[node as usize],
    };
    order.into_iter().map(line).collect()
}

/// The innermost functions and what called them, down to `threshold` percent of the whole.
pub fn callers(profile: &Profile, event: EventId, threshold: f64) -> Vec<Line<'_>> {
    let outline = Outline::new(profile, Some(event), TaskNames::Never);
    let own = outline.own_weights();
    let whole = outline.totals(&own)[ROOT as usize];
    // The whole inverted tree can be far larger than the profile, so only what is shown is built:
    // a line holds its stacks, each at the frame that comes next.
    let group = |stacks: Vec<(Node, Weight)>, depth: usize| {
        let mut groups = Map::<u32, (Weight, Vec<_>)>::default();
        for (node, weight) in stacks {
            if let Some((parent, label)) = outline.nodes.edge(node) {
                let (total, members) = groups.entry(label).or_default();
                *total += weight;
                members.push((parent, weight));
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
    let leaves = (0..)
        .zip(own.iter().copied())
        .filter(|(_, weight)| *weight != Weight::default());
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
