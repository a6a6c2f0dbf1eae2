//! Ways to keep only part of a profile.

use crate::frame::file_name;
use crate::names::wildcard;
use crate::profile::Context;
use crate::trie::ROOT;
use crate::{EventId, Frame, FrameKind, Names, Profile, Task, Weight};

/// A test of a sample's innermost frame. The default passes all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Innermost {
    /// If there are any, the paths or file names of the modules that pass. `*` matches anything.
    pub modules: Vec<String>,
    /// The functions that pass.
    pub symbols: Option<Names>,
    /// The kinds of frame that fail.
    pub hidden: Vec<FrameKind>,
    /// Whether a frame without a name fails.
    pub needs_name: bool,
}

impl Innermost {
    /// Whether a sample that ends in `frame` passes.
    pub fn admits(&self, frame: &Frame) -> bool {
        let forms = [&frame.module, file_name(&frame.module)];
        let is_module = |pattern: &String| forms.iter().any(|form| wildcard(pattern, form));
        (self.modules.is_empty() || self.modules.iter().any(is_module))
            && self
                .symbols
                .as_ref()
                .is_none_or(|names| names.matches(frame))
            && !self.hidden.contains(&frame.kind)
            && (frame.symbol.is_ok() || !self.needs_name)
    }
}

impl Profile {
    /// Every distinct task.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter()
    }

    /// Keeps the samples of the tasks for which `wanted` holds.
    pub fn retain_tasks(&mut self, wanted: impl FnMut(&Task) -> bool) {
        let wanted: Vec<bool> = self.tasks.iter().map(wanted).collect();
        self.weights
            .retain(|context, _| wanted[context.task as usize]);
    }

    /// Keeps the samples of one event.
    pub fn retain_event(&mut self, event: EventId) {
        self.weights.retain(|context, _| context.event == event);
    }

    /// Keeps the samples whose innermost frame passes `test`.
    pub fn retain_innermost(&mut self, test: &Innermost) {
        if *test == Innermost::default() {
            return;
        }
        let passes: Vec<bool> = self.frames.iter().map(|it| test.admits(it)).collect();
        let kept = self
            .stacks
            .inherit(false, |_, frame| passes[frame as usize]);
        self.weights
            .retain(|context, _| kept[context.stack as usize]);
        self.waits
            .retain(|place| place.stack.first().is_some_and(|it| test.admits(it)));
    }

    /// Cuts each stack down to its `depth` innermost frames.
    pub fn limit_depth(&mut self, depth: usize) {
        let old = std::mem::take(&mut self.stacks);
        let mut frames = Vec::new();
        self.weights.rewrite(|context, weight| {
            frames.extend(old.upwards(context.stack).take(depth));
            let outermost_first = frames.drain(..).rev();
            let stack = outermost_first.fold(ROOT, |stack, frame| self.stacks.child(stack, frame));
            Some((Context { stack, ..context }, weight))
        });
        self.waits
            .iter_mut()
            .for_each(|place| place.stack.truncate(depth));
    }

    /// A copy with the share `kept`, from 0 to 1, of the samples, taken evenly from all stacks.
    ///
    /// Whole samples go, so the copy holds only the stacks that still have one.
    pub fn thinned(&self, kept: f64) -> Self {
        let mut thinned = Self {
            title: self.title.clone(),
            ..Self::default()
        };
        thinned.note_losses(self.lost, self.warnings.clone());
        // The fractions of samples add up, and the stack that completes one keeps it.
        let mut fractions = vec![0.0; self.events.len()];
        let thin = |context: Context, weight: Weight| {
            let fraction = &mut fractions[context.event.0 as usize];
            let due = weight.samples as f64 * kept + *fraction;
            *fraction = due.fract();
            let samples = due as u64;
            let value = u128::from(weight.value) * u128::from(samples);
            let value = value.checked_div(weight.samples.into())? as u64;
            (samples > 0).then_some((
                context,
                Weight {
                    value,
                    samples,
                    base: 0,
                },
            ))
        };
        thinned.absorb(self, |frame| Some(frame.clone()), thin);
        thinned
    }
}
