//! Begins, ends and judges turns, and the spans that stand for them.

use ebpf::{Builder, KernelStruct, Place, Value, Var};

use super::hook::{Budget, Hook};
use super::places::may_loop;
use super::state::{LongSpan, Span, Thread, activity, doubt, message, span_kind};
use crate::StallCondition;
use crate::condition::Subject;
use crate::histogram;

/// A thread has a usual turn after this many.
pub const HISTORY_TURNS: u64 = 3;
/// A stall is this many times as long as the usual turn.
pub const FAR_LONGER: u64 = 5;
const NEVER_NS: u64 = 1 << 61;

impl Hook<'_> {
    /// Adds the time since the thread's last change to `part`, and returns it.
    pub fn account(&self, code: &mut Builder<'_>, thread: Thread<Place>, part: Place) -> Var {
        // Another CPU's clock reading may be later than ours.
        let elapsed_ns = code.keep((self.now - thread.since_ns).signed_max(0));
        code.add(thread.since_ns, elapsed_ns);
        code.add(part, elapsed_ns);
        elapsed_ns
    }

    /// The thread has work. Without a usual turn, only its single waits are judged.
    pub fn begin_turn(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let habits = thread.habits;
        code.set(habits.turn_start_ns, self.now);
        code.set(habits.turn_doubt, doubt::NONE);
        match self.plan.than_ns {
            Some(than_ns) => self.begin_span(code, thread, task, span_kind::TURN, than_ns.into()),
            None => code.when(habits.turns.at_least(HISTORY_TURNS), |code| {
                let threshold_ns =
                    (habits.usual_turn_ns * FAR_LONGER).signed_max(self.plan.least_ns());
                self.begin_span(code, thread, task, span_kind::TURN, threshold_ns);
            }),
        }
    }

    /// The thread starts to wait, and is not idle.
    pub fn begin_wait(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        if self.plan.has_named_spans {
            return code.when(thread.span.start_ns.is_set(), |code| {
                self.ensure_slot(code, thread.span)
            });
        }
        code.branch(
            thread.span.start_ns.is_zero(),
            |code| {
                self.begin_span(
                    code,
                    thread,
                    task,
                    span_kind::SINGLE_WAIT,
                    self.plan.least_ns().into(),
                )
            },
            |code| self.ensure_slot(code, thread.span),
        );
    }

    pub fn begin_span(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        kind: u64,
        threshold_ns: ebpf::Int,
    ) {
        self.open_span(
            code,
            thread.span,
            thread.since_ns.into(),
            task,
            kind,
            threshold_ns,
        );
    }

    pub fn open_span(
        &self,
        code: &mut Builder<'_>,
        span: Span<Place>,
        start_ns: ebpf::Int,
        task: KernelStruct,
        kind: u64,
        threshold_ns: ebpf::Int,
    ) {
        code.clear(span);
        code.set(span.start_ns, start_ns);
        code.set(span.kind, kind);
        code.set(span.threshold_ns, threshold_ns);
        code.set(span.deadline_ns, self.now + (span.threshold_ns >> 1));
        let runtime_ns = code.member(task, "se.sum_exec_runtime");
        code.set(span.runtime_ns, runtime_ns);
        let Some(condition) = self.plan.condition.and_then(StallCondition::at_start) else {
            return self.take_slot(code, span);
        };
        code.block(|code, done| {
            code.block(|code, fails| {
                condition.emit(code, self, (span, 0.into()), Subject::Task(task), fails);
                self.take_slot(code, span);
                code.leave(done);
            });
            code.comment("it cannot match, so it is never overdue");
            code.set(span.threshold_ns, NEVER_NS);
            code.set(span.deadline_ns, NEVER_NS);
        });
    }

    /// The thread has gone back for more work.
    pub fn end_turn(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let Thread { habits, span, .. } = thread;
        code.when(
            habits.turn_start_ns.is_set() & habits.turn_doubt.below(doubt::PROBABLY_IDLE),
            |code| {
                let length_ns = code.keep((self.now - habits.turn_start_ns).signed_max(0));
                follow_usual_turn(code, [habits.turns, habits.usual_turn_ns], length_ns);
                // User space counts the stalls that it accepts.
                let is_stall = span.start_ns.is_set() & length_ns.above(span.threshold_ns);
                code.when(!is_stall, |code| self.count_length(code, length_ns));
            },
        );
        code.set(habits.turn_start_ns, 0);
        self.end_span(code, thread, task);
    }

    /// Forgets a turn that cannot be judged.
    pub fn abandon_turn(&self, code: &mut Builder<'_>, thread: Thread<Place>) {
        code.set(thread.habits.turn_start_ns, 0);
        code.when(thread.span.start_ns.is_set(), |code| {
            self.close(code, thread.span)
        });
    }

    /// Ends the thread's span, if it has one, and reports it if it was a stall.
    pub fn end_span(&self, code: &mut Builder<'_>, thread: Thread<Place>, task: KernelStruct) {
        let span = thread.span;
        code.when(span.start_ns.is_set(), |code| {
            let length_ns = code.keep(thread.since_ns - span.start_ns);
            code.when(
                length_ns.signed_above(span.threshold_ns) & self.cpu.is_watched.is_set(),
                |code| {
                    self.report(code, thread, task, length_ns);
                },
            );
            self.close(code, thread.span);
        });
    }

    pub fn close(&self, code: &mut Builder<'_>, span: Span<Place>) {
        self.release_slot(code, span);
        code.set(span.start_ns, 0);
        code.set(span.is_announced, 0);
    }

    fn report(
        &self,
        code: &mut Builder<'_>,
        thread: Thread<Place>,
        task: KernelStruct,
        length_ns: Var,
    ) {
        let counts = self.cpu.counts;
        code.block(|code, done| {
            code.block(|code, uncounted| {
                if let Some(condition) = self.plan.condition {
                    let span = thread.span;
                    code.block(|code, matches| {
                        code.leave_if(span.is_announced.is_set(), matches);
                        code.block(|code, fails| {
                            condition.emit(
                                code,
                                self,
                                (span, length_ns.into()),
                                Subject::Task(task),
                                fails,
                            );
                            code.leave(matches);
                        });
                        code.leave_if(
                            span.kind.differs(span_kind::TURN) | span.doubt.is_set(),
                            done,
                        );
                        code.leave(uncounted);
                    });
                }
                code.block(|code, capped| {
                    code.when(thread.span.is_announced.is_zero(), |code| {
                        self.spend(code, Budget::Stall, capped)
                    });
                    let long = code.local::<LongSpan>();
                    self.describe_span(code, long, thread, task);
                    let status = self.write_stall(code, long);
                    code.leave_if(status.is_zero() | thread.span.doubt.is_set(), done);
                    code.add(counts.lost, 1);
                    code.leave(uncounted);
                });
                code.leave_if(thread.span.doubt.is_set(), done);
                code.add(counts.capped, 1);
            });
            self.count_length(code, length_ns);
        });
    }

    pub fn describe_span(
        &self,
        code: &mut Builder<'_>,
        long: LongSpan<Place>,
        thread: Thread<Place>,
        task: KernelStruct,
    ) {
        code.set(long.message, message::STALL);
        code.set(long.end_ns, thread.since_ns);
        code.set(long.cpu, self.cpu_index);
        code.copy(long.span, thread.span);
        let runtime_ns = code.member(task, "se.sum_exec_runtime");
        let is_running = thread.activity.equals(activity::RUNNING);
        code.set(
            long.ran_ns,
            is_running.select(u64::MAX, runtime_ns - thread.span.runtime_ns),
        );
        code.set(
            long.may_loop,
            thread.span.kind.equals(span_kind::TURN) & may_loop(thread.habits),
        );
        self.identify(code, long.subject, task);
    }

    fn count_length(&self, code: &mut Builder<'_>, length_ns: Var) {
        code.when(self.cpu.is_watched.is_set(), |code| {
            let longest_ns = self.cpu.counts.longest_ns;
            code.when(length_ns.above(longest_ns), |code| {
                code.set(longest_ns, length_ns)
            });
            histogram::emit_count(code, ebpf::Span::from(self.cpu).end(), length_ns);
        });
    }
}

/// Moves the usual turn a small step towards this one. A step up is twice a step down, so it
/// settles where two turns in three are shorter, however long the others are.
pub fn follow_usual_turn(code: &mut Builder<'_>, [turns, usual_ns]: [Place; 2], length_ns: Var) {
    code.add(turns, 1);
    code.branch(
        length_ns.above(usual_ns),
        |code| {
            // The first turns say more than the guess so far.
            let early = turns
                .equals(1)
                .select(length_ns, (usual_ns + length_ns) >> 1);
            let later = (usual_ns + (usual_ns >> 3) + 1).signed_min(length_ns);
            code.set(usual_ns, turns.at_most(8).select(early, later));
        },
        |code| {
            let step_ns = turns.at_most(24).select(usual_ns >> 1, usual_ns >> 4);
            code.set(usual_ns, (usual_ns - step_ns).signed_max(length_ns));
        },
    );
}
