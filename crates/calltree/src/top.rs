//! The few tasks and stacks that weigh most, for a summary.

use std::cmp::Reverse;

use crate::outline::{Label, Outline, TaskNames};
use crate::profile::OTHER;
use crate::{EventId, Map, Profile, Task, Weight};

/// Up to `count` threads, heaviest first.
pub fn tasks(profile: &Profile, event: EventId, count: usize) -> Vec<(&Task, Weight)> {
    let mut weights = Map::<u32, Weight>::default();
    for (context, weight) in profile.weights_of(event) {
        *weights.entry(context.task).or_default() += weight;
    }
    let tasks = weights
        .into_iter()
        .map(|(task, weight)| (&profile.tasks[task as usize], weight));
    let mut tasks: Vec<_> = tasks
        .filter(|(task, _)| task.tid.is_some() || &*task.comm != OTHER)
        .collect();
    tasks.sort_unstable_by_key(|&(task, weight)| (Reverse(weight.value), task));
    tasks.truncate(count);
    tasks
}

/// Up to `count` stacks, heaviest first, each cut to its `depth` innermost functions and leaf first.
/// Stacks that agree that far count as one. Samples that have no stack are left out.
pub fn stacks(
    profile: &Profile,
    event: EventId,
    count: usize,
    depth: usize,
) -> Vec<(Vec<Label<'_>>, Weight)> {
    let outline = Outline::new(profile, Some(event), TaskNames::Never);
    let mut weights = Map::<Vec<&Label<'_>>, Weight>::default();
    for (node, weight) in (0..)
        .zip(outline.own_weights())
        .filter(|(_, weight)| weight.samples > 0)
    {
        let labels = outline
            .nodes
            .upwards(node)
            .map(|label| &outline.labels[label as usize]);
        let labels = labels
            .filter(|label| label.kind != crate::FrameKind::Marker)
            .take(depth);
        *weights.entry(labels.collect()).or_default() += weight;
    }
    weights.swap_remove(&Vec::new());
    weights.sort_unstable_by(|a, ours, b, theirs| {
        theirs.value.cmp(&ours.value).then_with(|| a.cmp(b))
    });
    let heaviest = weights.into_iter().take(count);
    heaviest
        .map(|(labels, weight)| (labels.into_iter().cloned().collect(), weight))
        .collect()
}
