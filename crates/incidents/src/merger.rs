//! Decides which places differ only by chance, from where the incidents were caught.
//!
//! A place goes to a function up to two calls further out if that is a common place itself. Failing
//! that, it goes to the nearest function in which, or one call below which, there are several places.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::site::{Key, Site};

/// The place itself, and two callers.
const LEVELS: usize = 3;
/// A function is a common place with one in this many of the incidents below it. A dispatcher is not.
const COMMON_SHARE: u64 = 10;

/// A function with its caller, under one cause, for victims (0) or for culprits (1).
type Call = (String, usize, Site<'static>);

fn call(key: &Key<'static>, role: usize, level: usize) -> Call {
    (key.cause.to_string(), role, key.sites[role].call_at(level))
}

/// What was caught in one function and below it.
#[derive(Default)]
struct Caught {
    itself: u64,
    in_all: u64,
    /// Those in it or one call below.
    near_places: BTreeSet<String>,
}

pub(crate) struct Merger(FxHashMap<Call, Caught>);

impl Merger {
    /// Takes each key with its number of incidents.
    pub fn new<'k>(keys: impl Iterator<Item = (&'k Key<'static>, u64)>) -> Self {
        let mut calls = FxHashMap::<Call, Caught>::default();
        for (key, count) in keys {
            for (role, site) in key.sites.iter().enumerate() {
                for level in 0..LEVELS {
                    let caught = calls.entry(call(key, role, level)).or_default();
                    caught.in_all += count;
                    caught.itself += if level == 0 { count } else { 0 };
                    if level <= 1 {
                        caught.near_places.insert(site.functions[0].to_string());
                    }
                }
            }
        }
        // A thread's outermost function has no caller. All that the thread does lies below it.
        calls.retain(|(_, _, site), _| !site.functions[1].is_empty());
        Self(calls)
    }

    /// The key of the group that `key` belongs to.
    pub fn key(&self, key: &Key<'static>) -> Key<'static> {
        let site = |role: usize| {
            let levels = (0..LEVELS).filter_map(|level| {
                let caught = self.0.get(&call(key, role, level))?;
                Some((level, caught))
            });
            let mut outwards = levels.clone();
            let mut inwards = levels.rev().filter(|(level, _)| *level > 0);
            let taker = inwards
                .find(|(_, caught)| caught.itself * COMMON_SHARE >= caught.in_all)
                .or_else(|| outwards.find(|(_, caught)| caught.near_places.len() > 1));
            key.sites[role].call_at(taker.map_or(0, |(level, _)| level))
        };
        Key {
            cause: key.cause.clone(),
            sites: [0, 1].map(site),
        }
    }
}
