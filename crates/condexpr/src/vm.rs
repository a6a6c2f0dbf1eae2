//! Runs the IR in user space. This is the reference for what a condition means.

use crate::ir::{Arithmetic, Comparison, Expr};

/// The condition divided by zero, so it has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the condition divides by zero")]
pub struct DivideByZero;

pub(crate) fn eval(expr: &Expr, slots: &[i64]) -> Result<i64, DivideByZero> {
    // Most operands are leaves, which need no call.
    let value = |operand: &Expr| match operand {
        Expr::Constant(value) => Ok(*value),
        Expr::Slot(slot) => Ok(slots[*slot]),
        _ => eval(operand, slots),
    };
    Ok(match expr {
        Expr::Constant(_) | Expr::Slot(_) => value(expr)?,
        Expr::Not(operand) => (value(operand)? == 0).into(),
        Expr::Arithmetic(op, pair) => compute(*op, value(&pair[0])?, value(&pair[1])?)?,
        Expr::Compare(op, pair) => compare(*op, value(&pair[0])?, value(&pair[1])?).into(),
        Expr::And(pair) => (value(&pair[0])? != 0 && value(&pair[1])? != 0).into(),
        Expr::Or(pair) => (value(&pair[0])? != 0 || value(&pair[1])? != 0).into(),
        Expr::Choose(parts) => value(&parts[if value(&parts[0])? != 0 { 1 } else { 2 }])?,
        Expr::Matches(slot, glob) => {
            let words = [slots[*slot], slots[slot + 1]].map(i64::to_ne_bytes);
            glob.matches(words.as_flattened()).into()
        }
    })
}

fn compute(operator: Arithmetic, left: i64, right: i64) -> Result<i64, DivideByZero> {
    Ok(match operator {
        Arithmetic::Divide | Arithmetic::Remainder if right == 0 => return Err(DivideByZero),
        Arithmetic::Add => left.wrapping_add(right),
        Arithmetic::Subtract => left.wrapping_sub(right),
        Arithmetic::Multiply => left.wrapping_mul(right),
        Arithmetic::Divide => left.wrapping_div(right),
        Arithmetic::Remainder => left.wrapping_rem(right),
        Arithmetic::ShiftLeft => left.wrapping_shl(right as u32),
        Arithmetic::ShiftRight => left.wrapping_shr(right as u32),
        Arithmetic::BitAnd => left & right,
        Arithmetic::BitOr => left | right,
        Arithmetic::BitXor => left ^ right,
    })
}

fn compare(operator: Comparison, left: i64, right: i64) -> bool {
    match operator {
        Comparison::Equal => left == right,
        Comparison::NotEqual => left != right,
        Comparison::Less => left < right,
        Comparison::LessOrEqual => left <= right,
        Comparison::Greater => left > right,
        Comparison::GreaterOrEqual => left >= right,
    }
}
