//! Whether a thread holds the GIL, waits for it, or collects garbage.

use ebpf::{Builder, Helper, Int, KernelStruct, Test, Value};

use super::{Walk, keys, low_half};
use crate::Interpreters;
use crate::shared::stack_flag;

/// The size of `_gil_runtime_state`, with its two mutexes and its two condition variables.
pub(crate) const GIL_BYTES: u64 = if cfg!(target_arch = "aarch64") {
    224
} else {
    208
};

impl Interpreters {
    /// In a program: whether the futex at `address` belongs to the GIL of the typed `task`'s main
    /// interpreter. That lies in `_PyRuntime`, which holds no other futex.
    pub fn is_gil(
        &self,
        code: &mut Builder<'_>,
        task: KernelStruct,
        address: impl Into<Int>,
    ) -> Test {
        let Some(maps) = self.maps() else {
            return false.into();
        };
        let is_inside = code.keep(0);
        code.block(|code, end| {
            let totals = maps.totals.first(code);
            code.leave_if(totals.has_entries.is_zero(), end);
            let (keys, start_code) = keys(code, task);
            let distance = code.keep(address.into() - start_code);
            code.set(is_inside, 1);
            for key in keys {
                for entry in maps.bucket(code, key) {
                    let holds = (distance - entry.runtime).below(entry.runtime_bytes);
                    code.leave_if(entry.key.equals(key) & holds, end);
                }
            }
            code.set(is_inside, 0);
        });
        is_inside.is_set()
    }
}

impl Walk<'_> {
    /// Adds the GIL and what the thread does to the trailer.
    pub(super) fn note_activity(&self, code: &mut Builder<'_>, task: KernelStruct) {
        let layout = self.scratch.layout;
        let search = self.scratch.search;
        let trailer = self.scratch.trailer;
        code.block(|code, end| {
            code.leave_if(layout.gil_locked.is_zero(), end);
            let interpreter = self.read(code, search.thread + layout.thread_interpreter);
            code.set(trailer.gil, search.runtime + layout.runtime_gil);
            code.when(layout.interpreter_gil.is_set(), |code| {
                let gil = self.read(code, interpreter + layout.interpreter_gil);
                code.set(trailer.gil, gil);
            });
            self.note_wait(code, task);
            let holder = self.read(code, trailer.gil + layout.gil_holder);
            let is_locked = self.read(code, trailer.gil + layout.gil_locked);
            code.leave_if(
                holder.differs(search.thread) | low_half(is_locked).differs(1),
                end,
            );
            code.add(trailer.flags, stack_flag::HOLDS_GIL);
            let is_collecting = self.read(code, interpreter + layout.interpreter_collecting);
            code.leave_if(low_half(is_collecting).differs(1), end);
            // A collection sets this to zero. It grows again if a finalizer lets other threads run.
            let new_objects = self.read(code, interpreter + layout.interpreter_young_count);
            code.leave_if(low_half(new_objects).is_set(), end);
            code.add(trailer.flags, stack_flag::COLLECTING);
        });
    }

    /// A stripped interpreter has no name for `take_gil`, so the futex's address tells.
    fn note_wait(&self, code: &mut Builder<'_>, task: KernelStruct) {
        const COMMAND: u32 = 0x7f;
        const WAIT: u32 = 0;
        const WAIT_BITSET: u32 = 9;
        let trailer = self.scratch.trailer;
        let registers = code.call(Helper::TaskPtRegs, [task.address.into()]);
        let registers = KernelStruct::probed(registers, "pt_regs");
        let (is_futex, address, operation) = if cfg!(target_arch = "aarch64") {
            let first = code.member_address(registers, "regs");
            let is_futex = code.member(registers, "syscallno").equals(98);
            (
                is_futex,
                code.member(registers, "orig_x0"),
                code.read_kernel(first + 8, 8),
            )
        } else {
            let is_futex = code.member(registers, "orig_ax").equals(202);
            (
                is_futex,
                code.member(registers, "di"),
                code.member(registers, "si"),
            )
        };
        let waits = is_futex & (operation & COMMAND).is_one_of([WAIT, WAIT_BITSET]);
        code.when(waits & (address - trailer.gil).below(GIL_BYTES), |code| {
            code.add(trailer.flags, stack_flag::WAITS_FOR_GIL);
        });
    }
}
