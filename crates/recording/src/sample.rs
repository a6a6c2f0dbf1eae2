//! What the reader of a perf.data hands out.

use std::sync::Arc;

use perfring::{Attr, Record, SampleId, SampleType};
use resolve::Resolver;
use tracefile::perf::{Ending, Entry};
use tracefs::Format;

use crate::profile::OFF_CPU;
use crate::task_names::TaskNames;
use crate::tracks::{HIT_EVENT, INCIDENT_EVENT};

/// One of a recording's events.
#[derive(Clone, Debug)]
pub struct RecordedEvent {
    /// The recorded name, or else one made from the attr.
    pub name: String,
    /// What was measured, and what its samples hold.
    pub attr: Attr,
    /// The layout of a tracepoint's payloads, if it was recorded.
    pub format: Option<Format>,
}

impl RecordedEvent {
    /// The id of the tracepoint, if the event is one.
    pub fn tracepoint(&self) -> Option<u64> {
        (self.attr.kind == Attr::TRACEPOINT).then_some(self.attr.config)
    }

    /// Whether each sample ends a time off the CPU, whose length is its period.
    pub(crate) fn is_off_cpu(&self) -> bool {
        self.name.split(':').next() == Some(OFF_CPU)
    }

    /// Whether each sample ends a watch's hit or incident, whose length is its period.
    pub(crate) fn is_mark(&self) -> bool {
        [HIT_EVENT, INCIDENT_EVENT].contains(&self.name.as_str())
    }
}

/// The waits behind a sample of `offcpu-time`. Its period is their length together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitCount {
    /// How many there were.
    pub count: u64,
    /// Whether they are a batch of short ones. The stack is then that of one of them, and the
    /// sample's time lies after their ends.
    pub is_estimated: bool,
}

/// One sample that passed the filter. Give `data` to [`Resolver::stack`] for its stack.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// The position of `event` in [`Recording::events`](crate::Recording::events).
    pub event_index: usize,
    /// What it is a sample of.
    pub event: &'a RecordedEvent,
    /// When it was taken; 0 if the recording has no times.
    pub time_ns: u64,
    /// How many events it stands for; 1 if the recording does not say.
    pub period: u64,
    /// A tracepoint's payload. It is empty for an event that was only read at another's sample.
    pub payload: &'a [u8],
    /// The record's own fields, such as the CPU and the task.
    pub data: perfring::Sample<'a>,
    pub(crate) task_names: &'a TaskNames,
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub(crate) fn new(
        entry: &Entry<'_>,
        event: &'a RecordedEvent,
        data: perfring::Sample<'a>,
        task_names: &'a TaskNames,
    ) -> Self {
        Self {
            event_index: entry.event,
            event,
            time_ns: entry.time_ns,
            period: data.period().unwrap_or(1),
            payload: data.raw(),
            data,
            task_names,
        }
    }

    /// How many waits it stands for, if it is of `offcpu-time` and short waits were sampled.
    #[inline]
    pub fn waits(&self) -> Option<WaitCount> {
        let has_count = self
            .event
            .attr
            .sample_type
            .contains(SampleType::TRANSACTION);
        if !has_count || !self.event.is_off_cpu() {
            return None;
        }
        let batched = self.data.extras().ok()?.transaction?;
        Some(WaitCount {
            count: batched.max(1),
            is_estimated: batched > 0,
        })
    }

    /// The task's name at the time.
    #[inline]
    pub fn comm<'r>(&self, resolver: &'r mut Resolver) -> Option<&'r Arc<str>>
    where
        'a: 'r,
    {
        self.task_names
            .of(self.data.pid()?, self.data.tid()?, self.time_ns, resolver)
    }
}

/// What [`Recording::for_each`](crate::Recording::for_each) hands out.
#[derive(Clone, Copy, Debug)]
pub enum Item<'a> {
    /// A sample. One that read a whole group comes once for each member that had counted.
    Sample(Sample<'a>),
    /// Any other record, whatever the filter says. The resolver has already seen it.
    #[allow(missing_docs)]
    Record {
        event_index: usize,
        time_ns: u64,
        id: SampleId,
        record: Record<'a>,
    },
    /// All that has arrived was handed out: the moment to flush output and show progress.
    #[allow(missing_docs)]
    Progress { bytes_read: u64 },
}

/// What is known once a recording has been read.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadSummary {
    /// By event, how many samples were handed out.
    pub samples: Vec<u64>,
    /// How many records did not reach the recording.
    pub lost: u64,
    /// How often the kernel stopped an event that fired too fast.
    pub throttles: u64,
    /// Whether the recording is whole, and what was skipped.
    pub ending: Ending,
    /// Why embedded symbols could not be used, if some could not.
    pub symbols_problem: Option<String>,
}

impl ReadSummary {
    /// A sentence for each kind of record that is missing or out of place.
    pub(crate) fn doubts(&self) -> impl Iterator<Item = String> {
        let counts = [
            (self.lost, "records were lost while recording"),
            (
                self.ending.unknown_records,
                "records of an unknown type or event were skipped",
            ),
            (
                self.ending.late_records,
                "records lie too far from their place, and came out of time order",
            ),
        ];
        let counts = counts.into_iter().filter(|&(count, _)| count > 0);
        counts
            .map(|(count, what)| format!("{count} {what}"))
            .chain(self.symbols_problem.clone())
    }
}
