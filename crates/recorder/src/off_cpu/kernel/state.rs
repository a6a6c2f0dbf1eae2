//! What the programs keep, and what they report.

use ebpf::{Array, HashMap, Host, PerfEventArray};
use ksym::Task;

/// Threads beyond this many are not followed.
const MAX_THREADS: usize = 1 << 17;
/// Four classes of length for each doubling, from 256 ns to beyond the largest threshold.
pub const CLASSES: usize = 100;

/// The first word of a report.
pub mod message {
    /// A [`Report`](super::Report) of one wait.
    pub const WAIT: u64 = 1;
    /// A report of the wait that stands for its batch from now on.
    pub const CHOSEN: u64 = 2;
    /// A report of a wait that was not chosen, but has filled its batch.
    pub const FILLED: u64 = 3;
    /// A whole [`Thread`](super::Thread), whose batches all end here.
    pub const ALL_BATCHES: u64 = 4;
}

/// The bits for what must be written once the thread runs.
pub mod due {
    pub const REPORT_WITH_STACK: u64 = 1;
    pub const REPORT: u64 = 2;
    pub const ALL_BATCHES: u64 = 4;
}

ebpf::record! {
    pub struct Globals {
        /// When sampling began, or 0 while it is paused.
        since_ns: u64,
        /// When it ended, or `i64::MAX` until then.
        until_ns: u64,
        /// The address of ours.
        pid_namespace: u64,
        cgroup_id: u64,
        /// How many threads got no state.
        unfollowed: u64,
    }

    pub struct Header {
        message: u64,
        /// The address of its `task_struct`, which unlike its id outlasts an exec.
        thread: u64,
        /// How long after the end of sampling this was written.
        late_ns: u64,
    }

    pub struct Report {
        header: Header,
        length_ns: u64,
        run_queue_ns: u64,
        /// The one that the thread had left.
        cpu: u64,
        /// Whether the thread has yet to run for the first time.
        is_newborn: u64,
        class: u64,
        /// The [`Batch`] of that class if this wait has filled it, and else 0.
        full_batch: u64,
    }

    pub struct Cpu {
        /// Bits of [`due`].
        due: u64,
        /// The thread of its last traced switch.
        switched_to: u64,
        report: Report,
    }

    pub struct Thread {
        header: Header,
        is_target: u64,
        /// It is a launched command, which becomes the target as it executes.
        awaits_exec: u64,
        is_newborn: u64,
        /// Its `css_set` and the target's id, when it was last compared with a target cgroup.
        checked_cgroups: u64,
        checked_cgroup_id: u64,
        /// When it last left a CPU, and which.
        left_ns: u64,
        cpu: u64,
        /// When it was woken or preempted, or 0 while it is blocked.
        ready_ns: u64,
        resumed_ns: u64,
        /// Each short wait that is reported by itself moves this further ahead of the time.
        spent_until_ns: u64,
        /// When its oldest batch began, or 0 if all are empty.
        batched_since_ns: u64,
        /// A [`Batch`] for each class of length.
        batches: [u64; CLASSES],
    }

    /// A thread at the end of sampling.
    pub struct LastState {
        thread: u64,
        pid: u64,
        tid: u64,
        cpu: u64,
        /// Of the wait that it is in, or 0.
        length_ns: u64,
        run_queue_ns: u64,
        /// Its user `ip`, `sp` and frame pointer, or zeros if it runs no user code.
        registers: [u64; 3],
        thread_pointer: u64,
        kernel_stack: [u64; 64],
        batches: [u64; CLASSES],
    }
}

impl LastState {
    pub fn task(&self) -> Task {
        Task {
            pid: self.pid as u32,
            tid: self.tid as u32,
        }
    }
}

/// Some short waits of about one length. One word holds their count above their total.
#[derive(Clone, Copy, Debug)]
pub struct Batch(pub u64);

impl Batch {
    pub const ONE_WAIT: u64 = 1 << 40;

    pub fn count(self) -> u64 {
        self.0 / Self::ONE_WAIT
    }

    pub fn total_ns(self) -> u64 {
        self.0 % Self::ONE_WAIT
    }
}

/// The two events through which the programs write to a CPU's ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Plain,
    WithStack,
}

impl Output {
    pub const COUNT: usize = 2;
}

#[derive(Debug)]
pub struct Maps {
    pub globals: Array<Globals>,
    pub cpus: Array<Cpu>,
    /// By the address of the `task_struct`.
    pub threads: HashMap<Thread>,
    /// All zeros, since a thread's state is too large for a program's stack.
    pub blank_thread: Array<Thread>,
    /// The target's threads, by their ids in our pid namespace.
    pub wanted: HashMap<u64>,
    /// Room for the survey to work in.
    pub last_state: Array<LastState>,
    pub outputs: PerfEventArray,
}

impl Maps {
    pub fn new(cpus: usize, has_tasks: bool) -> Result<Self, ebpf::Error> {
        let host = Host::Kernel;
        let most_wanted = if has_tasks { MAX_THREADS } else { 1 };
        Ok(Self {
            globals: Array::new(host, "pw_off_globals", 1)?,
            cpus: Array::new(host, "pw_off_cpus", cpus)?,
            threads: HashMap::growing(host, "pw_off_threads", MAX_THREADS)?,
            blank_thread: Array::new(host, "pw_off_blank", 1)?,
            wanted: HashMap::growing(host, "pw_off_wanted", most_wanted)?,
            last_state: Array::new(host, "pw_off_last", 1)?,
            outputs: PerfEventArray::new(host, "pw_off_rings", cpus * Output::COUNT)?,
        })
    }
}
