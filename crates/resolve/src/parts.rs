//! Stacks that did not come in a sample, such as that of a thread that already sleeps.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use interpreter::{CallStack, Interpreters};
use ksym::{Address, Arch, Registers, Stack, StackBuilder, Task};

use crate::call_graph::DEFAULT_STACK_BYTES;
use crate::{DEFAULT_MAX_STACK, Resolver};

/// The user stack of a thread that is off its CPU, copied at once so that it can be named later.
#[derive(Debug)]
pub struct SleeperCopy {
    registers: Option<Registers>,
    bytes: Vec<u8>,
    calls: Option<CallStack>,
}

impl SleeperCopy {
    /// Takes the thread's user `pc`, `sp` and frame pointer, and the address of its local storage.
    /// The copy is right only if the thread does not run meanwhile.
    pub fn take(
        task: Task,
        [pc, sp, fp]: [u64; 3],
        thread_pointer: u64,
        interpreters: Option<&Interpreters>,
    ) -> Self {
        let mut bytes = read_stack(task, sp).unwrap_or_default();
        // That storage lies just above a thread's stack, and the next thread's stack above that.
        if let Some(own_bytes) = thread_pointer.checked_sub(sp) {
            bytes.truncate(own_bytes as usize);
        }
        bytes.shrink_to_fit();
        Self {
            registers: Arch::native().map(|arch| Registers::minimal(arch, pc, sp, Some(fp))),
            bytes,
            calls: interpreters.and_then(|it| it.frames_of_sleeper(task.tid)),
        }
    }
}

impl Resolver {
    /// As [`stack_from_parts`](Self::stack_from_parts), with the user part from a copy.
    pub fn stack_from_copy(
        &mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        user: Option<&SleeperCopy>,
        stack: &mut Stack,
    ) {
        let parts = user.and_then(|it| Some((it.registers.clone()?, &it.bytes[..])));
        self.stack_from_parts(task, time_ns, kernel, parts, stack);
        if let Some(calls) = user.and_then(|it| it.calls.as_ref()) {
            self.insert_calls(calls, stack);
        }
    }

    /// Fills `stack` with the `kernel`'s return addresses, innermost first, and then with the frames
    /// found from the `user` registers and a copy of the bytes from their stack pointer up.
    pub fn stack_from_parts(
        &mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        user: Option<(Registers, &[u8])>,
        stack: &mut Stack,
    ) {
        let mut builder = self.builder_in_kernel(task, time_ns, kernel, stack);
        if let Some((registers, bytes)) = user {
            builder.unwind(registers, bytes);
        }
    }

    fn builder_in_kernel<'a>(
        &'a mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        stack: &'a mut Stack,
    ) -> StackBuilder<'a> {
        let mut builder = self.as_of(task, time_ns).stack(task, time_ns, stack);
        for &address in kernel {
            builder.push_kernel(Address::Return(address));
        }
        builder
    }

    /// As [`stack_from_parts`](Self::stack_from_parts), with the user part read from `/proc`.
    ///
    /// Returns false, and leaves that part out, if the thread runs or we may not trace it.
    pub fn stack_of_sleeper(
        &mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        stack: &mut Stack,
    ) -> bool {
        let mut calls = None;
        let copy = copy_user_stack(task, || calls = self.calls_of_sleeper(task));
        let user = copy.as_ref().map(|(it, bytes)| (it.clone(), &bytes[..]));
        self.stack_from_parts(task, time_ns, kernel, user, stack);
        if let Some(calls) = calls.filter(|_| copy.is_some()) {
            self.insert_calls(&calls, stack);
        }
        copy.is_some()
    }

    /// The same for a thread that is off its CPU, and whose user `pc`, `sp` and frame pointer are known.
    pub fn stack_from_registers(
        &mut self,
        task: Task,
        time_ns: u64,
        kernel: &[u64],
        [pc, sp, fp]: [u64; 3],
        stack: &mut Stack,
    ) {
        let registers = Arch::native().map(|arch| Registers::minimal(arch, pc, sp, Some(fp)));
        let bytes = read_stack(task, sp);
        let calls = self.calls_of_sleeper(task);
        let mut builder = self.builder_in_kernel(task, time_ns, kernel, stack);
        if let Some((registers, bytes)) = registers.zip(bytes) {
            builder.unwind_with_walk(registers, &bytes, walk(task, pc, fp));
        }
        if let Some(calls) = calls {
            self.insert_calls(&calls, stack);
        }
    }
}

/// `/proc` gives only the stack pointer and the program counter, as the last words of `syscall`.
/// There is a copy only if the thread has stayed where it was until after `meanwhile`.
fn copy_user_stack(
    Task { pid, tid }: Task,
    meanwhile: impl FnOnce(),
) -> Option<(Registers, Vec<u8>)> {
    let read_call = || fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok();
    let call = read_call()?;
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut last_words = call.split_whitespace().rev().map(number);
    let pc = last_words.next()??;
    let sp = last_words.next()??;
    let bytes = read_stack(Task { pid, tid }, sp)?;
    let registers = Registers::minimal(Arch::native()?, pc, sp, None);
    meanwhile();
    (read_call()? == call).then_some((registers, bytes))
}

/// What the kernel's walk of frame pointers would give. Nothing is read until it is needed.
fn walk(task: Task, pc: u64, mut record: u64) -> impl Iterator<Item = u64> {
    let memory = LazyCell::new(move || open_memory(task));
    let callers = std::iter::from_fn(move || {
        let mut words = [[0; 8]; 2];
        memory
            .as_ref()?
            .read_exact_at(words.as_flattened_mut(), record)
            .ok()?;
        record = u64::from_ne_bytes(words[0]);
        Some(u64::from_ne_bytes(words[1]))
    });
    std::iter::once(pc).chain(callers).take(DEFAULT_MAX_STACK)
}

fn open_memory(Task { pid, tid }: Task) -> Option<File> {
    File::open(format!("/proc/{pid}/task/{tid}/mem")).ok()
}

fn read_stack(task: Task, sp: u64) -> Option<Vec<u8>> {
    let memory = open_memory(task)?;
    let mut bytes = vec![0; DEFAULT_STACK_BYTES as usize];
    let len = memory.read_at(&mut bytes, sp).ok()?;
    bytes.truncate(len & !7);
    Some(bytes)
}
