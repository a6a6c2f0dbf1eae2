//! What programs ask about a task: which one it is, its cgroup, and its user registers.

use super::{Builder, KernelStruct, Place, Span, Test, Value, Var};
use crate::Helper;

const MAX_CGROUP_DEPTH: u32 = 16;

/// In `task_struct.flags`: it runs only kernel code, for the kernel or for io_uring.
pub const PF_NO_USER_CODE: u64 = 0x0020_0000 | 0x10;
/// In `task_struct.flags`: it has begun to exit.
pub const PF_EXITING: u64 = 4;

/// The path in `struct task_struct` to the address of the thread's local storage.
pub const THREAD_POINTER: &str = match cfg!(target_arch = "aarch64") {
    true => "thread.uw.tp_value",
    false => "thread.fsbase",
};

impl Builder<'_> {
    /// A typed tracepoint's argument that is a task.
    pub fn task_argument(&mut self, index: usize) -> KernelStruct {
        KernelStruct::typed(self.keep(self.argument(index)), "task_struct")
    }

    /// In an iterator over tasks: the one whose turn it is. After the last, the program returns 0.
    pub fn iterated_task(&mut self) -> KernelStruct {
        let task = self.pointee(self.iterator_context(), "task", "task_struct");
        self.exit_if(task.address.is_zero());
        task
    }

    /// In an iterator over tasks: writes for the reader. The result is 0 if it fitted, and
    /// otherwise the task comes again.
    pub fn write_for_iterator(&mut self, payload: impl Into<Span>) -> Var {
        let payload = payload.into();
        let file = self.member(self.iterator_context(), "meta.seq");
        let arguments = [file.into(), payload.first.address(), payload.bytes().into()];
        self.call(Helper::SeqWrite, arguments)
    }

    fn iterator_context(&self) -> KernelStruct {
        KernelStruct::typed(self.context(), "bpf_iter__task")
    }

    /// Fills `stack` with the kernel's return addresses of a typed task, and then with zeros.
    pub fn copy_kernel_stack(&mut self, stack: impl Into<Span>, task: KernelStruct) {
        let stack = stack.into();
        let arguments = [
            task.address.into(),
            stack.first.address(),
            stack.bytes().into(),
            0.into(),
        ];
        self.call(Helper::GetTaskStack, arguments);
    }

    /// The `struct pid_namespace` of the current task.
    pub fn current_pid_namespace(&mut self) -> KernelStruct {
        let task = self.current_task();
        let pid = self.pointee(task, "thread_pid", "pid");
        self.pid_namespace(pid)
    }

    /// The number of the task's `struct pid` at `path`, in the pid namespace whose address is in
    /// `namespace`. It is 0 for a task outside that.
    pub fn task_number(&mut self, task: KernelStruct, path: &str, namespace: Place) -> Var {
        let pid = self.pointee(task.untyped(), path, "pid");
        let namespace = KernelStruct::probed(self.keep(namespace), "pid_namespace");
        self.pid_number(pid, namespace)
    }

    /// Whether `task` is in the cgroup `id` or below it, in the hierarchy that perf events use.
    pub fn is_in_cgroup(&mut self, task: KernelStruct, id: Place, is_v2: bool) -> Test {
        let is_inside = self.keep(0);
        let cgroup = self.cgroup_of(task, is_v2);
        self.repeat(MAX_CGROUP_DEPTH, |code, _, done| {
            let own_id = code.member(cgroup, "kn.id");
            code.leave_if(own_id.is_zero(), done);
            code.when(own_id.equals(id), |code| {
                code.set(is_inside, 1);
                code.leave(done);
            });
            let parent = code.member(cgroup, "self.parent.cgroup");
            code.set(cgroup.address, parent);
        });
        is_inside.is_set()
    }

    fn cgroup_of(&mut self, task: KernelStruct, is_v2: bool) -> KernelStruct {
        if is_v2 {
            return self.pointee(task.untyped(), "cgroups.dfl_cgrp", "cgroup");
        }
        let controller = self.ask(|btf| btf.enumerator("cgroup_subsys_id", "perf_event_cgrp_id"));
        let states = self.member_address(task.untyped(), "cgroups.subsys");
        let state = self.read_kernel(states + 8 * controller, 8);
        let state = KernelStruct::probed(state, "cgroup_subsys_state");
        self.pointee(state, "cgroup", "cgroup")
    }
}

/// Byte offsets in `struct pt_regs`, which are part of the ABI.
struct RegisterOffsets {
    ip: usize,
    sp: usize,
    frame_pointer: usize,
    syscall: usize,
    arguments: [usize; 3],
    /// The word that tells 32-bit code from 64-bit code.
    mode: usize,
}

#[cfg(not(target_arch = "aarch64"))]
const OFFSETS: RegisterOffsets = RegisterOffsets {
    ip: 128,
    sp: 152,
    frame_pointer: 32,
    syscall: 120,
    arguments: [112, 104, 96],
    mode: 136,
};
#[cfg(target_arch = "aarch64")]
const OFFSETS: RegisterOffsets = RegisterOffsets {
    ip: 256,
    sp: 248,
    frame_pointer: 232,
    syscall: 280,
    arguments: [272, 8, 16],
    mode: 264,
};

/// The registers with which a task entered the kernel, on x86-64 or arm64.
#[derive(Clone, Copy, Debug)]
pub struct UserRegisters(Place);

impl UserRegisters {
    /// Those of a typed task.
    pub fn of(code: &mut Builder<'_>, task: KernelStruct) -> Self {
        Self::at(code.call(Helper::TaskPtRegs, [task.address.into()]))
    }

    /// Those in a `struct pt_regs`.
    pub fn at(pointer: Var) -> Self {
        Self(pointer.at(0))
    }

    /// The instruction pointer.
    pub fn ip(self) -> Place {
        self.0.part(OFFSETS.ip, 8)
    }

    /// The stack pointer.
    pub fn sp(self) -> Place {
        self.0.part(OFFSETS.sp, 8)
    }

    /// The instruction, stack and frame pointers, from which unwinding starts.
    pub fn for_unwinding(self) -> [Place; 3] {
        [self.ip(), self.sp(), self.0.part(OFFSETS.frame_pointer, 8)]
    }

    /// The system call's number. It is above `i32::MAX` outside one.
    pub fn syscall(self) -> Place {
        self.0.part(OFFSETS.syscall, 4)
    }

    /// One of the system call's first three arguments.
    pub fn argument(self, index: usize) -> Place {
        self.0.part(OFFSETS.arguments[index], 8)
    }

    /// The same for an argument that is an `int`.
    pub fn int_argument(self, index: usize) -> Place {
        self.0.part(OFFSETS.arguments[index], 4)
    }

    /// Whether the task was running 32-bit code.
    pub fn is_32_bit(self) -> Test {
        let mode = self.0.part(OFFSETS.mode, 2);
        match cfg!(target_arch = "aarch64") {
            true => mode.has_any(0x10),
            false => mode.equals(0x23),
        }
    }
}
