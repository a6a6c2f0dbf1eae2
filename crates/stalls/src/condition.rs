//! The user's condition on a turn or a span, in the kernel and outside it.

use condexpr::{Condition, Variables};
use ebpf::{Block, Builder, KernelStruct, Place, Record, Value};

use crate::Stall;
use crate::kernel::hook::Hook;
use crate::kernel::state::{Identity, PartTimes, Span};

ebpf::record! {
    /// The values of the variables, in the order of their slots.
    struct Slots {
        duration: u64,
        parts: PartTimes,
        pid: u64,
        tid: u64,
        comm: [u64; 2],
    }
}

const INTEGERS: [&str; 8] = [
    "duration",
    "running",
    "run_queue",
    "throttled",
    "blocked",
    "unobserved",
    "pid",
    "tid",
];
const DURATION: usize = 0;
const PARTS: [usize; 5] = [1, 2, 3, 4, 5];
const TIMES: [usize; 6] = [0, 1, 2, 3, 4, 5];
const PID: usize = 6;
const TID: usize = 7;

/// Says which turns or spans are stalls.
///
/// Its variables are `duration`, `running`, `run_queue`, `throttled`, `blocked` and `unobserved`,
/// in nanoseconds, and the thread's `pid`, `tid` and `comm`.
#[derive(Clone, Debug)]
pub struct StallCondition(Condition);

impl StallCondition {
    /// Parses a condition such as `blocked > 20ms && comm != "backup"`.
    pub fn parse(text: &str) -> Result<Self, condexpr::Error> {
        let mut variables = Variables::new();
        for name in INTEGERS {
            variables.integer(name).expect("the names differ");
        }
        variables.text("comm").expect("the names differ");
        Condition::parse(text, &variables).map(Self)
    }

    /// No span matches unless it is longer than this.
    pub(crate) fn threshold_ns(&self) -> u64 {
        let bound = self.0.lower_bound(DURATION, &PARTS);
        bound.unwrap_or(0).clamp(0, 1 << 60).cast_unsigned()
    }

    /// What is known of it at a span's start.
    pub(crate) fn at_start(&self) -> Option<Self> {
        self.0.without(&TIMES).map(Self)
    }

    /// What is known of it before a span is explained.
    pub(crate) fn without_parts(&self) -> Option<Self> {
        self.0.without(&PARTS).map(Self)
    }

    /// Whether it holds for `stall`, which `thread` began.
    pub(crate) fn holds(&self, stall: &Stall, thread: Identity) -> bool {
        let parts = stall.parts;
        let slots: Slots = Slots {
            duration: stall.length_ns(),
            parts: PartTimes {
                running: parts.running,
                run_queue: parts.run_queue,
                throttled: parts.throttled,
                blocked: parts.blocked,
                unobserved: parts.unobserved,
            },
            pid: thread.pid,
            tid: thread.tid,
            comm: thread.comm,
        };
        let slots: Vec<_> = slots.words().into_iter().map(u64::cast_signed).collect();
        self.0.eval(&slots).is_ok_and(|value| value != 0)
    }

    /// Leaves `fails` unless it holds for a span of `length_ns` that belongs to `thread`.
    pub(crate) fn emit(
        &self,
        code: &mut Builder<'_>,
        hook: &Hook<'_>,
        (span, length_ns): (Span<Place>, ebpf::Int),
        thread: Subject,
        fails: Block,
    ) {
        code.block(|code, _| {
            let slots = code.local::<Slots>();
            code.set(slots.duration, length_ns);
            code.copy(slots.parts, span.parts);
            match thread {
                Subject::Known(identity) => {
                    code.copy([slots.pid, slots.tid], [identity.pid, identity.tid]);
                    code.copy(slots.comm, identity.comm);
                }
                Subject::Task(task) => {
                    let ids = [
                        (PID, slots.pid, "group_leader.thread_pid"),
                        (TID, slots.tid, "thread_pid"),
                    ];
                    for (_, place, path) in ids.into_iter().filter(|it| self.0.uses(it.0)) {
                        let number = hook.number_of(code, task, path);
                        code.set(place, number);
                    }
                    code.copy_member(slots.comm, task.untyped(), "comm");
                }
            }
            let value = self.0.emit(code, slots.duration, fails);
            code.leave_if(value.is_zero(), fails);
        });
    }
}

/// Where a program finds the thread that a condition is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Task(KernelStruct),
    Known(Identity<Place>),
}
