//! One judged interval. The kernel's program fills in the same words as user space does.

use crate::Context;

/// The words of a tick.
pub(crate) mod word {
    pub const VERDICT: usize = 0;
    /// 1 if the interval does not follow on from the last one, which ends a streak.
    pub const FOLLOWS_GAP: usize = 1;
    pub const TIME: usize = 2;
    pub const INTERVAL: usize = 3;
    pub const PERIODS: usize = 4;
    /// The time that the hypervisor took, plus one; zero if that is unknown.
    pub const STEAL: usize = 5;
    /// Two words: the kernel's code just before the interrupted instruction.
    pub const CODE: usize = 6;
    pub const STREAK_START: usize = 8;
    pub const STREAK_HITS: usize = 9;
    pub const SLOTS: usize = 10;
    pub const COUNTS: usize = SLOTS + crate::Context::SLOTS;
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
    pub lane: u32,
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
    pub(crate) words: Vec<i64>,
}

impl Tick {
    /// A tick of all zeros, with room for this many counts.
    pub fn new(counts: usize) -> Self {
        Self {
            words: vec![0; word::COUNTS + counts],
        }
    }

    /// Replaces the tick with what [`to_bytes`](Self::to_bytes) wrote, and returns the bytes that
    /// follow, unless there are too few.
    pub fn read<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (words, rest) = bytes.split_at_checked(8 * self.words.len())?;
        for (word, bytes) in self.words.iter_mut().zip(words.as_chunks().0) {
            *word = i64::from_ne_bytes(*bytes);
        }
        Some(rest)
    }

    /// Appends the tick to `out`, in this machine's byte order.
    pub fn to_bytes(&self, out: &mut Vec<u8>) {
        out.extend(self.words.iter().flat_map(|word| word.to_ne_bytes()));
    }

    /// What became of it. An [`Analyzer`](crate::Analyzer) sees the tick before that is decided.
    pub fn verdict(&self) -> Verdict {
        match self.words[word::VERDICT] {
            1 => Verdict::Hit,
            2 => Verdict::Capped,
            3 => Verdict::Error,
            _ => Verdict::Miss,
        }
    }

    /// Whether a gap that ends a streak came before it: a loss, a long pause, or the run's start.
    pub fn follows_gap(&self) -> bool {
        self.words[word::FOLLOWS_GAP] != 0
    }

    /// The end of the interval, on `CLOCK_MONOTONIC`.
    pub fn time_ns(&self) -> u64 {
        self.words[word::TIME] as u64
    }

    /// The whole interval. For a task or a cgroup it is CPU time.
    pub fn interval_ns(&self) -> u64 {
        self.words[word::INTERVAL] as u64
    }

    /// How many times the timer fired. It is more than 1 if the kernel withheld ticks, and then the
    /// counts and [`Context::Period`] are means per period, rounded up. A late tick is one period.
    pub fn periods(&self) -> u64 {
        self.words[word::PERIODS] as u64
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
        &self.words[word::SLOTS..]
    }

    /// The streak up to this hit. `per_thread` says whether the target is tasks.
    pub fn streak(&self, per_thread: bool) -> Streak {
        Streak {
            lane: if per_thread { self.tid() } else { self.cpu() },
            start_ns: self.words[word::STREAK_START] as u64,
            end_ns: self.time_ns(),
            hits: self.words[word::STREAK_HITS] as u64,
        }
    }

    pub(crate) fn set(&mut self, context: Context, value: i64) {
        self.words[word::SLOTS + context.slot()] = value;
    }

    pub(crate) fn set_comm(&mut self, comm: [i64; 2]) {
        self.words[word::SLOTS + Context::Comm.slot()..][..2].copy_from_slice(&comm);
    }

    pub(crate) fn counts_mut(&mut self) -> &mut [i64] {
        &mut self.words[word::COUNTS..]
    }
}
