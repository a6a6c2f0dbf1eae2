//! Keeps names as text inside the files that this crate writes.

use std::borrow::Cow;

/// Spells out what XML cannot hold, or what would end a line or reorder a page.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_hidden) {
        return text.into();
    }
    let spell = |c: char| {
        if is_hidden(c) {
            c.escape_default().to_string()
        } else {
            c.into()
        }
    };
    text.chars().map(spell).collect::<String>().into()
}

/// `text` as the content of an element.
pub(crate) fn markup(text: &str) -> String {
    visible(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
