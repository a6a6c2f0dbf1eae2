//! Splits a condition into tokens, resolves its names, and enforces the limits on its size.

use crate::error::Fault;
use crate::variables::{Variable, Variables};
use crate::{MAX_LENGTH, MAX_NESTING, MAX_OPERATORS, hints, literal};

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 25] = [
    "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "!", "~", "-", "*", "/", "%", "+", "<", ">",
    "&", "^", "|", "?", ":", "(", ")", "=",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    Number(i64),
    String(Vec<u8>),
    IntegerVariable(usize),
    TextVariable(usize),
    Symbol(&'static str),
}

/// A token between its start and its end, as the parser wants it.
pub(crate) type Spanned = (usize, Token, usize);

pub(crate) fn tokenize(text: &str, variables: &Variables) -> Result<Vec<Spanned>, Fault> {
    if text.len() > MAX_LENGTH {
        let span = text.floor_char_boundary(MAX_LENGTH)..text.len();
        return Err(Fault::new(
            span,
            format!("the condition is longer than {MAX_LENGTH} bytes"),
        ));
    }
    let mut tokens: Vec<Spanned> = Vec::new();
    let mut operators = 0;
    let mut nesting = 0_usize;
    let mut rest = text.trim_start_matches(is_blank);
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let (token, end) = token(text, start, &tokens, variables)?;
        match token {
            Token::Symbol("(") => nesting += 1,
            Token::Symbol(")") => nesting = nesting.saturating_sub(1),
            Token::Symbol(_) => operators += 1,
            _ => {}
        }
        if nesting > MAX_NESTING {
            let message = format!("parentheses nest more than {MAX_NESTING} deep");
            return Err(Fault::new(start..end, message));
        }
        if operators > MAX_OPERATORS {
            let message = format!("the condition has more than {MAX_OPERATORS} operators");
            return Err(Fault::new(start..end, message));
        }
        tokens.push((start, token, end));
        rest = text[end..].trim_start_matches(is_blank);
    }
    Ok(tokens)
}

/// Reads the token at `start`, and returns it with its end.
fn token(
    text: &str,
    start: usize,
    earlier: &[Spanned],
    variables: &Variables,
) -> Result<(Token, usize), Fault> {
    let rest = &text[start..];
    if rest.starts_with(['"', '\'']) {
        let (bytes, end) = literal::string(text, start)?;
        return Ok((Token::String(bytes), end));
    }
    let numeric = rest
        .strip_prefix('.')
        .unwrap_or(rest)
        .starts_with(|c: char| c.is_ascii_digit());
    let word = leading(rest, |c| is_word(c) || numeric && c == '.');
    if word.is_empty() {
        return symbol(rest, start);
    }
    let end = start + word.len();
    if let Some(fault) = hints::event_spelling(rest, start, variables) {
        return Err(fault);
    }
    // Names come first, because some tracepoints start with a digit.
    let token = match variables.find(word) {
        Some(Variable::Integer(slot)) => Token::IntegerVariable(slot),
        Some(Variable::Text(slot)) => Token::TextVariable(slot),
        None if numeric => {
            let after_minus = matches!(earlier, [.., (_, Token::Symbol("-"), _)]);
            Token::Number(literal::number(word, start..end, after_minus)?)
        }
        None => return Err(hints::unknown_name(text, start..end, earlier, variables)),
    };
    Ok((token, end))
}

fn symbol(rest: &str, start: usize) -> Result<(Token, usize), Fault> {
    if let Some(fault) = hints::foreign_operator(rest, start) {
        return Err(fault);
    }
    match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
        Some(symbol) => Ok((Token::Symbol(symbol), start + symbol.len())),
        None => Err(hints::stray_character(rest, start)),
    }
}

/// The longest start of `text` whose characters all pass `test`.
pub(crate) fn leading(text: &str, test: impl Fn(char) -> bool) -> &str {
    &text[..text.len() - text.trim_start_matches(test).len()]
}

pub(crate) fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// White space, and the invisible marks that pasted text brings along.
fn is_blank(character: char) -> bool {
    character.is_whitespace()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
}
