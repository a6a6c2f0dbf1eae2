//! An explained stall.

use std::sync::Arc;

use ksym::Stack;

use crate::SpanDetails;

/// A turn or a wait that took far too long.
#[derive(Clone, Debug)]
pub struct Stall {
    /// On `CLOCK_MONOTONIC`.
    pub start_ns: u64,
    /// Its end or, while it is open, the time of this report.
    pub end_ns: u64,
    /// Whether it still goes on. Such a stall is reported again at its end.
    pub is_open: bool,
    /// Whether it was under way before the run began, so that it started before `start_ns`.
    pub began_earlier: bool,
    /// Whether the run ended before it did, so that it went on after `end_ns`.
    pub is_cut_short: bool,
    /// The CPU that the victim was on last.
    pub cpu: u32,
    /// They add up to its length.
    pub parts: Parts,
    /// What took most of its time.
    pub cause: Cause,
    /// The stalled thread, at the place where it lost most time.
    pub victim: Party,
    /// Nearest first.
    pub culprits: Vec<Culprit>,
    /// Which named span it was, unless it was a turn or a wait.
    pub span: Option<Arc<SpanDetails>>,
}

impl Stall {
    /// How long it has lasted.
    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }

    /// The index of the culprit at the end of the chain; of several there, the one with most share.
    pub fn last_culprit(&self) -> Option<usize> {
        let held_up = self.culprits.last()?.held_up;
        self.culprits
            .iter()
            .position(|culprit| culprit.held_up == held_up)
    }
}

/// How a stall's time was spent, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Parts {
    pub running: u64,
    pub run_queue: u64,
    pub throttled: u64,
    pub blocked: u64,
    pub unobserved: u64,
}

/// A thread, and what it did for most of a stall.
#[derive(Clone, Debug)]
pub struct Party {
    /// 0 outside our pid namespace.
    pub pid: u32,
    /// Likewise.
    pub tid: u32,
    /// Its id in the first pid namespace, as in the scheduler's events.
    pub host_tid: u32,
    /// Its name.
    pub comm: Arc<str>,
    /// The path of its cgroup, if that is known.
    pub cgroup: Option<Arc<str>>,
    /// What it did.
    pub doing: Doing,
    /// For how long, as far as was seen.
    pub doing_ns: u64,
    /// Where. It is empty if that was not seen.
    pub stack: Stack,
}

/// A thread that held another up.
#[derive(Clone, Debug)]
pub struct Culprit {
    /// Who, and what it was doing meanwhile.
    pub party: Party,
    /// The index of the culprit that it held up, unless that was the victim.
    pub held_up: Option<usize>,
    /// How we know, as a phrase such as `it released the lock`.
    pub evidence: String,
    /// Whether it is itself waiting for a lock that a thread earlier in the chain holds.
    pub closes_a_cycle: bool,
}

macro_rules! causes {
    ($($(#[$about:meta])* $variant:ident = $name:literal,)*) => {
        /// What took most of a stall's time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Cause {
            $($(#[$about])* $variant,)*
        }

        impl Cause {
            /// All of them.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

causes! {
    /// Running its own code or system calls.
    OwnWork = "own-work",
    /// In page faults, reclaim or compaction.
    Memory = "memory",
    /// Displaced by interrupts, softirqs or the hypervisor.
    Interrupts = "interrupts",
    /// Ready, while others had the CPU.
    RunQueue = "run-queue",
    /// Held back by its cgroup's CPU quota.
    Throttled = "throttled",
    /// Waiting or spinning for a lock.
    Lock = "lock",
    /// Waiting for a pipe, a socket, a child or another thread's answer.
    Peer = "peer",
    /// Waiting for storage.
    Disk = "disk",
    /// In a timed sleep.
    Sleep = "sleep",
    /// Stopped by a signal, a debugger or the freezer.
    Stopped = "stopped",
    /// In another wait inside the kernel.
    Kernel = "kernel",
    /// Not observed for most of it.
    Unknown = "unknown",
}

/// What a thread was doing. It is finer than a [`Cause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "`phrase` documents the variants")]
pub enum Doing {
    Running,
    Faulting,
    Interrupted,
    Stolen,
    WaitingForCpu,
    WaitingForIdleCpu,
    Throttled,
    Spinning(Obstacle),
    Blocked(Obstacle),
    Sleeping,
    Stopped,
    /// It was seen only at the moment when it let the thread that it held up go on.
    LettingGo,
    Unobserved,
}

/// What a thread waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "`noun` documents the variants")]
pub enum Obstacle {
    Mutex,
    /// One that the program builds from a condition variable, a semaphore or a poll.
    ProgramLock,
    InterpreterLock,
    FileLock,
    MmapLock,
    KernelLock,
    EmptyPipe,
    FullPipe,
    Socket,
    Child,
    Thread,
    Safepoint,
    Signal,
    Descriptor,
    Disk,
    Memory,
    Kernel,
}

impl Obstacle {
    /// Its name in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Mutex => "a mutex",
            Self::ProgramLock => "a lock",
            Self::InterpreterLock => "the GIL",
            Self::FileLock => "a file lock",
            Self::MmapLock => "the mmap lock",
            Self::KernelLock => "a kernel lock",
            Self::EmptyPipe | Self::FullPipe => "a pipe",
            Self::Socket => "a socket",
            Self::Child => "a child",
            Self::Thread => "another thread",
            Self::Safepoint => "the JVM's safepoint",
            Self::Signal => "a signal",
            Self::Descriptor => "a descriptor",
            Self::Disk => "storage",
            Self::Memory => "memory",
            Self::Kernel => "the kernel",
        }
    }

    fn cause(self) -> Cause {
        use Obstacle::*;
        match self {
            Mutex | ProgramLock | InterpreterLock | FileLock | MmapLock | KernelLock => Cause::Lock,
            EmptyPipe | FullPipe | Socket | Child | Thread | Safepoint | Signal | Descriptor => {
                Cause::Peer
            }
            Disk => Cause::Disk,
            Memory => Cause::Memory,
            Kernel => Cause::Kernel,
        }
    }
}

impl Doing {
    /// The cause of a stall that is mostly this.
    pub fn cause(self) -> Cause {
        match self {
            Self::Running => Cause::OwnWork,
            Self::Faulting => Cause::Memory,
            Self::Interrupted | Self::Stolen => Cause::Interrupts,
            Self::WaitingForCpu | Self::WaitingForIdleCpu => Cause::RunQueue,
            Self::Throttled => Cause::Throttled,
            Self::Spinning(obstacle) | Self::Blocked(obstacle) => obstacle.cause(),
            Self::Sleeping => Cause::Sleep,
            Self::Stopped => Cause::Stopped,
            Self::LettingGo | Self::Unobserved => Cause::Unknown,
        }
    }

    /// What follows "it was", such as `blocked on a mutex`.
    pub fn phrase(self) -> String {
        match self {
            Self::Spinning(obstacle) => return format!("spinning on {}", obstacle.noun()),
            Self::Blocked(obstacle) => return format!("blocked on {}", obstacle.noun()),
            Self::Running => "running",
            Self::Faulting => "faulting or reclaiming memory",
            Self::Interrupted => "displaced by interrupts",
            Self::Stolen => "displaced by the hypervisor or by interrupts",
            Self::WaitingForCpu => "waiting for a CPU",
            Self::WaitingForIdleCpu => "waiting for an idle CPU to wake",
            Self::Throttled => "throttled by its CPU quota",
            Self::Sleeping => "sleeping",
            Self::Stopped => "stopped",
            Self::LettingGo => "seen only letting go",
            Self::Unobserved => "not observed",
        }
        .into()
    }
}
