//! The stack at the end of each sample.

use ksym::{Stack, Symbolizer};

use super::{Columns, ScriptStyle};
use crate::stack::{StackWriter, Style};

pub(super) struct Stacks {
    writer: StackWriter,
    json: bool,
}

impl Stacks {
    pub fn new(settings: &ScriptStyle) -> Self {
        let mut writer = StackWriter::recorded(match settings.columns.contains(Columns::SOURCE) {
            _ if settings.json => Style::Json,
            true => Style::ScriptWithSource,
            false => Style::Script,
        });
        writer.max_addresses = settings.max_stack.unwrap_or(usize::MAX);
        Self {
            writer,
            json: settings.json,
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
        if self.json {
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
}
