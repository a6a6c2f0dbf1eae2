//! Splits a print format into C tokens.

use crate::field::is_identifier_character;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    Name(&'a str),
    /// Digits with their prefix and suffix.
    Number(&'a str),
    Character(u8),
    /// A string literal, joined with those next to it.
    Text(Vec<u8>),
    Mark(&'a str),
}

const PAIRS: [&str; 9] = ["->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub(super) fn scan(mut rest: &str) -> Option<Vec<Token<'_>>> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some(first) = rest.chars().next() else {
            return Some(tokens);
        };
        let length = if first == '"' || first == '\'' {
            let (text, length) = unquote(rest.as_bytes())?;
            match (first, tokens.last_mut()) {
                ('"', Some(Token::Text(before))) => before.extend(text),
                ('"', _) => tokens.push(Token::Text(text)),
                _ => tokens.push(Token::Character(*text.first()?)),
            }
            length
        } else if is_identifier_character(first) {
            let word = rest.split(|it| !is_identifier_character(it)).next()?;
            tokens.push(match first.is_ascii_digit() {
                true => Token::Number(word),
                false => Token::Name(word),
            });
            word.len()
        } else {
            let is_pair = PAIRS.iter().any(|pair| rest.starts_with(pair));
            let length = if is_pair { 2 } else { first.len_utf8() };
            tokens.push(Token::Mark(&rest[..length]));
            length
        };
        rest = &rest[length..];
    }
}

/// The contents of the C literal that starts `source`, and its length with both quotes.
fn unquote(source: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (quote, mut rest) = source.split_first()?;
    let mut text = Vec::new();
    loop {
        text.push(match rest.split_off_first()? {
            byte if byte == quote => return Some((text, source.len() - rest.len())),
            b'\\' => match rest.split_off_first()? {
                b'n' => b'\n',
                b't' => b'\t',
                b'r' => b'\r',
                b'0' => 0,
                &other => other,
            },
            &byte => byte,
        });
    }
}

/// Splits at the commas that no bracket encloses.
pub(super) fn split_arguments<'t, 'a>(tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0isize;
    let is_separator = |token: &Token<'_>| {
        match token {
            Token::Mark("(" | "{" | "[") => depth += 1,
            Token::Mark(")" | "}" | "]") => depth -= 1,
            _ => {}
        }
        depth == 0 && *token == Token::Mark(",")
    };
    tokens.split(is_separator).collect()
}

pub(super) fn names<'a>(tokens: &[Token<'a>]) -> impl Iterator<Item = &'a str> {
    tokens.iter().filter_map(|token| match token {
        Token::Name(name) => Some(*name),
        _ => None,
    })
}
