//! The parts of an instruction. The discriminants are those of RFC 9669.

use std::fmt;

use crate::Helper;

/// `R0` holds results, a call takes and overwrites `R1` to `R5`, and `R10` is the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    R10,
}

/// A register, or an `i32` that is sign-extended to 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Immediate(i32),
}

/// The width of a load or a store. Loads zero-extend.
#[derive(Clone, Copy, Debug)]
pub enum Size {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

/// The test of a conditional jump, on 64 bits.
#[derive(Clone, Copy, Debug)]
pub enum Jump {
    Eq = 0x10,
    Ne = 0x50,
    Gt = 0x20,
    Ge = 0x30,
    Lt = 0xa0,
    Le = 0xb0,
    SignedGt = 0x60,
    SignedGe = 0x70,
    SignedLt = 0xc0,
    SignedLe = 0xd0,
    /// The operands have a set bit in common.
    AnyBits = 0x40,
}

/// A place to jump to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub usize);

#[derive(Clone, Copy, Debug)]
pub enum Alu {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    Div = 0x30,
    Or = 0x40,
    And = 0x50,
    Lsh = 0x60,
    Rsh = 0x70,
    Rem = 0x90,
    Xor = 0xa0,
    Mov = 0xb0,
    Arsh = 0xc0,
}

/// What a double-length load puts in its register.
#[derive(Clone, Copy, Debug)]
pub enum Wide {
    Constant(i64),
    Map { fd: i32 },
    MapValue { fd: i32 },
    Function(Label),
}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub size: Size,
    pub base: Register,
    pub offset: i16,
}

#[derive(Clone, Copy, Debug)]
pub enum Instruction {
    Alu(Alu, Register, Operand),
    LoadWide(Register, Wide),
    Load(Register, Memory),
    Store(Memory, Operand),
    /// With `true`, the register gets the old value.
    AtomicAdd(Memory, Register, bool),
    /// Jumps over the next instruction.
    SkipIf(Register, Jump, i32),
    Goto(Label),
    JumpIf(Register, Jump, Operand, Label),
    Call(Helper),
    Exit,
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

impl Instruction {
    pub fn target(self) -> Option<Label> {
        match self {
            Self::Goto(label) | Self::JumpIf(.., label) => Some(label),
            Self::LoadWide(_, Wide::Function(label)) => Some(label),
            _ => None,
        }
    }

    /// How many 8-byte words it takes.
    pub fn words(self) -> usize {
        1 + usize::from(matches!(self, Self::LoadWide(..)))
    }

    /// Appends the machine code. A jump goes `distance` words past the next.
    pub fn encode(self, distance: i16, code: &mut Vec<[u8; 8]>) {
        const LDX: u8 = 0x61;
        const ST: u8 = 0x62;
        const STX: u8 = 0x63;
        const STX_ATOMIC: u8 = 0xc3;
        const JMP: u8 = 0x05;
        const ALU64: u8 = 0x07;
        const FROM_REGISTER: u8 = 0x08;
        const LOAD_WIDE: u8 = 0x18;
        const CALL: u8 = 0x85;
        const EXIT: u8 = 0x95;

        let mut word = |opcode: u8, dst: Register, src: u8, offset: i16, immediate: i32| {
            let dst = dst as u8;
            let registers = if cfg!(target_endian = "little") {
                src << 4 | dst
            } else {
                dst << 4 | src
            };
            let [a, b] = offset.to_ne_bytes();
            let [c, d, e, f] = immediate.to_ne_bytes();
            code.push([opcode, registers, a, b, c, d, e, f]);
        };
        let mut binary = |opcode: u8, dst: Register, operand: Operand, offset: i16| match operand {
            Operand::Register(src) => word(opcode | FROM_REGISTER, dst, src as u8, offset, 0),
            Operand::Immediate(value) => word(opcode, dst, 0, offset, value),
        };
        match self {
            Self::Alu(op, dst, operand) => binary(ALU64 | op as u8, dst, operand, 0),
            Self::JumpIf(dst, test, operand, _) => binary(JMP | test as u8, dst, operand, distance),
            Self::SkipIf(dst, test, value) => binary(JMP | test as u8, dst, value.into(), 1),
            Self::LoadWide(dst, wide) => {
                let (kind, low, high) = match wide {
                    Wide::Constant(value) => (0, value as i32, (value >> 32) as i32),
                    Wide::Map { fd } => (1, fd, 0),
                    Wide::MapValue { fd } => (2, fd, 0),
                    Wide::Function(_) => (4, distance.into(), 0),
                };
                word(LOAD_WIDE, dst, kind, 0, low);
                word(0, Register::R0, 0, 0, high);
            }
            Self::Load(dst, at) => word(LDX | at.size as u8, dst, at.base as u8, at.offset, 0),
            Self::Store(at, Operand::Register(src)) => {
                word(STX | at.size as u8, at.base, src as u8, at.offset, 0)
            }
            Self::Store(at, Operand::Immediate(value)) => {
                word(ST | at.size as u8, at.base, 0, at.offset, value)
            }
            Self::AtomicAdd(at, src, fetches) => word(
                STX_ATOMIC | at.size as u8,
                at.base,
                src as u8,
                at.offset,
                fetches.into(),
            ),
            Self::Goto(_) => word(JMP, Register::R0, 0, distance, 0),
            Self::Call(helper) => word(CALL, Register::R0, 0, 0, helper as i32),
            Self::Exit => word(EXIT, Register::R0, 0, 0, 0),
        }
    }
}

/// The verifier's notation. A jump ends at `goto`, since only the program knows where it leads.
impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Alu(op, dst, operand) => write!(f, "{dst} {}= {operand}", op.symbol()),
            Self::LoadWide(dst, Wide::Constant(value)) => write!(f, "{dst} = {value:#x}"),
            Self::LoadWide(dst, Wide::Map { fd }) => write!(f, "{dst} = map[fd:{fd}]"),
            Self::LoadWide(dst, Wide::MapValue { fd }) => write!(f, "{dst} = map[fd:{fd}][0]"),
            Self::LoadWide(dst, Wide::Function(_)) => write!(f, "{dst} = the function at"),
            Self::Load(dst, address) => write!(f, "{dst} = {address}"),
            Self::Store(address, operand) => write!(f, "{address} = {operand}"),
            Self::AtomicAdd(address, src, true) => {
                write!(f, "{src} = atomic_fetch_add({address}, {src})")
            }
            Self::AtomicAdd(address, src, false) => write!(f, "lock {address} += {src}"),
            Self::SkipIf(dst, test, value) => {
                write!(f, "if {dst} {} {value} goto +1", test.symbol())
            }
            Self::Goto(_) => f.write_str("goto"),
            Self::JumpIf(dst, test, operand, _) => {
                write!(f, "if {dst} {} {operand} goto", test.symbol())
            }
            Self::Call(helper) => write!(f, "call {helper:?}#{}", helper as i32),
            Self::Exit => f.write_str("exit"),
        }
    }
}

impl Alu {
    fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Or => "|",
            Self::And => "&",
            Self::Lsh => "<<",
            Self::Rsh => ">>",
            Self::Rem => "%",
            Self::Xor => "^",
            Self::Mov => "",
            Self::Arsh => "s>>",
        }
    }
}

impl Size {
    pub fn of(bytes: u32) -> Self {
        match bytes {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }
}

impl Jump {
    /// The test that holds whenever this one does not, if there is an instruction for it.
    pub fn opposite(self) -> Option<Self> {
        Some(match self {
            Self::Eq => Self::Ne,
            Self::Ne => Self::Eq,
            Self::Gt => Self::Le,
            Self::Ge => Self::Lt,
            Self::Lt => Self::Ge,
            Self::Le => Self::Gt,
            Self::SignedGt => Self::SignedLe,
            Self::SignedGe => Self::SignedLt,
            Self::SignedLt => Self::SignedGe,
            Self::SignedLe => Self::SignedGt,
            Self::AnyBits => return None,
        })
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::SignedGt => "s>",
            Self::SignedGe => "s>=",
            Self::SignedLt => "s<",
            Self::SignedLe => "s<=",
            Self::AnyBits => "&",
        }
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "r{}", *self as u8)
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Register(register) => register.fmt(f),
            Self::Immediate(value) => value.fmt(f),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = match self.size {
            Size::U8 => 8,
            Size::U16 => 16,
            Size::U32 => 32,
            Size::U64 => 64,
        };
        write!(f, "*(u{bits} *)({} {:+})", self.base, self.offset)
    }
}
