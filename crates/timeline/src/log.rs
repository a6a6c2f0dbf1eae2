//! Every event, in a few bytes each: what repeats is stored once.

use std::fmt::Write;

use crate::entries::Entries;
use crate::{Occupant, Set, TrackValue};

/// Stands for a number in a template.
pub(crate) const PLACEHOLDER: char = '\0';
/// Shorter numbers vary little, and longer ones do not fit a JavaScript number.
const NUMBER_DIGITS: std::ops::RangeInclusive<usize> = 4..=15;

/// An event's name, from [`TimelineBuilder::kind`](crate::TimelineBuilder::kind).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KindId(pub(crate) u32);

/// An event's fields, from [`TimelineBuilder::fields`](crate::TimelineBuilder::fields). The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FieldsId(pub(crate) u32);

/// A stack, from [`TimelineBuilder::stack`](crate::TimelineBuilder::stack). The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackId(pub(crate) u32);

/// A frame that [`TimelineBuilder::frame`](crate::TimelineBuilder::frame) has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameId(pub(crate) u32);

/// One frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Frame {
    /// The function.
    pub name: String,
    /// Its module, or its file and line.
    pub place: String,
    /// Whether it is the kernel's.
    pub kernel: bool,
}

/// What an event does to its other task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Plain,
    Switch,
    Wake,
}

/// The part of an event that many share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub kind: KindId,
    pub cpu: u16,
    pub task: Occupant,
    /// The task that it switches to, wakes, moves or starts.
    pub other: Occupant,
    pub role: Role,
    pub flags: Option<[u8; 2]>,
    pub stack: StackId,
}

impl std::hash::Hash for Shape {
    #[inline]
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let flags = u32::from(self.flags.map_or(0, u16::from_le_bytes));
        state.write_u64(pair(self.task.code(), self.other.code()));
        state.write_u64(pair(
            self.kind.0 ^ self.stack.0 << 10,
            u32::from(self.cpu) << 16 | flags,
        ));
    }
}

impl Occupant {
    #[inline]
    pub(crate) fn task(self) -> Option<usize> {
        match self {
            Self::Task(index) => Some(index as usize),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    pub entries: Entries,
    pub shapes: Set<Shape>,
    pub kinds: Set<String>,
    pub interrupts: Set<String>,
    pub frames: Set<Frame>,
    /// Positions in `frames`, leaf first. A [`StackId`] is a position here, plus one.
    pub stacks: Set<Vec<u32>>,
    pub texts: Texts,
}

impl Log {
    pub fn stack(&self, id: StackId) -> &[u32] {
        let stack =
            id.0.checked_sub(1)
                .map(|index| &self.stacks[index as usize]);
        stack.map_or(&[], Vec::as_slice)
    }
}

/// Fields as a template and its numbers, since most differ only in a count or a time.
#[derive(Debug, Default)]
pub(crate) struct Texts {
    pub templates: Set<String>,
    /// Each text's template, and where its numbers end. A [`FieldsId`] is a position here, plus one.
    texts: Vec<(u32, usize)>,
    numbers: Vec<u64>,
    scratch: String,
}

impl Texts {
    pub fn len(&self) -> usize {
        self.texts.len()
    }

    pub fn add(&mut self, text: &str) -> FieldsId {
        let bytes = text.as_bytes();
        let template = &mut self.scratch;
        template.clear();
        let mut copied = 0;
        let mut position = 0;
        while let Some(skipped) = bytes[position..]
            .iter()
            .position(|&it| it.is_ascii_digit() || it == 0)
        {
            let start = position + skipped;
            let word = bytes[start..]
                .iter()
                .take_while(|it| it.is_ascii_alphanumeric());
            position = start + word.count().max(1);
            let is_plain = bytes[start] != b'0' && NUMBER_DIGITS.contains(&(position - start));
            let replacement = match is_plain.then(|| text[start..position].parse()) {
                Some(Ok(number)) => {
                    self.numbers.push(number);
                    PLACEHOLDER
                }
                _ if bytes[start] == 0 => char::REPLACEMENT_CHARACTER,
                _ => continue,
            };
            template.push_str(&text[copied..start]);
            template.push(replacement);
            copied = position;
        }
        template.push_str(&text[copied..]);
        let template = intern(&mut self.templates, template);
        self.texts.push((template as u32, self.numbers.len()));
        FieldsId(self.texts.len() as u32)
    }

    /// The template's position, and the numbers.
    #[inline]
    pub fn parts(&self, id: FieldsId) -> Option<(usize, &[u64])> {
        let index = (id.0 as usize).checked_sub(1)?;
        let start = index
            .checked_sub(1)
            .map_or(0, |before| self.texts[before].1);
        let (template, end) = self.texts[index];
        Some((template as usize, &self.numbers[start..end]))
    }

    pub fn text(&self, id: FieldsId) -> Option<String> {
        let (template, numbers) = self.parts(id)?;
        let template = &self.templates[template];
        let mut text = String::with_capacity(template.len() + numbers.len() * NUMBER_DIGITS.end());
        let mut pieces = template.split(PLACEHOLDER);
        text.push_str(pieces.next()?);
        for (number, piece) in numbers.iter().zip(pieces) {
            write!(text, "{number}{piece}").ok()?;
        }
        Some(text)
    }
}

pub(crate) fn intern(set: &mut Set<String>, text: &str) -> usize {
    let known = set.get_index_of(text);
    known.unwrap_or_else(|| set.insert_full(text.into()).0)
}

#[cfg(test)]
mod tests {
    use super::Texts;

    #[test]
    fn a_text_comes_back_as_it_was() {
        let mut texts = Texts::default();
        for text in [
            "",
            "pid=1234 runtime=56789 [ns]",
            "0012345 0x12345 12345abc é1234 -9999",
            "18446744073709551615 1234",
        ] {
            let id = texts.add(text);
            assert_eq!(texts.text(id).unwrap(), text);
        }
        let before = texts.templates.len();
        texts.add("pid=4321 runtime=1000000 [ns]");
        assert_eq!(texts.templates.len(), before);
        let id = texts.add("a\0b 1234");
        assert_eq!(texts.text(id).unwrap(), "a\u{fffd}b 1234");
    }
}
