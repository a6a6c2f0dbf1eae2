//! Keeps the list of a target's threads, from the records of their births and deaths.
//!
//! A CPU that is online for the first time needs events for each of them. `/proc` cannot tell that
//! an orphan descends from the target, nor which thread started another.

use std::collections::BTreeSet;

use perfring::{Attr, Batch, Layout, Record, Task, kind};

use crate::{Tasks, Thread};

#[derive(Debug)]
pub(crate) struct Descendants {
    threads: BTreeSet<Thread>,
    layout: Layout,
    /// The records of this pass over the rings, each with whether it is a birth.
    noted: Vec<(Task, bool)>,
}

impl Descendants {
    pub fn new(tasks: &Tasks) -> Self {
        Self {
            threads: tasks.threads().into_iter().collect(),
            layout: Layout::new(&Attr::default()),
            noted: Vec::new(),
        }
    }

    pub fn note(&mut self, side_band: &Batch<'_>) {
        for raw in side_band.records() {
            if matches!(raw.kind(), kind::FORK | kind::EXIT)
                && let Ok(Record::Fork(task) | Record::Exit(task)) = self.layout.decode(raw)
            {
                self.noted.push((task, raw.kind() == kind::FORK));
            }
        }
    }

    /// Applies the records of all rings in time order.
    pub fn finish_pass(&mut self) {
        self.noted.sort_by_key(|(task, _)| task.time_ns);
        for (task, is_birth) in self.noted.drain(..) {
            let Task { pid, tid, .. } = task;
            let parent = Thread {
                pid: task.parent_pid,
                tid: task.parent_tid,
            };
            // A stranger can be born with the id of a thread whose exit was lost.
            match is_birth && self.threads.contains(&parent) {
                true => self.threads.insert(Thread { pid, tid }),
                false => self.threads.remove(&Thread { pid, tid }),
            };
        }
    }

    pub fn threads(&self) -> Vec<Thread> {
        self.threads.iter().copied().collect()
    }
}
