//! JSON that is safe to show on a terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// Writes `value`, with a `\u` escape for each character that [`calltree::escape`] would spell out.
///
/// JSON itself lets DEL, the C1 controls, line separators and the marks that reorder text pass raw.
#[inline]
pub fn write<W: Write + ?Sized>(out: &mut W, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serializer(out))?)
}

/// Like [`write`](fn@write), and ends the line.
pub fn line<W: Write + ?Sized>(out: &mut W, value: &impl Serialize) -> io::Result<()> {
    write(out, value)?;
    out.write_all(b"\n")
}

/// Like [`write`](fn@write), into a new string.
pub fn string(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes, value).expect("a buffer takes anything");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// The serializer behind [`write`](fn@write).
#[inline]
pub(crate) fn serializer<W: Write>(out: W) -> Serializer<W, impl Formatter + Copy> {
    Serializer::with_formatter(out, Escaping)
}

#[derive(Clone, Copy)]
struct Escaping;

impl Formatter for Escaping {
    #[inline]
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        match is_plain(text) {
            true => out.write_all(text.as_bytes()),
            false => write_escaped(out, text),
        }
    }
}

#[inline]
fn is_plain(text: &str) -> bool {
    matches!(calltree::escape(text), Cow::Borrowed(_))
}

#[cold]
fn write_escaped<W: Write + ?Sized>(out: &mut W, text: &str) -> io::Result<()> {
    text.chars().try_for_each(
        |character| match is_plain(character.encode_utf8(&mut [0; 4])) {
            true => write!(out, "{character}"),
            false => write!(out, "\\u{:04x}", u32::from(character)),
        },
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn controls_are_escaped_and_read_back() {
        let text = "é\x7f\u{9b}\n\u{61c}\u{200f}\u{2028}\u{202e}\u{2066}😀";
        let json = super::string(&text);
        assert_eq!(json, r#""é\u007f\u009b\n\u061c\u200f\u2028\u202e\u2066😀""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
