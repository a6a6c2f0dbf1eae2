//! Puts an interpreter's frames among the native ones.

use std::ops::Range;
use std::sync::Arc;

use interpreter::{Activity, CallStack, Interpreters};
use ksym::{Interpreted, Location, Runtime, Stack, Task};
use perfring::Sample;

use crate::Resolver;

/// Forgetting which locations are in the loop only costs repeats.
const MAX_REMEMBERED: usize = 14_000;

impl Resolver {
    /// The note under an interpreter's frames whose places among the native ones are not known.
    pub const FRAMES_TOGETHER: &str = "[python frames together]";
    /// The note under an interpreter's frames whose callers are missing.
    pub const FRAMES_CUT: &str = "[python frames cut]";
    /// The note above the frame that the cycle collector has interrupted.
    pub const COLLECTING: &str = "[garbage collection]";
    /// The note above the frame of a thread that sleeps until it gets the GIL.
    pub const WAITING_FOR_GIL: &str = "[waiting for the GIL]";

    /// Gives stacks the frames that the kernel has copied from `interpreters`.
    pub fn set_interpreters(&mut self, interpreters: Option<Arc<Interpreters>>) {
        self.interpreters = interpreters;
    }

    /// The addresses of the GIL, if the thread held it at a sample whose payload has frames.
    pub fn gil_held_in(&self, sample: &Sample<'_>) -> Option<Range<u64>> {
        self.interpreters.as_ref()?.held_gil(sample.raw())
    }

    /// The addresses of the GIL, if thread `tid` holds it now.
    pub fn gil_held_by(&self, tid: u32) -> Option<Range<u64>> {
        self.interpreters.as_ref()?.frames_of_sleeper(tid)?.held_gil
    }

    /// The sample's frames are in its payload, or else came in a record of their own.
    #[inline]
    pub(crate) fn add_interpreted(&mut self, sample: &Sample<'_>, stack: &mut Stack) {
        let Some(interpreters) = &self.interpreters else {
            return;
        };
        let kept = || interpreters.take_kept(sample.tid()?, sample.time_ns()?);
        if let Some(calls) = interpreters.frames(sample.raw()).or_else(kept) {
            self.insert_calls(&calls, stack);
        }
    }

    /// The frames of a thread that sleeps, as they are now.
    pub(crate) fn calls_of_sleeper(&self, task: Task) -> Option<CallStack> {
        self.interpreters.as_ref()?.frames_of_sleeper(task.tid)
    }

    fn is_in_loop(&mut self, location: Location) -> bool {
        if self.in_loop.len() >= MAX_REMEMBERED {
            self.in_loop.clear();
        }
        location.has_module()
            && *self.in_loop.entry(location).or_insert_with(|| {
                let function = self.symbolizer.frames(location).last();
                function.is_some_and(|it| it.symbol.as_deref().is_ok_and(is_interpreter_loop))
            })
    }

    pub(crate) fn insert_calls(&mut self, calls: &CallStack, stack: &mut Stack) {
        let locations = stack.locations();
        let first_user = locations.partition_point(|it| it.is_kernel());
        let user = first_user..locations.len();
        let mut loops = Vec::from_iter(user.filter(|&index| self.is_in_loop(locations[index])));
        let is_in_loop = loops.first() == Some(&first_user);
        // A call of the loop that is just starting or ending has no frame.
        if loops.len() == calls.loops + 1 && loops[0] <= first_user + 1 && !stack.is_truncated() {
            loops.remove(0);
        }
        let is_placed = !calls.is_cut && !stack.is_truncated() && loops.len() == calls.loops;
        // Frame pointers may lead through a few junk frames. Under those, equal calls add up.
        let together = match loops[..] {
            [first] if !stack.is_truncated() => first + 1,
            [first, _, ..] => first + 1,
            _ => locations.len(),
        };
        // They go under their call of the loop, whose own inlined calls are callees of theirs.
        let place = |loop_index: usize| match loops.get(loop_index) {
            Some(&index) if is_placed => index + 1,
            _ => together,
        };

        // From the outermost on, so that the places of the others stay as they are.
        let mut insert = |index, frame| self.symbolizer.insert_interpreted(stack, index, frame);
        if calls.frames.is_empty() {
            return;
        } else if calls.is_cut {
            insert(together, note(Self::FRAMES_CUT));
        } else if !is_placed {
            insert(together, note(Self::FRAMES_TOGETHER));
        }
        for frame in calls.frames.iter().rev() {
            let function = frame.function.as_ref();
            let named = Interpreted {
                runtime: Runtime::Python,
                symbol: function.map(|it| it.name.clone()),
                file: function.map(|it| it.file.clone()),
                line: frame.line,
            };
            insert(place(frame.loop_index), named);
        }
        match calls.activity {
            // This is a finalizer, or another thread that runs while one waits.
            Some(Activity::Collecting) if is_in_loop => {}
            Some(Activity::Collecting) => insert(place(0), note(Self::COLLECTING)),
            Some(Activity::WaitingForGil) => insert(place(0), note(Self::WAITING_FOR_GIL)),
            None => {}
        }
    }
}

/// Compilers add suffixes such as `.cold`. From 3.14 each instruction may be a function.
fn is_interpreter_loop(name: &str) -> bool {
    name.starts_with("_PyEval_EvalFrameDefault") || name.starts_with("_TAIL_CALL_")
}

fn note(text: &str) -> Interpreted {
    Interpreted {
        runtime: Runtime::Python,
        symbol: Some(text.into()),
        file: None,
        line: None,
    }
}
