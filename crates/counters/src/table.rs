//! Results, as rows ready to print.

use std::collections::HashMap;
use std::time::Duration;

use session::Thread;

use crate::plan::Plan;
use crate::tally::{Key, Source, Tallies, add};
use crate::{CountSettings, Metric, Tally, derive, sort};

/// The counts of a run, or of an interval.
#[derive(Clone, Debug)]
pub struct Table {
    /// By event, in the order asked for, then by the sort keys. Generated events come last.
    pub rows: Vec<Row>,
    /// The time that the counts cover.
    pub elapsed: Duration,
    /// How that time varies between runs, in nanoseconds.
    pub elapsed_spread: Option<Spread>,
    /// With intervals, the time from the start to this report.
    pub until: Option<Duration>,
    /// How many runs each figure is the mean of.
    pub runs: usize,
    /// Whether rows are split by thread.
    pub per_thread: bool,
    /// Whether rows are split by CPU.
    pub per_cpu: bool,
}

impl Table {
    /// What perf calls the elapsed time, as if it were an event.
    pub const DURATION_EVENT: &str = "duration_time";

    /// The elapsed time as a count.
    pub fn duration_row(&self) -> Row {
        let elapsed_ns = self.elapsed.as_nanos() as u64;
        Row {
            name: Self::DURATION_EVENT.into(),
            filter: None,
            bound_to: None,
            task: None,
            cpu: None,
            tally: Tally {
                raw: elapsed_ns,
                enabled_ns: elapsed_ns,
                running_ns: elapsed_ns,
            },
            unit: Some("ns".into()),
            scale: 1.0,
            is_generated: false,
            metric: None,
            spread: self.elapsed_spread,
            absence: None,
            event: usize::MAX,
        }
    }
}

/// One event's count, for one thread or CPU or for all.
#[derive(Clone, Debug)]
pub struct Row {
    /// The event's name.
    pub name: String,
    /// The event's filter.
    pub filter: Option<String>,
    /// The CPUs that the event is bound to, if it has its own.
    pub bound_to: Option<evspec::CpuSet>,
    /// The thread. In a table split by thread, none stands for threads that could not be told apart.
    pub task: Option<Task>,
    /// The CPU.
    pub cpu: Option<u32>,
    /// The unscaled count and its times.
    pub tally: Tally,
    /// The unit of the count times `scale`.
    pub unit: Option<String>,
    /// What one count is worth.
    pub scale: f64,
    /// Whether it is the sum of a `:u` row and a `:k` row.
    pub is_generated: bool,
    /// A rate or a ratio that puts the count in context.
    pub metric: Option<Metric>,
    /// How the count varies between runs.
    pub spread: Option<Spread>,
    pub(crate) absence: Option<Absence>,
    /// The index of its event in the plan; for a generated row, of the `:u` event.
    pub(crate) event: usize,
}

impl Row {
    /// The count, scaled for multiplexing, or why there is none.
    pub fn count(&self) -> Result<u64, Absence> {
        self.absence
            .map_or(self.tally.scaled().ok_or(Absence::NotCounted), Err)
    }

    pub(crate) fn thread(&self) -> Option<Thread> {
        self.task.as_ref().map(|task| task.thread)
    }
}

/// A thread and its latest name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its ids.
    pub thread: Thread,
    /// Its name, which may hold any character.
    pub comm: String,
}

/// Why a row has no count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    /// The event exists, but never got to count.
    NotCounted,
    /// This machine lacks the event.
    NotSupported,
}

impl Absence {
    /// `not counted` or `not supported`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotCounted => "not counted",
            Self::NotSupported => "not supported",
        }
    }
}

/// How a figure varies between runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The sample standard deviation.
    pub deviation: f64,
    /// The standard error of the mean, as a share of the mean. perf prints this after `+-`.
    pub relative_error: f64,
}

impl Spread {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0)).sqrt();
        (count > 1.0).then(|| Self {
            deviation,
            relative_error: deviation / count.sqrt() / mean.max(f64::MIN_POSITIVE),
        })
    }
}

#[derive(Default)]
pub(crate) struct Measurement {
    pub tallies: Tallies,
    pub elapsed: Duration,
}

impl Measurement {
    /// Adds `change`, as taken by [`since`](Self::since), so that no count is ever reported twice.
    pub fn advance(&mut self, change: &Self) {
        self.elapsed += change.elapsed;
        for (&key, &tally) in &change.tallies {
            add(&mut self.tallies, key, tally);
        }
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let before = |key| earlier.tallies.get(key).copied().unwrap_or_default();
        let changes = self
            .tallies
            .iter()
            .map(|(key, tally)| (*key, tally.less(before(key))));
        Self {
            tallies: changes.collect(),
            elapsed: self.elapsed.saturating_sub(earlier.elapsed),
        }
    }
}

pub(crate) struct Tabulator<'a> {
    pub plan: &'a Plan,
    pub settings: &'a CountSettings,
    pub names: &'a HashMap<Thread, String>,
    /// On whole CPUs the clocks run while nothing else does.
    pub counts_idle_time: bool,
}

impl Tabulator<'_> {
    /// The mean of `runs`, of which there is at least one.
    pub fn table(&self, runs: &[Measurement], until: Option<Duration>) -> Table {
        let CountSettings {
            per_thread,
            per_cpu,
            ..
        } = *self.settings;
        let mut sums = Tallies::new();
        for (&key, &tally) in runs.iter().flat_map(|run| &run.tallies) {
            add(&mut sums, key, tally);
        }
        if per_thread || per_cpu {
            sums.retain(|_, tally| *tally != Tally::default());
        }
        for (index, planned) in self.plan.events.iter().enumerate() {
            if planned.absence().is_some() {
                let key = Key {
                    source: Source::Event(index),
                    thread: None,
                    cpu: None,
                };
                sums.insert(key, Tally::default());
            }
        }
        let mut rows: Vec<Row> = sums
            .into_iter()
            .filter_map(|(key, sum)| self.row(key, sum, runs))
            .collect();
        let times = runs.iter().map(|run| run.elapsed);
        let elapsed = times.clone().sum::<Duration>() / runs.len() as u32;
        derive::add_sums(&mut rows, self.plan);
        derive::add_metrics(&mut rows, self.plan, elapsed, self.counts_idle_time);
        sort::sort(&mut rows, self.settings);
        Table {
            rows,
            elapsed,
            elapsed_spread: Spread::of(times.map(|time| time.as_nanos() as f64)),
            until,
            runs: runs.len(),
            per_thread,
            per_cpu,
        }
    }

    fn row(&self, key: Key, sum: Tally, runs: &[Measurement]) -> Option<Row> {
        let Source::Event(index) = key.source else {
            return None;
        };
        let planned = &self.plan.events[index];
        let counts = runs
            .iter()
            .filter_map(|run| run.tallies.get(&key)?.scaled());
        Some(Row {
            name: planned.event.name.clone(),
            filter: planned.event.filter().map(String::from),
            bound_to: self.plan.binding(planned).cloned(),
            task: key.thread.map(|thread| Task {
                thread,
                comm: self.names.get(&thread).cloned().unwrap_or_default(),
            }),
            cpu: key.cpu,
            tally: sum.divided_by(runs.len() as u64),
            unit: planned.event.unit.clone(),
            scale: planned.event.scale,
            is_generated: false,
            metric: None,
            spread: Spread::of(counts.map(|count| count as f64)),
            absence: planned.absence(),
            event: index,
        })
    }
}
