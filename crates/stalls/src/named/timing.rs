//! Begins, ends and judges a named span, which belongs to a thread or to a key.

use ebpf::{Block, Builder, Int, KernelStruct, Place, Value, Var};

use super::maps::{Details, NamedMaps};
use super::table::{self, Entry};
use crate::condition::Subject;
use crate::kernel::hook::{Budget, Hook, Plan, Targets};
use crate::kernel::state::{LongSpan, Span, Thread, activity, ending, message, span_kind};

/// What the programs for named spans are built from.
#[derive(Clone, Copy)]
pub struct NamedPlan<'a> {
    pub plan: Plan<'a>,
    pub maps: &'a NamedMaps,
}

/// Whose span a hit begins or ends.
#[derive(Clone, Copy)]
#[expect(
    clippy::large_enum_variant,
    reason = "it exists only while a program is built"
)]
pub enum Owner {
    Thread(Thread<Place>),
    Key(Var),
}

/// Where an open span is kept.
#[derive(Clone, Copy)]
#[expect(
    clippy::large_enum_variant,
    reason = "it exists only while a program is built"
)]
pub enum Open {
    Thread(Thread<Place>),
    Keyed(Entry),
}

impl Open {
    pub fn span(self) -> Span<Place> {
        match self {
            Self::Thread(thread) => thread.span,
            Self::Keyed(entry) => entry.slot.long.span,
        }
    }
}

/// One hit of a probe or a tracepoint, in the task `task`.
#[derive(Clone, Copy)]
pub struct Hit<'a> {
    pub hook: Hook<'a>,
    pub maps: &'a NamedMaps,
    pub task: KernelStruct,
    pub owner: Owner,
}

/// Fills in the details of a span that has turned out to be a stall.
pub type Describe<'f> = &'f dyn Fn(&mut Builder<'_>, Details<Place>);

impl<'a> NamedPlan<'a> {
    fn hit(self, code: &mut Builder<'_>, task: KernelStruct, owner: Owner) -> Hit<'a> {
        Hit {
            hook: Hook::begin(code, self.plan),
            maps: self.maps,
            task,
            owner,
        }
    }

    /// Runs `body` if the current thread is a target.
    pub fn on_thread(
        self,
        code: &mut Builder<'_>,
        body: impl FnOnce(&mut Builder<'_>, Hit<'a>, Block),
    ) {
        code.block(|code, done| {
            let task = code.current_task_typed();
            let thread = self.plan.thread(code, task, done);
            code.leave_if(thread.is_target.is_zero(), done);
            let hit = self.hit(code, task, Owner::Thread(thread));
            body(code, hit, done);
        });
    }

    /// The same for the kernel's own events. An idle CPU has no thread, so its spans go by its number.
    pub fn on_thread_or_idle(
        self,
        code: &mut Builder<'_>,
        body: impl Fn(&mut Builder<'_>, Hit<'a>, Block),
    ) {
        if self.plan.targets == Targets::All {
            code.block(|code, done| {
                let task = code.current_task_typed();
                let host_tid = code.member(task, "pid");
                code.leave_if(host_tid.is_set(), done);
                let key = code.cpu();
                table::mix(code, key, 0);
                let hit = self.hit(code, task, Owner::Key(key));
                body(code, hit, done);
            });
        }
        self.on_thread(code, body);
    }

    /// Runs `body` for the spans of `key`. Only a target begins one, but any task may end it.
    pub fn on_key(
        self,
        code: &mut Builder<'_>,
        key: Var,
        needs_target: bool,
        body: impl FnOnce(&mut Builder<'_>, Hit<'a>, Block),
    ) {
        code.block(|code, done| {
            let task = code.current_task_typed();
            if needs_target && self.plan.targets != Targets::All {
                let thread = self.plan.thread(code, task, done);
                code.leave_if(thread.is_target.is_zero(), done);
            }
            let hit = self.hit(code, task, Owner::Key(key));
            body(code, hit, done);
        });
    }

    /// At `sched_process_exit`, or at `sched_process_exec` with the thread's old id as `host_tid`.
    pub fn thread_is_over(
        self,
        code: &mut Builder<'_>,
        host_tid: Option<Int>,
        body: impl FnOnce(&mut Builder<'_>, Hit<'a>, Open),
    ) {
        let task = code.task_argument(0);
        let host_tid = match host_tid {
            Some(host_tid) => code.keep(host_tid),
            None => code.member(task, "pid"),
        };
        code.block(|code, done| {
            let thread = self.plan.maps.threads.get(code, host_tid, done);
            code.leave_if(thread.span.start_ns.is_zero(), done);
            let hit = self.hit(code, task, Owner::Thread(thread));
            body(code, hit, Open::Thread(thread));
        });
        self.maps.started.remove(code, host_tid);
    }
}

impl Hit<'_> {
    /// The owner's open span. If it has none, this leaves `missing`.
    pub fn find(&self, code: &mut Builder<'_>, missing: Block) -> Open {
        match self.owner {
            Owner::Thread(thread) => {
                code.leave_if(thread.span.start_ns.is_zero(), missing);
                Open::Thread(thread)
            }
            Owner::Key(key) => Open::Keyed(self.maps.table.find(code, key, missing)),
        }
    }

    /// Begins a span in `row`, in place of any that the owner has open.
    pub fn begin(&self, code: &mut Builder<'_>, row: Int) -> Open {
        let hook = self.hook;
        let open = match self.owner {
            Owner::Thread(thread) => Open::Thread(thread),
            Owner::Key(key) => {
                code.block(|code, missing| {
                    let open = self.find(code, missing);
                    self.abandon(code, open);
                });
                Open::Keyed(self.maps.table.claim(code, key))
            }
        };
        let span = open.span();
        code.when(span.start_ns.is_set(), |code| self.give_up(code, open));
        let threshold_ns = self.maps.rows.threshold_ns(code, &hook, row.clone());
        let kind = match open {
            Open::Thread(thread) => {
                self.account(code, thread);
                span_kind::NAMED
            }
            Open::Keyed(_) => span_kind::KEYED,
        };
        hook.open_span(
            code,
            span,
            hook.now.into(),
            self.task,
            kind,
            threshold_ns.into(),
        );
        code.set(span.named.row, row);
        if let (Open::Keyed(Entry { way, slot }), Owner::Key(key)) = (open, self.owner) {
            code.set(slot.long.cpu, hook.cpu_index);
            hook.identify(code, slot.long.subject, self.task);
            code.block(|code, missing| {
                let thread = hook.plan.thread(code, self.task, missing);
                self.account(code, thread);
                code.copy(span.parts, thread.span.parts);
            });
            code.set(way.start_ns, hook.now);
            code.set(way.key, key);
        }
        open
    }

    /// Brings the current thread's parts up to date. Inside the scheduler it is not running.
    fn account(&self, code: &mut Builder<'_>, thread: Thread<Place>) {
        let parts = thread.span.parts;
        code.branch(
            thread.activity.equals(activity::RUNNING),
            |code| _ = self.hook.account(code, thread, parts.running),
            |code| _ = self.hook.account(code, thread, parts.unobserved),
        );
    }

    /// Counts a span, and reports it if it was a stall. `usual_row` holds the usual length of its kind.
    pub fn end(
        &self,
        code: &mut Builder<'_>,
        open: Open,
        usual_row: Int,
        describe: Option<Describe<'_>>,
    ) {
        let hook = self.hook;
        let span = open.span();
        let length_ns = code.keep((hook.now - span.start_ns).signed_max(0));
        code.when(hook.cpu.is_watched.is_set(), |code| {
            self.maps.rows.count(code, &hook, span.named.row, length_ns);
            self.maps.rows.learn(code, &hook, usual_row, length_ns);
        });
        let is_long = length_ns.above(span.threshold_ns) & hook.cpu.is_watched.is_set();
        code.when(is_long | span.is_announced.is_set(), |code| {
            self.report(code, open, describe)
        });
        self.close(code, open);
    }

    /// Forgets a span whose end will not be seen.
    pub fn abandon(&self, code: &mut Builder<'_>, open: Open) {
        self.give_up(code, open);
        if let Open::Keyed(entry) = open {
            entry.release(code);
        }
    }

    /// The same, but its entry stays claimed.
    fn give_up(&self, code: &mut Builder<'_>, open: Open) {
        let span = open.span();
        let counts = self.maps.counts.first(code);
        code.atomic_add(counts.unfinished, 1);
        code.when(span.is_announced.is_set(), |code| {
            code.set(span.named.ending, ending::UNFINISHED);
            self.write(code, open);
        });
        self.hook.close(code, span);
    }

    fn close(&self, code: &mut Builder<'_>, open: Open) {
        self.hook.close(code, open.span());
        if let Open::Keyed(entry) = open {
            entry.release(code);
        }
    }

    fn report(&self, code: &mut Builder<'_>, open: Open, describe: Option<Describe<'_>>) {
        let hook = self.hook;
        let span = open.span();
        code.block(|code, done| {
            // A keyed span's parts may turn out to be another thread's, so user space tests those.
            let condition = hook.plan.condition;
            let (condition, subject) = match open {
                Open::Thread(thread) => {
                    self.account(code, thread);
                    (condition.cloned(), Subject::Task(self.task))
                }
                Open::Keyed(entry) => (
                    condition.and_then(|it| it.without_parts()),
                    Subject::Known(entry.slot.long.subject),
                ),
            };
            code.block(|code, admitted| {
                code.leave_if(span.is_announced.is_set(), admitted);
                if let Some(condition) = condition {
                    condition.emit(code, &hook, (span, hook.now - span.start_ns), subject, done);
                }
                code.block(|code, capped| {
                    hook.spend(code, Budget::Stall, capped);
                    code.leave(admitted);
                });
                code.add(hook.cpu.counts.capped, 1);
                code.leave(done);
            });
            if matches!(open, Open::Keyed(_)) {
                hook.await_wake_up(code);
            }
            if let Some(describe) = describe {
                let counts = self.maps.counts.first(code);
                let earlier = code.fetch_add(counts.details, 1);
                code.set(span.named.details, earlier + 1);
                let all = &self.maps.details;
                let details = all.get(code, span.named.details % all.entries());
                code.set(details.sequence, span.named.details);
                hook.identify(code, details.ender, self.task);
                describe(code, details);
            }
            self.write(code, open);
        });
    }

    fn write(&self, code: &mut Builder<'_>, open: Open) {
        let hook = self.hook;
        code.block(|code, _| {
            let long = code.local::<LongSpan>();
            match open {
                Open::Thread(thread) => {
                    self.account(code, thread);
                    hook.describe_span(code, long, thread, self.task);
                }
                Open::Keyed(entry) => {
                    code.copy(long, entry.slot.long);
                    code.set(long.message, message::STALL);
                    code.set(long.cpu, hook.cpu_index);
                    code.set(long.ran_ns, u64::MAX);
                    self.starters_parts(code, long);
                }
            }
            code.set(long.end_ns, hook.now);
            let status = hook.write_stall(code, long);
            code.add(hook.cpu.counts.lost, status.is_set());
        });
    }

    /// Turns the parts that the starting thread had at the start into what it has done since.
    fn starters_parts(&self, code: &mut Builder<'_>, long: LongSpan<Place>) {
        use ebpf::Record;
        let parts = long.span.parts;
        code.block(|code, done| {
            code.block(|code, gone| {
                let thread = self
                    .hook
                    .plan
                    .maps
                    .threads
                    .get(code, long.subject.host_tid, gone);
                for (part, now) in parts.words().into_iter().zip(thread.span.parts.words()) {
                    code.set(part, (now - part).signed_max(0));
                }
                let elapsed_ns = code.keep((self.hook.now - thread.since_ns).signed_max(0));
                for (state, part) in [
                    (activity::RUNNING, parts.running),
                    (activity::READY, parts.run_queue),
                    (activity::BLOCKED, parts.blocked),
                ] {
                    code.when(thread.activity.equals(state), |code| {
                        code.add(part, elapsed_ns)
                    });
                }
                code.leave(done);
            });
            code.clear(parts);
        });
    }
}
