//! Variables, places in memory, and formulas over them.

use std::ops;
use std::rc::Rc;

use crate::Record;
use crate::compile::{Address, Alu, Base, Jump, Size, Source, Virtual};

/// A variable, from [`Builder::keep`](crate::Builder::keep). It lives until the end of the body
/// that made it, in a register or on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(pub(crate) Virtual);

/// A word of memory, or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Place(pub(crate) Address);

/// Words that lie one after another.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Span {
    pub first: Place,
    pub words: usize,
}

/// What can be assigned to.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Target {
    Var(Var),
    Place(Place),
}

/// A formula over 64-bit integers. It is worked out anew by each statement that uses it.
///
/// Arithmetic wraps and is unsigned. `x / 0` is 0, `x % 0` is `x`, and shifts count modulo 64.
#[derive(Clone, Debug)]
pub struct Int(pub(super) Formula);

#[derive(Clone, Debug)]
pub(super) enum Formula {
    Source(Source),
    Load(Address),
    Binary(Alu, Rc<[Int; 2]>),
    Select(Rc<(Test, Int, Int)>),
}

/// A formula that is true or false. `&` and `|` work their right side out only if they must.
#[derive(Clone, Debug)]
pub struct Test(pub(super) Logic);

#[derive(Clone, Debug)]
pub(super) enum Logic {
    Known(bool),
    Compare(Jump, Rc<[Int; 2]>),
    Not(Rc<Test>),
    And(Rc<[Test; 2]>),
    Or(Rc<[Test; 2]>),
}

impl Var {
    /// The word at `offset` bytes from the pointer that this holds.
    pub fn at(self, offset: i32) -> Place {
        Place(Address {
            base: Base::Virtual(self.0),
            offset,
            size: Size::U64,
        })
    }
}

impl Place {
    /// The word that lies `words` further on.
    pub fn after(self, words: usize) -> Self {
        self.part(words.saturating_mul(8), 8)
    }

    /// The 1, 2, 4 or 8 `bytes` at `offset` bytes from here. They load without their sign.
    pub fn part(self, offset: usize, bytes: u32) -> Self {
        let offset = i32::try_from(offset).unwrap_or(i32::MAX);
        Self(Address {
            offset: self.0.offset.saturating_add(offset),
            size: Size::of(bytes),
            ..self.0
        })
    }

    /// A pointer to it, for a helper.
    pub fn address(self) -> Int {
        Source::Address(self.0).into()
    }

    /// The record that starts here.
    pub fn record<R: Record<Word = Self>>(self) -> R {
        let mut index = 0;
        R::build(&mut || {
            index += 1;
            self.after(index - 1)
        })
    }
}

impl Span {
    /// The word that follows it.
    pub fn end(self) -> Place {
        self.first.after(self.words)
    }

    /// The size for a helper.
    pub fn bytes(self) -> usize {
        8 * self.words
    }
}

impl<R: Record<Word = Place>> From<R> for Span {
    fn from(record: R) -> Self {
        Self {
            first: record.words()[0],
            words: R::WORDS,
        }
    }
}

impl Int {
    fn binary(self, operation: Alu, right: impl Into<Self>) -> Self {
        Self(Formula::Binary(operation, Rc::new([self, right.into()])))
    }
}

impl Test {
    /// `then` if it holds, and else `otherwise`. Only that one is worked out.
    pub fn select(self, then: impl Into<Int>, otherwise: impl Into<Int>) -> Int {
        let parts = (self, then.into(), otherwise.into());
        Int(Formula::Select(Rc::new(parts)))
    }
}

macro_rules! comparisons {
    ($($(#[$about:meta])* $name:ident: $jump:ident,)*) => {$(
        $(#[$about])*
        fn $name(self, right: impl Into<Int>) -> Test {
            Test(Logic::Compare(Jump::$jump, Rc::new([self.into(), right.into()])))
        }
    )*};
}

/// What variables, places and formulas can do besides arithmetic.
#[allow(clippy::wrong_self_convention)]
pub trait Value: Into<Int> + Clone {
    comparisons! {
        /// `==`
        equals: Eq,
        /// `!=`
        differs: Ne,
        /// `<`, unsigned.
        below: Lt,
        /// `<=`, unsigned.
        at_most: Le,
        /// `>`, unsigned.
        above: Gt,
        /// `>=`, unsigned.
        at_least: Ge,
        /// `<`, signed.
        signed_below: SignedLt,
        /// `>`, signed.
        signed_above: SignedGt,
        /// Whether the two have a set bit in common.
        has_any: AnyBits,
    }

    /// `== 0`
    fn is_zero(self) -> Test {
        self.equals(0)
    }

    /// `!= 0`
    fn is_set(self) -> Test {
        self.differs(0)
    }

    /// Whether it equals one of `values`.
    fn is_one_of(self, values: impl IntoIterator<Item = impl Into<Int>>) -> Test {
        let tests = values.into_iter().map(|it| self.clone().equals(it));
        tests.fold(false.into(), ops::BitOr::bitor)
    }

    /// `>>`, keeping the sign.
    fn signed_shr(self, count: impl Into<Int>) -> Int {
        self.into().binary(Alu::Arsh, count)
    }

    /// Its low 32 bits as a signed number.
    fn sign_extended(self) -> Int {
        (self.into() << 32).signed_shr(32)
    }

    /// The smaller of the two, as signed numbers.
    fn signed_min(self, other: impl Into<Int>) -> Int {
        let other = other.into();
        self.clone().signed_below(other.clone()).select(self, other)
    }

    /// The larger of the two, as signed numbers.
    fn signed_max(self, other: impl Into<Int>) -> Int {
        let other = other.into();
        self.clone().signed_above(other.clone()).select(self, other)
    }
}

macro_rules! operators {
    ($type:ty: $($trait:ident $method:ident $operation:ident),*) => {$(
        impl<T: Into<Int>> ops::$trait<T> for $type {
            type Output = Int;

            fn $method(self, right: T) -> Int {
                Int::from(self).binary(Alu::$operation, right)
            }
        }
    )*};
    ($($type:ty),*) => {$(
        impl Value for $type {}

        operators!($type: Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
            BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Lsh, Shr shr Rsh);
    )*};
}

operators!(Int, Var, Place);

macro_rules! conversions {
    ($($from:ty => $to:ty: $convert:expr,)*) => {$(
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                $convert(value)
            }
        }
    )*};
}

conversions! {
    Source => Int: |source| Int(Formula::Source(source)),
    i64 => Int: |number| Source::Constant(number).into(),
    u64 => Int: |number: u64| number.cast_signed().into(),
    usize => Int: |number| (number as u64).into(),
    i32 => Int: |number| i64::from(number).into(),
    u32 => Int: |number| i64::from(number).into(),
    Var => Int: |Var(variable)| Source::Virtual(variable).into(),
    Place => Int: |Place(address)| Int(Formula::Load(address)),
    Test => Int: |test: Test| test.select(1, 0),
    bool => Test: |truth| Test(Logic::Known(truth)),
    Var => Target: Target::Var,
    Place => Target: Target::Place,
}

impl ops::Not for Test {
    type Output = Self;

    fn not(self) -> Self {
        Self(Logic::Not(Rc::new(self)))
    }
}

impl ops::BitAnd for Test {
    type Output = Self;

    fn bitand(self, right: Self) -> Self {
        Self(Logic::And(Rc::new([self, right])))
    }
}

impl ops::BitOr for Test {
    type Output = Self;

    fn bitor(self, right: Self) -> Self {
        Self(Logic::Or(Rc::new([self, right])))
    }
}
