//! Collects instructions, labels and comments.

use std::os::fd::{AsFd, AsRawFd};

use super::instruction::{Address, Alu, Instruction, Wide};
use super::{AssembleError, Helper, Jump, Label, Operand, Program, Register, Size};

/// Builds a program. Methods chain, and arithmetic is on 64 bits.
#[derive(Debug, Default)]
pub struct Assembler {
    pub(super) instructions: Vec<Instruction>,
    /// For each label, the index of the instruction that it marks.
    pub(super) labels: Vec<Option<usize>>,
    /// Each comment, with the index of the instruction that follows it.
    pub(super) comments: Vec<(usize, String)>,
    /// Whether a condition's slot lay beyond the reach of a 16-bit offset.
    pub(super) slot_out_of_reach: bool,
}

macro_rules! alu_methods {
    ($($(#[$doc:meta])* $name:ident: $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, dst: Register, src: impl Into<Operand>) -> &mut Self {
            self.push(Instruction::Alu(Alu::$op, dst, src.into()))
        }
    )*};
}

impl Assembler {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    alu_methods! {
        /// `dst = src`
        mov: Mov,
        /// `dst += src`
        add: Add,
        /// `dst -= src`
        sub: Sub,
        /// `dst *= src`
        mul: Mul,
        /// `dst /= src`, unsigned. Dividing by a register that holds zero gives zero.
        div: Div,
        /// `dst %= src`, unsigned. A register that holds zero leaves `dst` as it is.
        rem: Rem,
        /// `dst &= src`
        and: And,
        /// `dst |= src`
        or: Or,
        /// `dst ^= src`
        xor: Xor,
        /// `dst <<= src`
        lsh: Lsh,
        /// `dst >>= src`, shifting zeros in.
        rsh: Rsh,
        /// `dst >>= src`, keeping the sign.
        arsh: Arsh,
    }

    /// `dst = value`, in the shortest form.
    pub fn load_constant(&mut self, dst: Register, value: i64) -> &mut Self {
        match i32::try_from(value) {
            Ok(value) => self.mov(dst, value),
            Err(_) => self.push(Instruction::LoadWide(dst, Wide::Constant(value))),
        }
    }

    /// Puts `map`, as helpers take it, in `dst`. It must stay open until the program is loaded.
    pub fn load_map(&mut self, dst: Register, map: impl AsFd) -> &mut Self {
        let fd = map.as_fd().as_raw_fd();
        self.push(Instruction::LoadWide(dst, Wide::Map { fd }))
    }

    /// Points `dst` at byte `offset` of the value of `map`, an array of one entry.
    pub fn load_map_value(&mut self, dst: Register, map: impl AsFd, offset: i32) -> &mut Self {
        let fd = map.as_fd().as_raw_fd();
        self.push(Instruction::LoadWide(dst, Wide::MapValue { fd, offset }))
    }

    /// `dst = *(size *)(base + offset)`
    pub fn load(&mut self, size: Size, dst: Register, base: Register, offset: i16) -> &mut Self {
        self.push(Instruction::Load(dst, Address { size, base, offset }))
    }

    /// `*(size *)(base + offset) = src`
    pub fn store(
        &mut self,
        size: Size,
        base: Register,
        offset: i16,
        src: impl Into<Operand>,
    ) -> &mut Self {
        self.push(Instruction::Store(
            Address { size, base, offset },
            src.into(),
        ))
    }

    /// Atomically adds `src` to the word at `base + offset`, and leaves the old value in `src`.
    /// It needs Linux 5.12, or 5.18 on arm64.
    pub fn fetch_add(&mut self, base: Register, offset: i16, src: Register) -> &mut Self {
        let size = Size::U64;
        self.push(Instruction::FetchAdd(Address { size, base, offset }, src))
    }

    /// A new label, to [`bind`](Self::bind) before or after the jumps to it.
    pub fn label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() - 1)
    }

    /// Makes `label` mark the next instruction.
    ///
    /// # Panics
    ///
    /// If it is bound already.
    pub fn bind(&mut self, label: Label) -> &mut Self {
        let earlier = self.labels[label.0].replace(self.instructions.len());
        assert!(earlier.is_none(), "{label:?} is bound twice");
        self
    }

    /// `goto target`
    pub fn jump(&mut self, target: Label) -> &mut Self {
        self.push(Instruction::Goto(target))
    }

    /// `if left test right goto target`
    pub fn jump_if(
        &mut self,
        left: Register,
        test: Jump,
        right: impl Into<Operand>,
        target: Label,
    ) -> &mut Self {
        self.push(Instruction::JumpIf(left, test, right.into(), target))
    }

    /// `R0 = helper(R1, …, R5)`
    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.push(Instruction::Call(helper))
    }

    /// `return R0`
    pub fn exit(&mut self) -> &mut Self {
        self.push(Instruction::Exit)
    }

    /// Shows `text` above the next instruction in the listing.
    pub fn comment(&mut self, text: impl Into<String>) -> &mut Self {
        self.comments.push((self.instructions.len(), text.into()));
        self
    }

    /// Resolves the labels, and drops what no path reaches, which the verifier would refuse.
    pub fn finish(self) -> Result<Program, AssembleError> {
        Program::link(self)
    }

    fn push(&mut self, instruction: Instruction) -> &mut Self {
        self.instructions.push(instruction);
        self
    }
}
