//! The one representation of a condition, which the VM runs and the emitter compiles.

use crate::glob::Glob;
use crate::variables::text_slots;

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Constant(i64),
    Slot(usize),
    Not(Box<Expr>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Compare(Comparison, Box<[Expr; 2]>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    /// `a ? b : c`
    Choose(Box<[Expr; 3]>),
    /// Whether the text that starts at this slot matches.
    Matches(usize, Box<Glob>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Expr {
    pub fn arithmetic(operator: Arithmetic, left: Self, right: Self) -> Self {
        Self::Arithmetic(operator, Box::new([left, right]))
    }

    pub fn compare(operator: Comparison, left: Self, right: Self) -> Self {
        Self::Compare(operator, Box::new([left, right]))
    }

    pub fn negate(operand: Self) -> Self {
        match operand {
            Self::Constant(value) => Self::Constant(value.wrapping_neg()),
            _ => Self::arithmetic(Arithmetic::Multiply, operand, Self::Constant(-1)),
        }
    }

    /// Compares a word at a time, up to the NUL: Linux 6.1 leaves stale bytes after a task's name.
    pub fn text_equals(slot: usize, text: &[u8]) -> Self {
        let mut masks = [[0; 8]; 2];
        masks.as_flattened_mut()[..=text.len()].fill(0xff);
        let wanted = text_slots(text);
        Self::And(Box::new([0, 1].map(|word| {
            let mask = Self::Constant(i64::from_ne_bytes(masks[word]));
            let kept = Self::arithmetic(Arithmetic::BitAnd, Self::Slot(slot + word), mask);
            Self::compare(Comparison::Equal, kept, Self::Constant(wanted[word]))
        })))
    }

    pub fn uses(&self, slot: usize) -> bool {
        match self {
            Self::Slot(own) => *own == slot,
            Self::Matches(first, _) => (*first..first + 2).contains(&slot),
            _ => self.operands().iter().any(|operand| operand.uses(slot)),
        }
    }

    pub fn uses_any_slot(&self) -> bool {
        matches!(self, Self::Slot(_) | Self::Matches(..))
            || self.operands().iter().any(Self::uses_any_slot)
    }

    /// The number of nodes.
    pub fn size(&self) -> usize {
        1 + self.operands().iter().map(Self::size).sum::<usize>()
    }

    fn operands(&self) -> &[Self] {
        match self {
            Self::Constant(_) | Self::Slot(_) | Self::Matches(..) => &[],
            Self::Not(operand) => std::slice::from_ref(operand),
            Self::Arithmetic(_, pair)
            | Self::Compare(_, pair)
            | Self::And(pair)
            | Self::Or(pair) => &pair[..],
            Self::Choose(parts) => &parts[..],
        }
    }
}
