//! The variables of a condition: the tick's context, and then one count for each event.

use condexpr::{Condition, Variables};

use crate::Error;

/// A variable that describes the tick itself. The discriminant is its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    /// The interval in nanoseconds, or its mean if it spans several periods.
    Period,
    /// The CPU.
    Cpu,
    /// The interrupted process, or 0 if it is outside our pid namespace.
    Pid,
    /// The interrupted thread, likewise.
    Tid,
    /// 1 if the CPU was idle.
    Idle,
    /// 1 if the tick interrupted kernel code.
    InKernel,
    /// 1 if it interrupted a virtual machine that this kernel runs.
    InGuest,
    /// The runnable tasks on the CPU, including the running one.
    NrRunning,
    /// 1 if the scheduler wants the task off the CPU.
    NeedResched,
    /// The task's scheduling policy (`SCHED_*`).
    Policy,
    /// The kernel's priority for the task: 0 to 99 are real-time, 120 is nice 0.
    Prio,
    /// The task's name, which takes two slots.
    Comm,
}

impl Context {
    /// All of them, in the order of their slots.
    pub const ALL: [Self; 12] = [
        Self::Period,
        Self::Cpu,
        Self::Pid,
        Self::Tid,
        Self::Idle,
        Self::InKernel,
        Self::InGuest,
        Self::NrRunning,
        Self::NeedResched,
        Self::Policy,
        Self::Prio,
        Self::Comm,
    ];

    /// The slot of the first event's count.
    pub(crate) const SLOTS: usize = Self::Comm.slot() + 2;

    /// The name in a condition.
    pub fn name(self) -> &'static str {
        match self {
            Self::Period => "period",
            Self::Cpu => "cpu",
            Self::Pid => "pid",
            Self::Tid => "tid",
            Self::Idle => "idle",
            Self::InKernel => "in_kernel",
            Self::InGuest => "in_guest",
            Self::NrRunning => "nr_running",
            Self::NeedResched => "need_resched",
            Self::Policy => "policy",
            Self::Prio => "prio",
            Self::Comm => "comm",
        }
    }

    /// Its index in [`Tick::slots`](crate::Tick::slots).
    pub const fn slot(self) -> usize {
        self as usize
    }

    /// The variables of a run whose events have these names.
    pub fn variables<'a>(counts: impl IntoIterator<Item = &'a str>) -> Result<Variables, Error> {
        let mut variables = Variables::new();
        for context in Self::ALL {
            match context {
                Self::Comm => variables.text(context.name()),
                _ => variables.integer(context.name()),
            }
            .expect("the names differ");
        }
        for name in counts {
            if Self::ALL.iter().any(|context| context.name() == name) {
                return Err(Error::ReservedVariable(name.into()));
            }
            variables
                .integer(name)
                .map_err(|_| Error::SharedVariable(name.into()))?;
        }
        Ok(variables)
    }
}

/// The events that are counted between ticks, and the variables that a condition may use.
#[derive(Clone, Debug)]
pub struct Schema {
    events: Vec<evspec::EventSpec>,
    variables: Variables,
}

impl Schema {
    /// The most events in one run. A group's read must fit the kernel's 16 kB.
    pub const MAX_EVENTS: usize = 500;

    /// Checks that each event can be a variable, and has a name of its own.
    pub fn new(events: Vec<evspec::EventSpec>) -> Result<Self, Error> {
        if events.len() > Self::MAX_EVENTS {
            return Err(Error::TooManyEvents(events.len()));
        }
        if let Some(shared) = events.iter().find(|event| !event.is_per_cpu()) {
            return Err(Error::NotPerCpu(shared.name.clone()));
        }
        let variables = Context::variables(events.iter().map(|event| event.variable.as_str()))?;
        Ok(Self { events, variables })
    }

    /// The events, in the order of [`Tick::counts`](crate::Tick::counts).
    pub fn events(&self) -> &[evspec::EventSpec] {
        &self.events
    }

    /// Every variable, in the order of its slots.
    pub fn variables(&self) -> &Variables {
        &self.variables
    }

    /// Parses a condition over these variables.
    pub fn parse(&self, text: &str) -> Result<Condition, condexpr::Error> {
        Condition::parse(text, &self.variables)
    }
}
