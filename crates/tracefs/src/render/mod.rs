//! Turns payloads into the text that their print format describes.

mod bprint;
mod integer;
mod parse;
mod pointer;
mod printf;
mod text;
mod token;

use std::io::Write;

use self::integer::Integer;
use self::parse::Operand;
use self::printf::{Amount, Conversion, Directive, Part};
use self::text::Text;
use self::token::Token;
use crate::{Abi, Field, Format, Value};

/// What the traced kernel's addresses stand for. `()` knows nothing.
pub trait Kernel {
    /// Appends the name of the function at `address`, and returns the offset into it.
    fn write_symbol(&mut self, _address: u64, _out: &mut Vec<u8>) -> Option<u64> {
        None
    }

    /// The constant string at `address`, as listed in `printk_formats`.
    fn string(&self, _address: u64) -> Option<&[u8]> {
        None
    }
}

impl Kernel for () {}

/// A print format, compiled once for many payloads.
///
/// Formats are C, and some call into the kernel. Those are shown as plain `name=value` pairs.
#[derive(Debug)]
pub struct Renderer {
    abi: Abi,
    fields: Vec<Field>,
    pieces: Option<Vec<Piece>>,
}

#[derive(Debug)]
enum Piece {
    Literal(Vec<u8>),
    Argument {
        directive: Directive,
        width: Option<Integer>,
        precision: Option<Integer>,
        value: Argument,
    },
    /// `trace_printk`'s packed arguments, and the address of their format.
    Printk {
        format: Box<Field>,
        arguments: Box<Field>,
    },
    /// The return addresses of `ftrace:kernel_stack`, whose format stops at eight.
    Stack(Box<Field>),
}

#[derive(Debug)]
enum Argument {
    Integer(Integer),
    Text(Text),
    /// The data behind a pointer, for `%pI4` and the like.
    Data(Box<Field>),
}

/// The payload that is being rendered.
#[derive(Clone, Copy)]
struct Input<'a> {
    payload: &'a [u8],
    abi: Abi,
}

impl Renderer {
    /// Compiles `format` for payloads from a kernel with the conventions `abi`.
    pub fn new(format: &Format, abi: Abi) -> Self {
        Self {
            abi,
            fields: format.own_fields().to_vec(),
            pieces: compile_ftrace(format, abi).or_else(|| compile(format, abi)),
        }
    }

    /// Whether payloads follow the print format, rather than becoming `name=value` pairs.
    pub fn follows_print_format(&self) -> bool {
        self.pieces.is_some()
    }

    /// Whether rendering asks for the names of kernel functions, as `%ps` does.
    pub fn names_functions(&self) -> bool {
        self.pieces.iter().flatten().any(|piece| match piece {
            Piece::Literal(_) => false,
            Piece::Argument { directive, .. } => {
                matches!(directive.conversion, Conversion::Symbol { .. })
            }
            Piece::Printk { .. } | Piece::Stack(_) => true,
        })
    }

    /// Appends `payload` as text. It holds the traced programs' bytes: escape it for display.
    pub fn render(&self, payload: &[u8], kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        let start = out.len();
        let abi = self.abi;
        let input = Input { payload, abi };
        let rendered = self.pieces.as_ref().and_then(|pieces| {
            let write = |piece: &Piece| piece.write(input, kernel, out);
            pieces.iter().try_for_each(write)
        });
        if rendered.is_none() {
            out.truncate(start);
            self.write_pairs(payload, out);
        }
        while out.len() > start && out.ends_with(b"\n") {
            out.pop();
        }
    }

    fn write_pairs(&self, payload: &[u8], out: &mut Vec<u8>) {
        for (index, field) in self.fields.iter().enumerate() {
            out.extend_from_slice(if index == 0 { b"" } else { b" " });
            out.extend_from_slice(field.name.as_bytes());
            out.push(b'=');
            match field.value(payload, self.abi) {
                Some(value) => write_value(value, out),
                None => out.push(b'?'),
            }
        }
    }
}

fn write_value(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Signed(it) => out.extend_from_slice(itoa::Buffer::new().format(it).as_bytes()),
        Value::Unsigned(it) => out.extend_from_slice(itoa::Buffer::new().format(it).as_bytes()),
        Value::Pointer(address) => append(out, format_args!("{address:#x}")),
        Value::Text(text) => out.extend_from_slice(text),
        Value::Array(elements) => {
            out.push(b'[');
            join(elements, b",", out, write_value);
            out.push(b']');
        }
    }
}

fn append(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("a vector takes every write");
}

fn join<T>(
    items: impl IntoIterator<Item = T>,
    separator: &[u8],
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    for (index, item) in items.into_iter().enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { separator });
        write(item, out);
    }
}

impl Piece {
    #[inline]
    fn write(&self, input: Input<'_>, kernel: &mut dyn Kernel, out: &mut Vec<u8>) -> Option<()> {
        let Input { payload, abi } = input;
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Argument {
                directive,
                width,
                precision,
                value,
            } => {
                let mut directive = *directive;
                if let Some(width) = width {
                    directive.set_width(width.evaluate(input)?);
                }
                if let Some(precision) = precision {
                    directive.set_precision(precision.evaluate(input)?);
                }
                match value {
                    Argument::Integer(value) => {
                        directive.write_integer(value.evaluate(input)?, kernel, out);
                    }
                    Argument::Text(text) => {
                        let start = out.len();
                        text.write(input, kernel, out)?;
                        directive.fit_text(start, out);
                    }
                    Argument::Data(field) => {
                        pointer::write_data(directive, field.bytes(payload, abi)?, abi, out)?;
                    }
                }
            }
            Self::Printk { format, arguments } => {
                let address = abi.unsigned(format.bytes(payload, abi)?)?;
                let parts = printf::parse(kernel.string(address)?, abi)?;
                bprint::write(&parts, arguments.bytes(payload, abi)?, abi, kernel, out)?;
            }
            Self::Stack(callers) => {
                let words = payload.get(callers.offset..)?.chunks_exact(abi.long_size);
                let addresses = words.filter_map(|word| abi.unsigned(word));
                let end = u64::MAX >> (64 - 8 * abi.long_size);
                let addresses = addresses.take_while(|&address| address != 0 && address != end);
                join(addresses, b" <- ", out, |address, out| {
                    pointer::write_symbol(address, false, kernel, out);
                });
            }
        }
        Some(())
    }
}

/// The tracer's own events that the kernel prints with code, not with their format.
fn compile_ftrace(format: &Format, abi: Abi) -> Option<Vec<Piece>> {
    let field = |name| format.field(name).cloned().map(Box::new);
    match (format.system.as_str(), format.name.as_str()) {
        ("ftrace", "kernel_stack") => Some(vec![Piece::Stack(field("caller")?)]),
        ("ftrace", "bprint") => {
            let mut pieces = compile_text(r#""%ps: ", REC->ip"#, format, abi)?;
            pieces.push(Piece::Printk {
                format: field("fmt")?,
                arguments: field("buf")?,
            });
            Some(pieces)
        }
        _ => None,
    }
}

fn compile(format: &Format, abi: Abi) -> Option<Vec<Piece>> {
    compile_text(&format.print_format, format, abi)
}

fn compile_text(print_format: &str, format: &Format, abi: Abi) -> Option<Vec<Piece>> {
    let tokens = token::scan(print_format)?;
    let mut arguments = token::split_arguments(&tokens).into_iter();
    let [Token::Text(template)] = arguments.next()? else {
        return None;
    };
    let mut pieces = Vec::new();
    let mut shown = Vec::new();
    let mut hidden = Vec::new();
    for part in printf::parse(template, abi)? {
        let directive = match part {
            Part::Directive(directive) => directive,
            Part::Literal(text) => {
                pieces.push(Piece::Literal(text));
                continue;
            }
        };
        let mut amount = |amount| match amount {
            Amount::Argument => match parse::operand(arguments.next()?, format, abi)? {
                Operand::Integer(value, _) => Some(Some(value)),
                Operand::Text(_) => None,
            },
            _ => Some(None),
        };
        let width = amount(directive.width)?;
        let precision = amount(directive.precision)?;
        let tokens = arguments.next()?;
        let operand = parse::operand(tokens, format, abi);
        let used = token::names(tokens).filter(|name| format.field(name).is_some());
        match operand.and_then(|operand| bind(directive, operand)) {
            Some(value) => {
                shown.extend(used);
                pieces.push(Piece::Argument {
                    directive,
                    width,
                    precision,
                    value,
                });
            }
            None => {
                hidden.extend(used);
                pieces.push(Piece::Literal(b"?".into()));
            }
        }
    }
    // `page=? pfn=0x1f2` loses nothing, but a `?` must not stand in for a field.
    shown.sort_unstable();
    let loses_nothing = hidden.iter().all(|name| shown.binary_search(name).is_ok());
    loses_nothing.then_some(pieces)
}

fn bind(directive: Directive, operand: Operand) -> Option<Argument> {
    match (directive.conversion, operand) {
        (Conversion::Text, operand) => Some(Argument::Text(operand.into_text())),
        (Conversion::Data(_), Operand::Text(Text::Field(field))) => Some(Argument::Data(field)),
        (Conversion::Data(_), _) | (_, Operand::Text(_)) => None,
        (_, Operand::Integer(value, _)) => Some(Argument::Integer(value)),
    }
}
