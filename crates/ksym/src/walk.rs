//! Judges the kernel's walk of frame pointers, which stops without a word where it meets a
//! function that keeps none.

use rustc_hash::FxHashMap;

use crate::embedded::WalkEnd;
use crate::module_id::ModuleId;
use crate::modules::Module;
use crate::{Location, Reason, Stack, StackBuilder, Symbolizer};

/// Forgetting only costs repeats.
const MAX_REMEMBERED: usize = 20_000;
const MAX_JUNK_FRAMES: usize = 3;

/// What has been worked out about walks so far.
#[derive(Default)]
pub(crate) struct Walks {
    /// `None` where the file is not at hand.
    pub ends: FxHashMap<Location, Option<WalkEnd>>,
    is_go: FxHashMap<ModuleId, bool>,
    /// By the frames on either side.
    skipped: FxHashMap<[Location; 2], Option<Location>>,
}

impl Symbolizer {
    #[inline]
    pub(crate) fn walk_end(&mut self, location: Location) -> Option<WalkEnd> {
        if let Some(&known) = self.walks.ends.get(&location) {
            return known;
        }
        let end = match self.modules.touch(location.module) {
            Some(Module::File(file)) => self.embedded.walk_end(file, location).or_else(|| {
                let image = file.image_quietly(&self.files).ok()?;
                image.walk_end(location, &self.files)
            }),
            // No thread starts in generated code.
            Some(Module::Function(_)) => return Some(WalkEnd::Early),
            _ => {
                let is_generated = location.module.reason() == Some(Reason::NoJitSymbol);
                return is_generated.then_some(WalkEnd::Early);
            }
        };
        *self.walks.ends.entry(location).or_insert(end)
    }

    #[inline]
    fn is_go(&mut self, module: ModuleId) -> bool {
        *self.walks.is_go.entry(module).or_insert_with(|| {
            let Some(Module::File(file)) = self.modules.touch(module) else {
                return false;
            };
            let has_table = |image: &mut crate::image::Image| image.go().is_some();
            self.embedded.has_go_root(file) || file.image_quietly(&self.files).is_ok_and(has_table)
        })
    }

    fn skipped_call(&mut self, leaf: Location, next: Location) -> Option<Location> {
        *self.walks.skipped.entry([leaf, next]).or_insert_with(|| {
            let Module::File(file) = self.modules.touch(leaf.module)? else {
                return None;
            };
            file.image_quietly(&self.files)
                .ok()?
                .skipped_call(leaf, next)
        })
    }
}

impl Stack {
    fn end_at(&mut self, index: usize) {
        self.locations.truncate(index + 1);
        self.addresses.truncate(index + 1);
    }
}

impl StackBuilder<'_> {
    /// Says that the last `count` frames are all that a walk of frame pointers found in user space.
    /// Marks the stack as truncated if that is known to have stopped short of its root.
    #[inline]
    pub fn finish_walk(&mut self, count: usize) {
        let walks = &mut self.symbolizer.walks;
        if walks.ends.len() + walks.is_go.len() + walks.skipped.len() > MAX_REMEMBERED {
            *walks = Walks::default();
        }
        let first = self.stack.locations.len().saturating_sub(count);
        let mut walked = self.stack.locations[first..].iter().map(|it| it.module);
        let outermost = walked.rfind(|module| module.reason().is_none());
        if let Some(module) = outermost.filter(|&it| self.symbolizer.is_go(it)) {
            self.mend_go_walk(first, module);
        }
        let Some(&last) = self.stack.locations[first..].last() else {
            return;
        };
        if !self.has_strayed() && self.symbolizer.walk_end(last) != Some(WalkEnd::Early) {
            return;
        }
        // The C library keeps no frame pointer at the root, so the walk may have gone on into junk.
        let locations = &self.stack.locations;
        let mut before_last = (first..locations.len() - 1).rev().take(MAX_JUNK_FRAMES);
        match before_last.find(|&it| self.symbolizer.walk_end(locations[it]) == Some(WalkEnd::Root))
        {
            Some(root) => self.stack.end_at(root),
            None => self.mark_truncated(),
        }
    }

    /// Drops what lies past the root, and restores the caller of a leaf that has no frame.
    fn mend_go_walk(&mut self, first: usize, module: ModuleId) {
        let stack = &mut *self.stack;
        let symbolizer = &mut *self.symbolizer;
        let is_root = |it: &Location| {
            it.module == module && symbolizer.walk_end(*it) == Some(WalkEnd::GoRoot)
        };
        if let Some(root) = stack.locations[first..].iter().position(is_root) {
            stack.end_at(first + root);
        }
        if let [leaf, next, ..] = stack.locations[first..]
            && leaf.module == module
            && next.module == module
            && let Some(skipped) = symbolizer.skipped_call(leaf, next)
        {
            let bias = stack.addresses[first].wrapping_sub(leaf.offset);
            stack.locations.insert(first + 1, skipped);
            stack
                .addresses
                .insert(first + 1, skipped.offset.wrapping_add(bias));
        }
    }
}
