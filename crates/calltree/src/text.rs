//! Keeps other people's text (task names, symbols, paths) as text, on a terminal and in files.

use std::borrow::Cow;

/// Returns `text` with each character that could end a line, steer a terminal or break XML spelled out.
pub fn escape(text: &str) -> Cow<'_, str> {
    // Without an early exit, the test of each byte is vectorised.
    let is_plain = (text.bytes()).fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if is_unsafe(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// Control codes, Unicode's line separators, the marks that reorder text, and what XML cannot hold.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` as the content of an element.
pub(crate) fn markup(text: &str) -> String {
    escape(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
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
