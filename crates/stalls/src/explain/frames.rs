//! Reads from a stack's function names what a thread was doing.

use std::sync::Arc;

use ksym::Stack;
use resolve::Resolver;

use crate::kernel::state::{Wait, message, wait_kind};
use crate::{Doing, Obstacle};

/// Each list holds the starts of kernel functions' names, without their leading underscores.
mod kernel {
    /// The outermost frame of an interrupt.
    pub const INTERRUPT_ENTRIES: &[&str] = &[
        "asm_sysvec_",
        "asm_common_interrupt",
        "asm_fred_entrypoint",
        "asm_exc_xen_hypervisor_callback",
        "exc_xen_hypervisor_callback",
        "el1h_64_irq",
        "el0t_64_irq",
        "el0t_32_irq",
    ];
    /// Work that a task is made to do for a timer, a device or another CPU.
    pub const INTERRUPTS: &[&str] = &[
        "sysvec_",
        "common_interrupt",
        "handle_irq_event",
        "gic_handle_irq",
        "hrtimer_",
        "call_timer_fn",
        "irq_thread",
        "irq_work_",
        "flush_smp_call_function_queue",
        "release_sock",
        "run_posix_cpu_timers",
        "handle_posix_cpu_timers",
        "run_ksoftirqd",
        "napi_threaded_poll",
    ];
    pub const SOFTIRQS: &[&str] = &["handle_softirqs", "do_softirq", "net_rx_action"];
    pub const SENDING: &[&str] = &[
        "dev_queue_xmit",
        "ip_finish_output",
        "ip6_finish_output",
        "ip_output",
        "ip6_output",
    ];
    pub const SIGNALLING: &[&str] = &[
        "signal_wake_up",
        "complete_signal",
        "send_signal",
        "zap_other_threads",
    ];
    pub const SLEEPING_LOCKS: &[&str] = &[
        "rwsem_down_",
        "rwsem_spin_on_owner",
        "rwsem_optimistic_spin",
        "osq_lock",
        "mutex_lock.",
        "mutex_lock_slowpath",
        "mutex_spin_on_owner",
        "mutex_optimistic_spin",
        "rt_mutex_slowlock",
        "rt_mutex_schedule",
        "rtlock_slowlock",
        "schedule_rtlock",
        "rwbase_",
        "percpu_rwsem_wait",
        "down_common",
        "vma_start_write",
        "lock_sock",
    ];
    pub const SPIN_LOCKS: &[&str] = &[
        "native_queued_spin_lock_slowpath",
        "pv_queued_spin_lock_slowpath",
        "queued_spin_lock_slowpath",
        "queued_read_lock_slowpath",
        "queued_write_lock_slowpath",
    ];
    /// Functions that take the lock of their own process's address space.
    pub const TAKING_MMAP_LOCK: &[&str] = &[
        "vm_mmap_pgoff",
        "vm_munmap",
        "do_mprotect_pkey",
        "do_madvise",
        "madvise_lock",
        "do_sys_brk",
        "x64_sys_brk",
        "arm64_sys_brk",
        "do_sys_mremap",
        "do_mremap",
        "lock_mm_and_find_vma",
        "do_user_addr_fault",
        "do_page_fault",
        "dup_mmap",
        "mm_populate",
        "mmap_read_lock",
        "mmap_write_lock",
        "get_mmap_lock_carefully",
    ];
    pub const MEMORY: &[&str] = &[
        "handle_mm_fault",
        "asm_exc_page_fault",
        "exc_page_fault",
        "do_mem_abort",
        "el0_da",
        "el0_ia",
        "try_to_free_",
        "try_to_compact_pages",
        "compact_zone",
        "reclaim_throttle",
        "mem_cgroup_handle_over_high",
        "node_reclaim",
        "alloc_pages_slowpath",
        "migration_entry_wait",
    ];
    pub const STORAGE: &[&str] = &[
        "io_schedule",
        "blk_",
        "folio_wait_",
        "wait_on_buffer",
        "wait_on_page",
        "bit_wait",
        "submit_bio",
        "bio_",
        "balance_dirty_pages",
        "jbd2_",
        "wait_transaction_locked",
        "ext4_",
        "xlog_",
        "xfs_",
        "btrfs_",
        "f2fs_",
        "zil_",
        "txg_",
        "iomap_",
        "vfs_fsync",
        "do_fsync",
        "sync_",
        "wb_wait_for_completion",
        "wait_for_completion_io",
        "nfs",
        "rpc_wait",
        "ksys_sync",
        "read_events",
    ];
    pub const FULL_PIPE: &[&str] = &["pipe_write", "anon_pipe_write", "pipe_wait_writable"];
    pub const PIPE: &[&str] = &["pipe_", "anon_pipe_", "fifo_"];
    pub const SOCKET: &[&str] = &[
        "tcp_", "udp_", "unix_", "inet_", "inet6_", "sock_", "sk_", "skb_", "netlink_",
    ];
    pub const CHILD: &[&str] = &[
        "do_wait",
        "kernel_wait",
        "wait_for_vfork_done",
        "kernel_clone",
    ];
    pub const SIGNAL: &[&str] = &[
        "x64_sys_pause",
        "ia32_sys_pause",
        "do_sys_pause",
        "sigsuspend",
        "do_sigtimedwait",
    ];
    pub const SEMAPHORE: &[&str] = &["do_semtimedop"];
    pub const OTHER_PEER: &[&str] = &[
        "eventfd_",
        "n_tty_",
        "tty_",
        "request_wait_answer",
        "fuse_",
        "do_msg",
        "do_mq_",
    ];
}

/// Parts of the names under which programs wait for a lock. A plain "lock" would also match the
/// queues that pools idle in.
const PROGRAM_LOCKS: &[&str] = &[
    "mutex_lock",
    "mutex_timedlock",
    "mutex_clocklock",
    "lll_lock_wait",
    "pthread_rwlock_",
    "lock_contended",
    "read_contended",
    "write_contended",
    "::lock_slow",
    "::lock_exclusive_slow",
    "::lock_shared_slow",
    "Mutex::LockSlow",
    "LockAcquire",
    "ProcSleep",
    "XactLockTableWait",
    "ngx_shmtx_lock",
    "ObjectMonitor::enter",
    "ObjectMonitor::Enter",
    "ObjectSynchronizer::enter",
    "monitorenter",
    "complete_monitor_locking",
    "ReentrantLock.lock",
    "runtime.lock",
];
/// Where a JVM's threads wait while it collects or does other work that stops them all.
const RUNTIME_PAUSES: &[&str] = &[
    "SafepointSynchronize::block",
    "VMThread::wait_until_executed",
    "VMThread::execute",
];
/// For a GIL that the kernel does not know by its address, such as a subinterpreter's.
const INTERPRETER_LOCKS: &[&str] = &["take_gil", Resolver::WAITING_FOR_GIL];
/// Taking a mutex again after one of these has woken is part of the wait for work.
const CONDITIONS: &[&str] = &["pthread_cond_", "Condvar", "condvar"];
const PROGRAM_SLEEPS: &[&str] = &["sleep", "Sleep"];
/// How many of a user stack's innermost functions can be the wait's own.
const WAIT_DEPTH: usize = 12;

/// The names in a stack, innermost first.
#[derive(Debug, Default)]
pub(super) struct Functions {
    kernel: Vec<Arc<str>>,
    user: Vec<Arc<str>>,
    /// One name for each location, without inlined calls, and outermost first.
    pub path: Vec<Arc<str>>,
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    let name = name.trim_start_matches('_');
    starts.iter().any(|start| name.starts_with(start))
}

impl Functions {
    pub fn of(stack: &Stack, resolver: &mut Resolver) -> Self {
        let mut functions = Self::default();
        for &location in stack.locations() {
            let frames = resolver.frames(location).iter();
            let names = frames.map(|frame| frame.symbol.clone().unwrap_or(frame.module.clone()));
            functions
                .path
                .push(names.clone().next_back().unwrap_or_default());
            match location.is_kernel() {
                true => functions.kernel.extend(names),
                false => functions.user.extend(names),
            }
        }
        functions.path.reverse();
        functions
    }

    /// How many innermost locations belong to the hook that took the stack, and not to the thread.
    pub fn hook_frames(stack: &Stack, message: u64, resolver: &mut Resolver) -> usize {
        let in_kernel = stack.locations().iter().take_while(|it| it.is_kernel());
        let mut names = in_kernel.map(|location| {
            resolver
                .frames(*location)
                .last()
                .and_then(|it| it.symbol.clone().ok())
        });
        let mut find =
            |starts| names.position(|name| name.is_some_and(|name| starts_with_any(&name, starts)));
        let count = match message {
            message::SAMPLE => find(kernel::INTERRUPT_ENTRIES).map(|entry| entry + 1),
            message::WAKE_UP => find(&["try_to_wake_up"]),
            _ => find(&["schedule"]),
        };
        count.unwrap_or(0)
    }

    fn has(&self, starts: &[&str]) -> bool {
        self.kernel.iter().any(|name| starts_with_any(name, starts))
    }

    fn waits_in(&self, parts: &[&str]) -> bool {
        let mut innermost = self.user.iter().take(WAIT_DEPTH);
        innermost.any(|name| parts.iter().any(|part| name.contains(part)))
    }

    /// Whether the program's own names say that this wait is for a lock.
    pub fn names_a_lock(&self) -> bool {
        self.waits_in(PROGRAM_LOCKS) || self.waits_in(INTERPRETER_LOCKS)
    }

    pub fn names_a_pause(&self) -> bool {
        self.waits_in(RUNTIME_PAUSES)
    }

    pub fn names_a_condition(&self) -> bool {
        self.waits_in(CONDITIONS)
    }

    pub fn names_a_sleep(&self) -> bool {
        self.waits_in(PROGRAM_SLEEPS)
    }

    fn kernel_lock(&self) -> Option<Obstacle> {
        let is_lock = |name: &Arc<str>| {
            starts_with_any(name, kernel::SLEEPING_LOCKS) || &**name == "__mutex_lock"
        };
        let innermost = self.kernel.iter().position(is_lock)?;
        let is_plumbing = |name: &&Arc<str>| {
            is_lock(name) || starts_with_any(name, &["down_", "mutex_lock", "rt_"])
        };
        let caller = self.kernel[innermost..]
            .iter()
            .find(|name| !is_plumbing(name));
        Some(
            match caller.is_some_and(|name| starts_with_any(name, kernel::TAKING_MMAP_LOCK)) {
                true => Obstacle::MmapLock,
                false => Obstacle::KernelLock,
            },
        )
    }

    /// What a thread that was on a CPU with this stack was doing.
    pub fn running(&self) -> Doing {
        if self.has(kernel::SOFTIRQS) && self.has(kernel::INTERRUPT_ENTRIES) {
            Doing::Interrupted
        } else if self.has(kernel::SPIN_LOCKS) {
            Doing::Spinning(Obstacle::KernelLock)
        } else if let Some(lock) = self.kernel_lock() {
            Doing::Spinning(lock)
        } else if self.has(kernel::MEMORY) {
            Doing::Faulting
        } else if self
            .user
            .first()
            .is_some_and(|leaf| leaf.contains("pthread_spin_lock"))
        {
            Doing::Spinning(Obstacle::ProgramLock)
        } else {
            Doing::Running
        }
    }

    /// What a thread that was blocked in `wait` with this stack was waiting for.
    pub fn blocked(&self, wait: &Wait, timed_out: bool) -> Doing {
        let by_kernel = [
            (kernel::MEMORY, Obstacle::Memory),
            (kernel::OTHER_PEER, Obstacle::Descriptor),
            (kernel::STORAGE, Obstacle::Disk),
            (kernel::FULL_PIPE, Obstacle::FullPipe),
            (kernel::PIPE, Obstacle::EmptyPipe),
            (kernel::SOCKET, Obstacle::Socket),
            (kernel::CHILD, Obstacle::Child),
            (kernel::SIGNAL, Obstacle::Signal),
            (kernel::SEMAPHORE, Obstacle::Thread),
        ];
        let by_kernel = by_kernel.into_iter().find(|(starts, _)| self.has(starts));
        let is_call = wait.kind >= wait_kind::SLEEP;
        Doing::Blocked(match (wait.kind, self.kernel_lock(), by_kernel) {
            (wait_kind::STOPPED, ..) => return Doing::Stopped,
            (wait_kind::FILE_LOCK, ..) => Obstacle::FileLock,
            (wait_kind::GIL, ..) => Obstacle::InterpreterLock,
            _ if is_call && self.waits_in(INTERPRETER_LOCKS) => Obstacle::InterpreterLock,
            (wait_kind::MUTEX, ..) => Obstacle::Mutex,
            _ if is_call && self.names_a_lock() => Obstacle::ProgramLock,
            (wait_kind::SLEEP, ..) => return Doing::Sleeping,
            (_, Some(lock), _) => lock,
            (_, _, Some((_, obstacle))) => obstacle,
            _ if is_call && self.names_a_pause() => Obstacle::Safepoint,
            _ if is_call && timed_out && self.names_a_sleep() => {
                return Doing::Sleeping;
            }
            (wait_kind::CONDITION, ..) => Obstacle::Thread,
            _ if self.has(&["timerfd_read"]) => return Doing::Sleeping,
            _ if is_call && wait.is_poll() => Obstacle::Descriptor,
            _ if self.kernel.is_empty() => return Doing::Unobserved,
            _ => Obstacle::Kernel,
        })
    }

    /// Whether a timer ended the wait, if these are the waker's functions.
    pub fn is_timer(&self) -> bool {
        self.has(&["hrtimer_wakeup", "process_timeout"])
    }

    /// Whether the waker acted by its own will. An interrupt or a softirq lands on any task, except
    /// that a packet over loopback is received on its sender's stack.
    pub fn is_own_act(&self) -> bool {
        let is_loopback = self.has(&["process_backlog"]) && self.has(kernel::SENDING);
        self.has(&["try_to_wake_up"])
            && !self.has(kernel::INTERRUPT_ENTRIES)
            && !self.has(kernel::INTERRUPTS)
            && (is_loopback || !self.has(kernel::SOFTIRQS))
    }

    pub fn is_signal(&self) -> bool {
        self.has(kernel::SIGNALLING)
    }

    pub fn is_a_childs_exit(&self) -> bool {
        self.has(&["do_notify_parent"])
    }
}

impl Wait {
    fn is_poll(&self) -> bool {
        self.kind >= wait_kind::POLL || crate::kernel::waits::is_poll(self.syscall)
    }
}
