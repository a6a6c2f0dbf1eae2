//! What a condition implies before all of its variables are known.

use crate::Condition;
use crate::ir::{Arithmetic, Comparison, Expr};

impl Condition {
    /// A value that the slot `total` exceeds whenever the condition holds, if it implies one.
    ///
    /// The slots `parts` must never be negative, and their sum never above `total`.
    pub fn lower_bound(&self, total: usize, parts: &[usize]) -> Option<i64> {
        let is_within_total = |expr: &Expr| {
            let mut slots = Vec::new();
            let is_sum = summands(expr, &mut slots);
            let is_part = |(at, slot)| parts.contains(slot) && !slots[..at].contains(slot);
            is_sum && (slots == [total] || slots.iter().enumerate().all(is_part))
        };
        lower_bound(&self.root, &is_within_total)
    }

    /// A condition without the slots `unknown` that holds whenever this one does, if there is one.
    pub fn without(&self, unknown: &[usize]) -> Option<Self> {
        let text = self.text.clone();
        without(&self.root, unknown).map(|root| Self { text, root })
    }
}

/// Collects the slots that `expr` adds up, unless it is no such sum.
fn summands(expr: &Expr, slots: &mut Vec<usize>) -> bool {
    match expr {
        Expr::Slot(slot) => slots.push(*slot),
        Expr::Arithmetic(Arithmetic::Add, pair) => {
            return pair.iter().all(|it| summands(it, slots));
        }
        _ => return false,
    }
    true
}

fn lower_bound(expr: &Expr, is_within_total: &dyn Fn(&Expr) -> bool) -> Option<i64> {
    let of = |operand| lower_bound(operand, is_within_total);
    let exceeded = |larger: &Expr, smaller: &Expr, slack: i64| {
        let is_constant = !smaller.uses_any_slot();
        let constant = is_constant.then(|| crate::vm::eval(smaller, &[]).ok())??;
        is_within_total(larger).then(|| constant.saturating_sub(slack))
    };
    match expr {
        Expr::And(pair) => of(&pair[0]).max(of(&pair[1])),
        Expr::Or(pair) => of(&pair[0]).min(of(&pair[1])),
        Expr::Compare(operator, pair) => match operator {
            Comparison::Greater => exceeded(&pair[0], &pair[1], 0),
            Comparison::GreaterOrEqual | Comparison::Equal => exceeded(&pair[0], &pair[1], 1),
            Comparison::Less => exceeded(&pair[1], &pair[0], 0),
            Comparison::LessOrEqual => exceeded(&pair[1], &pair[0], 1),
            Comparison::NotEqual => None,
        },
        _ => None,
    }
}

fn without(expr: &Expr, unknown: &[usize]) -> Option<Expr> {
    let of_both = |pair: &[Expr; 2]| pair.each_ref().map(|operand| without(operand, unknown));
    match expr {
        _ if !unknown.iter().any(|&slot| expr.uses(slot)) => Some(expr.clone()),
        Expr::And(pair) => match of_both(pair) {
            [Some(left), Some(right)] => Some(Expr::And(Box::new([left, right]))),
            [left, right] => left.or(right),
        },
        Expr::Or(pair) => {
            let [left, right] = of_both(pair);
            Some(Expr::Or(Box::new([left?, right?])))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::{Condition, Variables};

    fn parse(text: &str) -> Condition {
        let mut variables = Variables::new();
        for name in ["total", "a", "b", "id"] {
            variables.integer(name).unwrap();
        }
        Condition::parse(text, &variables).unwrap()
    }

    #[test]
    fn a_bound_is_found_only_where_the_condition_implies_it() {
        for (text, bound) in [
            ("a > 20 && id != 3", Some(20)),
            ("2 * 5 <= a + b", Some(9)),
            ("total > 30 && a > 5 || b > 10", Some(10)),
            ("a > 20 || id == 3", None),
            ("a + a > 20", None),
            ("total + a > 20", None),
            ("!(a > 20)", None),
            ("a < 20", None),
            ("a > b", None),
        ] {
            assert_eq!(parse(text).lower_bound(0, &[1, 2]), bound, "{text}");
        }
    }

    #[test]
    fn what_is_known_early_rules_out_only_what_cannot_match() {
        let early = |text| parse(text).without(&[0, 1, 2]);
        let either = early("a > 9 && id == 1 || id == 2 && b > 9").unwrap();
        let holds = [1, 2, 3].map(|id| either.eval(&[0, 0, 0, id]) == Ok(1));
        assert_eq!(holds, [true, true, false]);
        assert!(early("a > 9 || id == 1").is_none());
        assert!(early("!(a > 9 && id == 1)").is_none());
    }
}
