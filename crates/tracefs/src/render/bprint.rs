//! Expands `trace_printk`, which stores its arguments packed and leaves printing to the reader.

use super::Kernel;
use super::printf::{Amount, Conversion, Part};
use crate::Abi;
use crate::field::until_nul;

struct Arguments<'a> {
    bytes: &'a [u8],
    position: usize,
    abi: Abi,
}

impl<'a> Arguments<'a> {
    /// Integers are aligned to their size, but to four bytes at most.
    fn integer(&mut self, size: usize) -> Option<i64> {
        let start = self.position.next_multiple_of(size.min(4));
        self.position = start + size;
        let value = self.abi.unsigned(self.bytes.get(start..self.position)?)?;
        Some(value as i64)
    }

    fn text(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.bytes.get(self.position..)?);
        self.position += text.len() + 1;
        Some(text)
    }
}

pub(super) fn write(
    parts: &[Part],
    bytes: &[u8],
    abi: Abi,
    kernel: &mut dyn Kernel,
    out: &mut Vec<u8>,
) -> Option<()> {
    let mut arguments = Arguments {
        bytes,
        position: 0,
        abi,
    };
    for part in parts {
        let mut directive = match part {
            Part::Directive(directive) => *directive,
            Part::Literal(text) => {
                out.extend_from_slice(text);
                continue;
            }
        };
        if directive.width == Amount::Argument {
            directive.set_width(arguments.integer(4)?);
        }
        if directive.precision == Amount::Argument {
            directive.set_precision(arguments.integer(4)?);
        }
        match directive.conversion {
            // The kernel prints pointed-to data at once, and stores the text.
            Conversion::Data(_) => out.extend_from_slice(arguments.text()?),
            Conversion::Text => {
                let start = out.len();
                out.extend_from_slice(arguments.text()?);
                directive.fit_text(start, out);
            }
            _ => directive.write_integer(arguments.integer(directive.ty.size)?, kernel, out),
        }
    }
    Some(())
}
