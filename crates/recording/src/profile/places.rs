//! Counts waits by where they were, and keeps the longest.

use std::sync::Arc;

use calltree::waits::{WaitPlace, WaitTotals};
use ksym::{Location, Stack, Symbolizer};
use rustc_hash::FxHashMap;

use super::frame;

#[derive(Default)]
pub(super) struct WaitPlaces(FxHashMap<Arc<str>, FxHashMap<Vec<Location>, WaitTotals>>);

impl WaitPlaces {
    pub fn add(&mut self, comm: Option<&Arc<str>>, stack: &Stack, wait: WaitTotals) {
        let stacks = self.0.entry(comm.cloned().unwrap_or_default()).or_default();
        match stacks.get_mut(stack.locations()) {
            Some(totals) => *totals += wait,
            None => drop(stacks.insert(stack.locations().into(), wait)),
        }
    }

    pub fn named(&self, symbolizer: &mut Symbolizer, no_inline: bool) -> Vec<WaitPlace> {
        let mut places = Vec::new();
        for (comm, stacks) in &self.0 {
            for (locations, &totals) in stacks {
                let mut stack = Vec::new();
                for &location in locations {
                    let frames = symbolizer.frames(location).iter();
                    stack.extend(frames.filter(|it| !(no_inline && it.inline)).map(frame));
                }
                let comm = comm.clone();
                places.push(WaitPlace {
                    comm,
                    stack,
                    totals,
                });
            }
        }
        places
    }
}
