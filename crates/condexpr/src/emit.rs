//! Compiles the IR to eBPF.

use ebpf::{Block, Builder, Int, Place, Span, Test, Value, Var};

use crate::glob::Glob;
use crate::ir::{Arithmetic, Comparison, Expr};

#[derive(Clone, Copy)]
pub(crate) struct Emitter {
    pub first_slot: Place,
    pub on_divide_by_zero: Block,
}

impl Emitter {
    pub fn value(self, code: &mut Builder<'_>, expr: &Expr) -> Int {
        match expr {
            Expr::Constant(value) => (*value).into(),
            Expr::Slot(slot) => self.first_slot.after(*slot).into(),
            Expr::Arithmetic(operator, pair) => {
                let [left, right] = self.operands(code, pair);
                let result = self.arithmetic(code, *operator, left, right);
                code.keep(result).into()
            }
            Expr::Choose(parts) => self.choose(code, &parts[0], &parts[1], &parts[2]),
            Expr::Matches(slot, pattern) => {
                let first = self.first_slot.after(*slot);
                glob(code, Span { first, words: 2 }, pattern)
            }
            Expr::Not(_) | Expr::Compare(..) | Expr::And(_) | Expr::Or(_) => {
                self.choose(code, expr, &Expr::Constant(1), &Expr::Constant(0))
            }
        }
    }

    /// Leaves `block` if `expr`'s truth is `truth`, and otherwise goes on.
    fn leave_on(self, code: &mut Builder<'_>, expr: &Expr, truth: bool, block: Block) {
        let test = match expr {
            Expr::Not(operand) => return self.leave_on(code, operand, !truth, block),
            Expr::And(pair) | Expr::Or(pair) => {
                // The left operand settles `||` when true, and `&&` when false.
                let settling = matches!(expr, Expr::Or(_));
                return code.block(|code, both| {
                    let settled = if settling == truth { block } else { both };
                    self.leave_on(code, &pair[0], settling, settled);
                    self.leave_on(code, &pair[1], truth, block);
                });
            }
            Expr::Compare(operator, pair) => compare(*operator, self.operands(code, pair)),
            _ => self.value(code, expr).is_set(),
        };
        code.leave_if(if truth { test } else { !test }, block);
    }

    /// The larger side comes first, because the result takes room from its first assignment on.
    fn choose(self, code: &mut Builder<'_>, test: &Expr, then: &Expr, otherwise: &Expr) -> Int {
        let else_is_larger = otherwise.size() > then.size();
        let [larger, smaller] = if else_is_larger {
            [otherwise, then]
        } else {
            [then, otherwise]
        };
        let result = code.declare();
        code.block(|code, done| {
            code.block(|code, other_side| {
                self.leave_on(code, test, else_is_larger, other_side);
                let value = self.value(code, larger);
                code.set(result, value);
                code.leave(done);
            });
            let value = self.value(code, smaller);
            code.set(result, value);
        });
        result.into()
    }

    /// The larger operand is computed first, so that `n` waiting values take 2ⁿ nodes.
    fn operands(self, code: &mut Builder<'_>, [left, right]: &[Expr; 2]) -> [Int; 2] {
        if left.size() >= right.size() {
            [self.value(code, left), self.value(code, right)]
        } else {
            let right = self.value(code, right);
            [self.value(code, left), right]
        }
    }

    fn arithmetic(
        self,
        code: &mut Builder<'_>,
        operator: Arithmetic,
        left: Int,
        right: Int,
    ) -> Int {
        match operator {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::BitAnd => left & right,
            Arithmetic::BitOr => left | right,
            Arithmetic::BitXor => left ^ right,
            Arithmetic::ShiftLeft => left << right,
            Arithmetic::ShiftRight => left.signed_shr(right),
            // Signed division came in Linux 6.6, so divide the magnitudes and restore the sign.
            Arithmetic::Divide | Arithmetic::Remainder => {
                code.leave_if(right.clone().is_zero(), self.on_divide_by_zero);
                let sign = code.keep(left.clone().signed_shr(63));
                let right_sign = code.keep(right.clone().signed_shr(63));
                let dividend = code.keep(with_sign(left, sign));
                let divisor = with_sign(right, right_sign);
                if operator == Arithmetic::Remainder {
                    return with_sign(dividend % divisor, sign);
                }
                code.set(sign, sign ^ right_sign);
                with_sign(dividend / divisor, sign)
            }
        }
    }
}

/// [`Glob::matches`] as a bounded loop. Its only branches leave it, so it verifies quickly.
pub(crate) fn glob(code: &mut Builder<'_>, text: Span, glob: &Glob) -> Int {
    let state = code.keep(1);
    code.repeat(text.bytes() as u32 - 1, |code, index, done| {
        let byte = code.byte(text, index);
        let byte = code.keep(byte);
        code.leave_if(byte.is_zero(), done);
        let moving = code.keep(0);
        for step in &glob.steps {
            // `(byte - first) mod 256 - width` is negative exactly inside the range.
            let width = i32::from(step.last - step.first) + 1;
            let is_inside = (((byte - i32::from(step.first)) & 0xff) - width) >> 63;
            code.set(moving, moving | (is_inside * step.states));
        }
        code.set(state, ((moving & state) << 1) | (state & glob.stars));
        code.leave_if(state.is_zero(), done);
    });
    state >> glob.accept.trailing_zeros()
}

/// `value` if `sign` is 0, and `-value` if it is -1.
fn with_sign(value: Int, sign: Var) -> Int {
    (value ^ sign) - sign
}

fn compare(operator: Comparison, [left, right]: [Int; 2]) -> Test {
    match operator {
        Comparison::Equal => left.equals(right),
        Comparison::NotEqual => left.differs(right),
        Comparison::Less => left.signed_below(right),
        Comparison::LessOrEqual => !left.signed_above(right),
        Comparison::Greater => left.signed_above(right),
        Comparison::GreaterOrEqual => !left.signed_below(right),
    }
}
