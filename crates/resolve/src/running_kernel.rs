//! Asks the kernel about its symbols, through a BPF program that runs only when it is called.

use std::sync::atomic::Ordering::Relaxed;

use condexpr::bpf::Register::*;
use condexpr::bpf::{Assembler, Helper, Jump, Size};
use ksym::RunningKernel;
use perfring::bpf::{Constant, Program, ProgramType, SharedArray};

/// The shared words: an address, and then a text. The question is one, and the answer the other.
const TEXT_START: i32 = 8;
/// Room for the kernel's longest name, of 512 bytes, with its numbers and its module.
const TEXT_BYTES: i32 = 640;

struct Questions {
    program: Program,
    shared: SharedArray,
}

/// `None` before Linux 5.16, or without `CAP_BPF` and `CAP_PERFMON`.
pub(super) fn connect() -> Option<Box<dyn RunningKernel>> {
    let words = (TEXT_START + TEXT_BYTES) as usize / 8;
    let shared = SharedArray::new("pw_symbol", words, 1).ok()?;
    let format = Constant::new("pw_format", b"%pS\0").ok()?;
    let mut asm = Assembler::new();
    let describe = asm.label();
    asm.load_map_value(R4, &shared, 0)
        .load(Size::U64, R5, R4, 0);
    asm.load_map_value(R1, &shared, TEXT_START)
        .mov(R2, TEXT_BYTES);
    asm.jump_if(R5, Jump::Ne, 0, describe);
    asm.mov(R3, 0).call(Helper::KallsymsLookupName).exit();
    asm.bind(describe).load_map_value(R3, &format, 0).mov(R5, 8);
    asm.call(Helper::Snprintf).exit();
    let code = asm.finish().ok()?;
    let program = Program::load("pw_symbol", ProgramType::Syscall, code.instructions()).ok()?;
    Some(Box::new(Questions { program, shared }))
}

impl Questions {
    /// Returns the helper's result, unless that is an error.
    fn ask(&self, address: u64) -> Option<usize> {
        self.shared.words()[0].store(address, Relaxed);
        usize::try_from(self.program.test_run().ok()?.cast_signed()).ok()
    }
}

impl RunningKernel for Questions {
    fn address_of(&mut self, name: &str) -> Option<u64> {
        let mut text = [0; TEXT_BYTES as usize];
        text.get_mut(..name.len())?.copy_from_slice(name.as_bytes());
        for (word, bytes) in self.shared.words()[1..].iter().zip(text.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        self.ask(0)?;
        Some(self.shared.words()[0].load(Relaxed))
    }

    fn describe(&mut self, address: u64) -> Option<String> {
        if address == 0 {
            return None;
        }
        let len = self.ask(address)?.checked_sub(1)?;
        let words = self.shared.words()[1..].iter();
        let bytes = words.flat_map(|word| word.load(Relaxed).to_ne_bytes());
        String::from_utf8(bytes.take(len).collect()).ok()
    }
}
