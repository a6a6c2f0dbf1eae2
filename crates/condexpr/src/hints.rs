//! Explains the mistakes that people make in conditions, each with its likely fix.

use std::ops::Range;

use lalrpop_util::ParseError;

use crate::error::Fault;
use crate::lexer::{Spanned, Token, is_word, leading};
use crate::literal;
use crate::variables::Variables;

/// The most variables that a hint lists.
const LISTED: usize = 16;

const ASSIGNS: &str = "a condition cannot assign";
const COMPARE_TEXT: &str = r#"compare text with a string, by `==`, `!=` or `~`: comm ~ "kworker*""#;

/// Operators of other languages and of typeset text, with ours.
const FOREIGN_OPERATORS: [(&str, &str); 13] = [
    ("===", "=="),
    ("!==", "!="),
    ("=>", ">="),
    ("=<", "<="),
    ("=~", "~"),
    ("<>", "!="),
    ("≥", ">="),
    ("≤", "<="),
    ("≠", "!="),
    ("×", "*"),
    ("−", "-"),
    ("–", "-"),
    ("—", "-"),
];

const ASSIGNMENTS: [&str; 12] = [
    "<<=", ">>=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "++", "--",
];

/// Catches an operator that would otherwise be read as several of ours.
pub(crate) fn foreign_operator(rest: &str, start: usize) -> Option<Fault> {
    let fault = |found: &str, message: String| Fault::new(start..start + found.len(), message);
    if let Some(found) = ASSIGNMENTS.iter().find(|known| rest.starts_with(**known)) {
        let help = match *found {
            "--" => "to negate twice, write `- -`".to_owned(),
            _ => format!("to compute a value, write `{}`", &found[..found.len() - 1]),
        };
        return Some(fault(found, ASSIGNS.into()).help(help));
    }
    let (found, ours) = FOREIGN_OPERATORS
        .iter()
        .find(|(known, _)| rest.starts_with(known))?;
    Some(fault(found, format!("`{found}` is not an operator")).help(format!("write `{ours}`")))
}

pub(crate) fn stray_character(rest: &str, start: usize) -> Fault {
    let found = &rest[..rest.ceil_char_boundary(1)];
    let fault = Fault::new(start..start + found.len(), format!("unexpected `{found}`"));
    match found {
        "“" | "”" | "‘" | "’" | "`" => {
            fault.help("write strings in plain quotes: \"name\"")
        }
        "," => fault.help("write numbers in digits alone, and join tests with `&&` or `||`"),
        "[" | "]" | "{" | "}" => fault.help("group with `(` and `)`"),
        "$" => fault.help("write a variable's name alone"),
        _ => fault.help("remove it"),
    }
}

/// Catches an event written as on the command line: `cpu-clock` is not `cpu - clock`.
pub(crate) fn event_spelling(rest: &str, start: usize, variables: &Variables) -> Option<Fault> {
    let written = leading(rest, |c| is_word(c) || c == '-');
    let dashes = written.match_indices('-').map(|(at, _)| at);
    let mut names = dashes
        .chain([written.len()])
        .skip(1)
        .map(|end| &written[..end]);
    let name = names.find(|name| variables.find(&name.replace('-', "_")).is_some())?;
    let fault = Fault::new(
        start..start + name.len(),
        format!("`{name}` reads as a subtraction"),
    );
    Some(fault.help(format!("write `{}`", name.replace('-', "_"))))
}

pub(crate) fn unknown_name(
    text: &str,
    span: Range<usize>,
    earlier: &[Spanned],
    variables: &Variables,
) -> Fault {
    let name = &text[span.clone()];
    let rest = &text[span.end..];
    let fault = |what: &str| Fault::new(span.clone(), format!("`{name}` {what}"));
    let operator = |ours: &str| fault("is not an operator").help(format!("write `{ours}`"));
    match name.to_lowercase().as_str() {
        "and" => return operator("&&"),
        "or" => return operator("||"),
        "not" => return operator("!(...)"),
        "true" => return fault("is not a value").help("write `1`"),
        "false" => return fault("is not a value").help("write `0`"),
        _ => {}
    }
    match earlier {
        [.., (start, Token::Number(_), end)] if literal::time_unit(name).is_some() => {
            let help = format!("write `{}{name}`", &text[*start..*end]);
            return fault("stands apart from its number").help(help);
        }
        [.., (_, Token::TextVariable(_), _), (_, Token::Symbol(_), _)] => {
            let word = leading(&text[span.start..], |c| is_word(c) || "-/:.*?".contains(c));
            return fault("is not a variable").help(format!("quote it: \"{word}\""));
        }
        _ if rest.trim_start().starts_with('(') => return call(span),
        _ => {}
    }
    let event = rest.strip_prefix(':').map(|rest| leading(rest, is_word));
    if let Some(event) = event.filter(|event| variables.find(event).is_some()) {
        let span = span.start..span.end + 1 + event.len();
        let fault = Fault::new(span, "an event's variable is its bare name");
        return fault.help(format!("write `{event}`"));
    }
    let fault = Fault::new(span.clone(), format!("unknown variable `{name}`"));
    if let Some(nearest) = spelling::nearest(name, variables.names()) {
        return fault.help(format!("did you mean `{nearest}`?"));
    }
    let mut names: Vec<&str> = variables.names().take(LISTED + 1).collect();
    if names.is_empty() {
        return fault;
    }
    if let Some(last) = names.get_mut(LISTED) {
        *last = "...";
    }
    fault.help(format!("the variables are {}", names.join(", ")))
}

fn call(span: Range<usize>) -> Fault {
    Fault::new(span, "a condition cannot call functions")
        .help("use operators, such as `a > b ? a : b`")
}

/// Explains why the parser stopped.
pub(crate) fn syntax(
    error: ParseError<usize, Token, Fault>,
    text: &str,
    tokens: &[Spanned],
) -> Fault {
    let stop = match error {
        ParseError::User { error } => return error,
        ParseError::UnrecognizedToken { token, .. } | ParseError::ExtraToken { token } => token.0,
        ParseError::UnrecognizedEof { .. } | ParseError::InvalidToken { .. } => text.len(),
    };
    let (before, after) = tokens.split_at(tokens.partition_point(|token| token.0 < stop));
    let end = before.last().map_or(0, |token| token.2);
    let span = after.first().map_or(end..end, |token| token.0..token.2);
    let fault = |message: &str| Fault::new(span.clone(), message);
    let unexpected = || fault(&format!("unexpected `{}`", &text[span.clone()]));
    let is_text = |token: &Spanned| matches!(token.1, Token::TextVariable(_) | Token::String(_));
    let text_compared = matches!(before, [.., first, (_, Token::Symbol(_), _)] if is_text(first));

    match (
        before.last().map(|token| &token.1),
        after.first().map(|token| &token.1),
    ) {
        (None, None) => fault("the condition is empty").help("write `1` to hit at every tick"),
        (_, Some(Token::Symbol("="))) => fault(ASSIGNS).help("to compare, write `==`"),
        (Some(Token::TextVariable(_)), _)
        | (_, Some(Token::TextVariable(_) | Token::String(_))) => {
            fault("text cannot be used here").help(COMPARE_TEXT)
        }
        (Some(Token::String(_)), Some(Token::Symbol("~"))) => unexpected().help(COMPARE_TEXT),
        (Some(Token::Symbol("==" | "!=" | "~")), _) if text_compared => {
            fault("text cannot be compared with this").help(COMPARE_TEXT)
        }
        (Some(Token::Symbol(last)), _) if *last != ")" => {
            fault(&format!("a value is missing after `{last}`"))
        }
        (None, Some(_)) => unexpected().help("start with a variable or a number"),
        (Some(Token::IntegerVariable(_)), Some(Token::Symbol("("))) => call(span.clone()),
        (Some(last), next @ (None | Some(Token::Symbol(")")))) => match (unclosed(before), next) {
            (Some((at, Token::Symbol("?"), _)), _) => {
                Fault::new(*at..at + 1, "this `?` has no `:`").help("write `test ? then : else`")
            }
            (Some((at, ..)), None) => {
                Fault::new(*at..at + 1, "this `(` is never closed").help("add `)`")
            }
            _ if matches!(last, Token::String(_)) && !matches!(before, [.., _, _, _]) => {
                Fault::new(0..end, "a string alone is no condition").help(COMPARE_TEXT)
            }
            (None, Some(_)) => fault("this `)` closes nothing").help("remove it"),
            _ => fault("the condition ends too early").help(COMPARE_TEXT),
        },
        (_, Some(Token::Symbol(":"))) => unexpected().help("write `test ? then : else`"),
        (_, Some(Token::Symbol("~"))) => unexpected().help(COMPARE_TEXT),
        _ => unexpected().help("an operator such as `&&` or `==` is missing before it"),
    }
}

/// The last `(` or `?` that still waits for its partner.
fn unclosed(tokens: &[Spanned]) -> Option<&Spanned> {
    let mut open = Vec::new();
    for token in tokens {
        match token.1 {
            Token::Symbol("(" | "?") => open.push(token),
            Token::Symbol(")" | ":") => drop(open.pop()),
            _ => {}
        }
    }
    open.pop()
}
