//! Joins neighbouring hits into incidents.

use std::hash::BuildHasher;

use ksym::{Stack, Symbolizer};
use rustc_hash::{FxBuildHasher, FxHashMap};
use sampler::Streak;

use super::commonest::Commonest;
use super::{Hit, Incident, IncidentTask};

const ANNOUNCE_AFTER_NS: u64 = 1_000_000_000;
const MAX_TASKS: usize = 10;

/// A histogram of how long incidents lasted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lengths {
    /// For each of [`BOUNDS_NS`](Self::BOUNDS_NS), how many lasted at most that long.
    pub at_most: [u64; Self::BOUNDS_NS.len()],
    /// How many there were in all.
    pub count: u64,
    /// Their lengths, added up.
    pub sum_ns: u64,
}

impl Lengths {
    /// From a millisecond to five minutes.
    pub const BOUNDS_NS: [u64; 12] = {
        const MS: u64 = 1_000_000;
        [
            MS,
            5 * MS,
            10 * MS,
            25 * MS,
            50 * MS,
            100 * MS,
            250 * MS,
            500 * MS,
            1000 * MS,
            5000 * MS,
            30_000 * MS,
            300_000 * MS,
        ]
    };

    fn add(&mut self, length_ns: u64) {
        for (count, bound_ns) in self.at_most.iter_mut().zip(Self::BOUNDS_NS) {
            *count += u64::from(length_ns <= bound_ns);
        }
        (self.count, self.sum_ns) = (self.count + 1, self.sum_ns.saturating_add(length_ns));
    }
}

#[derive(Debug, Default)]
struct Open {
    incident: Incident,
    tasks: Commonest<u32, IncidentTask>,
    stacks: Commonest<u64, Stack>,
    was_announced: bool,
}

impl Open {
    fn add(&mut self, hit: &Hit<'_>, streak: Streak, symbolizer: &mut Symbolizer) {
        (self.incident.end_ns, self.incident.hits) = (streak.end_ns, streak.hits);
        let (pid, tid) = (hit.tick.pid(), hit.tick.tid());
        self.tasks.add(tid, || IncidentTask {
            pid,
            tid,
            comm: hit.comm.cloned(),
            cgroup: hit.cgroup.cloned(),
            hits: 0,
        });
        if let Some((leaf, callers)) = hit.stack.locations().split_first() {
            let function = symbolizer
                .frames(*leaf)
                .last()
                .map(|frame| frame.symbol.as_deref().unwrap_or(&frame.module));
            self.stacks
                .add(FxBuildHasher.hash_one((function, callers)), || {
                    hit.stack.clone()
                });
        }
        let late_ns = |lateness: Option<&super::Lateness>| lateness.map(|it| it.late_ns);
        if late_ns(hit.lateness) > late_ns(self.incident.lateness.as_ref()) {
            self.incident.lateness = hit.lateness.cloned();
        }
    }

    fn report(&self, is_open: bool) -> Incident {
        let tasks = self.tasks.top(MAX_TASKS).map(|(hits, task)| IncidentTask {
            hits,
            ..task.clone()
        });
        let stack = self.stacks.top(1).next().map(|(_, stack)| stack.clone());
        Incident {
            is_open,
            tasks: tasks.collect(),
            stack: stack.unwrap_or_default(),
            ..self.incident.clone()
        }
    }
}

/// The incidents that are open, by CPU or by thread.
#[derive(Debug, Default)]
pub(super) struct Incidents {
    open: FxHashMap<u32, Open>,
    /// Those that have ended or are to be announced, in order.
    pub due: Vec<Incident>,
    pub begun: u64,
    pub lengths: Lengths,
}

impl Incidents {
    /// Ends the incident on `streak`'s lane if it belongs to an earlier streak, whose end was lost.
    pub fn end_before(&mut self, streak: Streak) {
        if self
            .open
            .get(&streak.lane)
            .is_some_and(|open| open.incident.start_ns != streak.start_ns)
        {
            self.close(streak.lane);
        }
    }

    pub fn add(&mut self, hit: &Hit<'_>, streak: Streak, symbolizer: &mut Symbolizer) {
        let open = self.open.entry(streak.lane).or_insert_with(|| {
            self.begun += 1;
            let start_unix_ns = hit
                .unix_ns
                .saturating_sub(streak.end_ns.saturating_sub(streak.start_ns));
            let incident = Incident {
                start_ns: streak.start_ns,
                start_unix_ns,
                cpu: hit.tick.cpu(),
                ..Incident::default()
            };
            Open {
                incident,
                ..Open::default()
            }
        });
        open.add(hit, streak, symbolizer);
        if open.incident.length_ns() >= ANNOUNCE_AFTER_NS
            && !std::mem::replace(&mut open.was_announced, true)
        {
            self.due.push(open.report(true));
        }
    }

    pub fn end(&mut self, streak: Streak) {
        if let Some(open) = self
            .open
            .get_mut(&streak.lane)
            .filter(|open| open.incident.start_ns == streak.start_ns)
        {
            (open.incident.end_ns, open.incident.hits) = (streak.end_ns, streak.hits);
            self.close(streak.lane);
        }
    }

    /// Ends the incidents that have had no hit since `time_ns`.
    pub fn end_quiet_since(&mut self, time_ns: u64) {
        let quiet = self
            .open
            .iter()
            .filter(|(_, open)| open.incident.end_ns < time_ns);
        let mut lanes: Vec<_> = quiet
            .map(|(lane, open)| (open.incident.end_ns, *lane))
            .collect();
        lanes.sort_unstable();
        lanes.into_iter().for_each(|(_, lane)| self.close(lane));
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut Incident> {
        self.open.values_mut().map(|open| &mut open.incident)
    }

    pub fn on_lane(&mut self, lane: u32) -> Option<&mut Incident> {
        self.open.get_mut(&lane).map(|open| &mut open.incident)
    }

    pub fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    fn close(&mut self, lane: u32) {
        if let Some(open) = self.open.remove(&lane) {
            self.lengths.add(open.incident.length_ns());
            self.due.push(open.report(false));
        }
    }
}
