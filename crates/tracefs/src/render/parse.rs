//! Compiles one argument of a print format, folding its constants. `None` means beyond us.

use super::integer::{Integer, Operator, Type};
use super::text::{Table, Text};
use super::token::{self, Token};
use crate::field::{integer_type, parse_c_integer};
use crate::{Abi, Field, Format, Storage};

/// Bounds the parser's recursion. The kernel's GFP flags nest about 40 deep.
const DEEPEST_NESTING: usize = 128;
/// Bounds the evaluator's recursion, since a chain of operators nests without brackets.
const MOST_OPERATIONS: usize = 512;

/// Enumerators that kernels before 4.1 leave unexpanded. Each one's value is its position.
const ENUMERATIONS: [&[&str]; 2] = [
    &["HRTIMER_NORESTART", "HRTIMER_RESTART"],
    &[
        "HI_SOFTIRQ",
        "TIMER_SOFTIRQ",
        "NET_TX_SOFTIRQ",
        "NET_RX_SOFTIRQ",
        "BLOCK_SOFTIRQ",
        "BLOCK_IOPOLL_SOFTIRQ",
        "TASKLET_SOFTIRQ",
        "SCHED_SOFTIRQ",
        "HRTIMER_SOFTIRQ",
        "RCU_SOFTIRQ",
    ],
];

pub(super) enum Operand {
    Integer(Integer, Type),
    Text(Text),
}

type Typed = (Integer, Type);

impl Operand {
    pub fn into_text(self) -> Text {
        match self {
            Self::Integer(address, ty) => Text::Address(cast(address, Type::new(ty.size, false))),
            Self::Text(text) => text,
        }
    }

    fn into_integer(self) -> Option<Typed> {
        match self {
            Self::Integer(value, ty) => Some((value, ty)),
            Self::Text(_) => None,
        }
    }

    fn int(value: i64) -> Self {
        Self::Integer(Integer::Constant(value), Type::INT)
    }
}

pub(super) fn operand(tokens: &[Token<'_>], format: &Format, abi: Abi) -> Option<Operand> {
    let mut parser = Parser {
        rest: tokens,
        format,
        abi,
        depth: 0,
        operations: 0,
    };
    parser.whole(tokens)
}

struct Parser<'t, 'a> {
    rest: &'t [Token<'a>],
    format: &'t Format,
    abi: Abi,
    depth: usize,
    operations: usize,
}

impl<'t, 'a> Parser<'t, 'a> {
    /// Parses all of `tokens`, and then returns to the present position.
    fn whole(&mut self, tokens: &'t [Token<'a>]) -> Option<Operand> {
        let outer = std::mem::replace(&mut self.rest, tokens);
        let operand = self.nested(Self::choice).filter(|_| self.rest.is_empty());
        self.rest = outer;
        operand
    }

    fn whole_integer(&mut self, tokens: &'t [Token<'a>]) -> Option<Integer> {
        Some(self.whole(tokens)?.into_integer()?.0)
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Option<Operand>) -> Option<Operand> {
        self.depth += 1;
        let operand = (self.depth < DEEPEST_NESTING).then(|| parse(self));
        self.depth -= 1;
        operand?
    }

    fn take(&mut self, mark: &str) -> Option<()> {
        let is_next = matches!(self.rest.first(), Some(Token::Mark(next)) if *next == mark);
        is_next.then(|| self.rest = &self.rest[1..])
    }

    /// The tokens up to the bracket that closes the one just taken.
    fn enclosed(&mut self) -> Option<&'t [Token<'a>]> {
        let mut depth = 1;
        let end = self.rest.iter().position(|token| {
            depth += i32::from(matches!(token, Token::Mark("(" | "[")));
            depth -= i32::from(matches!(token, Token::Mark(")" | "]")));
            depth == 0
        })?;
        self.rest.split_off(..=end).map(|tokens| &tokens[..end])
    }

    fn choice(&mut self) -> Option<Operand> {
        let condition = self.binary(0)?;
        if self.take("?").is_none() {
            return Some(condition);
        }
        let yes = self.nested(Self::choice)?;
        self.take(":")?;
        let no = self.nested(Self::choice)?;
        Some(choose(condition.into_integer()?.0, yes, no))
    }

    fn binary(&mut self, weakest: u8) -> Option<Operand> {
        let mut left = self.unary()?;
        while let Some(&Token::Mark(mark)) = self.rest.first()
            && let Some((strength, operator)) = binary_operator(mark)
            && strength >= weakest
        {
            self.take(mark)?;
            let first = left.into_integer()?;
            let second = self.binary(strength + 1)?;
            let second = second.into_integer()?;
            let truth = |value| combine(Operator::NotEqual, value, zero());
            left = match (operator, mark) {
                (Some(operator), _) => combine(operator, first, second)?,
                (None, "&&") => choose(first.0, truth(second)?, Operand::int(0)),
                (None, _) => choose(first.0, Operand::int(1), truth(second)?),
            };
            if !matches!(left, Operand::Integer(Integer::Constant(_), _)) {
                self.operations += 1;
                (self.operations < MOST_OPERATIONS).then_some(())?;
            }
        }
        Some(left)
    }

    fn unary(&mut self) -> Option<Operand> {
        let operand = match self.rest.split_off_first()? {
            Token::Mark("&") => match self.nested(Self::unary)? {
                Operand::Integer(Integer::Field(field), _) => Operand::Text(Text::Field(field)),
                _ => return None,
            },
            Token::Mark(mark @ ("-" | "+" | "~" | "!")) => {
                let value = self.nested(Self::unary)?.into_integer()?;
                match *mark {
                    "-" => combine(Operator::Subtract, zero(), value)?,
                    "+" => combine(Operator::Add, zero(), value)?,
                    "!" => combine(Operator::Equal, zero(), value)?,
                    _ => combine(Operator::Xor, (Integer::Constant(-1), Type::INT), value)?,
                }
            }
            Token::Mark("(") => self.bracketed()?,
            Token::Number(digits) => number(digits, self.abi)?,
            Token::Character(byte) => Operand::int((*byte).into()),
            Token::Text(text) => Operand::Text(Text::Literal(text.clone())),
            Token::Name("REC") => self.member()?,
            Token::Name(name) if self.take("(").is_some() => {
                let arguments = token::split_arguments(self.enclosed()?);
                self.call(name, &arguments)?
            }
            Token::Name(name) => {
                let position = |names: &&[&str]| names.iter().position(|known| known == name);
                Operand::int(ENUMERATIONS.iter().find_map(position)? as i64)
            }
            Token::Mark(_) => return None,
        };
        self.index(operand)
    }

    fn index(&mut self, array: Operand) -> Option<Operand> {
        if self.take("[").is_none() {
            return Some(array);
        }
        let (Operand::Text(Text::Field(field)), index) = (array, self.enclosed()?) else {
            return None;
        };
        let ty = Type::new(field.element_size(self.abi).unwrap_or(1), field.signed);
        let index = self.whole_integer(index)?.into();
        Some(Operand::Integer(Integer::Element(field, index), ty))
    }

    /// What follows a `(`: a cast or an inner expression.
    fn bracketed(&mut self) -> Option<Operand> {
        let inner = self.enclosed()?;
        if inner == [Token::Name("REC")] {
            return self.member();
        }
        let Some(c_type) = type_name(inner) else {
            return self.whole(inner);
        };
        let Some(ty) = c_integer(&c_type, self.abi) else {
            // Typedefs of flags, such as `fmode_t`, are wide enough for their values.
            return match self.rest.first() {
                Some(Token::Name(_) | Token::Number(_) | Token::Mark("(")) => {
                    self.nested(Self::unary)
                }
                _ => self.whole(inner),
            };
        };
        match self.nested(Self::unary)? {
            Operand::Integer(value, _) => Some(Operand::Integer(cast(value, ty), ty)),
            // `((u32 *)bytes)[1]` would need the array's type changed.
            text => (ty.is_pointer && (c_type.contains("char") || c_type.contains("void")))
                .then_some(text),
        }
    }

    fn member(&mut self) -> Option<Operand> {
        self.take("->")?;
        let name = self.rest.split_off(..1)?;
        let field = self.field(name)?;
        let ty = Type {
            is_pointer: field.element_type.ends_with('*'),
            ..Type::new(field.size, field.signed)
        };
        Some(match field.storage {
            Storage::Scalar => Operand::Integer(Integer::Field(field), ty),
            _ => Operand::Text(Text::Field(field)),
        })
    }

    fn field(&self, tokens: &[Token<'_>]) -> Option<Box<Field>> {
        match tokens {
            [Token::Name(name)] => self.format.field(name).cloned().map(Box::new),
            _ => None,
        }
    }

    fn call(&mut self, name: &str, arguments: &[&'t [Token<'a>]]) -> Option<Operand> {
        let long = Type::new(self.abi.long_size, false);
        let (value, ty) = match (name, arguments) {
            ("__get_dynamic_array_len" | "__get_rel_dynamic_array_len", [name]) => {
                (Integer::Length(self.field(name)?), Type::new(4, false))
            }
            ("__builtin_constant_p", [_]) => zero(),
            ("__builtin_expect", [value, _]) => return self.whole(value),
            ("__fswab16" | "__fswab32" | "__fswab64", [value])
            | ("__builtin_bswap16" | "__builtin_bswap32" | "__builtin_bswap64", [value]) => {
                let bits: usize = name[name.len() - 2..].parse().ok()?;
                let ty = Type::new(bits / 8, false);
                let value = self.whole_integer(value)?;
                (Integer::SwapBytes(ty, value.into()), ty)
            }
            ("sizeof", [c_type]) => {
                let size = c_integer(&type_name(c_type)?, self.abi)?.size;
                (Integer::Constant(size as i64), long)
            }
            _ => return self.text_call(name, arguments).map(Operand::Text),
        };
        Some(Operand::Integer(value, ty))
    }

    fn text_call(&mut self, name: &str, arguments: &[&'t [Token<'a>]]) -> Option<Text> {
        let table_type = match name.ends_with("_u64") {
            true => Type::new(8, false),
            false => Type::new(self.abi.long_size, false),
        };
        let helper = name.strip_prefix("__")?.replace("get_rel_", "get_");
        Some(match (helper.trim_end_matches("_u64"), arguments) {
            ("get_str" | "get_dynamic_array" | "get_sockaddr", [name]) => {
                Text::Field(self.field(name)?)
            }
            ("get_bitmask" | "get_cpumask", [name]) => Text::Bitmask(self.field(name)?),
            ("print_flags", [value, [Token::Text(separator)], entries @ ..]) => Text::Flags {
                value: cast(self.whole_integer(value)?, table_type),
                separator: separator.clone(),
                table: self.table(entries, table_type),
            },
            ("print_symbolic", [value, entries @ ..]) => {
                let value = cast(self.whole_integer(value)?, table_type);
                Text::Symbolic(value, self.table(entries, table_type))
            }
            ("print_hex" | "print_hex_str", [data, length]) => Text::Hex {
                field: self.data(data)?,
                length: self.whole_integer(length)?,
                separator: if helper == "print_hex" { b" " } else { b"" },
            },
            ("print_array", [data, count, size]) => Text::Array {
                field: self.data(data)?,
                count: Some(self.whole_integer(count)?),
                element_size: self.element_size(size)?,
            },
            ("print_dynamic_array", [name, size]) => Text::Array {
                field: self.field(name)?,
                count: None,
                element_size: self.element_size(size)?,
            },
            ("trace_print_untrusted_str", [_, text, ..]) => self.whole(text)?.into_text(),
            _ => return None,
        })
    }

    fn data(&mut self, tokens: &'t [Token<'a>]) -> Option<Box<Field>> {
        match self.whole(tokens)? {
            Operand::Text(Text::Field(field)) => Some(field),
            _ => None,
        }
    }

    fn element_size(&mut self, tokens: &'t [Token<'a>]) -> Option<usize> {
        match self.whole_integer(tokens)? {
            Integer::Constant(size @ (1 | 2 | 4 | 8)) => Some(size as usize),
            _ => None,
        }
    }

    /// `{ value, "name" }` entries. A value that only the kernel knows then shows as a number.
    fn table(&mut self, entries: &[&'t [Token<'a>]], ty: Type) -> Table {
        let entry = |tokens: &&'t [Token<'a>]| {
            let [Token::Mark("{"), inner @ .., Token::Mark("}")] = tokens else {
                return None;
            };
            let parts = token::split_arguments(inner);
            match (self.whole(parts.first()?)?, self.whole(parts.get(1)?)?) {
                (
                    Operand::Integer(Integer::Constant(it), _),
                    Operand::Text(Text::Literal(name)),
                ) => Some((ty.wrap(it) as u64, name)),
                _ => None,
            }
        };
        entries.iter().filter_map(entry).collect()
    }
}

/// The binding strength, and the operator unless it is `&&` or `||`.
fn binary_operator(mark: &str) -> Option<(u8, Option<Operator>)> {
    let (strength, operator) = match mark {
        "||" => return Some((0, None)),
        "&&" => return Some((1, None)),
        "|" => (2, Operator::Or),
        "^" => (3, Operator::Xor),
        "&" => (4, Operator::And),
        "==" => (5, Operator::Equal),
        "!=" => (5, Operator::NotEqual),
        "<" => (6, Operator::Less),
        "<=" => (6, Operator::LessOrEqual),
        ">" => (6, Operator::Greater),
        ">=" => (6, Operator::GreaterOrEqual),
        "<<" => (7, Operator::ShiftLeft),
        ">>" => (7, Operator::ShiftRight),
        "+" => (8, Operator::Add),
        "-" => (8, Operator::Subtract),
        "*" => (9, Operator::Multiply),
        "/" => (9, Operator::Divide),
        "%" => (9, Operator::Remainder),
        _ => return None,
    };
    Some((strength, Some(operator)))
}

fn zero() -> Typed {
    (Integer::Constant(0), Type::INT)
}

fn combine(operator: Operator, left: Typed, right: Typed) -> Option<Operand> {
    let ty = match operator {
        // Pointer arithmetic needs the size of a kernel structure.
        Operator::Add | Operator::Subtract if left.1.is_pointer || right.1.is_pointer => {
            return None;
        }
        Operator::ShiftLeft | Operator::ShiftRight => left.1.common(Type::INT),
        _ => left.1.common(right.1),
    };
    let value = match [left.0, right.0] {
        [Integer::Constant(left), Integer::Constant(right)] => {
            Integer::Constant(operator.apply(ty, left, right)?)
        }
        sides => Integer::Binary(operator, ty, sides.into()),
    };
    let result_type = if operator.compares() { Type::INT } else { ty };
    Some(Operand::Integer(value, result_type))
}

fn choose(condition: Integer, yes: Operand, no: Operand) -> Operand {
    match (condition, yes, no) {
        (Integer::Constant(0), _, chosen) | (Integer::Constant(_), chosen, _) => chosen,
        (condition, Operand::Integer(yes, yes_type), Operand::Integer(no, no_type)) => {
            let ty = yes_type.common(no_type);
            let parts = [condition, cast(yes, ty), cast(no, ty)];
            Operand::Integer(Integer::Choice(parts.into()), ty)
        }
        (condition, yes, no) => {
            let branches = [yes.into_text(), no.into_text()];
            Operand::Text(Text::Choice(condition, branches.into()))
        }
    }
}

fn cast(value: Integer, ty: Type) -> Integer {
    match value {
        Integer::Constant(value) => Integer::Constant(ty.wrap(value)),
        value if ty.size == 8 => value,
        value => Integer::Cast(ty, value.into()),
    }
}

/// The tokens as text, if they have the shape of a type.
fn type_name(tokens: &[Token<'_>]) -> Option<String> {
    let words = tokens.iter().map(|token| match token {
        Token::Name(word) | Token::Mark(word @ "*") => Some(*word),
        _ => None,
    });
    Some(words.collect::<Option<Vec<_>>>()?.join(" "))
}

fn c_integer(c_type: &str, abi: Abi) -> Option<Type> {
    let (size, signed) = integer_type(c_type, abi)?;
    Some(Type {
        is_pointer: c_type.ends_with('*'),
        ..Type::new(size, signed)
    })
}

fn number(literal: &str, abi: Abi) -> Option<Operand> {
    let literal = literal.to_ascii_lowercase();
    let digits = literal.trim_end_matches(['u', 'l']);
    let value = parse_c_integer(digits)?;
    let suffix = &literal[digits.len()..];
    let is_decimal = !digits.starts_with('0');
    let is_unsigned = suffix.contains('u');
    let sizes = [4, abi.long_size, 8].into_iter();
    let mut candidates = sizes
        .skip(suffix.matches('l').count())
        .flat_map(|size| [Type::new(size, true), Type::new(size, false)])
        .filter(|ty| {
            if ty.signed {
                !is_unsigned
            } else {
                is_unsigned || !is_decimal
            }
        });
    let fits = |ty: &Type| value <= u64::MAX >> (64 - 8 * ty.size + usize::from(ty.signed));
    let ty = candidates.find(fits).unwrap_or(Type::new(8, false));
    Some(Operand::Integer(Integer::Constant(value as i64), ty))
}
