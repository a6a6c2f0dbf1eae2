//! What calls one function, and what it calls.

use std::cmp::Reverse;

use crate::outline::{Outline, TaskNames};
use crate::tree::Label;
use crate::{EventId, Map, Profile, Weight};

/// A function's direct callers and callees, heaviest first. A sample counts once for each.
#[derive(Clone, Debug, Default)]
pub struct Neighbours<'a> {
    /// The samples that end in the function.
    pub own: Weight,
    /// The samples that pass through it.
    pub total: Weight,
    /// Each with the samples in which it called the function.
    pub callers: Vec<(Label<'a>, Weight)>,
    /// Each with the samples in which the function called it.
    pub callees: Vec<(Label<'a>, Weight)>,
}

impl<'a> Neighbours<'a> {
    /// Those of the function for whose labels `is_function` holds.
    pub fn of(
        profile: &'a Profile,
        event: EventId,
        is_function: impl Fn(&Label<'_>) -> bool,
    ) -> Self {
        let outline = Outline::new(profile, Some(event), TaskNames::Never);
        let is_function: Vec<bool> = outline.labels.iter().map(is_function).collect();
        let mut found = Self::default();
        // Each sum keeps the last stack that was added to it, so that recursion counts once.
        let mut sides = [Map::<u32, (Weight, u32)>::default(), Map::default()];
        let mut stack = Vec::new();
        for (node, weight) in outline.own_weights().iter() {
            stack.clear();
            stack.extend(outline.nodes.upwards(node));
            match stack.iter().position(|&label| is_function[label as usize]) {
                None => continue,
                Some(0) => found.own += weight,
                Some(_) => {}
            }
            found.total += weight;
            for call in stack.windows(2) {
                // `call[0]` is the callee, so side 0 gets the callers.
                for side in (0..2).filter(|&side| is_function[call[side] as usize]) {
                    let (sum, last) = sides[side].entry(call[1 - side]).or_default();
                    if std::mem::replace(last, node) != node {
                        *sum += weight;
                    }
                }
            }
        }
        [found.callers, found.callees] = sides.map(|sums| {
            let named = |(label, (sum, _)): (u32, (Weight, u32))| {
                (outline.labels[label as usize].clone(), sum)
            };
            let mut sums: Vec<_> = sums.into_iter().map(named).collect();
            sums.sort_by_key(|(_, sum)| Reverse(sum.value));
            sums
        });
        found
    }
}
