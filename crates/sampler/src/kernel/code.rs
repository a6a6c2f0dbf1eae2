//! The program's registers, and the few idioms that all its parts use.

use std::ops::{Deref, DerefMut};

use condexpr::bpf::Register::{self, *};
use condexpr::bpf::{Assembler, Helper, Jump, Operand, Size};

use crate::btf::Member;

/// The program's argument, `struct bpf_perf_event_data`.
pub const ARGUMENT: Register = R6;
/// This CPU's [state](super::state).
pub const STATE: Register = R7;
/// The time of the tick.
pub const NOW: Register = R8;
/// A value that must survive a call.
pub const KEPT: Register = R9;

/// Stack slots. A condition uses the other end of the stack.
const READ_SLOT: i16 = -8;
pub const FIRST_SPILL: i16 = -16;
pub const SECOND_SPILL: i16 = -24;

/// An assembler that knows the state's words.
#[derive(Debug, Default)]
pub struct Code(pub Assembler);

impl Deref for Code {
    type Target = Assembler;

    fn deref(&self) -> &Assembler {
        &self.0
    }
}

impl DerefMut for Code {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.0
    }
}

pub fn offset(word: usize) -> i16 {
    i16::try_from(word * 8).expect("the limit on events keeps the state small")
}

impl Code {
    pub fn get(&mut self, register: Register, word: usize) -> &mut Self {
        self.load(Size::U64, register, STATE, offset(word));
        self
    }

    pub fn put(&mut self, word: usize, value: impl Into<Operand>) -> &mut Self {
        self.store(Size::U64, STATE, offset(word), value);
        self
    }

    /// Overwrites `R5`.
    pub fn copy(&mut self, to: usize, from: usize) -> &mut Self {
        self.get(R5, from).put(to, R5)
    }

    /// Leaves the sum in `R5` too.
    pub fn increase(&mut self, word: usize, by: impl Into<Operand>) -> &mut Self {
        self.get(R5, word).add(R5, by);
        self.put(word, R5)
    }

    /// Stores `new`, and leaves `R1` holding its excess over the word's old value.
    pub fn advance(&mut self, word: usize, new: Register) -> &mut Self {
        self.get(R5, word).mov(R1, new).sub(R1, R5);
        self.put(word, new)
    }

    pub fn address(&mut self, register: Register, word: usize) -> &mut Self {
        self.mov(register, STATE)
            .add(register, i32::from(offset(word)));
        self
    }

    pub fn spill(&mut self, slot: i16, register: Register) -> &mut Self {
        self.store(Size::U64, R10, slot, register);
        self
    }

    pub fn fill(&mut self, register: Register, slot: i16) -> &mut Self {
        self.load(Size::U64, register, R10, slot);
        self
    }

    /// Runs `body` unless `left test right` holds.
    pub fn unless(
        &mut self,
        left: Register,
        test: Jump,
        right: impl Into<Operand>,
        body: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let after = self.label();
        self.jump_if(left, test, right, after);
        body(self);
        self.bind(after);
        self
    }

    /// Stores 1 in `word` if `left test right` holds, and otherwise 0.
    pub fn put_whether(
        &mut self,
        word: usize,
        left: Register,
        test: Jump,
        right: impl Into<Operand>,
    ) -> &mut Self {
        self.put(word, 1).unless(left, test, right, |code| {
            code.put(word, 0);
        })
    }

    /// `R0` = the `size` bytes of kernel memory at `base + offset`, or 0 if they cannot be read.
    pub fn peek(&mut self, base: Register, offset: i32, size: u32) -> &mut Self {
        self.mov(R3, base).add(R3, offset);
        self.mov(R1, R10)
            .add(R1, i32::from(READ_SLOT))
            .mov(R2, size as i32);
        self.call(Helper::ProbeReadKernel);
        let size = match size {
            1 => Size::U8,
            2 => Size::U16,
            4 => Size::U32,
            _ => Size::U64,
        };
        self.load(size, R0, R10, READ_SLOT);
        self
    }

    /// `R0` = a member of the struct at `base`.
    pub fn member(&mut self, base: Register, member: &Member) -> &mut Self {
        let mut base = base;
        for &pointer in &member.pointers {
            self.peek(base, pointer as i32, 8);
            base = R0;
        }
        self.peek(base, member.offset as i32, member.size.min(8))
    }
}
