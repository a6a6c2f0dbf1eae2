//! Follows a thread's frames from the innermost to the outermost.

use ebpf::{Block, Builder, Place, Value, Var};

use super::{Walk, low_half};
use crate::shared::{self, MAX_FRAMES, SeenFunction, frame_flag, stack_flag};

/// Bounds the time that one walk takes, to some 0.3 ms.
const MAX_CHUNKS: usize = 4096;
/// 3.14 keeps how a reference is counted in a pointer's lowest bits.
const TAG_BITS: i64 = 3;

impl Walk<'_> {
    /// Fills in the frames and their number. Leaves `broken` unless they end as frames do: after a
    /// wrong link, those before it are in doubt too.
    pub(super) fn copy_all_frames(&self, code: &mut Builder<'_>, broken: Block) {
        let scratch = &self.scratch;
        code.clear([scratch.landmark, scratch.ends_at_entry, scratch.chunks_read]);
        code.add(scratch.current.walk, 1);
        self.repeat(code, MAX_FRAMES, |code, walk, end| {
            walk.copy_frame(code, end)
        });
        let is_full =
            scratch.trailer.frames.equals(MAX_FRAMES) | scratch.chunks_read.above(MAX_CHUNKS);
        code.block(|code, sound| {
            code.leave_if(
                scratch.frame.is_zero() & scratch.ends_at_entry.is_set(),
                sound,
            );
            code.set(scratch.trailer.flags, stack_flag::CUT);
            code.leave_if(is_full, sound);
            let hint = self.hint(code);
            code.set(hint.key, 0);
            code.leave(broken);
        });
    }

    fn copy_frame(&self, code: &mut Builder<'_>, end: Block) {
        let scratch = &self.scratch;
        let layout = scratch.layout;
        let count = scratch.trailer.frames;
        code.leave_if(scratch.frame.equals(scratch.landmark), end);
        code.when((count & (count + 1)).is_zero(), |code| {
            code.set(scratch.landmark, scratch.frame)
        });
        self.fetch_object(code, scratch.frame, layout.frame_bytes, end);
        let previous = self.field(code, layout.frame_previous, 8);
        code.set(scratch.frame, previous);
        let copy = code.element(&scratch.frames[..MAX_FRAMES], count);
        code.add(count, 1);

        let mark = self.field(code, layout.frame_entry, 1);
        self.note_entry(code, mark);
        code.set(copy.hash, 0);
        code.set(copy.details, scratch.ends_at_entry * frame_flag::ENTRY);
        code.branch(
            layout.entry_value.above(1) & mark.at_least(layout.entry_value),
            |code| code.add(copy.details, frame_flag::HIDDEN),
            |code| {
                let instruction = self.copy_code(code);
                code.set(copy.hash, scratch.current.function.hash);
                code.set(
                    copy.details,
                    copy.details | scratch.current.function.details | instruction,
                );
            },
        );
        code.leave_if(
            scratch.frame.is_zero() | scratch.chunks_read.above(MAX_CHUNKS),
            end,
        );
    }

    /// Notes whether C called the interpreter at the frame that was just left.
    fn note_entry(&self, code: &mut Builder<'_>, mark: Var) {
        let scratch = &self.scratch;
        let layout = scratch.layout;
        code.set(
            scratch.ends_at_entry,
            layout.frame_entry.is_zero() | mark.equals(layout.entry_value),
        );
        // In 3.11 a generator keeps its old mark while it passes an exception on to another.
        code.when(
            layout.entry_value.equals(1) & scratch.ends_at_entry.is_set(),
            |code| {
                let outer = self.read(code, scratch.cframe + layout.cframe_previous);
                let its_frame = self.read(code, outer + layout.cframe_frame);
                code.branch(
                    its_frame.equals(scratch.frame),
                    |code| code.set(scratch.cframe, outer),
                    |code| code.set(scratch.ends_at_entry, 0),
                );
            },
        );
    }

    /// Copies the function of the frame that was fetched. Returns its instruction as in a frame's
    /// details.
    fn copy_code(&self, code: &mut Builder<'_>) -> Var {
        let scratch = &self.scratch;
        let layout = scratch.layout;
        let reference = self.field(code, layout.frame_code, 8);
        let object = code.keep(reference & !TAG_BITS);
        let instruction = self.field(code, layout.frame_instruction, 8);
        let copy_index = self.field(code, layout.frame_copy, 4);
        let current = scratch.current;
        code.set(current.code, object);
        // The thread does not run meanwhile, so the same address is the same function. Recursion,
        // decorators and middleware repeat a few functions many times.
        let seen = self.seen(code);
        code.branch(
            seen.walk.equals(current.walk) & seen.code.equals(object),
            |code| code.copy(current, seen),
            |code| {
                code.set(current.instructions, object + layout.code_instructions);
                code.when(layout.code_copies.is_set(), |code| {
                    let copies = self.read(code, object + layout.code_copies);
                    let own = self.read(code, copies + copy_index * 8 + 8);
                    code.set(current.instructions, own);
                });
                self.copy_function(code);
                let seen = self.seen(code);
                code.copy(seen, current);
            },
        );
        code.when(layout.code_instructions.is_set(), |code| {
            code.set(instruction, instruction - current.instructions);
        });
        code.keep(low_half(instruction))
    }

    /// Where the current function is kept, if this walk has met it.
    fn seen(&self, code: &mut Builder<'_>) -> SeenFunction<Place> {
        let seen = &self.scratch.seen;
        let hash = shared::extend_hash(code, 0, [self.scratch.current.code]);
        code.element(seen, (hash >> 48) & (seen.len() - 1))
    }
}
