//! What each program has at hand, and how it writes to user space.

use ebpf::{Block, Builder, KernelStruct, Place, Record, Value, Var};
use interpreter::Interpreters;
pub use session::bpf::Targets;

use super::maps::{Maps, Output};
use super::state::{Cpu, Globals, Identity, LongSpan, Observation, Thread, message};
use crate::StallCondition;

pub const MS: u64 = 1_000_000;

const PF_KTHREAD: u64 = 0x0020_0000;

/// What the programs are built from.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub maps: &'a Maps,
    pub targets: Targets,
    /// Whose frames go with each whole stack.
    pub interpreters: Option<&'a Interpreters>,
    /// A fixed threshold, in place of one that follows each thread's usual turn.
    pub than_ns: Option<u64>,
    /// What else a stall must meet.
    pub condition: Option<&'a StallCondition>,
    /// Whether named spans take the place of turns.
    pub has_named_spans: bool,
}

impl Plan<'_> {
    /// The shortest stall.
    pub fn least_ns(&self) -> u64 {
        self.than_ns
            .unwrap_or(crate::DEFAULT_LEAST_STALL.as_nanos() as u64)
    }

    /// The least time that one observation stands for.
    pub fn step_ns(&self) -> u64 {
        (self.least_ns() / 10).clamp(MS / 100, MS)
    }
}

/// A limit on how often a CPU writes one kind of record.
#[derive(Clone, Copy)]
pub enum Budget {
    /// A victim's stack, which may use all of the budget for stacks.
    VictimStack,
    /// Another thread's, which leaves half of it to the victims.
    OtherStack,
    /// An observation without a user stack, likewise.
    VictimNote,
    OtherNote,
    Stall,
}

/// The start of every program: the time and the CPU.
#[derive(Clone, Copy)]
pub struct Hook<'a> {
    pub plan: Plan<'a>,
    pub now: Var,
    pub cpu_index: Var,
    pub cpu: Cpu<Place>,
}

impl<'a> Hook<'a> {
    pub fn begin(code: &mut Builder<'_>, plan: Plan<'a>) -> Self {
        let cpu_index = code.cpu();
        Self {
            plan,
            cpu_index,
            cpu: plan.maps.cpus.get(code, cpu_index),
            now: code.now_ns(),
        }
    }

    pub fn globals(&self, code: &mut Builder<'_>) -> Globals<Place> {
        self.plan.maps.globals.first(code)
    }

    /// Uses one record of `budget`, or leaves `spent`.
    pub fn spend(&self, code: &mut Builder<'_>, budget: Budget, spent: Block) {
        // A whole machine gives at most 4,000 stacks a second.
        let stack_ns = MS.max(self.plan.maps.cpus.entries() as u64 * MS / 4);
        let (account, cost_ns, burst) = match budget {
            Budget::VictimStack => (0, stack_ns, 96),
            Budget::OtherStack => (0, stack_ns, 48),
            Budget::VictimNote => (1, MS / 10, 2000),
            Budget::OtherNote => (1, MS / 10, 500),
            Budget::Stall => (2, 1000 * MS / crate::MAX_STALLS_PER_CPU_SECOND, 500),
        };
        let until = self.cpu.spent_until_ns[account];
        code.leave_if(until.above(self.now + cost_ns * burst), spent);
        code.set(until, until.signed_max(self.now) + cost_ns);
    }

    /// Spends from the first budget if `is_victim` is set, and else from the second.
    pub fn spend_for(
        &self,
        code: &mut Builder<'_>,
        is_victim: Var,
        budgets: [Budget; 2],
        spent: Block,
    ) {
        code.branch(
            is_victim.is_set(),
            |code| self.spend(code, budgets[0], spent),
            |code| self.spend(code, budgets[1], spent),
        );
    }

    /// Writes `record` to this CPU's ring. The result is 0 if it fitted.
    pub fn write(
        &self,
        code: &mut Builder<'_>,
        output: Output,
        record: impl Record<Word = Place>,
    ) -> Var {
        let index = self.cpu_index * Output::ALL.len() + output as usize;
        let outputs = &self.plan.maps.outputs;
        match (output, self.plan.interpreters) {
            (Output::Stack, Some(it)) => it.output(code, outputs, index, record),
            _ => outputs.output(code, index, record),
        }
    }

    /// Wakes the reader, with a word that says why.
    pub fn wake_reader(&self, code: &mut Builder<'_>, message: u64) {
        let word = code.local::<u64>();
        code.set(word, message);
        self.write(code, Output::Urgent, word);
    }

    /// Writes a stall and wakes the reader. The result is 0 if it fitted.
    pub fn write_stall(&self, code: &mut Builder<'_>, long: LongSpan<Place>) -> Var {
        let status = self.write(code, Output::Stall, long);
        self.wake_reader(code, message::WAKE_READER);
        status
    }

    /// Writes `observation` with the whole stack of the current task.
    pub fn write_with_stack(&self, code: &mut Builder<'_>, observation: Observation<Place>) {
        self.write(code, Output::Stack, observation);
    }

    /// A new observation of `subject`, which lives until the end of this body.
    pub fn observe(
        &self,
        code: &mut Builder<'_>,
        message: u64,
        subject: KernelStruct,
    ) -> Observation<Place> {
        let observation = code.local::<Observation>();
        code.set(observation.message, message);
        self.describe(code, observation, subject);
        observation
    }

    pub fn describe(
        &self,
        code: &mut Builder<'_>,
        observation: Observation<Place>,
        subject: KernelStruct,
    ) {
        code.set(observation.time_ns, self.now);
        code.set(observation.cpu, self.cpu_index);
        self.identify(code, observation.subject, subject);
        if code.has_member("task_struct", "sched_task_group") {
            let group = code.member(subject.untyped(), "sched_task_group");
            code.set(observation.group, group);
        }
    }

    pub fn identify(&self, code: &mut Builder<'_>, identity: Identity<Place>, task: KernelStruct) {
        let task = task.untyped();
        let host_tid = code.member(task, "pid");
        code.set(identity.host_tid, host_tid);
        let flags = code.member(task, "flags");
        code.set(identity.is_kernel_thread, flags & PF_KTHREAD);
        code.copy_member(identity.comm, task, "comm");
        for (id, path) in [
            (identity.tid, "thread_pid"),
            (identity.pid, "group_leader.thread_pid"),
        ] {
            let number = self.number_of(code, task, path);
            code.set(id, number);
        }
        // A thread that has exited has given up its numbers, except those of the host.
        let globals = self.globals(code);
        code.when(
            identity.tid.is_zero() & globals.is_on_host.is_set(),
            |code| {
                code.set(identity.tid, identity.host_tid);
                let host_pid = code.member(task, "tgid");
                code.set(identity.pid, host_pid);
            },
        );
    }

    /// The number in our pid namespace of the `struct pid` at `path`.
    pub fn number_of(&self, code: &mut Builder<'_>, task: KernelStruct, path: &str) -> Var {
        let globals = self.globals(code);
        code.task_number(task, path, globals.pid_namespace)
    }
}

impl Plan<'_> {
    /// The state of `task`. If it has none, this leaves `missing`.
    pub fn thread(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        missing: Block,
    ) -> Thread<Place> {
        let host_tid = code.member(task, "pid");
        code.leave_if(host_tid.is_zero(), missing);
        self.maps.threads.get(code, host_tid, missing)
    }
}
