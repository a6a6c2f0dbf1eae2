//! An event's filter, inside its program. The kernel's own runs only after the program has.

use condexpr::TextPattern;
use ebpf::{Block, Builder, Record, Test, Value};
use tracefs::{Filter, FilterValue};

use super::fields::EventField;

/// As much of a string as a filter can name.
pub type TextBuffer = [u64; 32];

/// A filter whose fields have been found.
#[derive(Clone, Debug)]
pub enum FieldFilter {
    Any(Vec<FieldFilter>),
    All(Vec<FieldFilter>),
    Not(Box<FieldFilter>),
    Number(EventField, &'static str, u64),
    Text(EventField, String),
    Glob(EventField, TextPattern),
}

impl FieldFilter {
    /// `is_user` says that the event's pointers lead to user space.
    pub fn new(filter: &Filter, fields: &[EventField], is_user: bool) -> Result<Self, String> {
        let new = |filter| Self::new(filter, fields, is_user);
        let (name, suffix, operator, value) = match filter {
            Filter::Any(filters) => {
                return filters
                    .iter()
                    .map(new)
                    .collect::<Result<_, _>>()
                    .map(Self::Any);
            }
            Filter::All(filters) => {
                return filters
                    .iter()
                    .map(new)
                    .collect::<Result<_, _>>()
                    .map(Self::All);
            }
            Filter::Not(filter) => return Ok(Self::Not(Box::new(new(filter)?))),
            Filter::Compare {
                field,
                suffix,
                operator,
                value,
            } => (field, *suffix, *operator, value),
        };
        let unsupported = || format!("a span's filter cannot compare `{name}` in this way");
        let field = EventField::find(fields, name).ok_or_else(unsupported)?;
        let text = match value {
            FilterValue::Number(number) => return Ok(Self::Number(field, operator, *number)),
            FilterValue::Text(text) => text,
            FilterValue::Other => return Err(unsupported()),
        };
        let field = field.into_text(is_user || suffix == Some(".ustring"));
        let glob = |pattern| TextPattern::new(pattern).map(|it| Self::Glob(field.clone(), it));
        Ok(match (operator, text.strip_prefix('!')) {
            ("~", Some(pattern)) => Self::Not(Box::new(glob(pattern)?)),
            ("~", None) => glob(text)?,
            ("==", _) => Self::Text(field, text.clone()),
            _ => Self::Not(Box::new(Self::Text(field, text.clone()))),
        })
    }

    /// Leaves `block` if the filter's truth is `truth`, and otherwise goes on.
    pub fn leave_on(&self, code: &mut Builder<'_>, truth: bool, block: Block) {
        code.block(|code, next| {
            let test = match self {
                Self::Not(filter) => return filter.leave_on(code, !truth, block),
                Self::Any(filters) | Self::All(filters) => {
                    // One operand settles `||` by being true, and `&&` by being false.
                    let settling = matches!(self, Self::Any(_));
                    let settled = if settling == truth { block } else { next };
                    filters
                        .iter()
                        .for_each(|it| it.leave_on(code, settling, settled));
                    return code.leave_if((settling != truth).into(), block);
                }
                Self::Number(field, operator, number) => compare(code, field, operator, *number),
                Self::Text(field, text) => {
                    let buffer = code.local::<TextBuffer>();
                    field.copy_text(code, buffer.into());
                    let mut bytes = text.clone().into_bytes();
                    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
                    let wanted = bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it));
                    let pairs = buffer.words().into_iter().zip(wanted);
                    pairs.fold(true.into(), |all: Test, (word, it)| all & word.equals(it))
                }
                Self::Glob(field, pattern) => {
                    let buffer = code.local::<TextBuffer>();
                    field.copy_text(code, buffer.into());
                    pattern.emit(code, buffer.into())
                }
            };
            code.leave_if(if truth { test } else { !test }, block);
        });
    }
}

/// As in the kernel, the number is first converted to the field's type.
fn compare(code: &mut Builder<'_>, field: &EventField, operator: &str, number: u64) -> Test {
    let left = field.number(code);
    let right = code.keep(field.narrow(number));
    let (is_below, is_above) = match field.is_signed() {
        true => (left.signed_below(right), left.signed_above(right)),
        false => (left.below(right), left.above(right)),
    };
    match operator {
        "==" => left.equals(right),
        "!=" => left.differs(right),
        "<" => is_below,
        "<=" => !is_above,
        ">" => is_above,
        ">=" => !is_below,
        _ => left.has_any(right),
    }
}
