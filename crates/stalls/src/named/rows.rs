//! The histograms in which every span is counted: one for each system call or key, or just one.

use std::sync::atomic::Ordering::Relaxed;

use ebpf::{Array, Builder, Host, Int, Place, Span, Value, Var};

use crate::Histogram;
use crate::histogram::{self, BUCKETS};
use crate::kernel::hook::{Hook, MS};
use crate::kernel::spans::{FAR_LONGER, HISTORY_TURNS, follow_usual_turn};

/// CPUs share histograms so that there are about this many in all.
const MOST_HISTOGRAMS: usize = 512;
/// A key with more values tells spans apart, and does not group them.
pub const MOST_KEY_VALUES: usize = 32;
pub const LABEL_WORDS: usize = 4;

ebpf::record! {
    /// It is followed by its buckets.
    pub struct Row {
        longest_ns: u64,
        /// Kept in each row's first shard.
        history: u64,
        usual_ns: u64,
    }

    pub struct KeyValue {
        hash: u64,
        label: [u64; LABEL_WORDS],
    }

    /// The value at index `n` is counted in row `n + 1`.
    pub struct KeyValues {
        claimed: u64,
        values: [KeyValue; MOST_KEY_VALUES],
    }
}

#[derive(Debug)]
pub struct Rows {
    histograms: Array<Row>,
    shards: usize,
    key_values: Array<KeyValues>,
}

impl Rows {
    pub fn new(rows: usize, cpus: usize) -> Result<Self, ebpf::Error> {
        let shards = (MOST_HISTOGRAMS / rows).clamp(1, cpus);
        Ok(Self {
            histograms: Array::with_tail(Host::Kernel, "why_lengths", rows * shards, BUCKETS)?,
            shards,
            key_values: Array::new(Host::Kernel, "why_key_values", 1)?,
        })
    }

    pub fn count(&self, code: &mut Builder<'_>, hook: &Hook<'_>, row: Place, length_ns: Var) {
        let index = row * self.shards + hook.cpu_index % self.shards;
        let counts = self.histograms.get(code, index);
        code.when(length_ns.above(counts.longest_ns), |code| {
            code.set(counts.longest_ns, length_ns)
        });
        let bucket = histogram::emit_bucket(code, Span::from(counts).end(), length_ns);
        code.atomic_add(bucket, 1);
    }

    /// How long a span in `row` may take without being a stall.
    pub fn threshold_ns(&self, code: &mut Builder<'_>, hook: &Hook<'_>, row: Int) -> Var {
        if let Some(than_ns) = hook.plan.than_ns {
            return code.keep(than_ns);
        }
        let usual = self.histograms.get(code, row * self.shards);
        let far_longer_ns = (usual.usual_ns * FAR_LONGER).signed_max(hook.plan.least_ns());
        let has_history = usual.history.at_least(HISTORY_TURNS);
        code.keep(has_history.select(far_longer_ns, crate::ANNOUNCE_AFTER.as_nanos() as u64))
    }

    /// Learns how long a span in `row` usually takes.
    pub fn learn(&self, code: &mut Builder<'_>, hook: &Hook<'_>, row: Int, length_ns: Var) {
        if hook.plan.than_ns.is_some() {
            return;
        }
        let usual = self.histograms.get(code, row * self.shards);
        // All CPUs share the words, and a usual length below a millisecond changes no threshold.
        let matters = usual.history.below(32) | usual.usual_ns.above(MS) | length_ns.above(MS);
        code.when(matters, |code| {
            follow_usual_turn(code, [usual.history, usual.usual_ns], length_ns)
        });
    }

    /// The row of a key's value, which is 0 once there are too many. `label` fills in a new one's.
    pub fn row_of(
        &self,
        code: &mut Builder<'_>,
        hash: Var,
        row: Place,
        label: impl FnOnce(&mut Builder<'_>, Span),
    ) {
        code.block(|code, done| {
            let known = self.key_values.first(code);
            code.leave_if(known.claimed.above(MOST_KEY_VALUES), done);
            code.repeat(MOST_KEY_VALUES as u32, |code, index, searched| {
                let value = code.element(&known.values, index);
                code.leave_if(value.hash.is_zero(), searched);
                code.when(value.hash.equals(hash), |code| {
                    code.set(row, index + 1);
                    code.leave(done);
                });
            });
            let index = code.fetch_add(known.claimed, 1);
            code.leave_if(index.at_least(MOST_KEY_VALUES), done);
            let value = code.element(&known.values, index);
            label(code, value.label.into());
            code.set(value.hash, hash);
            code.set(row, index + 1);
        });
    }

    /// The label of each row from 1 on, unless the key has too many values.
    pub fn key_labels(&self) -> Vec<[u64; LABEL_WORDS]> {
        let known = self.key_values.read(0);
        let used = known
            .values
            .get(..known.claimed as usize)
            .unwrap_or_default();
        used.iter().map(|value| value.label).collect()
    }

    /// What has been counted in each row.
    pub fn read(&self) -> Vec<Histogram> {
        let read_row = |row: usize| {
            let mut lengths = Histogram::default();
            for index in row * self.shards..(row + 1) * self.shards {
                let longest_ns = self.histograms.shared(index).longest_ns.load(Relaxed);
                lengths.add_counts(self.histograms.tail(index), longest_ns);
            }
            lengths
        };
        let rows = self.histograms.entries() / self.shards;
        (0..rows).map(read_row).collect()
    }
}
