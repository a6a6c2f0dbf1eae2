//! The stack at the end of each sample.

use ksym::{Stack, Symbolizer};

use super::BUFFER_SIZE;
use crate::stack::{StackWriter, Style};

/// How many stacks are gathered before the first is named, unless their samples' text is larger.
const OPENING_STACKS: usize = 2000;
const OPENING_BYTES: usize = 1 << 20;

/// A stack that is yet to be written at `position`.
struct Postponed {
    position: usize,
    stack: Stack,
    has_callers: bool,
}

/// Writes stacks, the first ones late. The kernel's symbols load on another thread, and the user
/// frames of those stacks are named meanwhile.
pub(super) struct Stacks {
    writer: StackWriter,
    json: bool,
    opening: Option<Vec<Postponed>>,
}

impl Stacks {
    pub fn new(json: bool) -> Self {
        Self {
            writer: StackWriter::recorded(if json { Style::Json } else { Style::Script }),
            json,
            opening: Some(Vec::new()),
        }
    }

    /// Whether `gathered` bytes of output should be written, rather than wait for more.
    #[inline]
    pub fn is_due(&self, gathered: usize) -> bool {
        match &self.opening {
            Some(opening) => opening.len() >= OPENING_STACKS || gathered >= OPENING_BYTES,
            None => gathered >= BUFFER_SIZE,
        }
    }

    /// In text this ends the line: with a block of frames and an empty line, or with the one frame.
    #[inline]
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        stack: &Stack,
        has_callers: bool,
        symbolizer: &mut Symbolizer,
    ) {
        let position = out.len();
        if let Some(opening) = &mut self.opening {
            let stack = stack.clone();
            opening.push(Postponed {
                position,
                stack,
                has_callers,
            });
        } else if self.json {
            self.writer.write(out, stack, symbolizer);
        } else if has_callers {
            out.push(b'\n');
            self.writer.write(out, stack, symbolizer);
            out.push(b'\n');
        } else {
            self.writer.write(out, stack, symbolizer);
            // Of inlined calls and their function, one line has room for the function.
            match out[position..].iter().rposition(|&byte| byte == b'\t') {
                Some(last_line) => drop(out.splice(position..=position + last_line, [b' '])),
                None => out.push(b'\n'),
            }
        }
    }

    /// Puts the postponed stacks in their places in `out`.
    pub fn fill_in(&mut self, out: &mut Vec<u8>, symbolizer: &mut Symbolizer) {
        let Some(opening) = self.opening.take() else {
            return;
        };
        let locations = opening.iter().flat_map(|it| it.stack.locations());
        for &location in locations.filter(|location| !location.is_kernel()) {
            symbolizer.frames(location);
        }
        let (text, mut copied) = (std::mem::take(out), 0);
        for Postponed {
            position,
            stack,
            has_callers,
        } in opening
        {
            out.extend_from_slice(&text[copied..position]);
            copied = position;
            self.write(out, &stack, has_callers, symbolizer);
        }
        out.extend_from_slice(&text[copied..]);
    }
}
