//! Tells time under a CPU quota from a wait for a CPU.
//!
//! No tracepoint says that a cgroup is throttled. But the scheduler leaves a CPU idle beside a
//! thread that could run there only if that thread's quota is used up.

use std::collections::VecDeque;
use std::ops::Range;

use super::scheduler::LONGEST_RACE_NS;
use super::{Runner, ThreadId, TimelineBuilder};
use crate::State;

/// A shorter idle time proves nothing, since a thread may have been on its way to the CPU.
const SHORTEST_IDLE_NS: u64 = 50_000;
/// Together they cover at least 200 ms, twice a quota's usual period.
const MOST_IDLE_SPANS: usize = 4096;
/// Less than this could be a race with a wake-up that was not recorded.
const SHORTEST_THROTTLING_NS: u64 = 1_000_000;
/// In a virtual machine, an idle CPU can take nearly this long to answer a wake-up.
const LONGEST_WAKING_NS: u64 = 10_000_000;

/// A CPU's latest idle times, the oldest first.
#[derive(Debug, Default)]
pub(super) struct IdleSpans(VecDeque<Range<u64>>);

impl IdleSpans {
    #[inline(always)]
    pub fn add(&mut self, span: Range<u64>) {
        if span.end - span.start >= SHORTEST_IDLE_NS {
            if self.0.len() == MOST_IDLE_SPANS {
                self.0.pop_front();
            }
            self.0.push_back(span);
        }
    }

    /// From the start of the first to the end of the last of those that end after `time_ns`, with
    /// the start of the last. `current` is the one that goes on.
    fn after(&self, time_ns: u64, current: Option<Range<u64>>) -> Option<(Range<u64>, u64)> {
        let first = self.0.partition_point(|span| span.end <= time_ns);
        let current = current.filter(|span| span.end - span.start >= SHORTEST_IDLE_NS);
        let mut spans = self.0.range(first..).cloned().chain(current);
        let first = spans.next()?;
        let last = spans.next_back().unwrap_or(first.clone());
        Some((first.start.max(time_ns)..last.end, last.start))
    }
}

impl TimelineBuilder {
    /// Takes the throttled part out of a wait that the thread has spent in the queue of `core`.
    #[inline(always)]
    pub(super) fn split_throttling(&mut self, id: ThreadId, core: usize) {
        let thread = self.thread(id);
        if self.cpu_states[core].idled_ns >= thread.queued_ns || thread.was_throttled {
            self.split_idle_time(id, core);
        }
    }

    #[cold]
    fn split_idle_time(&mut self, id: ThreadId, core: usize) {
        let Some(span) = self.throttled_span(id, core) else {
            return;
        };
        self.count_wait(id, core, span.start);
        self.note_queue(id, core, span.start);
        self.set_state(id, State::Throttled, span.start);
        self.note_queue(id, core, span.end);
        if self.timeline.cpus[core].is_selected {
            self.task_mut(id).throttled_ns += self.clip(span.end) - self.clip(span.start);
        }
        self.set_state(id, State::Waiting, span.end);
        self.thread_mut(id).was_throttled = true;
    }

    fn throttled_span(&self, id: ThreadId, core: usize) -> Option<Range<u64>> {
        let thread = self.thread(id);
        let cpu = &self.cpu_states[core];
        if thread.queue != Some(core) {
            return None;
        }
        let queued_ns = thread.queued_ns.max(thread.since_ns);
        let current = (cpu.runner == Runner::Idle).then_some(cpu.since_ns..self.now_ns);
        let (span, idled_ns) = cpu.idle_spans.after(queued_ns, current)?;
        let length_ns = span.end.saturating_sub(span.start);
        // A preempted thread never left the queue. A woken or moved one joins it after its event.
        let is_proven = thread.is_preempted
            || idled_ns >= queued_ns.saturating_add(LONGEST_RACE_NS)
            || thread.was_throttled && length_ns >= LONGEST_WAKING_NS;
        (is_proven && length_ns >= SHORTEST_THROTTLING_NS).then_some(span)
    }
}
