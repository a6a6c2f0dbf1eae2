//! The names that the scheduler's events give tasks.
//!
//! They stand in where a recording has no `COMM` record, as for most tasks in older snapshots.

use std::sync::Arc;

use resolve::Resolver;
use rustc_hash::FxHashMap;
use tracefile::TracingData;
use tracefs::{Abi, Format};

use crate::task_fields::TaskFields;

/// The id in a sample of a task that has been reaped.
const GONE: u32 = u32::MAX;

#[derive(Debug, Default)]
pub(crate) struct TaskNames {
    /// By event, the tasks that its payloads name.
    events: Vec<Option<NamedTasks>>,
    names: FxHashMap<u32, Arc<str>>,
    /// Whether the recorder ran in a pid namespace, whose ids differ from those in payloads.
    is_contained: bool,
}

#[derive(Debug)]
struct NamedTasks {
    abi: Abi,
    /// The task that the sample is from.
    own: Option<TaskFields>,
    other: TaskFields,
}

impl TaskNames {
    /// Takes the recording's next event.
    pub fn add_event(&mut self, format: Option<&Format>, abi: Abi) {
        let format = format.filter(|format| format.system == "sched");
        self.events.push(format.and_then(|format| {
            let (own, other) = match format.name.as_str() {
                "sched_switch" => (TaskFields::find(format, "prev_"), "next_"),
                "sched_waking" | "sched_wakeup" => (None, ""),
                _ => return None,
            };
            Some(NamedTasks {
                abi,
                own,
                other: TaskFields::find(format, other)?,
            })
        }));
    }

    /// For a trace.dat, whose events go by their tracepoints' ids.
    pub fn by_tracepoint(tracing: &TracingData) -> Self {
        let mut names = Self::default();
        for id in 0..=u16::MAX {
            if tracing.formats.range(u64::from(id)..).next().is_none() {
                break;
            }
            names.add_event(tracing.formats.get(&id.into()), tracing.abi);
        }
        names
    }

    /// Saves the work, for a reader that asks for no names.
    pub fn disable(&mut self) {
        self.events.fill_with(|| None);
    }

    #[inline(always)]
    pub fn learns_from(&self, event: usize) -> bool {
        self.events[event].is_some()
    }

    /// Takes the payload of a sample of the thread `tid`.
    #[inline(never)]
    pub fn learn(&mut self, event: usize, tid: Option<u32>, payload: &[u8]) {
        let Some(Some(NamedTasks { abi, own, other })) = self.events.get(event) else {
            return;
        };
        let mut learn = |tid, comm: &[u8]| {
            if self
                .names
                .get(&tid)
                .is_none_or(|known| known.as_bytes() != comm)
            {
                self.names.insert(tid, String::from_utf8_lossy(comm).into());
            }
        };
        // Every idle task has the id 0, and needs no name from here.
        if let Some(own) = own.as_ref().and_then(|own| own.read(payload, *abi))
            && let Some(tid) = tid.filter(|&tid| tid != GONE)
        {
            self.is_contained |= tid != own.tid;
            if tid != 0 {
                learn(tid, own.comm);
            }
        }
        if let Some(other) = other
            .read(payload, *abi)
            .filter(|it| it.tid != 0 && !self.is_contained)
        {
            learn(other.tid, other.comm);
        }
    }

    /// The name that the latest event gave the thread.
    pub fn get(&self, tid: u32) -> Option<&Arc<str>> {
        self.names.get(&tid)
    }

    /// The name that the recording's own records give a task, or else the scheduler's events.
    #[inline]
    pub fn of<'a>(
        &'a self,
        pid: u32,
        tid: u32,
        time_ns: u64,
        resolver: &'a mut Resolver,
    ) -> Option<&'a Arc<str>> {
        resolver
            .thread_name(pid, tid, time_ns)
            .or_else(|| self.get(tid))
    }
}
