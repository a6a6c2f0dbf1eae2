//! Turns formulas into operations on variables.

use super::value::{Formula, Logic};
use super::{Builder, Int, Test};
use crate::compile::{Label, Operation, Source, Virtual};

impl Builder<'_> {
    pub(super) fn evaluate(&mut self, value: &Int) -> Source {
        if let Formula::Source(source) = value.0 {
            return source;
        }
        let result = self.variable();
        self.evaluate_into(result, value);
        result.into()
    }

    /// `result` is written last, so the formula may read it.
    pub(super) fn evaluate_into(&mut self, result: Virtual, value: &Int) {
        match &value.0 {
            Formula::Source(source) => self.push(Operation::Move(result, *source)),
            Formula::Load(address) => self.push(Operation::Load(result, *address)),
            Formula::Binary(operation, pair) => {
                let left = self.evaluate(&pair[0]);
                let right = self.evaluate(&pair[1]);
                self.push(Operation::Alu(*operation, result, left, right));
            }
            Formula::Select(parts) => {
                let (test, then, otherwise) = &**parts;
                self.branch(
                    test.clone(),
                    |code| code.evaluate_into(result, then),
                    |code| code.evaluate_into(result, otherwise),
                );
            }
        }
    }

    /// Jumps to `target` if the truth of `test` is `truth`, and otherwise goes on.
    pub(super) fn jump_on(&mut self, test: &Test, truth: bool, target: Label) {
        match &test.0 {
            Logic::Known(known) if *known == truth => self.push(Operation::Goto(target)),
            Logic::Known(_) => {}
            Logic::Not(operand) => self.jump_on(operand, !truth, target),
            Logic::Compare(jump, pair) => {
                let left = self.evaluate(&pair[0]);
                let right = self.evaluate(&pair[1]);
                match if truth { Some(*jump) } else { jump.opposite() } {
                    Some(jump) => self.push(Operation::JumpIf(left, jump, right, target)),
                    None => {
                        let holds = self.label();
                        self.push(Operation::JumpIf(left, *jump, right, holds));
                        self.push(Operation::Goto(target));
                        self.push(Operation::Label(holds));
                    }
                }
            }
            Logic::And(pair) | Logic::Or(pair) => {
                // The left side settles an "or" when true, and an "and" when false.
                let settling = matches!(test.0, Logic::Or(_));
                let next = self.label();
                let settled = if settling == truth { target } else { next };
                self.jump_on(&pair[0], settling, settled);
                self.jump_on(&pair[1], truth, target);
                self.push(Operation::Label(next));
            }
        }
    }
}
