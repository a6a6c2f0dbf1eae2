//! Measuring and judging in user space. The kernel's program mirrors both.

mod awake;
mod deltas;
mod judge;

pub(crate) use deltas::Deltas;
pub use judge::Judge;

use session::bpf::in_first_pid_namespace;

use crate::Context;

/// Why a sample cannot tell `context`, if it cannot.
pub(crate) fn why_unavailable(context: Context, per_thread: bool) -> Option<&'static str> {
    match context {
        Context::NrRunning | Context::NeedResched | Context::Policy | Context::Prio => {
            Some("only a BPF program can read it")
        }
        Context::Idle if !per_thread && !in_first_pid_namespace() => {
            Some("in a pid namespace, only a BPF program can tell an idle CPU from a task outside")
        }
        _ => None,
    }
}
