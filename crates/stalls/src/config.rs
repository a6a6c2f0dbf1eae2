//! What counts as a stall, and which stacks explain it.

use std::sync::Arc;
use std::time::Duration;

use resolve::CallGraph;

use crate::{NamedSpan, StallCondition};

/// The settings of a [`StallMonitor`](crate::StallMonitor).
#[derive(Clone, Debug)]
pub struct StallConfig {
    /// Makes any longer turn a stall. Without it, a stall is far longer than the thread's usual turn.
    pub than: Option<Duration>,
    /// Makes a stall of each turn for which it holds, and that is longer than `than` if that is set.
    pub condition: Option<StallCondition>,
    /// Times these spans in place of turns.
    pub span: Option<Arc<NamedSpan>>,
    /// How user stacks are walked. The kernel's frames are always taken, since they tell the cause.
    pub call_graph: CallGraph,
    /// The size of each CPU's ring.
    pub ring_pages: Option<usize>,
}

impl StallConfig {
    /// The length that a stall exceeds, unless that follows the usual one.
    pub(crate) fn threshold_ns(&self) -> Option<u64> {
        let than_ns = self.than.map(|than| than.as_nanos().min(1 << 60) as u64);
        than_ns.max(self.condition.as_ref().map(StallCondition::threshold_ns))
    }

    /// Distributions build without frame pointers, and only a stall pays for a stack.
    pub fn default_call_graph() -> CallGraph {
        "dwarf".parse().unwrap_or(CallGraph::FRAME_POINTER)
    }
}

impl Default for StallConfig {
    fn default() -> Self {
        Self {
            than: None,
            condition: None,
            span: None,
            call_graph: Self::default_call_graph(),
            ring_pages: None,
        }
    }
}
