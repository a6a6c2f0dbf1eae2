//! Recognises the code that signal handlers return to.

use super::Elf;

pub(crate) struct SignalReturn;

impl SignalReturn {
    /// `mov $SYS_rt_sigreturn, %rax; syscall`
    const X86_64: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    /// `mov x8, #SYS_rt_sigreturn; svc 0`
    const ARM64: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];

    /// Whether it starts at `offset` of the file.
    pub fn at(elf: &Elf, offset: u64) -> bool {
        let code = match elf.machine {
            object::elf::EM_X86_64 => Self::X86_64,
            object::elf::EM_AARCH64 => Self::ARM64,
            _ => return false,
        };
        elf.code(offset, code.len() as u64)
            .is_some_and(|found| found == code)
    }
}
