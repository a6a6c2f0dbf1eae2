//! Joins streaks of hits into incidents.
//!
//! Only the sampler says when a streak is over, so each streak lies whole in one incident. A new
//! streak continues an incident if its thread has just been hit there, on another CPU. So an
//! incident ends once its streaks have, and it is too late for another to continue it.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use sampler::{Rule, Streak, Tick};

use super::{Hits, Timer};
use crate::{Incident, Reporter};

/// The threads that were hit too long ago are forgotten when there are this many in all.
const MIN_THREADS_TO_PRUNE: usize = 1024;

/// When hits may follow a thread to another CPU.
#[derive(Clone, Copy, Debug)]
pub(super) struct Migration {
    /// The most time from its last hit to the start of its next streak. It moves within one
    /// period, the interval in which it arrives may not count, and ticks are not exact.
    max_gap_ns: u64,
    /// The most time from its last hit to the first hit of that streak.
    max_wait_ns: u64,
}

impl Migration {
    pub fn new(period_ns: u64, rule: Rule) -> Self {
        let quarters = |count: u64| (period_ns / 4).saturating_mul(count);
        Self {
            max_gap_ns: quarters(9),
            max_wait_ns: quarters(10 + 4 * u64::from(rule.ticks_in_a_row)),
        }
    }
}

/// A streak, as far as it has been added to its incident.
struct OpenStreak {
    start_ns: u64,
    hits: u64,
    incident: u64,
}

struct OpenIncident {
    open_streaks: usize,
    /// From this time on, no streak continues it.
    expiry_ns: u64,
}

struct LastHit {
    incident: u64,
    cpu: u32,
    time_ns: u64,
}

#[derive(Default)]
pub(super) struct Streaks {
    /// `None` where streaks belong to threads already, or there is one CPU.
    pub migration: Option<Migration>,
    /// By CPU or, with a task target, by thread.
    streaks: FxHashMap<u32, OpenStreak>,
    incidents: FxHashMap<u64, OpenIncident>,
    /// The expiry and the key of each incident without an open streak.
    waiting: BTreeSet<(u64, u64)>,
    last_hits: FxHashMap<u32, LastHit>,
    prune_at: usize,
    next_key: u64,
}

impl Streaks {
    /// Ends the incidents that are over by the time of this hit of `streak`.
    pub fn end_before(&mut self, streak: Streak, reporter: &mut Reporter<'_, Timer>) {
        // The end of the streak before it was lost.
        let open = self.streaks.get(&streak.cpu_or_tid);
        if open.is_some_and(|open| open.start_ns != streak.start_ns) {
            self.close(streak.cpu_or_tid);
        }
        self.expire(streak.end_ns, reporter);
    }

    /// Counts a hit, and the capped ones before it, in its incident. Returns that incident's key.
    pub fn add(&mut self, tick: &Tick, streak: Streak, reporter: &mut Reporter<'_, Timer>) -> u64 {
        if !self.streaks.contains_key(&streak.cpu_or_tid) {
            self.open(self.continued(tick, streak), streak, reporter);
        }
        let key = self.count(streak, reporter);
        if let Some(migration) = self.migration.filter(|_| tick.tid() != 0) {
            self.remember(tick, key, migration);
        }
        key
    }

    /// Takes the sampler's word that a streak is over. If all its hits were capped, its thread is
    /// not known, so it is an incident of its own.
    pub fn end(&mut self, streak: Streak, reporter: &mut Reporter<'_, Timer>) {
        let open = self.streaks.get(&streak.cpu_or_tid);
        // A full ring has delayed this word, and a later streak has ended the incident.
        if open.is_some_and(|open| open.start_ns > streak.start_ns) {
            return;
        }
        self.end_before(streak, reporter);
        if !self.streaks.contains_key(&streak.cpu_or_tid) {
            self.open(None, streak, reporter);
        }
        self.count(streak, reporter);
        self.close(streak.cpu_or_tid);
        self.expire(streak.end_ns, reporter);
    }

    /// Ends the incidents that no hit from `time_ns` on can continue.
    pub fn expire(&mut self, time_ns: u64, reporter: &mut Reporter<'_, Timer>) {
        while self.next_expiry_ns().is_some_and(|it| it <= time_ns)
            && let Some((_, key)) = self.waiting.pop_first()
        {
            self.incidents.remove(&key);
            reporter.end(key);
        }
    }

    pub fn next_expiry_ns(&self) -> Option<u64> {
        self.waiting.first().map(|(expiry_ns, _)| *expiry_ns)
    }

    pub fn any_open(&self) -> bool {
        !self.streaks.is_empty()
    }

    fn open(&mut self, continued: Option<u64>, streak: Streak, reporter: &mut Reporter<'_, Timer>) {
        let key = continued.unwrap_or_else(|| {
            self.next_key += 1;
            let span_ns = streak.start_ns..streak.end_ns;
            let incident = Incident::new(span_ns, streak.cpu, Hits::default());
            reporter.begin(self.next_key, incident);
            self.next_key
        });
        let incident = self.incidents.entry(key).or_insert(OpenIncident {
            open_streaks: 0,
            expiry_ns: 0,
        });
        incident.open_streaks += 1;
        self.waiting.remove(&(incident.expiry_ns, key));
        let open = OpenStreak {
            start_ns: streak.start_ns,
            hits: 0,
            incident: key,
        };
        self.streaks.insert(streak.cpu_or_tid, open);
    }

    /// The incident that the tick's thread has brought along from another CPU.
    fn continued(&self, tick: &Tick, streak: Streak) -> Option<u64> {
        let migration = self.migration?;
        let last = self.last_hits.get(&tick.tid())?;
        let is_soon = streak.start_ns.saturating_sub(last.time_ns) <= migration.max_gap_ns
            && streak.end_ns.saturating_sub(last.time_ns) < migration.max_wait_ns;
        let is_open = self.incidents.contains_key(&last.incident);
        (last.cpu != tick.cpu() && is_soon && is_open).then_some(last.incident)
    }

    fn count(&mut self, streak: Streak, reporter: &mut Reporter<'_, Timer>) -> u64 {
        let open = self
            .streaks
            .get_mut(&streak.cpu_or_tid)
            .expect("it is open");
        if let Some(incident) = reporter.incident_mut(open.incident) {
            incident.detail.count += streak.hits.saturating_sub(open.hits);
            incident.end_ns = incident.end_ns.max(streak.end_ns);
        }
        open.hits = open.hits.max(streak.hits);
        open.incident
    }

    fn remember(&mut self, tick: &Tick, key: u64, migration: Migration) {
        let time_ns = tick.time_ns();
        if self.last_hits.len() >= self.prune_at {
            let oldest_ns = time_ns.saturating_sub(migration.max_wait_ns);
            self.last_hits.retain(|_, last| last.time_ns >= oldest_ns);
            self.prune_at = MIN_THREADS_TO_PRUNE.max(2 * self.last_hits.len());
        }
        let last = LastHit {
            incident: key,
            cpu: tick.cpu(),
            time_ns,
        };
        self.last_hits.insert(tick.tid(), last);
        if let Some(incident) = self.incidents.get_mut(&key) {
            incident.expiry_ns = time_ns.saturating_add(migration.max_wait_ns);
        }
    }

    fn close(&mut self, cpu_or_tid: u32) {
        if let Some(OpenStreak { incident: key, .. }) = self.streaks.remove(&cpu_or_tid)
            && let Some(incident) = self.incidents.get_mut(&key)
        {
            incident.open_streaks -= 1;
            if incident.open_streaks == 0 {
                self.waiting.insert((incident.expiry_ns, key));
            }
        }
    }
}

#[cfg(test)]
mod tests;
