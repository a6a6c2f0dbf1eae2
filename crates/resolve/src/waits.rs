//! Pairs context switches into the stretches that threads spend off the CPU.
//!
//! Time counts only where the records prove it, so a loss makes it too small, never too large.

use std::ops::Range;

use perfring::Record;
use rustc_hash::FxHashMap;

/// A time in which switches may have been lost.
struct Gap {
    span_ns: Range<u64>,
    /// The length of all gaps before this one.
    earlier_ns: u64,
}

/// The waits that have begun and not ended, each with a `T` of the caller's. Calls come in time order.
pub struct OpenWaits<T> {
    by_thread: FxHashMap<u32, (u64, T)>,
    /// The time of each CPU's latest switch.
    switched_ns: FxHashMap<Option<u32>, u64>,
    /// In order, and without overlaps.
    gaps: Vec<Gap>,
}

impl<T> Default for OpenWaits<T> {
    fn default() -> Self {
        Self {
            by_thread: FxHashMap::default(),
            switched_ns: FxHashMap::default(),
            gaps: Vec::new(),
        }
    }
}

impl<T> OpenWaits<T> {
    /// The thread leaves its CPU. Returns its earlier wait, if the end of that was not recorded.
    pub fn begin(&mut self, tid: u32, time_ns: u64, wait: T) -> Option<T> {
        Some(self.by_thread.insert(tid, (time_ns, wait))?.1)
    }

    /// The thread no longer waits. Returns its wait, with the time at which that began.
    pub fn end(&mut self, tid: u32) -> Option<(u64, T)> {
        self.by_thread.remove(&tid)
    }

    /// Each waiting thread.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u32, &T)> {
        self.by_thread.iter().map(|(tid, (_, wait))| (*tid, wait))
    }

    /// Notes any thread's switch on `cpu`. A later loss there began after it.
    pub fn note_switch(&mut self, cpu: Option<u32>, time_ns: u64) {
        self.switched_ns.insert(cpu, time_ns);
    }

    /// Notes `record` if it tells of a loss. Any thread may have run on `cpu` meanwhile.
    pub fn note_loss(&mut self, record: &Record<'_>, cpu: Option<u32>, time_ns: u64) {
        let Record::Lost { count: 1.., .. } = record else {
            return;
        };
        let mut span_ns = self.switched_ns.get(&cpu).copied().unwrap_or_default()..time_ns;
        while let Some(gap) = self.gaps.pop_if(|gap| gap.span_ns.end >= span_ns.start) {
            span_ns = span_ns.start.min(gap.span_ns.start)..span_ns.end.max(gap.span_ns.end);
        }
        if !span_ns.is_empty() {
            let earlier_ns = self.unobserved_before(span_ns.start);
            self.gaps.push(Gap {
                span_ns,
                earlier_ns,
            });
        }
    }

    /// The length of `span_ns`, without the time in which switches may have been lost.
    pub fn observed_ns(&self, span_ns: Range<u64>) -> u64 {
        let observed_before = |time_ns| time_ns - self.unobserved_before(time_ns);
        observed_before(span_ns.end).saturating_sub(observed_before(span_ns.start))
    }

    fn unobserved_before(&self, time_ns: u64) -> u64 {
        let begun = self.gaps.partition_point(|gap| gap.span_ns.start < time_ns);
        self.gaps[..begun].last().map_or(0, |gap| {
            gap.earlier_ns + (gap.span_ns.end.min(time_ns) - gap.span_ns.start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_between_a_cpus_last_switch_and_its_loss_does_not_count() {
        let lost = Record::Lost { id: 1, count: 1 };
        let mut waits = OpenWaits::<()>::default();
        waits.note_switch(Some(0), 100);
        waits.note_switch(Some(1), 150);
        waits.note_loss(&lost, Some(1), 200);
        assert_eq!(waits.observed_ns(120..220), 50);
        waits.note_loss(&lost, Some(0), 250);
        waits.note_switch(Some(0), 300);
        waits.note_loss(&lost, Some(0), 310);
        waits.note_loss(&crate::Resolver::GAP_START, Some(0), 390);
        assert_eq!(waits.observed_ns(0..400), 240);
        assert_eq!(waits.observed_ns(120..260), 10);
        assert_eq!(waits.observed_ns(305..400), 90);
    }
}
