//! Integer expressions over a payload, with C's types.

use super::Input;
use crate::{Field, Value};

/// A C integer type. Values are kept extended to 64 bits according to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    pub size: usize,
    pub signed: bool,
    pub is_pointer: bool,
}

impl Type {
    pub const INT: Self = Self::new(4, true);

    pub const fn new(size: usize, signed: bool) -> Self {
        Self {
            size,
            signed,
            is_pointer: false,
        }
    }

    #[inline]
    pub fn wrap(self, value: i64) -> i64 {
        let unused_bits = 64 - 8 * self.size;
        match self.signed {
            true => value << unused_bits >> unused_bits,
            false => ((value as u64) << unused_bits >> unused_bits) as i64,
        }
    }

    /// C's usual arithmetic conversions.
    pub fn common(self, other: Self) -> Self {
        let size = self.size.max(other.size).max(4);
        let is_unsigned = |side: Self| side.size == size && !side.signed;
        Self::new(size, !is_unsigned(self) && !is_unsigned(other))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Multiply,
    Divide,
    Remainder,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Equal,
    NotEqual,
    And,
    Xor,
    Or,
}

impl Operator {
    pub fn compares(self) -> bool {
        (Self::Less as u8..=Self::NotEqual as u8).contains(&(self as u8))
    }

    #[inline]
    pub fn apply(self, ty: Type, left: i64, right: i64) -> Option<i64> {
        let left = ty.wrap(left);
        let right = ty.wrap(right);
        let unsigned_left = left as u64;
        let unsigned_right = right as u64;
        let order = || match ty.signed {
            true => left.cmp(&right),
            false => unsigned_left.cmp(&unsigned_right),
        };
        Some(ty.wrap(match self {
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide if ty.signed => left.checked_div(right)?,
            Self::Divide => unsigned_left.checked_div(unsigned_right)? as i64,
            Self::Remainder if ty.signed => left.checked_rem(right)?,
            Self::Remainder => unsigned_left.checked_rem(unsigned_right)? as i64,
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::ShiftLeft => left.wrapping_shl(right as u32),
            Self::ShiftRight if ty.signed => left.wrapping_shr(right as u32),
            Self::ShiftRight => unsigned_left.wrapping_shr(right as u32) as i64,
            Self::Less => order().is_lt().into(),
            Self::LessOrEqual => order().is_le().into(),
            Self::Greater => order().is_gt().into(),
            Self::GreaterOrEqual => order().is_ge().into(),
            Self::Equal => (left == right).into(),
            Self::NotEqual => (left != right).into(),
            Self::And => left & right,
            Self::Xor => left ^ right,
            Self::Or => left | right,
        }))
    }
}

#[derive(Debug)]
pub(super) enum Integer {
    Constant(i64),
    Field(Box<Field>),
    Element(Box<Field>, Box<Self>),
    /// The size of a dynamic array, in bytes.
    Length(Box<Field>),
    Cast(Type, Box<Self>),
    SwapBytes(Type, Box<Self>),
    Binary(Operator, Type, Box<[Self; 2]>),
    /// `a ? b : c`, which also stands for `&&` and `||`.
    Choice(Box<[Self; 3]>),
}

impl Integer {
    /// `None` if the payload is too short, or on division by zero.
    #[inline]
    pub fn evaluate(&self, input: Input<'_>) -> Option<i64> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Field(field) => field.integer(input.payload, input.abi),
            _ => self.evaluate_compound(input),
        }
    }

    fn evaluate_compound(&self, input: Input<'_>) -> Option<i64> {
        let Input { payload, abi } = input;
        match self {
            Self::Constant(_) | Self::Field(_) => self.evaluate(input),
            Self::Element(field, index) => {
                let index = usize::try_from(index.evaluate(input)?).ok()?;
                match field.elements(payload, abi)?.nth(index)? {
                    Value::Signed(value) => Some(value),
                    Value::Unsigned(value) => Some(value as i64),
                    _ => None,
                }
            }
            Self::Length(field) => Some(field.bytes(payload, abi)?.len() as i64),
            Self::Cast(ty, value) => Some(ty.wrap(value.evaluate(input)?)),
            Self::SwapBytes(ty, value) => {
                Some(ty.wrap(value.evaluate(input)?.swap_bytes() >> (64 - 8 * ty.size)))
            }
            Self::Binary(operator, ty, sides) => {
                operator.apply(*ty, sides[0].evaluate(input)?, sides[1].evaluate(input)?)
            }
            Self::Choice(parts) => match parts[0].evaluate(input)? {
                0 => parts[2].evaluate(input),
                _ => parts[1].evaluate(input),
            },
        }
    }
}
