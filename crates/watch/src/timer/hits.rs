//! A named tick, and what the hits of one incident have in common.

use std::hash::BuildHasher;

use ksym::Stack;
use resolve::Resolver;
use rustc_hash::FxBuildHasher;
use sampler::Tick;

use super::Lateness;
use super::commonest::Commonest;
use crate::{Detail, Thread};

const MAX_THREADS: usize = 10;

/// A hit or, where every tick is asked for, any tick.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// The interval and its counts.
    pub tick: &'a Tick,
    /// Its time on the wall clock.
    pub unix_ns: u64,
    /// The interrupted thread.
    pub thread: &'a Thread,
    /// In a watch for late ticks.
    pub lateness: Option<&'a Lateness>,
}

/// The hits of one incident.
#[derive(Debug, Default)]
pub struct Hits {
    /// How many there were, capped ones included.
    pub count: u64,
    /// That of the most delayed one, in a watch for late ticks.
    pub lateness: Option<Lateness>,
    threads: Commonest<u32, Thread>,
    stacks: Commonest<u64, Stack>,
}

impl Hits {
    /// The ten threads that they interrupted most, in that order, each after its number of hits.
    pub fn threads(&self) -> impl Iterator<Item = (u64, &Thread)> {
        self.threads.top(MAX_THREADS)
    }

    /// The commonest stack. Stacks that differ only inside their innermost function count as one.
    pub fn stack(&self) -> Option<&Stack> {
        self.stacks.top(1).next().map(|(_, stack)| stack)
    }

    /// A number that is equal for the stacks that count as one. An empty stack has none.
    pub(super) fn stack_key(stack: &Stack, resolver: &mut Resolver) -> Option<u64> {
        let (_, callers) = stack.locations().split_first()?;
        let function = resolver.function(stack);
        let name = function.map(|frame| frame.symbol.as_deref().unwrap_or(&frame.module));
        Some(FxBuildHasher.hash_one((name, callers)))
    }

    pub(super) fn add(&mut self, hit: &Hit<'_>, stack_key: Option<u64>) {
        let thread = hit.thread;
        self.threads.add(thread.tid, || Thread {
            comm: thread.comm.clone(),
            cgroup: thread.cgroup.clone(),
            stack: Stack::default(),
            ..*thread
        });
        if let Some(key) = stack_key {
            self.stacks.add(key, || thread.stack.clone());
        }
        let late_ns = |lateness: Option<&Lateness>| lateness.map(|it| it.late_ns);
        if late_ns(hit.lateness) > late_ns(self.lateness.as_ref()) {
            self.lateness = hit.lateness.cloned();
        }
    }
}

impl Detail for Hits {
    fn thread(&self) -> Option<&Thread> {
        self.threads().next().map(|(_, thread)| thread)
    }

    fn cause(&self) -> Option<&'static str> {
        self.lateness.as_ref().map(|it| it.cause.name())
    }

    fn blamed_function(&self) -> Option<&str> {
        self.lateness.as_ref()?.enabled_in.as_deref()
    }

    fn hits(&self) -> u64 {
        self.count
    }
}
