//! Samples' stacks as a timeline holds them.

use std::ops::Range;

use ksym::Location;
use rustc_hash::FxHashMap;
use timeline::{Frame, FrameId, StackId, TimelineBuilder};

use resolve::Resolver;

/// Stores stacks, naming each location only once.
#[derive(Default)]
pub(super) struct Stacks {
    /// For each location, its part of `frames`.
    locations: FxHashMap<Location, Range<usize>>,
    frames: Vec<FrameId>,
    stack: Vec<FrameId>,
}

impl Stacks {
    pub fn store(
        &mut self,
        locations: &[Location],
        resolver: &mut Resolver,
        builder: &mut TimelineBuilder,
    ) -> StackId {
        self.stack.clear();
        for &location in locations {
            let range = self.locations.entry(location).or_insert_with(|| {
                let start = self.frames.len();
                let named = resolver.frames(location).iter();
                self.frames.extend(named.map(|it| builder.frame(frame(it))));
                start..self.frames.len()
            });
            self.stack.extend_from_slice(&self.frames[range.clone()]);
        }
        builder.stack(&self.stack)
    }
}

fn frame(frame: &ksym::Frame) -> Frame {
    let file_name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    Frame {
        name: match &frame.symbol {
            Ok(name) if frame.inline => format!("{name} (inlined)"),
            Ok(name) => name.to_string(),
            Err(reason) => format!("[unknown: {reason}]"),
        },
        place: match frame.file.as_deref().zip(frame.line) {
            Some((file, line)) => format!("{}:{line}", file_name(file)),
            None => file_name(&frame.module),
        },
        kernel: frame.kernel,
    }
}
