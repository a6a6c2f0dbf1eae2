//! Tells from a thread's registers what kind of wait it is in.

use ebpf::{Builder, Int, KernelStruct, Place, Test, UserRegisters, Value, Var};
use interpreter::Interpreters;

use super::state::{Wait, wait_kind};

pub const TASK_INTERRUPTIBLE: u64 = 1;
/// Stopped by a signal or by a tracer, or frozen.
const TASK_STOPPED: u64 = 4 | 8 | 0x8000;
/// `task_struct.jobctl`: it is on its way into the cgroup v2 freezer, or in it.
const JOBCTL_TRAP_FREEZE: u64 = 1 << 23;

/// The calls that newer architectures have only in another form.
#[cfg(target_arch = "x86_64")]
mod legacy {
    pub const EVENTS: &[i64] = &[libc::SYS_epoll_wait, libc::SYS_pause];
    pub const POLL: &[i64] = &[libc::SYS_poll];
    pub const SELECT: &[i64] = &[libc::SYS_select];
    pub const WRITE: &[i64] = &[libc::SYS_sendfile];
}
#[cfg(not(target_arch = "x86_64"))]
mod legacy {
    pub const EVENTS: &[i64] = &[];
    pub const POLL: &[i64] = &[];
    pub const SELECT: &[i64] = &[];
    /// `sendfile`, which libc does not name here.
    pub const WRITE: &[i64] = &[71];
}

const EVENTS: [i64; 6] = [
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_io_uring_enter,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_rt_sigsuspend,
    libc::SYS_mq_timedreceive,
];
pub const ACCEPTS: [i64; 2] = [libc::SYS_accept, libc::SYS_accept4];
pub const READS: [i64; 4] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];
const WRITES: [i64; 10] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_connect,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
];
const SLEEPS: [i64; 3] = [
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_restart_syscall,
];

/// Where [`call_of`] keeps the call's number, above any user address.
pub const SYSCALL_SHIFT: u64 = 48;

pub const FUTEX_COMMAND: u64 = 0x7f;
pub const FUTEX_LOCK_PI: [u64; 2] = [6, 13];

/// The calls that take an array of `struct pollfd`.
pub fn polls() -> Vec<i64> {
    [&[libc::SYS_ppoll], legacy::POLL].concat()
}

/// Whether `syscall` is a kind of `poll` or `select`.
pub fn is_poll(syscall: u64) -> bool {
    let calls = [&polls(), &[libc::SYS_pselect6][..], legacy::SELECT];
    calls.concat().contains(&syscall.cast_signed())
}

/// Tells the calls of one thread apart, together with its stack pointer.
pub fn call_of(registers: UserRegisters, syscall: Var) -> Int {
    registers.ip() ^ syscall << SYSCALL_SHIFT
}

/// The kind of wait that `syscall` would block in.
pub fn kind_of(code: &mut Builder<'_>, registers: UserRegisters, syscall: Var) -> Var {
    let is = |modern: &[i64], legacy: &[i64]| syscall.is_one_of([modern, legacy].concat());
    let by_descriptors = |count: Place, one: u64| {
        let some = count.equals(1).select(one, wait_kind::POLL);
        count.is_zero().select(wait_kind::SLEEP, some)
    };
    // glibc's, Rust's and Go's mutexes wait for the value 2, and others set the top bit alone
    // or beside their owner's id.
    let value = registers.int_argument(2);
    let is_mutex = value.equals(2)
        | (value >> 22).equals(1 << 9)
        | (registers.argument(1) & FUTEX_COMMAND).is_one_of(FUTEX_LOCK_PI);
    let cases = [
        (syscall.above(i32::MAX), wait_kind::BUSY.into()),
        (registers.is_32_bit(), wait_kind::READ.into()),
        (
            is(&[libc::SYS_futex], &[]),
            is_mutex.select(wait_kind::MUTEX, wait_kind::CONDITION),
        ),
        (
            is(&EVENTS, legacy::EVENTS) | is(&ACCEPTS, &[]),
            wait_kind::EVENTS.into(),
        ),
        (
            is(&polls(), &[]),
            by_descriptors(registers.int_argument(1), wait_kind::READ),
        ),
        (
            is(&[libc::SYS_pselect6], legacy::SELECT),
            by_descriptors(registers.int_argument(0), wait_kind::READ),
        ),
        (is(&SLEEPS, &[]), wait_kind::SLEEP.into()),
        (is(&WRITES, legacy::WRITE), wait_kind::BUSY.into()),
        (
            is(&[libc::SYS_flock, libc::SYS_fcntl], &[]),
            wait_kind::FILE_LOCK.into(),
        ),
    ];
    let choose = |rest: Int, (test, kind): (Test, Int)| test.select(kind, rest);
    code.keep(cases.into_iter().rev().fold(wait_kind::READ.into(), choose))
}

/// Whether a blocked task is stopped, traced or frozen.
pub fn is_stopped(code: &mut Builder<'_>, task: KernelStruct, state: Var) -> Test {
    let job_control = code.member(task, "jobctl");
    state.has_any(TASK_STOPPED) | job_control.has_any(JOBCTL_TRAP_FREEZE)
}

/// Fills in `wait` for a task that is blocked, as a wait that is not idle.
pub fn describe_wait(
    code: &mut Builder<'_>,
    interpreters: Option<&Interpreters>,
    wait: Wait<Place>,
    task: KernelStruct,
    registers: UserRegisters,
    syscall: Var,
) {
    code.set(wait.is_idle, 0);
    code.set(wait.doubt, 0);
    code.set(wait.syscall, syscall);
    code.set(wait.object, registers.argument(0));
    code.set(wait.operation, registers.argument(1));
    let state = code.member(task, "__state");
    code.set(wait.is_interruptible, state & TASK_INTERRUPTIBLE);
    let is_stopped = is_stopped(code, task, state);
    code.set(
        wait.kind,
        is_stopped.select(wait_kind::STOPPED, wait_kind::BUSY),
    );
    code.when(
        wait.kind.equals(wait_kind::BUSY) & state.has_any(TASK_INTERRUPTIBLE),
        |code| {
            let kind = kind_of(code, registers, syscall);
            code.set(wait.kind, kind);
        },
    );
    if let Some(interpreters) = interpreters {
        code.when(
            wait.kind
                .is_one_of([wait_kind::CONDITION, wait_kind::MUTEX]),
            |code| {
                let is_gil = interpreters.is_gil(code, task, wait.object);
                code.when(is_gil, |code| code.set(wait.kind, wait_kind::GIL));
            },
        );
    }
}
