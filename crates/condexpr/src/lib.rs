#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod bounds;
mod emit;
mod error;
mod glob;
mod hints;
mod ir;
mod lexer;
mod literal;
mod variables;
mod vm;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all, missing_docs)]
    grammar
);

use std::fmt;

pub use error::Error;
pub use glob::TextPattern;
pub use variables::{DuplicateVariable, Variables, text_slots};
pub use vm::DivideByZero;

use ebpf::{Block, Builder, Place, Var};
use emit::Emitter;
use ir::Expr;

/// The most bytes in a condition's text.
pub const MAX_LENGTH: usize = 4096;
/// The most operators in a condition. This also bounds the recursion of all that walks one.
pub const MAX_OPERATORS: usize = 512;
/// The deepest nesting of parentheses.
pub const MAX_NESTING: usize = 64;

/// A parsed condition. It displays as the text that it came from.
#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    root: Expr,
}

impl Condition {
    /// Parses `text`, whose names must be among `variables`.
    pub fn parse(text: &str, variables: &Variables) -> Result<Self, Error> {
        let tokens = lexer::tokenize(text, variables).map_err(|fault| fault.within(text))?;
        let root = grammar::ConditionParser::new()
            .parse(tokens.iter().cloned())
            .map_err(|error| hints::syntax(error, text, &tokens).within(text))?;
        let text = text.trim().to_owned();
        Ok(Self { text, root })
    }

    /// `(self) && (other)`. Both must have been parsed with the same variables.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            text: format!("({}) && ({})", self.text, other.text),
            root: Expr::And(Box::new([self.root, other.root])),
        }
    }

    /// Whether the condition can read `slot`. Naming a text variable uses both of its slots.
    pub fn uses(&self, slot: usize) -> bool {
        self.root.uses(slot)
    }

    /// Computes the condition's value. It holds if that is not zero.
    ///
    /// # Panics
    ///
    /// If `slots` lacks a slot that the condition reads.
    pub fn eval(&self, slots: &[i64]) -> Result<i64, DivideByZero> {
        vm::eval(&self.root, slots)
    }

    /// Appends code that computes [`eval`](Self::eval)'s value, or leaves `on_divide_by_zero`.
    ///
    /// The slots are the words from `first_slot` on. The code needs nothing newer than Linux 5.3.
    pub fn emit(&self, code: &mut Builder<'_>, first_slot: Place, on_divide_by_zero: Block) -> Var {
        let emitter = Emitter {
            first_slot,
            on_divide_by_zero,
        };
        let value = emitter.value(code, &self.root);
        code.keep(value)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
