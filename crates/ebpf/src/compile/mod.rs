//! From operations on any number of variables to machine code on eleven registers.

mod allocate;
mod code;
mod instruction;
mod lower;

use std::sync::Arc;

pub use self::code::Code;
use self::code::Line;
use self::instruction::Register;
pub(crate) use self::instruction::{Alu, Jump, Label, Size};
use crate::map::RawMap;
use crate::{Error, Helper};

const STACK_BYTES: usize = 512;

/// A variable that has no register or stack slot yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Virtual(pub usize);

impl Virtual {
    pub const CONTEXT: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Base {
    Virtual(Virtual),
    Frame,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub base: Base,
    pub offset: i32,
    pub size: Size,
}

/// A value that one register is enough to produce.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    Virtual(Virtual),
    Constant(i64),
    Address(Address),
    /// One of the program's maps, as helpers take it.
    Map(usize),
    /// A pointer to the one value of such a map.
    MapValue(usize),
    /// A callback.
    Function(Label),
}

#[derive(Debug)]
pub(crate) enum Operation {
    Move(Virtual, Source),
    Alu(Alu, Virtual, Source, Source),
    Load(Virtual, Address),
    Store(Address, Source),
    /// The variable, if there is one, gets the old value.
    AtomicAdd(Address, Source, Option<Virtual>),
    /// One operation, because the verifier forgets an index's bounds if it is spilled in between.
    Element {
        pointer: Virtual,
        first: Address,
        index: Source,
        last: i32,
        stride: i32,
    },
    Label(Label),
    Goto(Label),
    JumpIf(Source, Jump, Source, Label),
    Call(Helper, Vec<Source>, Virtual),
    Exit(Source),
    Comment(String),
}

impl Operation {
    pub fn reads(&self) -> Vec<Virtual> {
        let sources = match *self {
            Self::Move(_, source) | Self::Exit(source) => vec![source],
            Self::Alu(_, _, left, right) | Self::JumpIf(left, _, right, _) => vec![left, right],
            Self::Load(_, address) => vec![Source::Address(address)],
            Self::Store(address, source)
            | Self::AtomicAdd(address, source, _)
            | Self::Element {
                first: address,
                index: source,
                ..
            } => vec![Source::Address(address), source],
            Self::Call(_, ref arguments, _) => arguments.clone(),
            Self::Label(_) | Self::Goto(_) | Self::Comment(_) => Vec::new(),
        };
        let variable = |source| match source {
            Source::Virtual(variable)
            | Source::Address(Address {
                base: Base::Virtual(variable),
                ..
            }) => Some(variable),
            _ => None,
        };
        sources.into_iter().filter_map(variable).collect()
    }

    pub fn writes(&self) -> Option<Virtual> {
        match *self {
            Self::Move(result, _)
            | Self::Alu(_, result, ..)
            | Self::Load(result, _)
            | Self::Element {
                pointer: result, ..
            }
            | Self::Call(.., result) => Some(result),
            Self::AtomicAdd(.., old) => old,
            _ => None,
        }
    }
}

/// The main part of a program, or a callback.
pub(crate) struct Function {
    pub operations: Vec<Operation>,
    /// This much at the top of the stack is taken. Spilled variables go below it.
    pub local_bytes: usize,
    /// Where a callback starts.
    pub label: Option<Label>,
}

/// Each of the `functions` comes before those that it calls.
pub(crate) fn compile(
    functions: impl Iterator<Item = Function>,
    maps: Vec<Arc<RawMap>>,
) -> Result<Code, Error> {
    let mut lines = Vec::new();
    for function in functions {
        let allocation = allocate::allocate(&function.operations, function.local_bytes);
        if allocation.stack_bytes > STACK_BYTES {
            return Err(Error::StackTooDeep(allocation.stack_bytes));
        }
        // A callback's first argument is the number of its round.
        let context = function.label.map_or(Register::R1, |_| Register::R2);
        lines.extend(function.label.map(Line::Label));
        let homes = &allocation.homes;
        lines.extend(lower::lower(function.operations, context, homes, &maps)?);
    }
    Code::link(lines, maps)
}
