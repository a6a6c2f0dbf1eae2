//! Adds resolved stacks up into a [`calltree::Profile`].

mod adder;
mod inputs;
mod places;
mod recent;
mod waits;

use std::ops::RangeInclusive;

use calltree::waits::WaitTotals;
use calltree::{Collector, FrameKind, Profile, Unit};
use ksym::{Location, Stack};
use perfring::{Attr, AttrFlags, SampleType};
use tracefile::perf::Recorder;

use self::adder::{Adder, TaskRef};
pub use self::inputs::merge;
use self::places::WaitPlaces;
pub use self::recent::{Arrivals, RecentProfile};
use self::waits::Waits;
use crate::{Filter, Item, ReadProblem, ReadSummary, RecordedEvent, Recording, Sample};
use resolve::Resolver;

/// The event whose samples each stand for a wait: they end it, and their period is its length.
pub(crate) const OFF_CPU: &str = "offcpu-time";
/// Is among the events if the wake-ups were followed for [`OFF_CPU`]. It has no samples.
const OFF_CPU_WAKE_UPS: &str = "offcpu-wakeups";
const NO_WAKE_UPS: &str =
    "wake-ups were not recorded, so the wait for a CPU after one counts as blocked";
const SAMPLED_WAITS: &str = "short waits were sampled: each thread's count and total are exact, \
                             and their split among its stacks is an estimate";
/// The second software event; `cpu-clock` is the first.
const TASK_CLOCK: u64 = 1;

/// A resolved frame as the calling-context tree holds it.
pub fn frame(frame: &ksym::Frame) -> calltree::Frame {
    calltree::Frame {
        symbol: frame.symbol.clone().map_err(ksym::Reason::as_str),
        module: frame.module.clone(),
        offset: frame.offset,
        file: frame.file.clone(),
        line: frame.line,
        kind: if frame.kernel {
            FrameKind::Kernel
        } else {
            FrameKind::User
        },
        inline: frame.inline,
    }
}

/// What to add up.
#[derive(Clone, Debug, Default)]
pub struct ProfileRequest {
    /// Which samples. A wait counts for as much of it as lies in the span.
    pub filter: Filter,
    /// Whether to take only time off the CPU. If that was not recorded, it comes from `sched_switch`.
    pub off_cpu: bool,
    /// With `off_cpu`, only waits that are longer than this count.
    pub than_ns: u64,
    /// Whether an inlined call counts as the function that it was inlined into.
    pub no_inline: bool,
}

/// Turns the [`Item`]s of a recording into a profile.
pub struct ProfileBuilder {
    adder: Adder,
    /// For each of the recording's events, its number and whether its samples are waits.
    events: Vec<(usize, bool)>,
    /// Set where off-CPU time comes from switches.
    waits: Option<Waits>,
    /// Set where only waits are wanted, and the recording has each of them.
    places: Option<WaitPlaces>,
    than_ns: u64,
    /// Whether preempted threads are the only ones known to wait for a CPU.
    lacks_wake_ups: bool,
    has_sampled_waits: bool,
    span_ns: RangeInclusive<u64>,
    no_inline: bool,
    stack: Stack,
}

impl ProfileBuilder {
    /// Sets `recording`'s filter. Its tasks' host is `source` unless it names its own.
    pub fn new(
        recording: &mut Recording,
        source: &str,
        request: &ProfileRequest,
    ) -> Result<Self, ReadProblem> {
        let mut filter = request.filter.clone().placed_on(&recording.header().host)?;
        recording.set_filter(filter.clone())?;
        let host = Some(recording.header().host.name.as_str()).filter(|name| !name.is_empty());
        let mut builder = Self {
            adder: Adder::start(host.unwrap_or(source)).map_err(ReadProblem::Thread)?,
            events: Vec::new(),
            waits: None,
            places: None,
            than_ns: request.than_ns,
            lacks_wake_ups: false,
            has_sampled_waits: false,
            span_ns: filter.span_ns.take().unwrap_or(0..=u64::MAX),
            no_inline: request.no_inline,
            stack: Stack::default(),
        };
        let events = recording.events();
        for (index, event) in events.iter().enumerate() {
            // One event can be recorded twice, as with two filters.
            let earlier = events[..index]
                .iter()
                .filter(|other| other.name == event.name)
                .count();
            builder.declare(
                event,
                if earlier == 0 {
                    event.name.clone()
                } else {
                    format!("{} #{}", event.name, earlier + 1)
                },
            );
        }
        if request.off_cpu {
            builder.places = Some(WaitPlaces::default());
            match events.iter().find(|event| event.is_off_cpu()) {
                Some(event) => {
                    filter.events = vec![event.name.clone()];
                    builder.lacks_wake_ups = event.attr.sample_type.contains(SampleType::WEIGHT)
                        && events.iter().all(|event| event.name != OFF_CPU_WAKE_UPS);
                    // perf adds waits up in the kernel: all of them, or since 6.16 the short ones.
                    if recording.header().recorder != Recorder::Perfwhen {
                        builder.places = None;
                        if request.than_ns > 0 {
                            return Err(ReadProblem::SummedWaits);
                        }
                    }
                }
                None => {
                    let id = builder.adder.event(OFF_CPU.into(), Unit::Nanoseconds);
                    // A wait's end is another task's sample, so the filter must let all through.
                    let waits = Waits::new(recording, id, std::mem::take(&mut filter));
                    let waits = waits.ok_or(ReadProblem::NoOffCpu)?;
                    builder.lacks_wake_ups = waits.lacks_wake_ups();
                    builder.waits = Some(waits);
                }
            }
        }
        recording.set_filter(filter)?;
        Ok(builder)
    }

    fn declare(&mut self, event: &RecordedEvent, name: String) {
        let id = self.adder.event(name, unit(event));
        self.events.push((id, event.is_off_cpu()));
    }

    /// Takes the next item of [`Recording::for_each`].
    pub fn add(&mut self, item: &Item<'_>, resolver: &mut Resolver) {
        match (&mut self.waits, item) {
            (None, Item::Sample(sample)) => self.sample(sample, resolver),
            (None, _) => {}
            (Some(waits), _) => {
                if let Some((wait, end_ns)) = waits.follow(item, resolver)
                    && let Some(totals) = waits.measure(&wait, end_ns, &self.span_ns, self.than_ns)
                {
                    if let Some(places) = &mut self.places {
                        places.add(wait.comm.as_ref(), &wait.stack, totals);
                    }
                    let task = TaskRef {
                        comm: wait.comm.as_ref(),
                        pid: wait.pid,
                        tid: Some(wait.tid),
                    };
                    self.adder
                        .add(waits.event, task, wait.cpu, totals.total_ns, 1, &wait.stack);
                }
            }
        }
    }

    fn sample(&mut self, sample: &Sample<'_>, resolver: &mut Resolver) {
        // A pipe can declare an event late.
        if sample.event_index >= self.events.len() {
            self.declare(sample.event, sample.event.name.clone());
        }
        let Sample {
            time_ns, period, ..
        } = *sample;
        let (event, is_wait) = self.events[sample.event_index];
        let batch = sample.waits().filter(|it| it.is_estimated);
        let count = batch.map_or(1, |it| it.count);
        let weight = match is_wait {
            // The waits of a batch are all about as long.
            true if period.div_ceil(count) <= self.than_ns => None,
            true => overlap(time_ns.saturating_sub(period), time_ns, &self.span_ns),
            false => self.span_ns.contains(&time_ns).then_some(period),
        };
        if let Some(weight) = weight {
            let data = &sample.data;
            resolver.stack(data, &mut self.stack);
            let task = TaskRef {
                comm: sample.comm(resolver),
                pid: data.pid(),
                tid: data.tid(),
            };
            let count = match weight < period {
                true => share(count, weight, period).max(1),
                false => count,
            };
            self.has_sampled_waits |= batch.is_some();
            if let Some(places) = &mut self.places {
                let totals = recorded_wait(sample, weight, &self.span_ns);
                places.add(task.comm, &self.stack, WaitTotals { count, ..totals });
            }
            self.adder
                .add(event, task, data.cpu(), weight, count, &self.stack);
        }
    }

    /// The profile of the items so far. More may follow.
    pub fn so_far(&mut self, resolver: &mut Resolver) -> Profile {
        let mut collector = self.adder.collector();
        let frames = name_locations(&mut collector, resolver, self.no_inline);
        collector.so_far(frames)
    }

    /// The profile of all items. `summary` is what reading the recording returned.
    pub fn finish(mut self, resolver: &mut Resolver, summary: &ReadSummary) -> Profile {
        let mut collector = std::mem::take(&mut *self.adder.collector());
        let frames = name_locations(&mut collector, resolver, self.no_inline);
        let mut profile = collector.finish(frames);
        profile.lost = summary.lost;
        if let Some(places) = &self.places {
            profile.waits = places.named(resolver.symbolizer(), self.no_inline);
        }
        if self.lacks_wake_ups {
            profile.warnings.push(NO_WAKE_UPS.into());
        }
        if self.has_sampled_waits {
            profile.warnings.push(SAMPLED_WAITS.into());
        }
        if !summary.ending.is_complete {
            profile.warnings.push("the recording is incomplete".into());
        }
        if summary.throttles > 0 {
            profile
                .warnings
                .push("the kernel throttled sampling, so totals may fall short".into());
        }
        profile
            .warnings
            .extend(self.waits.and_then(Waits::shortfall));
        profile
    }
}

/// Names each new location once, on all cores, and returns what hands the frames to the collector.
fn name_locations(
    collector: &mut Collector<Location>,
    resolver: &mut Resolver,
    no_inline: bool,
) -> impl FnMut(Location, &mut Vec<calltree::Frame>) + use<> {
    let locations = Vec::from_iter(collector.unnamed());
    let mut names = resolver.symbolizer().frames_of_all(&locations).into_iter();
    move |_, frames| {
        let named = names.next().unwrap_or_default();
        let kept = named.iter().filter(|frame| !(no_inline && frame.inline));
        frames.extend(kept.map(frame));
    }
}

/// What the periods of `event` measure.
fn unit(event: &RecordedEvent) -> Unit {
    let attr = &event.attr;
    let is_clock = attr.kind == Attr::SOFTWARE && attr.config <= TASK_CLOCK;
    let has_periods = attr
        .sample_type
        .intersects(SampleType::PERIOD | SampleType::READ)
        || !attr.flags.contains(AttrFlags::FREQ);
    if !has_periods {
        Unit::Samples
    } else if is_clock
        || event.is_off_cpu()
        || event.is_mark()
        || event.name.starts_with("sched:sched_stat_")
    {
        // Those tracepoints count the time that they report.
        Unit::Nanoseconds
    } else {
        Unit::Events
    }
}

/// The wait or the batch that `sample` ends, of which `total_ns` lie in `span_ns`. The sample's weight is the
/// part of it in which the thread waited for a CPU.
fn recorded_wait(sample: &Sample<'_>, total_ns: u64, span_ns: &RangeInclusive<u64>) -> WaitTotals {
    let end_ns = sample.time_ns;
    let run_queue_ns = sample.data.extras().ok().and_then(|extras| extras.weight);
    if let Some(batch) = sample.waits().filter(|it| it.is_estimated) {
        return WaitTotals {
            count: batch.count,
            total_ns,
            run_queue_ns: run_queue_ns.map(|it| share(it, total_ns, sample.period)),
            max_ns: sample.period / batch.count,
            max_start_ns: end_ns.saturating_sub(sample.period),
            is_estimated: true,
            is_max_estimated: true,
        };
    }
    let in_span = |length_ns| overlap(end_ns.saturating_sub(length_ns), end_ns, span_ns);
    WaitTotals {
        count: 1,
        total_ns,
        run_queue_ns: run_queue_ns.map(|length_ns| in_span(length_ns).unwrap_or(0)),
        max_ns: sample.period,
        max_start_ns: end_ns.saturating_sub(sample.period),
        ..WaitTotals::default()
    }
}

/// The same share of `amount` as `part` is of `whole`, which is no smaller.
fn share(amount: u64, part: u64, whole: u64) -> u64 {
    (u128::from(amount) * u128::from(part) / u128::from(whole.max(1))) as u64
}

/// How much of a wait lies in `span_ns`, if any does.
fn overlap(start_ns: u64, end_ns: u64, span_ns: &RangeInclusive<u64>) -> Option<u64> {
    end_ns
        .min(*span_ns.end())
        .checked_sub(start_ns.max(*span_ns.start()))
}
