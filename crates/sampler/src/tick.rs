//! One judged interval.

use ebpf::Record;

use crate::Context;

ebpf::record! {
    /// A tick without its variables. The kernel's program fills in the same struct.
    #[derive(PartialEq, Eq)]
    pub(crate) struct Head {
        verdict: u64,
        follows_gap: u64,
        time_ns: u64,
        interval_ns: u64,
        periods: u64,
        /// The time that the hypervisor took, plus one; zero if that is unknown.
        steal: u64,
        /// The kernel's code just before the interrupted instruction.
        code: [u64; 2],
        streak_start_ns: u64,
        streak_hits: u64,
    }
}

/// What became of a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It was false, or true but not yet for long enough.
    Miss = 0,
    /// It was a hit.
    Hit = 1,
    /// It was a hit beyond [`Rule::max_rate`](crate::Rule::max_rate).
    Capped = 2,
    /// The condition divided by zero.
    Error = 3,
}

/// A run of true ticks on one CPU or, with a task target, in one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streak {
    /// The CPU or the thread.
    pub cpu_or_tid: u32,
    /// The CPU of its latest hit.
    pub cpu: u32,
    /// When the first true interval began.
    pub start_ns: u64,
    /// The time of the last hit.
    pub end_ns: u64,
    /// The hits, capped ones included.
    pub hits: u64,
}

/// The interval that ended at a timer tick, with what was counted during it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tick {
    pub(crate) head: Head,
    pub(crate) slots: Vec<i64>,
}

impl Tick {
    /// A tick of all zeros, with room for this many counts.
    pub fn new(counts: usize) -> Self {
        Self {
            head: Head::zeroed(),
            slots: vec![0; Context::SLOTS + counts],
        }
    }

    /// Replaces the tick with one that the kernel's program wrote, unless the bytes are too few.
    pub(crate) fn read(&mut self, bytes: &[u8]) -> Option<()> {
        self.head = Head::from_bytes(bytes)?;
        let words = bytes.as_chunks().0[<Head>::WORDS..].get(..self.slots.len())?;
        for (slot, bytes) in self.slots.iter_mut().zip(words) {
            *slot = i64::from_ne_bytes(*bytes);
        }
        Some(())
    }

    /// What became of it. An [`Analyzer`](crate::Analyzer) sees the tick before that is decided.
    pub fn verdict(&self) -> Verdict {
        match self.head.verdict {
            1 => Verdict::Hit,
            2 => Verdict::Capped,
            3 => Verdict::Error,
            _ => Verdict::Miss,
        }
    }

    /// Whether a gap that ends a streak came before it: a loss, a long pause, or the run's start.
    pub fn follows_gap(&self) -> bool {
        self.head.follows_gap != 0
    }

    /// The end of the interval, on `CLOCK_MONOTONIC`.
    pub fn time_ns(&self) -> u64 {
        self.head.time_ns
    }

    /// The whole interval. For a task or a cgroup it is CPU time.
    pub fn interval_ns(&self) -> u64 {
        self.head.interval_ns
    }

    /// How many times the timer fired. It is more than 1 if the kernel withheld ticks, and then the
    /// counts and [`Context::Period`] are means per period, rounded up. A late tick is one period.
    pub fn periods(&self) -> u64 {
        self.head.periods
    }

    /// By how much the interval exceeded its periods of `period_ns` each.
    pub fn late_ns(&self, period_ns: u64) -> u64 {
        self.interval_ns()
            .saturating_sub(self.periods().saturating_mul(period_ns))
    }

    /// The CPU.
    pub fn cpu(&self) -> u32 {
        self.get(Context::Cpu) as u32
    }

    /// The interrupted process; 0 for an idle CPU, or a task outside our pid namespace.
    pub fn pid(&self) -> u32 {
        self.get(Context::Pid) as u32
    }

    /// The interrupted thread.
    pub fn tid(&self) -> u32 {
        self.get(Context::Tid) as u32
    }

    /// The interrupted thread's name, or nothing if it was not measured. Pass in the buffer.
    pub fn comm<'a>(&self, buffer: &'a mut [u8; 16]) -> &'a [u8] {
        let words = &self.slots()[Context::Comm.slot()..][..2];
        buffer.copy_from_slice([words[0].to_ne_bytes(), words[1].to_ne_bytes()].as_flattened());
        buffer.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// A part of the context; see [`Analyzer::uses`](crate::Analyzer::uses).
    pub fn get(&self, context: Context) -> i64 {
        self.slots()[context.slot()]
    }

    /// Each event's count, in the [`Schema`](crate::Schema)'s order.
    pub fn counts(&self) -> &[i64] {
        &self.slots()[Context::SLOTS..]
    }

    /// The values of all the variables, as a condition reads them.
    pub fn slots(&self) -> &[i64] {
        &self.slots
    }

    /// The streak up to this hit. `per_thread` says whether the target is tasks.
    pub fn streak(&self, per_thread: bool) -> Streak {
        Streak {
            cpu_or_tid: if per_thread { self.tid() } else { self.cpu() },
            cpu: self.cpu(),
            start_ns: self.head.streak_start_ns,
            end_ns: self.time_ns(),
            hits: self.head.streak_hits,
        }
    }

    pub(crate) fn set(&mut self, context: Context, value: i64) {
        self.slots[context.slot()] = value;
    }

    pub(crate) fn set_comm(&mut self, comm: [i64; 2]) {
        self.slots[Context::Comm.slot()..][..2].copy_from_slice(&comm);
    }

    pub(crate) fn counts_mut(&mut self) -> &mut [i64] {
        &mut self.slots[Context::SLOTS..]
    }
}
