//! Compiles the IR to eBPF. `R0` accumulates, `R1` is the right operand, the rest is scratch.

use super::Register::{self, R0, R1, R2, R3, R4, R5, R10};
use super::{Assembler, Jump, Label, Operand, Size};
use crate::glob::Glob;
use crate::ir::{Arithmetic, Comparison, Expr};
use crate::variables::MAX_TEXT;

/// How much of the bottom of the stack, from `R10 - 512` up, a condition's code may overwrite.
///
/// The larger operand is computed first, so `n` saved values take 2ⁿ nodes.
pub const SCRATCH_BYTES: i16 = 128;

const STACK_BOTTOM: i16 = -512;

struct Emitter<'a> {
    asm: &'a mut Assembler,
    base: Register,
    offset: i16,
    on_divide_by_zero: Label,
    /// How many operands wait on the stack for their partners.
    saved: i16,
}

pub(crate) fn emit(
    root: &Expr,
    asm: &mut Assembler,
    base: Register,
    offset: i16,
    on_divide_by_zero: Label,
) {
    assert!(base > R5, "a condition overwrites {base}");
    Emitter {
        asm,
        base,
        offset,
        on_divide_by_zero,
        saved: 0,
    }
    .value(root);
}

impl Emitter<'_> {
    /// Leaves `expr`'s value in `R0`.
    fn value(&mut self, expr: &Expr) {
        match expr {
            Expr::Constant(_) | Expr::Slot(_) => self.leaf(expr, R0),
            Expr::Arithmetic(operator, pair) => {
                let right = self.operands(pair);
                self.arithmetic(*operator, right);
            }
            Expr::Choose(parts) => self.choose(&parts[0], &parts[1], &parts[2]),
            Expr::Matches(slot, glob) => self.glob(*slot, glob),
            Expr::Not(_) | Expr::Compare(..) | Expr::And(_) | Expr::Or(_) => {
                self.choose(expr, &Expr::Constant(1), &Expr::Constant(0));
            }
        }
    }

    /// Jumps to `target` if `expr`'s truth is `when`, and otherwise goes on.
    fn branch(&mut self, expr: &Expr, when: bool, target: Label) {
        match expr {
            Expr::Not(operand) => self.branch(operand, !when, target),
            Expr::Compare(operator, pair) => {
                let mut right = self.operands(pair);
                // The rbpf interpreter, unlike the kernel, zero-extends the constant of a jump.
                if let Operand::Immediate(..0) = right {
                    self.asm.mov(R1, right);
                    right = R1.into();
                }
                self.asm.jump_if(R0, jump(*operator, when), right, target);
            }
            Expr::And(pair) | Expr::Or(pair) => {
                // The left operand settles `||` when true, and `&&` when false.
                let settles = matches!(expr, Expr::Or(_));
                let next = self.asm.label();
                self.branch(
                    &pair[0],
                    settles,
                    if settles == when { target } else { next },
                );
                self.branch(&pair[1], when, target);
                self.asm.bind(next);
            }
            _ => {
                self.value(expr);
                self.asm
                    .jump_if(R0, jump(Comparison::NotEqual, when), 0, target);
            }
        }
    }

    fn choose(&mut self, test: &Expr, then: &Expr, otherwise: &Expr) {
        let (fails, done) = (self.asm.label(), self.asm.label());
        self.branch(test, false, fails);
        self.value(then);
        self.asm.jump(done).bind(fails);
        self.value(otherwise);
        self.asm.bind(done);
    }

    /// Leaves the left operand in `R0`, and returns the right one: an immediate or `R1`.
    fn operands(&mut self, [left, right]: &[Expr; 2]) -> Operand {
        if let Expr::Constant(_) | Expr::Slot(_) = right {
            self.value(left);
            if let Expr::Constant(value) = right
                && let Ok(value) = i32::try_from(*value)
            {
                return value.into();
            }
            self.leaf(right, R1);
            return R1.into();
        }
        // Both are always computed and neither has effects, so the order is free.
        let left_first = left.size() >= right.size();
        let (first, second) = if left_first {
            (left, right)
        } else {
            (right, left)
        };
        let place = STACK_BOTTOM + 8 * self.saved;
        self.value(first);
        self.asm.store(Size::U64, R10, place, R0);
        self.saved += 1;
        self.value(second);
        self.saved -= 1;
        if left_first {
            self.asm.mov(R1, R0).load(Size::U64, R0, R10, place);
        } else {
            self.asm.load(Size::U64, R1, R10, place);
        }
        R1.into()
    }

    fn leaf(&mut self, leaf: &Expr, dst: Register) {
        match *leaf {
            Expr::Constant(value) => self.asm.load_constant(dst, value),
            Expr::Slot(slot) => {
                let offset = self.slot_offset(slot);
                self.asm.load(Size::U64, dst, self.base, offset)
            }
            _ => unreachable!("not a leaf"),
        };
    }

    fn slot_offset(&mut self, slot: usize) -> i16 {
        let offset = i16::try_from(i64::from(self.offset) + 8 * slot as i64);
        self.asm.slot_out_of_reach |= offset.is_err();
        offset.unwrap_or_default()
    }

    fn arithmetic(&mut self, operator: Arithmetic, right: Operand) {
        // Instructions take a register's count modulo 64, but the verifier refuses such a constant.
        let count = match right {
            Operand::Immediate(count) => (count & 63).into(),
            register => register,
        };
        match operator {
            Arithmetic::Add => self.asm.add(R0, right),
            Arithmetic::Subtract => self.asm.sub(R0, right),
            Arithmetic::Multiply => self.asm.mul(R0, right),
            Arithmetic::BitAnd => self.asm.and(R0, right),
            Arithmetic::BitOr => self.asm.or(R0, right),
            Arithmetic::BitXor => self.asm.xor(R0, right),
            Arithmetic::ShiftLeft => self.asm.lsh(R0, count),
            Arithmetic::ShiftRight => self.asm.arsh(R0, count),
            Arithmetic::Divide | Arithmetic::Remainder => self.divide(operator, right),
        };
    }

    /// Signed division came in Linux 6.6, so this divides the magnitudes and restores the sign.
    fn divide(&mut self, operator: Arithmetic, right: Operand) -> &mut Assembler {
        let asm = &mut *self.asm;
        if let Operand::Immediate(_) = right {
            asm.mov(R1, right);
        }
        asm.jump_if(R1, Jump::Eq, 0, self.on_divide_by_zero);
        // With `sign` 0 or -1, `(x ^ sign) - sign` is `x` or `-x`.
        for (value, sign) in [(R0, R2), (R1, R3)] {
            asm.mov(sign, value)
                .arsh(sign, 63)
                .xor(value, sign)
                .sub(value, sign);
        }
        if operator == Arithmetic::Divide {
            asm.div(R0, R1).xor(R2, R3);
        } else {
            asm.rem(R0, R1);
        }
        asm.xor(R0, R2).sub(R0, R2)
    }

    /// [`Glob::matches`] as a bounded loop. Its only branches leave it, so it verifies quickly.
    fn glob(&mut self, slot: usize, glob: &Glob) {
        let (state, index, byte, moving, scratch) = (R0, R1, R2, R3, R4);
        let offset = self.slot_offset(slot);
        let asm = &mut *self.asm;
        let (next, done) = (asm.label(), asm.label());
        asm.mov(state, 1).mov(index, 0).bind(next);
        asm.mov(byte, self.base)
            .add(byte, index)
            .load(Size::U8, byte, byte, offset);
        asm.jump_if(byte, Jump::Eq, 0, done).mov(moving, 0);
        for step in &glob.steps {
            // `(byte - first) mod 256 - width` is negative exactly inside the range.
            let width = i32::from(step.last - step.first) + 1;
            asm.mov(scratch, byte)
                .sub(scratch, i32::from(step.first))
                .and(scratch, 0xff);
            asm.sub(scratch, width)
                .rsh(scratch, 63)
                .mul(scratch, step.states)
                .or(moving, scratch);
        }
        asm.and(moving, state)
            .lsh(moving, 1)
            .and(state, glob.stars)
            .or(state, moving);
        asm.jump_if(state, Jump::Eq, 0, done);
        asm.add(index, 1)
            .jump_if(index, Jump::Lt, MAX_TEXT as i32, next);
        asm.bind(done)
            .rsh(state, glob.accept.trailing_zeros() as i32);
    }
}

/// The jump that is taken if the comparison's truth is `when`.
fn jump(operator: Comparison, when: bool) -> Jump {
    let (holds, fails) = match operator {
        Comparison::Equal => (Jump::Eq, Jump::Ne),
        Comparison::NotEqual => (Jump::Ne, Jump::Eq),
        Comparison::Less => (Jump::SignedLt, Jump::SignedGe),
        Comparison::LessOrEqual => (Jump::SignedLe, Jump::SignedGt),
        Comparison::Greater => (Jump::SignedGt, Jump::SignedLe),
        Comparison::GreaterOrEqual => (Jump::SignedGe, Jump::SignedLt),
    };
    if when { holds } else { fails }
}
