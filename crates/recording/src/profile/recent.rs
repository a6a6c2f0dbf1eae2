//! A profile of the last few seconds, which one thread feeds and another looks at.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use calltree::{Collector, Profile, Task};
use ksym::{Location, Stack};

use super::adder::TaskRef;
use super::{frame, unit};
use crate::{Filter, Input, Item, ReadError, ReadObserver};

/// The samples that nobody has looked at yet.
#[derive(Default)]
pub struct Arrivals(Mutex<Collector<Location>>);

impl Arrivals {
    /// Reads `input` to its end, and gathers the samples that pass `filter`.
    pub fn read(
        &self,
        input: Input,
        symbols: ksym::Options,
        filter: Filter,
        observer: &mut dyn ReadObserver,
    ) -> Result<(), ReadError> {
        let mut recording = input.perf_data(symbols)?;
        recording
            .set_filter(filter)
            .map_err(|error| recording.error(error))?;
        let host = recording.header().host.name.as_str().into();
        let mut events = Vec::new();
        for event in recording.events() {
            events.push(self.lock().event(&event.name, unit(event)));
        }
        let mut stack = Stack::default();
        let mut task = Task::default();
        // Held from a batch's first sample until its locations have names.
        let mut held = None;
        recording.read(observer, |item, resolver| {
            match item {
                Item::Sample(sample) => {
                    resolver.stack(&sample.data, &mut stack);
                    let sampled = TaskRef {
                        comm: sample.comm(resolver),
                        pid: sample.data.pid(),
                        tid: sample.data.tid(),
                    };
                    if !sampled.is(&task) {
                        task = sampled.to_task(&host);
                    }
                    let collector = held.get_or_insert_with(|| self.lock());
                    if events.len() <= sample.event_index {
                        events.push(collector.event(&sample.event.name, unit(sample.event)));
                    }
                    collector.add(calltree::Sample {
                        event: events[sample.event_index.min(events.len() - 1)],
                        task: &task,
                        cpu: sample.data.cpu(),
                        weight: sample.period,
                        stack: stack.locations(),
                        truncated: stack.is_truncated(),
                    });
                }
                Item::Progress { .. } => {
                    if let Some(mut collector) = held.take() {
                        let symbolizer = resolver.symbolizer();
                        collector.name(|location, frames| {
                            frames.extend(symbolizer.frames(location).iter().map(frame));
                        });
                    }
                }
                Item::Record { .. } => {}
            }
            Ok::<_, ReadError>(())
        })?;
        crate::drop_in_background(recording);
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Collector<Location>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A profile in which old samples fade.
pub struct RecentProfile<'a> {
    arrivals: &'a Arrivals,
    half_life: Duration,
    updated: Instant,
    profile: Profile,
}

impl<'a> RecentProfile<'a> {
    /// Half of the samples go in each `half_life`. If that is zero, each update starts afresh.
    pub fn new(arrivals: &'a Arrivals, half_life: Duration) -> Self {
        Self {
            arrivals,
            half_life,
            updated: Instant::now(),
            profile: Profile::default(),
        }
    }

    /// Lets the old samples fade, and adds those that have arrived.
    pub fn update(&mut self) -> &Profile {
        let age = std::mem::replace(&mut self.updated, Instant::now()).elapsed();
        self.profile = match self.half_life.is_zero() {
            true => Profile::default(),
            false => self
                .profile
                .thinned(0.5_f64.powf(age.div_duration_f64(self.half_life))),
        };
        let arrived = self.arrivals.lock().take();
        self.profile.merge(arrived);
        &self.profile
    }

    /// Forgets every sample so far.
    pub fn clear(&mut self) {
        self.arrivals.lock().take();
        self.profile = Profile::default();
    }
}
