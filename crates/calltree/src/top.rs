//! The few tasks and stacks that weigh most, for a summary.

use std::cmp::Reverse;

use crate::outline::{Label, Outline, TaskNames};
use crate::place::{self, Call};
use crate::shrink::OTHER;
use crate::{EventId, FrameKind, Map, Profile, Task, Weight};

/// Up to `count` threads, heaviest first.
pub fn tasks(profile: &Profile, event: EventId, count: usize) -> Vec<(&Task, Weight)> {
    let mut weights = Map::<u32, Weight>::default();
    for (context, weight) in profile.weights_of(event) {
        *weights.entry(context.task).or_default() += weight;
    }
    let tasks = weights
        .into_iter()
        .map(|(task, weight)| (&profile.tasks[task as usize], weight));
    let mut tasks: Vec<_> = tasks.filter(|(task, _)| task.tid.is_some()).collect();
    tasks.sort_unstable_by_key(|&(task, weight)| (Reverse(weight.value), task));
    tasks.truncate(count);
    tasks
}

/// How much of a stack a summary shows.
#[derive(Clone, Copy, Debug)]
pub struct Depth {
    /// How many of the program's own functions or, in a stack that has none, of any.
    pub own: usize,
    /// How many of the kernel's innermost functions come before the program's own.
    pub kernel: usize,
}

impl Depth {
    fn cut<'l, 'a>(self, stack: impl Iterator<Item = &'l Label<'a>> + Clone) -> Vec<&'l Label<'a>> {
        let is_own_call = place::own_code(stack.clone().map(call));
        let is_own = |label: &&Label<'_>| {
            let call = call(label);
            call.symbol.is_some() && is_own_call(&call)
        };
        let mut own = stack.clone().filter(is_own).take(self.own).peekable();
        if own.peek().is_none() {
            return stack.take(self.own).collect();
        }
        let kernel = stack.take_while(|label| label.kind == FrameKind::Kernel);
        kernel.take(self.kernel).chain(own).collect()
    }
}

fn call<'l>(label: &'l Label<'_>) -> Call<'l> {
    // Any other name in brackets stands for a module whose functions have no names.
    let is_named = !label.name.starts_with('[') || label.name == place::COLLECTING;
    Call {
        symbol: is_named.then_some(&label.name),
        module: label.module,
        is_kernel: label.kind == FrameKind::Kernel,
        is_inline: label.inline,
        // An interpreted function's module is its source file.
        is_interpreted: label.module.ends_with(".py"),
    }
}

/// Up to `count` stacks, heaviest first, each cut to `depth` and leaf first. Stacks that agree that
/// far count as one. Samples that have no stack are left out, and so are the [`unranked`].
pub fn stacks(
    profile: &Profile,
    event: EventId,
    count: usize,
    depth: Depth,
) -> Vec<(Vec<Label<'_>>, Weight)> {
    let outline = Outline::new(profile, Some(event), TaskNames::Never);
    let mut weights = Map::<Vec<&Label<'_>>, Weight>::default();
    for (node, weight) in outline
        .own_weights()
        .iter()
        .filter(|(_, weight)| weight.samples > 0)
    {
        let labels = outline
            .nodes
            .upwards(node)
            .map(|label| &outline.labels[label as usize]);
        let mut labels = labels.peekable();
        if labels
            .next_if(|leaf| leaf.kind == FrameKind::Marker && leaf.name == OTHER)
            .is_some()
        {
            continue;
        }
        let labels = Vec::from_iter(labels.filter(|label| label.kind != FrameKind::Marker));
        *weights.entry(depth.cut(labels.into_iter())).or_default() += weight;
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

/// The samples whose innermost calls a [bounded](crate::Collector::bounded) collector has let go.
pub fn unranked(profile: &Profile, event: EventId) -> Weight {
    let mut sum = Weight::default();
    let cut = profile
        .weights_of(event)
        .filter(|it| profile.is_cut(it.0.stack));
    cut.for_each(|(_, weight)| sum += weight);
    sum
}
