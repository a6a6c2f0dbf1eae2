//! How to get from a Go frame to its caller.

use super::{Function, GoTable};
use crate::Location;
use crate::cfi::{Arch, Row, Step, direct_calls};
use crate::elf::Elf;

/// The field of `_func` that leads to the frame's size at each address.
const FRAME_SIZES: usize = 16;
/// The function is the first of its stack.
const TOP_FRAME: u8 = 1;
/// The function moves to another stack, so its frame's size says nothing.
const WRITES_SP: u8 = 2;
const MAX_SEARCHED_BYTES: u64 = 256 << 10;

impl GoTable {
    /// `None` outside Go's code.
    pub fn step(&self, elf: &Elf, location: Location, arch: Arch) -> Option<Step> {
        let address = elf.address_of(location.probe())?;
        let function = self.function(address)?;
        let size = self.frame_size(&function, address)?;
        let [_, flags, ..] = self.u32(self.flags_at(&function))?.to_le_bytes();
        let name = self.name(&function)?;
        // The runtime makes an interrupted instruction look as if it had called these.
        let is_injected = matches!(&*name, "runtime.asyncPreempt" | "runtime.sigpanic");
        let (fp, _, pc) = arch.fp_sp_pc();
        let link = gimli::AArch64::X30.0;
        let row = match (&*name, arch) {
            // The scheduler runs below these, while the goroutine may go on in another thread.
            ("runtime.mcall" | "runtime.morestack", _) if location.is_return => {
                return Some(Step::Root);
            }
            ("runtime.sigtramp", _) => return Some(Step::FramePointer),
            _ if flags & TOP_FRAME != 0 => return Some(Step::Root),
            _ if flags & WRITES_SP != 0 => return Some(Step::FramePointer),
            (_, Arch::Arm64) if is_injected => return Some(Step::FramePointer),
            (_, Arch::X86_64) if size == 0 => Row::above_sp(arch, 8, &[(pc, -8)], pc),
            (_, Arch::X86_64) => Row::above_sp(arch, size + 8, &[(pc, -8), (fp, -16)], pc),
            (_, Arch::Arm64) if size == 0 => Row::above_sp(arch, 0, &[], link),
            (_, Arch::Arm64) => Row::above_sp(arch, size, &[(link, -size), (fp, -size - 8)], link),
        };
        Some(Step::Row(Row {
            is_signal: is_injected,
            has_frame_record: size > 0,
            ..row
        }))
    }

    /// The call that a walk of frame pointers has skipped, between a `leaf` without a frame and
    /// the `next` frame found. It is known if `next` called a function directly, and that calls
    /// the leaf. Where it does so twice, the result is that function's start.
    pub fn skipped_call(&self, elf: &Elf, leaf: Location, next: Location) -> Option<Location> {
        let address = elf.address_of(leaf.offset)?;
        let function = self.function(address)?;
        (self.frame_size(&function, address)? == 0).then_some(())?;
        let call_bytes = if self.quantum == 1 { 5 } else { 4 };
        let call = next.offset.checked_sub(call_bytes)?..next.offset;
        let (_, start) = direct_calls(elf, call).pop()?;
        let skipped = self.function(elf.address_of(start)?)?.range;
        if skipped == function.range || Some(skipped.start) != elf.address_of(start) {
            return None;
        }
        let len = (skipped.end - skipped.start).min(MAX_SEARCHED_BYTES);
        let mut calls = direct_calls(elf, start..start.checked_add(len)?);
        calls.retain(|&(_, target)| elf.address_of(target) == Some(function.range.start));
        let (offset, is_return) = match calls[..] {
            [] => return None,
            [(offset, _)] => (offset, true),
            _ => (start, false),
        };
        Some(Location {
            offset,
            is_return,
            ..next
        })
    }

    fn frame_size(&self, function: &Function, address: u64) -> Option<i64> {
        let size = self.value(function, function.record + FRAME_SIZES, address)?;
        (size >= 0).then_some(size.into())
    }
}
