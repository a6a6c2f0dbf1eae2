//! What the programs remember, and what they tell user space.

/// The values of [`Thread::activity`].
pub mod activity {
    pub const RUNNING: u64 = 0;
    /// It could run, and waits for a CPU or for its cgroup's quota.
    pub const READY: u64 = 1;
    pub const BLOCKED: u64 = 2;
}

/// The values of [`Wait::kind`]. Shifted right by four, a kind is its rank as a place to idle in.
pub mod wait_kind {
    /// A page fault, an uninterruptible sleep, or a call that waits for room to write.
    pub const BUSY: u64 = 0;
    pub const STOPPED: u64 = 1;
    pub const MUTEX: u64 = 2;
    pub const FILE_LOCK: u64 = 3;
    /// Python's, which is built on a condition variable.
    pub const GIL: u64 = 4;
    pub const SLEEP: u64 = 0x10;
    /// A read, a poll of one descriptor, or any call that is not known.
    pub const READ: u64 = 0x11;
    /// A futex that is not a mutex.
    pub const CONDITION: u64 = 0x20;
    /// A poll of several descriptors.
    pub const POLL: u64 = 0x21;
    /// epoll, io_uring, accept, or a wait for a signal.
    pub const EVENTS: u64 = 0x30;
}

/// The values of [`Wait::doubt`]: how likely a wait that does not look idle is idle after all.
pub mod doubt {
    pub const NONE: u64 = 0;
    /// It is of a kind that threads idle in, but this thread idles elsewhere.
    pub const UNUSUAL: u64 = 1;
    /// It is for a mutex on which a pool may queue for work. How it ends will tell.
    pub const MAYBE_QUEUE_LOCK: u64 = 2;
    /// It is no deeper than the idle one, or the thread has no history. Only the names in its stack
    /// can make it a stall.
    pub const PROBABLY_IDLE: u64 = 3;
}

/// The values of [`Span::kind`].
pub mod span_kind {
    pub const TURN: u64 = 0;
    /// One wait, of a thread that has no usual turn.
    pub const SINGLE_WAIT: u64 = 1;
    /// One that the user has named, on one thread.
    pub const NAMED: u64 = 2;
    /// The same, but it belongs to a key and may end anywhere.
    pub const KEYED: u64 = 3;
}

/// The values of [`NamedState::ending`].
pub mod ending {
    pub const ENDED: u64 = 0;
    /// It was announced, and its end will never be seen.
    pub const UNFINISHED: u64 = 1;
    /// User space has found it still open.
    pub const OPEN: u64 = 2;
}

/// The first word of each record that the programs write.
pub mod message {
    /// An [`Observation`](super::Observation) of a running thread at a timer interrupt, with its stack.
    pub const SAMPLE: u64 = 0;
    /// Of a thread's wake-up, with its waker's stack.
    pub const WAKE_UP: u64 = 1;
    /// Of a thread that has got a CPU after a wait for one.
    pub const SWITCH_IN: u64 = 2;
    /// Of a thread that runs again, with the stack that it has waited in from `since_ns` on.
    pub const RESUME: u64 = 3;
    /// Of a thread that was running when its cgroup's quota ran out, with its stack.
    pub const THROTTLE: u64 = 4;
    /// A [`LongSpan`](super::LongSpan).
    pub const STALL: u64 = 5;
    /// One word that asks for system calls to be watched.
    pub const WANTS_SYSCALLS: u64 = 6;
    /// One word that only wakes the reader.
    pub const WAKE_READER: u64 = 7;
}

pub const PLACES: usize = 6;
/// CPUs beyond this many share their slots for deadlines.
pub const MAX_SHARDS: usize = 64;
pub const SLOTS_PER_SHARD: usize = 16;
/// A [`Span::slot`] that is none.
pub const NO_SLOT: u64 = u32::MAX as u64;
pub const KERNEL_FRAMES: usize = 48;
/// A thread that waits for a keyed span is woken within this long of its end.
pub const WOKEN_WITHIN_NS: u64 = 2_000_000;

ebpf::record! {
    /// A task. Its ids are 0 outside our pid namespace.
    pub struct Identity {
        /// In the first pid namespace.
        host_tid: u64,
        pid: u64,
        tid: u64,
        is_kernel_thread: u64,
        comm: [u64; 2],
    }

    pub struct PartTimes {
        running: u64,
        run_queue: u64,
        throttled: u64,
        blocked: u64,
        unobserved: u64,
    }

    /// What a thread is blocked in.
    pub struct Wait {
        kind: u64,
        is_interruptible: u64,
        is_idle: u64,
        doubt: u64,
        syscall: u64,
        /// The first argument: a futex or a descriptor.
        object: u64,
        /// The second: a futex's operation.
        operation: u64,
    }

    /// What only a named span has.
    pub struct NamedState {
        /// The stack pointer and the return address with which a function was entered.
        sp: u64,
        return_address: u64,
        /// The histogram that counts it.
        row: u64,
        start_event: u64,
        /// The number of its details, once it is a stall.
        details: u64,
        ending: u64,
    }

    /// A time that is judged at its end.
    pub struct Span {
        /// Zero while none is open.
        start_ns: u64,
        kind: u64,
        /// The greatest doubt of its waits.
        doubt: u64,
        /// It is a stall if it lasts longer.
        threshold_ns: u64,
        /// From then on it is overdue, and evidence is gathered.
        deadline_ns: u64,
        slot: u64,
        is_announced: u64,
        /// Whether it was under way when we started.
        began_earlier: u64,
        /// The scheduler's account of the thread's CPU time at the start.
        runtime_ns: u64,
        /// Waits that no observation stands for yet.
        unreported_blocked_ns: u64,
        unreported_ready_ns: u64,
        parts: PartTimes,
        named: NamedState,
    }

    /// A time in one CPU's run queue.
    pub struct Stay {
        cpu: u64,
        start_ns: u64,
        length_ns: u64,
    }

    /// What was noted when a thread became ready.
    pub struct Readiness {
        /// The start of an observed wait that still lacks its stack, or 0.
        owes_stack_since_ns: u64,
        arrived_ns: u64,
        longest_stay: Stay,
        /// Its cgroup's run queue, and how long that and the whole cgroup had been throttled.
        queue: u64,
        queue_throttled_ns: u64,
        group_throttled_ns: u64,
    }

    /// A place in a thread's code at which it may be idle.
    pub struct WaitingPlace {
        /// The system call's address, mixed with its number.
        call: u64,
        sp: u64,
        /// The futex or the descriptor that it was first seen with.
        object: u64,
        kind: u64,
        visits: u64,
        waited_ns: u64,
        known_since_ns: u64,
    }

    /// What has been learnt about a target thread.
    pub struct Habits {
        /// Zero between turns.
        turn_start_ns: u64,
        turn_doubt: u64,
        turns: u64,
        usual_turn_ns: u64,
        /// When it last woke from being idle.
        woke_ns: u64,
        /// How often it has made its idle call since then, without blocking.
        passes: u64,
        /// The last such call, mixed with its stack pointer.
        last_pass: u64,
        /// Ticks at which it ran without an idle place, while system calls were watched.
        fruitless_ticks: u64,
        is_newborn: u64,
        /// When it last woke from waiting for work, or probably so, and the call that it waited in.
        rested_ns: u64,
        rested_in: u64,
        /// A mutex that idle threads have handed to it, and how often in a row.
        queue_lock: u64,
        queue_handovers: u64,
        /// Whether the first of `places` is established as its main idle place.
        has_main_place: u64,
        left_main_place_ns: u64,
        waits_elsewhere: u64,
        observed_since_ns: u64,
        /// Which of `places` it waits in, if any.
        place: u64,
        places: [WaitingPlace; PLACES],
    }

    /// Kept for every thread of the machine, since any may be a culprit.
    pub struct Thread {
        is_target: u64,
        /// The thread's cgroups and the target cgroup that `is_target` was worked out for.
        checked_cgroups: u64,
        checked_target_id: u64,
        activity: u64,
        since_ns: u64,
        readiness: Readiness,
        wait: Wait,
        span: Span,
        habits: Habits,
    }

    /// The counts of one CPU.
    pub struct CpuCounts {
        /// Stalls beyond the rate limit, and those that a full ring dropped.
        capped: u64,
        lost: u64,
        /// Spans that could not be judged, and threads that there was no room for.
        unobserved: u64,
        longest_ns: u64,
    }

    pub struct Cpu {
        is_watched: u64,
        /// The last switch that was traced, and the thread that got the CPU.
        switched_ns: u64,
        running_tid: u64,
        /// Whether the thread that was just switched to is to give its stack.
        owes_stack: u64,
        ticked_ns: u64,
        sampled_ns: u64,
        /// For each of the budgets, the time up to which it is spent.
        spent_until_ns: [u64; 3],
        counts: CpuCounts,
    }

    pub struct ThrottledGroup {
        group: u64,
        time_ns: u64,
    }

    pub struct Globals {
        /// Our own, as the kernel knows them.
        pid_namespace: u64,
        /// Whether that is the first namespace.
        is_on_host: u64,
        host_pid: u64,
        target_cgroup_id: u64,
        scanned_ns: u64,
        /// By how much the least overdue span had passed its deadline at that scan.
        overdue_ns: u64,
        /// When a span last found no slot for its deadline.
        overflowed_ns: u64,
        watches_syscalls: u64,
        /// When a turn last may have needed system calls watched, and when one surely did.
        wanted_syscalls_ns: u64,
        needed_syscalls_ns: u64,
        /// The one thread for a survey to describe, or a value that stands for several.
        surveyed_tid: u64,
        /// When the next span that a survey passed over is to be announced.
        next_announcement_ns: u64,
        /// Cgroups in which a target has been throttled.
        throttled_groups: [ThrottledGroup; 8],
    }

    /// Evidence of what a thread was doing.
    pub struct Observation {
        message: u64,
        time_ns: u64,
        /// When the wait began.
        since_ns: u64,
        /// The time that it stands for, with that of the shorter ones that were left out.
        weight_ns: u64,
        cpu: u64,
        subject: Identity,
        /// The waker; the task that had the CPU before; or the owner of the subject's `mmap_lock`.
        other: Identity,
        /// When that task had got the CPU.
        other_since_ns: u64,
        wait: Wait,
        longest_stay: Stay,
        throttled_ns: u64,
        /// The scheduler's cgroup.
        group: u64,
    }

    /// A span that has lasted too long.
    pub struct LongSpan {
        message: u64,
        end_ns: u64,
        cpu: u64,
        subject: Identity,
        span: Span,
        /// Its CPU time by the scheduler's account, which leaves out what the hypervisor took.
        /// It is huge while the thread runs, since the account is then out of date.
        ran_ns: u64,
        /// Whether the thread may have passed through its idle call without blocking.
        may_loop: u64,
    }

    /// A thread as a survey finds it.
    pub struct Surveyed {
        long: LongSpan,
        /// What it is doing now, in the form of the observation that would end that.
        state: Observation,
        /// The user registers `ip`, `sp` and the frame pointer.
        registers: [u64; 3],
        /// The recorded owner of the kernel lock that it waits for.
        owner: Identity,
        kernel_stack: [u64; KERNEL_FRAMES],
    }
}
