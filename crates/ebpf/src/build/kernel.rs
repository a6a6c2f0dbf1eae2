//! Reads memory outside the program, and the kernel's structs by their fields' names.

use super::{Builder, Int, Span, Value, Var};
use crate::btf::{self, Btf, Member};
use crate::{Helper, Host};

/// A pointer to one of the kernel's structs.
#[derive(Clone, Copy, Debug)]
pub struct KernelStruct {
    /// The pointer itself.
    pub address: Var,
    name: &'static str,
    /// Whether the verifier knows its type, so that reading it takes no helper.
    is_typed: bool,
}

impl KernelStruct {
    /// A `struct name` at any address. Each read is a call, and gives 0 if it fails.
    pub fn probed(address: Var, name: &'static str) -> Self {
        Self {
            address,
            name,
            is_typed: false,
        }
    }

    /// A pointer whose type the verifier knows, such as an argument of a
    /// [typed tracepoint](crate::ProgramType::typed_tracepoint). Each read is a plain load.
    pub fn typed(address: Var, name: &'static str) -> Self {
        Self {
            is_typed: true,
            ..Self::probed(address, name)
        }
    }

    /// The same struct, for a path through a union or a `void *`, which the verifier cannot follow.
    pub fn untyped(self) -> Self {
        Self::probed(self.address, self.name)
    }
}

impl Builder<'_> {
    /// The 1, 2, 4 or 8 `bytes` at a kernel address, or 0 if they cannot be read.
    pub fn read_kernel(&mut self, address: impl Into<Int>, bytes: u32) -> Var {
        self.read(Helper::ProbeReadKernel, address.into(), bytes)
    }

    /// The same in the current task's memory. A page that is not present reads as 0.
    pub fn read_user(&mut self, address: impl Into<Int>, bytes: u32) -> Var {
        self.read(Helper::ProbeReadUser, address.into(), bytes)
    }

    /// Fills `span` from a kernel address, or with zeros.
    pub fn copy_from_kernel(&mut self, span: impl Into<Span>, address: impl Into<Int>) {
        let span = span.into();
        let arguments = [span.first.address(), span.bytes().into(), address.into()];
        self.call(Helper::ProbeReadKernel, arguments);
    }

    fn read(&mut self, helper: Helper, address: Int, bytes: u32) -> Var {
        self.with_word(|code, word| {
            code.call(helper, [word.address(), bytes.into(), address]);
            code.keep(word.part(0, bytes))
        })
    }

    /// The task that the program runs in, for any kind of program.
    pub fn current_task(&mut self) -> KernelStruct {
        KernelStruct::probed(self.call(Helper::GetCurrentTask, []), "task_struct")
    }

    /// The same, but faster to read. It needs Linux 5.11.
    pub fn current_task_typed(&mut self) -> KernelStruct {
        KernelStruct::typed(self.call(Helper::GetCurrentTaskBtf, []), "task_struct")
    }

    /// The member at `path`, such as `se.cfs_rq.nr_queued`, without its sign; at most its first word.
    pub fn member(&mut self, of: KernelStruct, path: &str) -> Var {
        let (holder, member) = self.follow(of, path);
        self.load(holder, member.offset, member.size.clamp(1, 8))
    }

    /// The `struct name` that the member at `path` points to.
    pub fn pointee(&mut self, of: KernelStruct, path: &str, name: &'static str) -> KernelStruct {
        KernelStruct {
            address: self.member(of, path),
            name,
            ..of
        }
    }

    /// The address of the member at `path`, to be read with a helper.
    pub fn member_address(&mut self, of: KernelStruct, path: &str) -> Var {
        let (holder, member) = self.follow(of, path);
        self.keep(holder.address + member.offset)
    }

    /// Fills `span` from the member at `path`, such as a task's `comm`.
    pub fn copy_member(&mut self, span: impl Into<Span>, of: KernelStruct, path: &str) {
        let address = self.member_address(of, path);
        self.copy_from_kernel(span, address);
    }

    /// The number that a `struct pid` has in a `struct pid_namespace`, or 0 if it is outside that.
    ///
    /// `bpf_get_ns_current_pid_tgid` would miss the tasks of nested namespaces.
    pub fn pid_number(&mut self, pid: KernelStruct, namespace: KernelStruct) -> Var {
        let number = self.keep(0);
        self.block(|code, outside| {
            let level = code.member(namespace, "level");
            let its_level = code.member(pid, "level");
            code.leave_if(its_level.below(level), outside);
            let upid = code.upid(pid, level);
            let its_namespace = code.member(upid, "ns");
            code.leave_if(its_namespace.differs(namespace.address), outside);
            let found = code.member(upid, "nr");
            code.set(number, found);
        });
        number
    }

    /// The namespace that a `struct pid` was made in.
    pub fn pid_namespace(&mut self, pid: KernelStruct) -> KernelStruct {
        let level = self.member(pid, "level");
        let upid = self.upid(pid, level);
        self.pointee(upid, "ns", "pid_namespace")
    }

    fn upid(&mut self, pid: KernelStruct, level: Var) -> KernelStruct {
        let size = self.ask(|btf| btf.size_of("upid"));
        let numbers = self.member_address(pid, "numbers");
        KernelStruct::probed(self.keep(numbers + level * size), "upid")
    }

    /// Whether this kernel's `struct name` has `path`.
    pub fn has_member(&self, name: &str, path: &str) -> bool {
        self.btf.is_some_and(|btf| btf.member(name, path).is_ok())
    }

    /// Where `path` lies in `struct name`. If it is missing, the program fails to build.
    pub fn layout(&mut self, name: &str, path: &str) -> Member {
        self.ask(|btf| btf.member(name, path))
    }

    /// The answer to a question about the kernel. If there is none, the program fails to build.
    pub fn ask<T: Default>(&mut self, question: impl FnOnce(&Btf) -> Result<T, btf::Error>) -> T {
        let btf = self.btf.expect("the builder was made with BTF");
        question(btf).unwrap_or_else(|error| {
            self.mistake.get_or_insert(error.into());
            T::default()
        })
    }

    /// Loads the pointers along `path`, and returns the last.
    fn follow(&mut self, mut holder: KernelStruct, path: &str) -> (KernelStruct, Member) {
        let member = self.layout(holder.name, path);
        for &offset in &member.pointers {
            holder.address = self.load(holder, offset, 8);
        }
        (holder, member)
    }

    fn load(&mut self, from: KernelStruct, offset: u32, bytes: u32) -> Var {
        if from.is_typed && self.host == Host::Kernel {
            self.keep(from.address.at(0).part(offset as usize, bytes))
        } else {
            self.read_kernel(from.address + offset, bytes)
        }
    }
}
