//! The code that a BPF program gets to copy the frames of a thread.

mod frames;
mod function;
mod gil;
mod thread;

use ebpf::btf::{self, Btf};
use ebpf::{
    Block, Builder, Helper, Int, KernelStruct, PerfEventArray, Place, Record, Span, THREAD_POINTER,
    Test, Value, Var,
};

pub(crate) use self::gil::GIL_BYTES;
use crate::Interpreters;
use crate::layout::OBJECT_BYTES;
use crate::shared::{self, CopiedFrame, MAX_FRAMES, MAX_PAYLOAD_WORDS, Maps, Scratch, Trailer};

pub(crate) fn check_architecture(btf: &Btf) -> Result<(), btf::Error> {
    btf.member("task_struct", THREAD_POINTER).map(drop)
}

impl Interpreters {
    /// In a program: does what [`PerfEventArray::output`] does, and appends the current thread's
    /// frames to the payload if it has any. It needs [`prepare`](Self::prepare), and a builder with BTF.
    pub fn output(
        &self,
        code: &mut Builder<'_>,
        events: &PerfEventArray,
        index: impl Into<Int>,
        payload: impl Into<Span>,
    ) -> Var {
        let payload = payload.into();
        let index = code.keep(index);
        let failure = code.keep(0);
        let is_written = code.keep(0);
        if payload.words <= MAX_PAYLOAD_WORDS {
            self.copy_frames(code, None, |code, frames, bytes| {
                let first = code.keep(frames.address() - payload.bytes()).at(0);
                code.copy_from_kernel(Span { first, ..payload }, payload.first.address());
                let result = events.output_bytes(code, index, first, bytes + payload.bytes());
                code.set(failure, result);
                code.set(is_written, 1);
            });
        }
        code.when(is_written.is_zero(), |code| {
            let result = events.output(code, index, payload);
            code.set(failure, result);
        });
        failure
    }

    /// In a program: writes a sample with only the current thread's frames, if it has any.
    pub fn output_frames(&self, code: &mut Builder<'_>, events: &PerfEventArray, index: Var) {
        self.copy_frames(code, None, |code, frames, bytes| {
            events.output_bytes(code, index, frames, bytes);
        });
    }

    /// Walks a sleeping task, or else the current one. If it has frames, `deliver` gets their first
    /// word and their size with the trailer.
    pub(crate) fn copy_frames(
        &self,
        code: &mut Builder<'_>,
        sleeper: Option<KernelStruct>,
        deliver: impl FnOnce(&mut Builder<'_>, Place, Int),
    ) {
        let Some(maps) = self.maps() else { return };
        code.comment("copy an interpreter's frames");
        code.block(|code, end| {
            let totals = maps.totals.first(code);
            code.leave_if(totals.has_entries.is_zero(), end);
            let task = sleeper.unwrap_or_else(|| code.current_task_typed());
            let slot = match sleeper {
                Some(_) => code.keep(maps.scratch.entries() - 1),
                None => code.cpu(),
            };
            let scratch = maps.scratch.get(code, slot);
            let base = code.keep(scratch.users.address());
            let walk = Walk::new(maps, [base, task.address], sleeper.is_some());
            let scratch = &walk.scratch;
            // An interrupt's program may find another one in the middle of its walk.
            let others = code.fetch_add(scratch.users, 1);
            code.block(|code, no_frames| {
                code.leave_if(others.is_set(), no_frames);
                walk.find_thread(code, task, no_frames);
                code.clear(scratch.trailer);
                walk.copy_all_frames(code, no_frames);
                walk.note_activity(code, task);
                code.set(scratch.trailer.magic, maps.magic);
                let count = code.keep(scratch.trailer.frames);
                let after = code.element(&scratch.frames[..=MAX_FRAMES], count);
                code.copy(after.hash.record(), scratch.trailer);
                let words = (count & MAX_FRAMES) * <CopiedFrame>::WORDS + <Trailer>::WORDS;
                deliver(code, scratch.frames[0].hash, words * 8);
            });
            code.atomic_add(scratch.users, -1);
        });
    }
}

/// In a program: the keys of the program that `task` runs and of its process, and where that
/// program's code starts.
pub(crate) fn keys(code: &mut Builder<'_>, task: KernelStruct) -> ([Var; 2], Var) {
    let start = code.member(task, "mm.start_code");
    let ends = ["mm.end_code", "mm.start_data", "mm.end_data"].map(|path| code.member(task, path));
    let of_program = shared::extend_hash(code, 0, ends.map(|end| end - start));
    let stack = code.member(task, "mm.start_stack");
    (
        [of_program, shared::extend_hash(code, 0, [start, stack])],
        start,
    )
}

/// One function's view of a walk.
struct Walk<'a> {
    maps: &'a Maps,
    scratch: Box<Scratch<Place>>,
    /// To the scratch memory and to the task.
    pointers: [Var; 2],
    is_sleeper: bool,
}

impl<'a> Walk<'a> {
    fn new(maps: &'a Maps, pointers: [Var; 2], is_sleeper: bool) -> Self {
        Self {
            maps,
            scratch: Box::new(pointers[0].at(0).record()),
            pointers,
            is_sleeper,
        }
    }

    fn repeat(
        &self,
        code: &mut Builder<'_>,
        times: usize,
        body: impl FnOnce(&mut Builder<'_>, &Self, Block),
    ) {
        code.call_repeatedly(times, self.pointers, |code, pointers, end| {
            body(code, &Self::new(self.maps, pointers, self.is_sleeper), end);
        });
    }

    /// Copies from the task's memory. Returns whether that failed, and left zeros.
    fn fetch(
        &self,
        code: &mut Builder<'_>,
        to: Place,
        bytes: Int,
        address: impl Into<Int>,
    ) -> Test {
        let to = to.address();
        let address = address.into();
        let failure = match self.is_sleeper {
            true => code.call(
                Helper::CopyFromUserTask,
                [to, bytes, address, self.pointers[1].into(), 0.into()],
            ),
            false => code.call(Helper::ProbeReadUser, [to, bytes, address]),
        };
        failure.is_set()
    }

    /// A word of the task's memory, or 0.
    fn read(&self, code: &mut Builder<'_>, address: impl Into<Int>) -> Var {
        self.fetch(code, self.scratch.word, 8.into(), address);
        code.keep(self.scratch.word)
    }

    /// Copies the start of an object for [`field`](Self::field), or else leaves `unreadable`.
    fn fetch_object(
        &self,
        code: &mut Builder<'_>,
        address: impl Into<Int>,
        bytes: Place,
        unreadable: Block,
    ) {
        let bytes = ((bytes - 1) & (OBJECT_BYTES - 1)) + 1;
        let has_failed = self.fetch(code, self.scratch.object[0], bytes, address);
        code.leave_if(has_failed, unreadable);
    }

    fn field(&self, code: &mut Builder<'_>, offset: Place, bytes: u32) -> Var {
        // A mask costs the verifier less than a comparison, which would double its paths.
        let start = code.keep(self.scratch.object[0].address() + (offset & (OBJECT_BYTES - 1)));
        code.keep(start.at(0).part(0, bytes))
    }
}

/// The low half of a word, which is an `int` at the word's address.
fn low_half(word: impl Value) -> Int {
    word.into() << 32 >> 32
}
