//! Turns the timer's group reads into intervals, and drops those that cannot be trusted.

use perfring::{CpuMode, Sample, Throttle};
use rustc_hash::FxHashMap;

use super::awake::Awake;
use crate::config::{GAP_SHIFT, GAP_SLACK_NS};
use crate::timers::Reach;
use crate::{Config, Context, Tick};

/// The last read of one CPU's or one thread's timer.
#[derive(Debug, Default)]
struct Baseline {
    /// The timer that gave it. A thread has one for each CPU. `None` until its first tick.
    stream_id: Option<u64>,
    /// The time of that read, or of the thread's birth.
    time_ns: u64,
    /// The clock, and then each event.
    totals: Vec<u64>,
    /// By how much the clock outran the wall in the last interval: see [`GAP_SHIFT`].
    lead_ns: u64,
    /// Whether the next interval that is judged [follows a gap](Tick::follows_gap).
    has_gap: bool,
    was_throttled: bool,
    /// What is known of the thread of its latest true ticks.
    awake: Option<Awake>,
    next_look_ns: u64,
}

impl Baseline {
    /// Whether more than `pause_ns` have passed between the last tick and `time_ns`, unless the
    /// thread is known to have only waited for a CPU. `ticking` is the thread with a tick at that time.
    fn has_paused(&mut self, time_ns: u64, ticking: Option<u32>, pause_ns: u64) -> bool {
        let is_long = |from_ns: u64, to_ns: u64| to_ns.saturating_sub(from_ns) > pause_ns;
        if !is_long(self.time_ns, time_ns) {
            return false;
        }
        if let Some(old) = self.awake.take_if(|it| is_long(it.span_ns.end, time_ns)) {
            self.awake = old.renewed();
        }
        self.awake.take_if(|it| {
            is_long(self.time_ns, it.span_ns.start) || it.has_slept_by(time_ns, ticking)
        });
        self.awake.is_none()
    }
}

#[derive(Debug, Default)]
struct Cpu {
    /// When the latest loss on this CPU's ring ended.
    lost_until_ns: u64,
    lost: u64,
    throttled_ns: u64,
}

#[derive(Debug)]
pub(crate) struct Deltas {
    reach: Reach,
    period_ns: u64,
    pause_ns: u64,
    /// Whether ticks that land in the kernel never arrive.
    kernel_hidden: bool,
    baselines: FxHashMap<u32, Baseline>,
    cpus: FxHashMap<u32, Cpu>,
    /// The CPU and the start of each timer's throttling, by its stream id.
    throttled: FxHashMap<u64, (u32, u64)>,
    /// Until when another tool may have hidden events from us.
    pub hidden_until_ns: u64,
}

impl Deltas {
    pub fn new(config: &Config, reach: Reach, kernel_hidden: bool) -> Self {
        Self {
            reach,
            period_ns: config.period_ns,
            pause_ns: config.pause_ns(),
            kernel_hidden,
            baselines: FxHashMap::default(),
            cpus: FxHashMap::default(),
            throttled: FxHashMap::default(),
            hidden_until_ns: 0,
        }
    }

    /// Notes that the timer of a CPU or thread starts from zero, no earlier than `time_ns`.
    pub fn start(&mut self, cpu_or_tid: u32, time_ns: u64) {
        let baseline = Baseline {
            time_ns,
            has_gap: true,
            ..Baseline::default()
        };
        self.baselines.insert(cpu_or_tid, baseline);
    }

    pub fn forget(&mut self, cpu_or_tid: u32) {
        self.baselines.remove(&cpu_or_tid);
    }

    /// Whether a thread, or a cgroup's CPU, has paused between its last tick and `time_ns`.
    pub fn has_paused(&mut self, cpu_or_tid: u32, time_ns: u64) -> bool {
        let baseline = self.baselines.get_mut(&cpu_or_tid);
        baseline.is_none_or(|it| it.has_paused(time_ns, None, self.pause_ns))
    }

    /// Notes a true tick of a thread or a cgroup. It reads `/proc` once in a pause's time at most.
    pub fn note_true_tick(&mut self, tick: &Tick) {
        let tid = tick.tid();
        let cpu = (self.reach == Reach::Cgroup).then_some(tick.cpu());
        if self.reach != Reach::Cpus
            && let Some(baseline) = self.baselines.get_mut(&cpu.unwrap_or(tid))
            && baseline.time_ns >= baseline.next_look_ns
        {
            baseline.next_look_ns = baseline.time_ns + self.pause_ns;
            baseline.awake = Awake::observe(tid, cpu, baseline.awake.take());
        }
    }

    /// Notes a loss, which is reported where it began. Threads may be born before it ends.
    pub fn lose(&mut self, cpu: u32, count: u64, until_ns: u64) {
        let state = self.cpus.entry(cpu).or_default();
        state.lost_until_ns = until_ns;
        state.lost += count;
        // The end of a throttle may be among what was lost.
        self.throttled
            .retain(|_, (throttled_cpu, _)| *throttled_cpu != cpu);
    }

    pub fn throttle(&mut self, cpu: u32, throttle: Throttle) {
        self.throttled
            .insert(throttle.stream_id, (cpu, throttle.time_ns));
    }

    /// The events may have counted while the clock stood still, so the next interval is void.
    pub fn unthrottle(&mut self, cpu: u32, tid: u32, throttle: Throttle) {
        if let Some((_, since_ns)) = self.throttled.remove(&throttle.stream_id) {
            self.cpus.entry(cpu).or_default().throttled_ns +=
                throttle.time_ns.saturating_sub(since_ns);
        }
        let cpu_or_tid = if self.reach == Reach::Tasks { tid } else { cpu };
        self.baselines
            .entry(cpu_or_tid)
            .and_modify(|baseline| baseline.was_throttled = true);
    }

    /// The records that one CPU's ring has reported as lost.
    pub fn lost(&self, cpu: u32) -> u64 {
        self.cpus.get(&cpu).map_or(0, |state| state.lost)
    }

    pub fn throttled_ns(&self, cpu: u32, now_ns: u64) -> u64 {
        let open = self
            .throttled
            .values()
            .filter(|(on, _)| *on == cpu && self.reach == Reach::Cpus);
        let open_ns: u64 = open
            .map(|(_, since_ns)| now_ns.saturating_sub(*since_ns))
            .sum();
        open_ns + self.cpus.get(&cpu).map_or(0, |state| state.throttled_ns)
    }

    /// How often the timer fired in an interval. Samples do not say, so this goes by what is likely.
    ///
    /// Some kernels run an idle CPU's timer without taking a sample. The timer keeps its phase
    /// then, while a tick that is merely late comes at any time.
    fn periods(&self, clock_ns: u64, is_idle: bool) -> u64 {
        let rounded = ((clock_ns + self.period_ns / 2) / self.period_ns).max(1);
        let is_in_phase =
            clock_ns.abs_diff(rounded * self.period_ns) <= (self.period_ns / 8).min(200_000);
        if self.kernel_hidden || is_idle && is_in_phase {
            rounded
        } else {
            1
        }
    }

    /// Fills in `tick` from a timer's sample. Returns false if the sample is only a new baseline.
    pub fn measure(&mut self, cpu: u32, sample: &Sample<'_>, tick: &mut Tick) -> bool {
        let pid = task_id(sample.pid());
        let tid = task_id(sample.tid());
        let now_ns = sample.time_ns().unwrap_or(0);
        let cpu_or_tid = if self.reach == Reach::Tasks { tid } else { cpu };
        let unknown = || Baseline {
            was_throttled: true,
            ..Baseline::default()
        };
        let baseline = self.baselines.entry(cpu_or_tid).or_insert_with(unknown);

        let events = tick.counts().len();
        baseline.totals.resize(1 + events, 0);
        let mut deltas = sample.counts().iter().zip(&mut baseline.totals);
        let mut next_delta = || {
            let (count, total) = deltas.next()?;
            count
                .value
                .checked_sub(std::mem::replace(total, count.value))
        };
        let clock_ns = next_delta();
        let mut is_whole = clock_ns.is_some();
        for count in tick.counts_mut() {
            let delta = next_delta();
            is_whole &= delta.is_some();
            *count = delta.unwrap_or(0) as i64;
        }
        let clock_ns = clock_ns.unwrap_or(0);

        let target_has_paused =
            self.reach != Reach::Cpus && baseline.has_paused(now_ns, Some(tid), self.pause_ns);
        let previous_stream = std::mem::replace(&mut baseline.stream_id, sample.stream_id());
        let previous_ns = std::mem::replace(&mut baseline.time_ns, now_ns);
        let wall_ns = now_ns.saturating_sub(previous_ns);
        let follows_loss = previous_ns < self.cpus.get(&cpu).map_or(0, |it| it.lost_until_ns);
        let is_incomplete = follows_loss || previous_ns < self.hidden_until_ns;
        let mut was_stopped = std::mem::take(&mut baseline.was_throttled);
        let has_paused = if self.reach == Reach::Cpus {
            let lead_ns =
                std::mem::replace(&mut baseline.lead_ns, clock_ns.saturating_sub(wall_ns));
            let most_ns = clock_ns + lead_ns + (clock_ns >> GAP_SHIFT) + GAP_SLACK_NS as u64;
            was_stopped |= previous_stream.is_some() && wall_ns > most_ns;
            was_stopped && wall_ns > self.pause_ns - self.period_ns
        } else {
            target_has_paused
        };
        // On another CPU a thread has another timer, whose interval began at its last visit.
        let has_moved = previous_stream.is_some_and(|stream| Some(stream) != sample.stream_id());
        baseline.has_gap |= is_incomplete || has_paused;
        if is_incomplete || was_stopped || has_moved || !is_whole {
            return false;
        }

        tick.head.follows_gap = std::mem::take(&mut baseline.has_gap).into();
        let periods = self.periods(clock_ns, sample.tid() == Some(0));
        for count in tick.counts_mut() {
            *count = (*count as u64).div_ceil(periods) as i64;
        }

        tick.head.time_ns = now_ns;
        tick.head.interval_ns = clock_ns;
        tick.head.periods = periods;
        tick.set(Context::Period, clock_ns.div_ceil(periods) as i64);
        tick.set(Context::Cpu, cpu.into());
        tick.set(Context::Pid, pid.into());
        tick.set(Context::Tid, tid.into());
        tick.set(Context::Idle, (sample.tid() == Some(0)).into());
        let mode = sample.cpu_mode();
        tick.set(Context::InKernel, (mode != CpuMode::User).into());
        tick.set(
            Context::InGuest,
            matches!(mode, CpuMode::GuestKernel | CpuMode::GuestUser).into(),
        );
        true
    }
}

/// The kernel gives -1 for a task whose id is already gone.
fn task_id(id: Option<u32>) -> u32 {
    id.filter(|id| *id != u32::MAX).unwrap_or(0)
}

#[cfg(test)]
mod tests;
