//! Finds a task's interpreter, and its thread state there.

use ebpf::{Block, Builder, KernelStruct, Test, Value, Var};

use super::{Walk, keys};
use crate::shared::{self, WAYS};

const MAX_THREADS: usize = 8192;
/// A search that ends sooner is repeated each time, and so notices a nested interpreter.
const THREADS_WORTH_A_HINT: usize = 8;
/// `pthread_self()` is the thread pointer on x86-64, and lies a little below it on arm64.
const PTHREAD_BYTES: u64 = if cfg!(target_arch = "aarch64") {
    4096
} else {
    0
};
/// Kernel threads and io_uring's workers borrow a process's memory, and run none of its code.
const IO_WORKER_OR_KERNEL_THREAD: u32 = 0x10 | 0x20_0000;

impl Walk<'_> {
    /// Sets the layout, the runtime, the thread and its innermost frame, or else leaves `missing`.
    pub(super) fn find_thread(&self, code: &mut Builder<'_>, task: KernelStruct, missing: Block) {
        let search = self.scratch.search;
        let flags = code.member(task, "flags");
        code.leave_if(flags.has_any(IO_WORKER_OR_KERNEL_THREAD), missing);
        let (keys, start_code) = keys(code, task);
        code.leave_if(start_code.is_zero(), missing);
        code.set(search.start_code, start_code);
        code.set(search.keys[0], keys[0]);
        code.set(search.keys[1], keys[1]);
        let pointer = code.member(task, ebpf::THREAD_POINTER);
        code.set(search.thread_pointer, pointer);
        let [tid, pid, born_ns] = ["pid", "tgid", "start_time"].map(|path| code.member(task, path));
        code.set(search.is_main_thread, tid.equals(pid));
        let key = shared::extend_hash(code, search.keys[1], [tid, born_ns]);
        code.set(search.thread_key, key);

        code.set(search.entries_tried, 0);
        code.set(self.scratch.frame, 0);
        self.repeat(code, 2 * WAYS, |code, walk, found| {
            walk.try_next_entry(code, found)
        });
        code.leave_if(self.scratch.frame.is_zero(), missing);
    }

    /// Forks that each loaded the library later share a key, so an entry may be another's. It is
    /// this task's if it leads to a state with the task's own thread id.
    fn try_next_entry(&self, code: &mut Builder<'_>, found: Block) {
        let search = self.scratch.search;
        let layout = self.scratch.layout;
        let tried = code.keep(search.entries_tried);
        code.add(search.entries_tried, 1);
        let key = code.keep((tried & 1).is_zero().select(search.keys[0], search.keys[1]));
        let bucket = self.maps.bucket(code, key);
        let entry = code.element(&bucket, tried >> 1);
        code.exit_if(entry.key.differs(key));
        code.set(search.runtime, entry.runtime + search.start_code);
        let known = self.maps.layouts.get(code, entry.layout);
        code.copy(layout, known);

        let hint = self.hint(code);
        code.when(hint.key.equals(search.thread_key), |code| {
            code.set(search.thread, hint.thread);
            self.try_thread(code, found);
        });
        let interpreter = self.read(code, search.runtime + layout.runtime_interpreters);
        self.enter_interpreter(code, interpreter);
        code.set(search.threads_passed, 0);
        self.repeat(code, MAX_THREADS, |code, walk, end| {
            walk.try_next_thread(code, end)
        });
        code.exit_if(self.scratch.frame.is_zero());
        code.when(search.threads_passed.above(THREADS_WORTH_A_HINT), |code| {
            code.set(hint.key, search.thread_key);
            code.set(hint.thread, search.thread);
        });
        code.leave(found);
    }

    pub(super) fn hint(&self, code: &mut Builder<'_>) -> shared::Hint<ebpf::Place> {
        let hints = &self.scratch.hints;
        code.element(hints, self.scratch.search.thread_key & (hints.len() - 1))
    }

    fn enter_interpreter(&self, code: &mut Builder<'_>, interpreter: Var) {
        let thread = self.read(code, interpreter + self.scratch.layout.interpreter_threads);
        code.set(self.scratch.search.interpreter, interpreter);
        code.set(self.scratch.search.thread, thread);
    }

    fn try_next_thread(&self, code: &mut Builder<'_>, end: Block) {
        let search = self.scratch.search;
        let layout = self.scratch.layout;
        code.when(search.thread.is_zero(), |code| {
            let next = self.read(code, search.interpreter + layout.interpreter_next);
            code.leave_if(next.is_zero(), end);
            self.enter_interpreter(code, next);
            code.exit(0);
        });
        self.try_thread(code, end);
        let next = self.read(code, search.thread + layout.thread_next);
        code.set(search.thread, next);
        code.add(search.threads_passed, 1);
    }

    /// Leaves `found` if the state is the task's, and has a frame. One without may be a leftover,
    /// or be meant for a thread that this one is starting.
    fn try_thread(&self, code: &mut Builder<'_>, found: Block) {
        let scratch = &self.scratch;
        let layout = scratch.layout;
        let is_own = self.is_own_thread(code);
        code.when(is_own, |code| {
            let frame = self.read(code, scratch.search.thread + layout.thread_frame);
            code.set(scratch.cframe, frame);
            code.set(scratch.frame, frame);
            code.when(layout.cframe_previous.is_set(), |code| {
                let frame = self.read(code, frame + layout.cframe_frame);
                code.set(scratch.frame, frame);
            });
            code.leave_if(scratch.frame.is_set(), found);
        });
    }

    fn is_own_thread(&self, code: &mut Builder<'_>) -> Test {
        let search = self.scratch.search;
        let layout = self.scratch.layout;
        let id = self.read(code, search.thread + layout.thread_id);
        let is_own = id.is_set() & (search.thread_pointer - id).at_most(PTHREAD_BYTES);
        if !cfg!(target_arch = "aarch64") {
            return is_own;
        }
        // The kernel learns a new program's thread pointer only at its first context switch.
        // The main thread's state is the oldest, and so the last.
        let is_last = code.keep(0);
        code.when(
            search.thread_pointer.is_zero() & search.is_main_thread.is_set(),
            |code| {
                let next = self.read(code, search.thread + layout.thread_next);
                code.set(is_last, next.is_zero());
            },
        );
        is_own | is_last.is_set()
    }
}
