//! Rules out, for a whole function at once, that a stack starts in it.
//!
//! Without frame pointers a walk ends at any instruction, and finding the rules for each is slow.

use std::ops::Range;

use gimli::{CallFrameInstruction, EhFrame, UnwindSection};

use super::{Arch, CallFrames, Table, eh_frame};
use crate::elf::Elf;

impl CallFrames {
    /// Whether `.eh_frame` gives a caller to each instruction of the function at `address`.
    pub(crate) fn always_has_caller(&mut self, address: u64, arch: Arch, elf: &Elf) -> bool {
        if let Some((_, &known)) = self.with_caller.get(address) {
            return known;
        }
        let table = self
            .eh_frame
            .get_or_insert_with(|| Table::eh_frame(elf, arch));
        let Some((code, has_caller)) = table.as_ref().and_then(|it| judge(it, address, arch))
        else {
            return false;
        };
        self.with_caller.insert(code, has_caller);
        has_caller
    }
}

/// The code of the function at `address`, and whether its return address is always defined.
fn judge(table: &Table, address: u64, arch: Arch) -> Option<(Range<u64>, bool)> {
    let section = eh_frame(&table.section, arch);
    let offset = table.entry_offset(address)?.into();
    let entry = section.fde_from_offset(&table.bases, offset, EhFrame::cie_from_offset);
    let entry = entry.ok().filter(|entry| entry.contains(address))?;
    let code = entry.initial_address()..entry.end_address();
    let undefined = CallFrameInstruction::Undefined {
        register: entry.cie().return_address_register(),
    };
    for mut instructions in [
        entry.cie().instructions(&section, &table.bases),
        entry.instructions(&section, &table.bases),
    ] {
        while let Some(instruction) = instructions.next().ok()? {
            if instruction == undefined {
                return Some((code, false));
            }
        }
    }
    Some((code, true))
}
