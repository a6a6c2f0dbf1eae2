//! Recognises the code with which C libraries start a thread. They are often stripped, and keep no
//! frame pointers there, so it is known by its instructions.

use std::ops::Range;

use object::elf::{EM_AARCH64, EM_X86_64};

use crate::elf::Elf;

/// glibc calls a thread's function within this many bytes of its own start.
const MAX_STARTER_BYTES: u64 = 2048;

/// The return address and the target of what look like direct calls in `range`, as file offsets.
pub(crate) fn direct_calls(elf: &Elf, range: Range<u64>) -> Vec<(u64, u64)> {
    let code = elf.code(range.start, range.end.saturating_sub(range.start));
    let code = code.unwrap_or_default();
    let call = |(offset, bytes): (u64, &[u8])| match (elf.machine, bytes) {
        (EM_X86_64, &[0xe8, a, b, c, d]) => {
            let distance = i32::from_le_bytes([a, b, c, d]);
            Some((
                offset + 5,
                (offset + 5).checked_add_signed(distance.into())?,
            ))
        }
        (EM_AARCH64, &[a, b, c, d @ 0x94..=0x97]) if offset % 4 == 0 => {
            let distance = i32::from_le_bytes([a, b, c, d]) << 6 >> 4;
            Some((offset + 4, offset.checked_add_signed(distance.into())?))
        }
        _ => None,
    };
    let len = if elf.machine == EM_X86_64 { 5 } else { 4 };
    range.zip(code.windows(len)).filter_map(call).collect()
}

/// Whether an x86-64 call instruction may end at `offset`.
pub(crate) fn follows_call(elf: &Elf, offset: u64) -> bool {
    before(elf, offset, 7).is_some_and(|code| code[2] == 0xe8 || ends_in_indirect_call(&code))
}

fn ends_in_indirect_call(code: &[u8]) -> bool {
    [2, 3, 4, 6, 7]
        .into_iter()
        .any(|len| matches!(code[code.len() - len..], [0xff, operand, ..] if operand >> 3 & 7 == 2))
}

fn before(elf: &Elf, offset: u64, len: u64) -> Option<Vec<u8>> {
    elf.code(offset.checked_sub(len)?, len)
}

/// Whether `offset` is where a new thread's function returns to in musl's `clone`.
pub(super) fn is_musl_clone(elf: &Elf, offset: u64) -> bool {
    let code: &[u8] = match elf.machine {
        // `xor %ebp, %ebp; pop %rdi; call *%r9`
        EM_X86_64 => &[0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1],
        // `ldp x1, x0, [sp], #16; blr x1`
        _ => &[0xe1, 0x03, 0xc1, 0xa8, 0x20, 0x00, 0x3f, 0xd6],
    };
    before(elf, offset, code.len() as u64).is_some_and(|found| found == code)
}

/// Whether `offset`, in x86-64 code without tables, is where `main` or a thread's function returns
/// to in musl: it is called through a pointer, and its result goes straight to `exit`.
pub(super) fn is_musl_starter(elf: &Elf, offset: u64) -> bool {
    let passes_result = matches!(
        elf.code(offset, 4).as_deref(),
        Some([0x89, 0xc7, 0xe8, _] | [0x48, 0x89, 0xc7, 0xe8])
    );
    passes_result && before(elf, offset, 7).is_some_and(|code| ends_in_indirect_call(&code))
}

/// The same for glibc, given the x86-64 function's code up to there. Only `__libc_start_call_main`
/// and `start_thread` call its `_setjmp` directly, for `pthread_exit` to jump back to.
pub(super) fn is_glibc_starter(elf: &Elf, code: Range<u64>) -> bool {
    // `xor %esi, %esi; jmp __sigsetjmp`, perhaps after `endbr64`.
    let is_setjmp = |&(_, target): &(u64, u64)| {
        matches!(
            elf.code(target, 7).as_deref(),
            Some([0x31, 0xf6, 0xe9, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0x31, 0xf6, 0xe9])
        )
    };
    code.end - code.start < MAX_STARTER_BYTES
        && before(elf, code.end, 7).is_some_and(|code| ends_in_indirect_call(&code))
        && direct_calls(elf, code).iter().any(is_setjmp)
}
