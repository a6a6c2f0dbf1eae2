//! Makes other people's text (task names, symbols, paths) safe to show on a terminal.

use std::borrow::Cow;

/// Returns `text` with each character that could end a line or steer a terminal escaped.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.chars().any(steers_terminal) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if steers_terminal(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Control codes, Unicode's line separators, and the marks that reorder text.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::escape;

    #[test]
    fn only_dangerous_characters_change() {
        assert_eq!(escape("Web Cöntent"), "Web Cöntent");
        assert_eq!(escape("a\nb\x1b[2J\u{9b}"), r"a\nb\u{1b}[2J\u{9b}");
        assert_eq!(escape("\u{202e}txt"), r"\u{202e}txt");
    }
}
