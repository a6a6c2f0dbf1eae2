//! The settings of a run.

#[cfg(feature = "interpreter")]
use std::sync::Arc;

#[cfg(feature = "interpreter")]
use interpreter::Interpreters;
use perfring::Attr;

use crate::Schema;

/// Where the analyzer runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evaluation {
    /// In the kernel where that is possible.
    #[default]
    Auto,
    /// In the kernel, or not at all.
    Kernel,
    /// In user space.
    User,
}

/// How true ticks become hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// How many true ticks in a row, on one CPU or in one target thread, make the first hit.
    pub ticks_in_a_row: u32,
    /// The most hits a second on one CPU that are delivered. The others are only counted.
    pub max_rate: Option<u32>,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            ticks_in_a_row: 1,
            max_rate: Some(10_000),
        }
    }
}

impl Rule {
    /// How much unused allowance a CPU may save up.
    pub(crate) const BURST_NS: u64 = 100_000_000;

    /// The allowance that one delivered hit uses up.
    pub(crate) fn hit_cost_ns(self) -> Option<u64> {
        self.max_rate
            .map(|rate| 1_000_000_000 / u64::from(rate.max(1)))
    }
}

/// What to measure, and how.
#[derive(Clone, Debug)]
pub struct Config {
    /// The events to count.
    pub schema: Schema,
    /// The time between ticks, at least [`Config::MIN_PERIOD_NS`].
    pub period_ns: u64,
    /// Where the analyzer runs.
    pub evaluation: Evaluation,
    /// How true ticks become hits.
    pub rule: Rule,
    /// Ends the run after this many ticks.
    pub max_ticks: Option<u64>,
    /// Ends the run after this many hits.
    pub max_hits: Option<u64>,
    /// Delivers false ticks too.
    pub every_tick: bool,
    /// Measures all the context that can be had, and not only what the analyzer uses.
    pub whole_context: bool,
    /// Judges even while another tool's BPF program could hide an event, and so cause false hits.
    pub allow_screened: bool,
    /// Gathers what [`Tick::cause`](crate::Tick::cause) needs.
    pub explain_lateness: bool,
    /// The fields, flags, registers and stack size that each delivered tick's sample adds.
    pub sample: Attr,
    /// Has the kernel copy the frames of these for each delivered tick. It needs the side band's mappings.
    #[cfg(feature = "interpreter")]
    pub interpreters: Option<Arc<Interpreters>>,
    /// A fuller form of `sample`, with a copy of the stack, for when the kernel judges and delivers
    /// only hits. A hit that comes too soon after others, or finds their copies unread, gets `sample`.
    pub hit_sample: Option<Attr>,
    /// The side-band records to deliver, as an attr's flags.
    pub side_band: Attr,
    /// The size of each CPU's ring; by default, enough for the period and the samples' size.
    pub ring_pages: Option<usize>,
    /// Reads a ring only when it is this full, instead of delivering hits at once.
    pub watermark_percent: Option<u8>,
}

impl Config {
    /// The kernel runs no timer faster than this.
    pub const MIN_PERIOD_NS: u64 = 10_000;
    /// A day.
    pub const MAX_PERIOD_NS: u64 = 86_400_000_000_000;

    /// A run without stacks that goes on until its target ends.
    pub fn new(schema: Schema, period_ns: u64) -> Self {
        Self {
            schema,
            period_ns,
            evaluation: Evaluation::Auto,
            rule: Rule::default(),
            max_ticks: None,
            max_hits: None,
            every_tick: false,
            whole_context: false,
            allow_screened: false,
            explain_lateness: false,
            sample: Attr::default(),
            #[cfg(feature = "interpreter")]
            interpreters: None,
            hit_sample: None,
            side_band: Attr::default(),
            ring_pages: None,
            watermark_percent: None,
        }
    }

    /// [`hit_sample`](Self::hit_sample), if hits can get it.
    pub(crate) fn usable_hit_sample(&self, kernel_judges: bool) -> Option<&Attr> {
        self.hit_sample
            .as_ref()
            .filter(|_| kernel_judges && !self.every_tick)
    }

    /// How long a task, a cgroup or a stopped timer may go without a tick before its streak is over.
    /// A thread that only waits for a CPU may go longer.
    pub fn pause_ns(&self) -> u64 {
        2 * self.period_ns + 50_000_000
    }
}

/// A CPU's clock may fall behind the wall by its interval shifted right by this, plus
/// [`GAP_SLACK_NS`]. Beyond that its timer was stopped, and the counts cover unknown time.
///
/// A tick reads the wall and then the clock. Time that a hypervisor takes between the two makes the
/// clock lead in this interval and trail in the next, so that one may fall behind by the lead too.
pub(crate) const GAP_SHIFT: i32 = 4;
pub(crate) const GAP_SLACK_NS: i32 = 20_000;
