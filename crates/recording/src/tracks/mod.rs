//! Feeds a recording of either format to a [`timeline::TimelineBuilder`].

mod perf_data;
mod stacks;
mod trace_dat;
mod tracepoint;

use timeline::{Selection, Task, Timeline, TimelineBuilder, TimelineOptions};
use tracefile::perf::Host;

pub use self::perf_data::{HIT_EVENT, INCIDENT_EVENT, PerfTracks};
pub use self::trace_dat::read_trace_dat;
use crate::{Filter, FilterError};

/// What is wanted of a recording.
#[derive(Clone, Debug, Default)]
pub struct TimelineRequest {
    /// The tracks follow from all events; this chooses what is shown and counted.
    pub filter: Filter,
    /// Whether totals are enough, without tracks or events.
    pub totals_only: bool,
    /// Reading stops with an error once more events than this were kept.
    pub most_events: Option<usize>,
}

/// Why there is no timeline.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The recording cannot be read.
    #[error(transparent)]
    Reading(#[from] tracefile::Error),
    /// The filter does not suit the recording.
    #[error(transparent)]
    Filter(#[from] FilterError),
    /// The samples cannot be placed.
    #[error("its samples have no times; `perf record -T` records them")]
    NoTimes,
    /// [`TimelineRequest::most_events`] was passed.
    #[error(
        "it has more than {0} events, which is the most that a page can hold; choose a span with --time"
    )]
    TooLarge(usize),
}

impl TimelineRequest {
    fn settings(&self, has_switches: bool) -> TimelineOptions {
        TimelineOptions {
            has_switches,
            cpus: self.filter.cpus.as_ref().map(|cpus| cpus.iter().collect()),
            span_ns: self.filter.span_ns.clone().unwrap_or(0..=u64::MAX),
            totals_only: self.totals_only,
            ..TimelineOptions::default()
        }
    }

    #[inline]
    fn check_size(&self, builder: &TimelineBuilder) -> Result<(), Error> {
        match self.most_events {
            Some(most) if builder.event_count() > most => Err(Error::TooLarge(most)),
            _ => Ok(()),
        }
    }

    fn finish(
        &self,
        builder: TimelineBuilder,
        host: &Host,
        lost: u64,
        is_complete: bool,
    ) -> Timeline {
        let filter = &self.filter;
        // Where processes are not recorded, a process id finds its main thread.
        let task = |task: &Task| {
            filter.admits_task(task.pid.or(Some(task.tid)), Some(task.tid))
                && filter.admits_comm(Some(&task.comm))
        };
        let has_tasks =
            !(filter.pids.is_empty() && filter.tids.is_empty() && filter.comms.is_empty());
        let mut timeline = builder.finish(&Selection {
            task: has_tasks.then_some(&task),
            event: Some(&|name| filter.admits_event(name)),
        });
        let facts = [&host.name, &host.kernel, &host.arch].map(String::as_str);
        let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        timeline.origin = facts.join(" · ");
        if lost > 0 {
            timeline.losses.push(format!(
                "{lost} events were lost while recording, and their time is unknown"
            ));
        }
        if !is_complete {
            timeline.losses.push("the recording is cut off".into());
        }
        timeline
    }
}
