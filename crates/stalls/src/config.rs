//! What counts as a stall, and which stacks explain it.

use std::time::Duration;

use resolve::CallGraph;

/// The settings of a [`StallMonitor`](crate::StallMonitor).
#[derive(Clone, Debug)]
pub struct StallConfig {
    /// Makes any longer turn a stall. Without it, a stall is far longer than the thread's usual turn.
    pub than: Option<Duration>,
    /// How user stacks are walked. The kernel's frames are always taken, since they tell the cause.
    pub call_graph: CallGraph,
    /// The size of each CPU's ring.
    pub ring_pages: Option<usize>,
}

impl StallConfig {
    /// Distributions build without frame pointers, and only a stall pays for a stack.
    pub fn default_call_graph() -> CallGraph {
        "dwarf".parse().unwrap_or(CallGraph::FRAME_POINTER)
    }
}

impl Default for StallConfig {
    fn default() -> Self {
        Self {
            than: None,
            call_graph: Self::default_call_graph(),
            ring_pages: None,
        }
    }
}
