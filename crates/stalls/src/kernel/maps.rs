//! The maps that all the programs share.

use ebpf::{Array, HashMap, Host, PerfEventArray};

use super::state::{Cpu, Globals, MAX_SHARDS, SLOTS_PER_SHARD, Surveyed, Thread};
use crate::histogram::BUCKETS;

/// Threads beyond this many are counted as unobserved.
pub const MAX_THREADS: usize = 1 << 17;

pub type Deadlines = [u64; MAX_SHARDS * SLOTS_PER_SHARD];

/// The events through which the programs write to a CPU's ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// With the current task's whole stack.
    Stack,
    /// With the kernel's part of it.
    KernelStack,
    Plain,
    /// Plain, and it wakes the reader.
    Urgent,
    /// A stall. These have a ring of their own, so that stacks cannot crowd them out.
    Stall,
}

impl Output {
    pub const ALL: [Self; 5] = [
        Self::Stack,
        Self::KernelStack,
        Self::Plain,
        Self::Urgent,
        Self::Stall,
    ];

    pub fn index(self, cpu: u32) -> usize {
        cpu as usize * Self::ALL.len() + self as usize
    }
}

#[derive(Debug)]
pub struct Maps {
    pub globals: Array<Globals>,
    /// Each is followed by its histogram of lengths.
    pub cpus: Array<Cpu>,
    /// By the thread's id in the first pid namespace.
    pub threads: HashMap<Thread>,
    /// All zeros, since a new thread's state is too large for a program's stack.
    pub blank_thread: Array<Thread>,
    /// The deadline of each open span, so that any CPU can tell whether one is overdue.
    pub deadlines: Array<Deadlines>,
    /// The target's threads, by their ids in our pid namespace, until they are enlisted.
    pub wanted: HashMap<u64>,
    pub surveyed: Array<Surveyed>,
    pub outputs: PerfEventArray,
}

impl Maps {
    pub fn new(cpus: usize, has_tasks: bool) -> Result<Self, ebpf::Error> {
        let host = Host::Kernel;
        Ok(Self {
            globals: Array::new(host, "why_globals", 1)?,
            cpus: Array::with_tail(host, "why_cpus", cpus, BUCKETS)?,
            threads: HashMap::growing(host, "why_threads", MAX_THREADS)?,
            blank_thread: Array::new(host, "why_blank", 1)?,
            deadlines: Array::new(host, "why_deadlines", 1)?,
            wanted: HashMap::growing(host, "why_wanted", if has_tasks { MAX_THREADS } else { 1 })?,
            surveyed: Array::new(host, "why_surveyed", 1)?,
            outputs: PerfEventArray::new(host, "why_rings", cpus * Output::ALL.len())?,
        })
    }

    /// How many of the deadlines' shards are in use.
    pub fn shards(&self) -> usize {
        self.cpus.entries().min(MAX_SHARDS)
    }
}
