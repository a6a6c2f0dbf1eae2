//! Each context's weight. A large profile is mostly this, so it holds no hashes and no padding.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;

use crate::Weight;
use crate::profile::Context;

/// Contexts keep the order in which they were first added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Weights {
    contexts: Vec<Context>,
    /// Parallel to `contexts`.
    weights: Vec<Weight>,
    positions: HashTable<u32>,
}

impl Weights {
    pub fn len(&self) -> usize {
        self.contexts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.contexts.is_empty()
    }

    pub fn keys(&self) -> &[Context] {
        &self.contexts
    }

    pub fn at(&self, position: u32) -> (Context, Weight) {
        let position = position as usize;
        (self.contexts[position], self.weights[position])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Context, &Weight)> + Clone {
        self.contexts.iter().zip(&self.weights)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Context, &mut Weight)> {
        self.contexts.iter().zip(&mut self.weights)
    }

    #[inline]
    pub fn add(&mut self, context: Context, weight: Weight) {
        match self.position_or(context, self.len()) {
            Some(known) => self.weights[known] += weight,
            None => {
                self.contexts.push(context);
                self.weights.push(weight);
            }
        }
    }

    /// The position of `context`. If it has none, the caller must put it at `new`.
    #[inline]
    fn position_or(&mut self, context: Context, new: usize) -> Option<usize> {
        let contexts = &self.contexts;
        let entry = self.positions.entry(
            FxBuildHasher.hash_one(context),
            |&position| contexts[position as usize] == context,
            |&position| FxBuildHasher.hash_one(contexts[position as usize]),
        );
        match entry {
            Entry::Occupied(known) => Some(*known.get() as usize),
            Entry::Vacant(vacant) => {
                vacant.insert(new as u32);
                None
            }
        }
    }

    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
            return;
        }
        for (&context, &weight) in other.iter() {
            self.add(context, weight);
        }
    }

    /// Replaces or drops each entry in place, and adds up those whose contexts become equal.
    pub fn rewrite(
        &mut self,
        mut change: impl FnMut(Context, Weight) -> Option<(Context, Weight)>,
    ) {
        self.positions.clear();
        let mut kept = 0;
        for position in 0..self.len() {
            let changed = change(self.contexts[position], self.weights[position]);
            let Some((context, weight)) = changed else {
                continue;
            };
            match self.position_or(context, kept) {
                Some(known) => self.weights[known] += weight,
                None => {
                    self.contexts[kept] = context;
                    self.weights[kept] = weight;
                    kept += 1;
                }
            }
        }
        self.contexts.truncate(kept);
        self.weights.truncate(kept);
    }

    pub fn retain(&mut self, mut wanted: impl FnMut(&Context, &Weight) -> bool) {
        self.rewrite(|context, weight| wanted(&context, &weight).then_some((context, weight)));
    }
}
