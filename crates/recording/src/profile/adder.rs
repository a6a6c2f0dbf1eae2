//! Adds stacks up on another core, while this one resolves the next.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use calltree::{Collector, EventId, Sample, Task, Unit};
use ksym::{Location, Stack};

/// A batch of this many locations and samples still fits a core's cache.
const BATCH_SIZE: usize = 8192;
const BATCHES_IN_FLIGHT: usize = 16;
/// How many of a batch's last tasks are searched for a sample's.
const RECENT_TASKS: usize = 8;

pub(super) struct Adder {
    host: Arc<str>,
    batch: Batch,
    event_count: usize,
    sender: SyncSender<Batch>,
    collector: Arc<Mutex<Collector<Location>>>,
}

#[derive(Default)]
struct Batch {
    new_events: Vec<(String, Unit)>,
    tasks: Vec<Task>,
    entries: Vec<Entry>,
    /// The entries' stacks, one after another.
    locations: Vec<Location>,
    /// Dropped once the batch has been added.
    receipt: Option<SyncSender<()>>,
}

impl Batch {
    /// `events` holds the collector's id for each event that has been declared.
    fn add_to(self, collector: &mut Collector<Location>, events: &mut Vec<EventId>) {
        for (name, unit) in &self.new_events {
            events.push(collector.event(name, *unit));
        }
        let mut rest = &self.locations[..];
        for entry in &self.entries {
            let stack;
            (stack, rest) = rest.split_at(entry.depth);
            let sample = Sample {
                event: events[entry.event],
                task: &self.tasks[entry.task],
                cpu: entry.cpu,
                weight: entry.weight,
                stack,
                truncated: entry.truncated,
            };
            collector.add_counted(sample, entry.count);
        }
    }
}

struct Entry {
    event: usize,
    task: usize,
    cpu: Option<u32>,
    weight: u64,
    count: u64,
    depth: usize,
    truncated: bool,
}

impl Adder {
    pub fn start(host: &str) -> io::Result<Self> {
        let (sender, batches) = sync_channel::<Batch>(BATCHES_IN_FLIGHT);
        let collector = Arc::<Mutex<_>>::default();
        let shared = Arc::clone(&collector);
        thread::Builder::new()
            .name("add stacks".into())
            .spawn(move || {
                let mut events = Vec::new();
                for batch in batches {
                    batch.add_to(&mut lock(&shared), &mut events);
                }
            })?;
        Ok(Self {
            host: host.into(),
            batch: Batch::default(),
            event_count: 0,
            sender,
            collector,
        })
    }

    /// Declares an event, and returns its number.
    pub fn event(&mut self, name: String, unit: Unit) -> usize {
        self.batch.new_events.push((name, unit));
        self.event_count += 1;
        self.event_count - 1
    }

    /// Adds a sample that counts as `count` of them.
    pub fn add(
        &mut self,
        event: usize,
        task: TaskRef<'_>,
        cpu: Option<u32>,
        weight: u64,
        count: u64,
        stack: &Stack,
    ) {
        let Batch {
            tasks,
            entries,
            locations,
            ..
        } = &mut self.batch;
        let mut recent = (0..tasks.len()).rev().take(RECENT_TASKS);
        let task = recent
            .find(|&index| task.is(&tasks[index]))
            .unwrap_or_else(|| {
                tasks.push(task.to_task(&self.host));
                tasks.len() - 1
            });

        entries.push(Entry {
            event,
            task,
            cpu,
            weight,
            count,
            depth: stack.locations().len(),
            truncated: stack.is_truncated(),
        });
        locations.extend_from_slice(stack.locations());
        if locations.len() + entries.len() >= BATCH_SIZE {
            let next = Batch {
                entries: Vec::with_capacity(entries.capacity()),
                locations: Vec::with_capacity(locations.capacity()),
                ..Batch::default()
            };
            // Sending fails only if the worker has panicked, which `collector` passes on.
            let _ = self.sender.send(std::mem::replace(&mut self.batch, next));
        }
    }

    /// Waits until the collector has every sample so far.
    pub fn collector(&mut self) -> MutexGuard<'_, Collector<Location>> {
        let (receipt, added) = sync_channel(0);
        self.batch.receipt = Some(receipt);
        let _ = self.sender.send(std::mem::take(&mut self.batch));
        let _ = added.recv();
        lock(&self.collector)
    }
}

fn lock(collector: &Mutex<Collector<Location>>) -> MutexGuard<'_, Collector<Location>> {
    collector.lock().expect("adding stacks does not panic")
}

/// A [`Task`] whose name is borrowed, since counting references across cores is slow.
#[derive(Clone, Copy)]
pub(super) struct TaskRef<'a> {
    pub comm: Option<&'a Arc<str>>,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
}

impl TaskRef<'_> {
    pub fn is(self, task: &Task) -> bool {
        (self.pid, self.tid) == (task.pid, task.tid)
            && self.comm.is_some_and(|comm| Arc::ptr_eq(comm, &task.comm))
    }

    pub fn to_task(self, host: &Arc<str>) -> Task {
        Task {
            host: host.clone(),
            comm: Task::name_or_number(self.comm, self.tid),
            pid: self.pid,
            tid: self.tid,
        }
    }
}
