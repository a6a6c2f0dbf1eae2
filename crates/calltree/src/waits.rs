//! Time off the CPU, by the function that waited.

use std::cmp::Reverse;
use std::ops::AddAssign;
use std::sync::Arc;

use crate::place::{self, Call};
use crate::{Frame, FrameKind, Map, Profile, is_own_code};

/// Parts of the names of the kernel functions that every wait passes through.
const SCHEDULER: [&str; 4] = ["schedule", "switch", "perf_", "trace_"];

/// Some waits, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WaitTotals {
    /// How many there were.
    pub count: u64,
    /// Their length together.
    pub total_ns: u64,
    /// The part of that in which the thread could have run, if the source tells.
    pub run_queue_ns: Option<u64>,
    /// The length of the longest.
    pub max_ns: u64,
    /// When the longest began, by the recording's clock.
    pub max_start_ns: u64,
    /// Whether some were sampled, so that the count and the sums are estimates.
    pub is_estimated: bool,
    /// Whether the longest is one of those. Its length is then near the truth, and its start unknown.
    pub is_max_estimated: bool,
}

impl AddAssign for WaitTotals {
    fn add_assign(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
            return;
        }
        self.count = self.count.saturating_add(other.count);
        self.is_estimated |= other.is_estimated;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        let run_queues = self.run_queue_ns.zip(other.run_queue_ns);
        self.run_queue_ns = run_queues.map(|(ours, theirs)| ours.saturating_add(theirs));
        if other.max_ns > self.max_ns {
            self.max_ns = other.max_ns;
            self.max_start_ns = other.max_start_ns;
            self.is_max_estimated = other.is_max_estimated;
        }
    }
}

/// The waits of the tasks of one name at one stack.
#[derive(Clone, Debug)]
pub struct WaitPlace {
    /// The tasks' name.
    pub comm: Arc<str>,
    /// Innermost first.
    pub stack: Vec<Frame>,
    /// The waits.
    pub totals: WaitTotals,
}

/// The waits of the tasks of one name in one function.
#[derive(Clone, Debug)]
pub struct Waiter<'a> {
    /// The tasks' name.
    pub comm: &'a str,
    /// The innermost function of the program's own; failing that, of a library's or the kernel's.
    pub function: Option<&'a Frame>,
    /// What it had called at its longest wait.
    pub callee: Option<&'a Frame>,
    /// The waits.
    pub totals: WaitTotals,
}

/// The functions that waited, the one with the longest wait first.
pub fn waiters(profile: &Profile) -> Vec<Waiter<'_>> {
    let mut waiters = Map::default();
    for place in &profile.waits {
        let (function, callee) = waiting_function(&place.stack);
        let key = function.map(|frame| (&frame.module, frame.name()));
        let waiter = waiters.entry((&place.comm, key)).or_insert(Waiter {
            comm: &place.comm,
            function,
            callee,
            totals: WaitTotals::default(),
        });
        if place.totals.max_ns > waiter.totals.max_ns {
            waiter.callee = callee;
        }
        waiter.totals += place.totals;
    }
    let mut waiters = Vec::from_iter(waiters.into_values());
    waiters.sort_by_key(|it| (Reverse((it.totals.max_ns, it.totals.total_ns)), it.comm));
    waiters
}

/// The function that waited, and the one that it had called.
fn waiting_function(stack: &[Frame]) -> (Option<&Frame>, Option<&Frame>) {
    let Some(at) = place::find(stack.iter().map(call)) else {
        return (stack.first(), None);
    };
    let inner = &stack[..at];
    let is_library = |frame: &&Frame| {
        let is_interpreter =
            call(&stack[at]).is_interpreted && is_own_code(&frame.name(), &frame.module);
        frame.kind != FrameKind::Kernel && frame.symbol.is_ok() && !is_interpreter
    };
    // The kernel's outermost frames are the same for every call, so its innermost says more.
    let is_telling = |frame: &&Frame| !SCHEDULER.iter().any(|it| frame.name().contains(it));
    let callee = inner.iter().rev().find(is_library);
    (
        stack.get(at),
        callee.or_else(|| inner.iter().find(is_telling)),
    )
}

fn call(frame: &Frame) -> Call<'_> {
    Call {
        symbol: frame.symbol.as_deref().ok(),
        module: &frame.module,
        is_kernel: frame.kind == FrameKind::Kernel,
        is_inline: frame.inline,
        is_interpreted: frame.module.ends_with(".py"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `k:` marks the kernel's frames, and `c:` libc's.
    fn place(stack: &str, total_ns: u64) -> WaitPlace {
        let frame = |name: &str| match name.split_once(':') {
            Some(("k", name)) => Frame {
                kind: FrameKind::Kernel,
                ..Frame::named(name)
            },
            Some((_, name)) => Frame {
                module: "/lib/libc.so.6".into(),
                ..Frame::named(name)
            },
            None => Frame::named(name),
        };
        WaitPlace {
            comm: "shop".into(),
            stack: stack.split(' ').map(frame).collect(),
            totals: WaitTotals {
                count: 1,
                total_ns,
                max_ns: total_ns,
                ..WaitTotals::default()
            },
        }
    }

    #[test]
    fn a_row_names_the_innermost_function_that_says_something() {
        let profile = Profile {
            waits: vec![
                place(
                    "k:schedule k:pipe_read k:do_syscall_64 c:read serve main",
                    5,
                ),
                place("k:schedule k:do_nanosleep c:usleep serve main", 6),
                place("k:schedule k:futex_wait k:do_syscall_64 look_up serve", 9),
                place("k:schedule k:do_select c:select", 2),
                place("k:__schedule k:schedule_timeout k:kcompactd k:kthread", 1),
            ],
            ..Profile::default()
        };
        let name = |frame: Option<&Frame>| frame.map_or("-".into(), |it| it.name().into_owned());
        let rows = waiters(&profile).into_iter();
        let rows = rows.map(|it| {
            format!(
                "{} {} {}",
                name(it.function),
                name(it.callee),
                it.totals.total_ns
            )
        });
        assert_eq!(
            Vec::from_iter(rows),
            [
                "look_up futex_wait 9",
                "serve usleep 11",
                "select do_select 2",
                "kcompactd - 1"
            ]
        );
    }
}
