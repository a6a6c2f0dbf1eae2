//! What is wrong with a condition's text, and where.

use std::fmt;
use std::ops::Range;

use unicode_width::UnicodeWidthStr;

/// How many characters a caret's excerpt shows on each side of the mistake, and of the mistake.
const EXCERPT: usize = 40;

/// A mistake in a condition. It displays as the message, a caret under the text, and the fix:
///
/// ```text
/// `and` is not an operator
///     idle and cpu
///          ^^^
/// help: write `&&`
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What is wrong, in one line.
    pub message: String,
    /// The bytes of the text that are at fault.
    pub span: Range<usize>,
    /// The likely fix, in one line.
    pub help: Option<String>,
    caret: String,
}

/// An [`Error`] without the excerpt of the text.
#[derive(Debug)]
pub(crate) struct Fault {
    message: String,
    span: Range<usize>,
    help: Option<String>,
}

impl Fault {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            span,
            help: None,
        }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn within(self, text: &str) -> Error {
        Error {
            message: printable(&self.message),
            help: self.help.as_deref().map(printable),
            caret: caret(text, &self.span),
            span: self.span,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.message, self.caret)?;
        self.help
            .iter()
            .try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl std::error::Error for Error {}

fn caret(text: &str, span: &Range<usize>) -> String {
    let start = text.ceil_char_boundary(span.start.saturating_sub(EXCERPT));
    let marked_end = text.floor_char_boundary(span.end.min(span.start + EXCERPT));
    let end = text.floor_char_boundary(marked_end + EXCERPT);
    let ellipsis = |cut: bool| if cut { "..." } else { "" };
    let before = ellipsis(start > 0).to_owned() + &printable(&text[start..span.start]);
    let marked = printable(&text[span.start..marked_end]);
    let after = printable(&text[marked_end..end]) + ellipsis(end < text.len());
    let indent = " ".repeat(before.width());
    let carets = "^".repeat(marked.width().max(1));
    format!("    {before}{marked}{after}\n    {indent}{carets}")
}

/// Keeps `text` on one line, and from steering a terminal.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ if character.is_whitespace() => shown.push(' '),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
