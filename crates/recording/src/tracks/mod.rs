//! Feeds a recording of either format to a [`timeline::TimelineBuilder`].

mod perf_data;
mod stacks;
mod trace_dat;
mod tracepoint;

use timeline::{Selection, Task, Timeline, TimelineBuilder, TimelineOptions};
use tracefile::perf::Host;

pub use self::perf_data::{HIT_EVENT, INCIDENT_EVENT, PerfTracks};

use crate::{Contents, Filter, Input, ReadError, ReadObserver, ReadProblem};

/// What is wanted of a recording.
#[derive(Clone, Debug, Default)]
pub struct TimelineRequest {
    /// The tracks follow from all events; this chooses what is shown and counted.
    pub filter: Filter,
    /// Whether totals are enough, without tracks or events.
    pub totals_only: bool,
    /// Reading stops with an error once more events than this were kept. A live session,
    /// which cannot be read again, ends its timeline there.
    pub most_events: Option<usize>,
}

impl Input {
    /// Follows the events of a perf.data or a trace.dat, and gives the result this input's name.
    pub fn timeline(
        self,
        symbols: ksym::Options,
        request: TimelineRequest,
        observer: &mut dyn ReadObserver,
    ) -> Result<Timeline, ReadError> {
        let title = self.title().to_owned();
        let is_live = self.is_live;
        let mut timeline = match self.contents(symbols)? {
            Contents::PerfData(recording) => {
                perf_data::read(recording, request, is_live, observer)?
            }
            Contents::TraceDat(recording) => trace_dat::read(&recording, &request, observer)?,
        };
        timeline.title = title;
        Ok(timeline)
    }
}

impl TimelineRequest {
    fn options(&self, has_switches: bool) -> TimelineOptions {
        TimelineOptions {
            has_switches,
            cpus: self.filter.cpus.as_ref().map(|cpus| cpus.iter().collect()),
            span_ns: self.filter.span_ns.clone().unwrap_or(0..=u64::MAX),
            totals_only: self.totals_only,
            ..TimelineOptions::default()
        }
    }

    #[inline]
    fn check_size(&self, builder: &TimelineBuilder) -> Result<(), ReadProblem> {
        match self.most_events {
            Some(most) if builder.event_count() > most => Err(ReadProblem::TooManyEvents(most)),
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

        let mut timeline = builder.finish(&Selection {
            task: filter.has_tasks().then_some(&task),
            event: Some(&|name| filter.admits_event(name)),
        });
        let facts = [&host.name, &host.kernel, &host.arch].map(String::as_str);
        let facts: Vec<_> = facts.into_iter().filter(|fact| !fact.is_empty()).collect();
        timeline.origin = facts.join(" · ");
        timeline.unix_offset_ns = host.unix_offset_ns();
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
