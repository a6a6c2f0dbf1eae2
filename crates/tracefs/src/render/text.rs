//! String expressions over a payload: fields, and the kernel's `__print_…` helpers.

use super::integer::Integer;
use super::{Input, Kernel, append, join};
use crate::Field;

/// Values and their names.
pub(super) type Table = Vec<(u64, Vec<u8>)>;

#[derive(Debug)]
pub(super) enum Text {
    Literal(Vec<u8>),
    Field(Box<Field>),
    /// A pointer to a constant string in the kernel.
    Address(Integer),
    Choice(Integer, Box<[Self; 2]>),
    Flags {
        value: Integer,
        separator: Vec<u8>,
        table: Table,
    },
    Symbolic(Integer, Table),
    Hex {
        field: Box<Field>,
        length: Integer,
        separator: &'static [u8],
    },
    Array {
        field: Box<Field>,
        /// `None` for as many as the field holds.
        count: Option<Integer>,
        element_size: usize,
    },
    Bitmask(Box<Field>),
}

impl Text {
    pub fn write(&self, input: Input<'_>, kernel: &dyn Kernel, out: &mut Vec<u8>) -> Option<()> {
        let Input { payload, abi } = input;
        match self {
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Field(field) => out.extend_from_slice(field.text(payload, abi)?),
            Self::Address(address) => {
                let address = address.evaluate(input)? as u64;
                match kernel.string(address) {
                    Some(text) => out.extend_from_slice(text),
                    None if address == 0 => out.extend_from_slice(b"(null)"),
                    None => append(out, format_args!("{address:x}")),
                }
            }
            Self::Choice(condition, branches) => {
                let branch = &branches[usize::from(condition.evaluate(input)? == 0)];
                branch.write(input, kernel, out)?;
            }
            Self::Flags {
                value,
                separator,
                table,
            } => write_flags(value.evaluate(input)? as u64, separator, table, out),
            Self::Symbolic(value, table) => {
                let value = value.evaluate(input)? as u64;
                match table.iter().find(|(known, _)| *known == value) {
                    Some((_, name)) => out.extend_from_slice(name),
                    None => append(out, format_args!("{value:#x}")),
                }
            }
            Self::Hex {
                field,
                length,
                separator,
            } => {
                let bytes = field.bytes(payload, abi)?;
                let length = (length.evaluate(input)? as usize).min(bytes.len());
                write_hex(&bytes[..length], separator, out);
            }
            Self::Array {
                field,
                count,
                element_size,
            } => {
                let count = count.as_ref().map_or(Some(-1), |it| it.evaluate(input))?;
                let elements = field.bytes(payload, abi)?.chunks_exact(*element_size);
                let values = elements.filter_map(|element| abi.unsigned(element));
                out.push(b'{');
                join(values.take(count as usize), b",", out, |value, out| {
                    append(out, format_args!("{value:#x}"));
                });
                out.push(b'}');
            }
            Self::Bitmask(field) => {
                let words = field.bytes(payload, abi)?.chunks_exact(abi.long_size);
                let words = words.filter_map(|word| abi.unsigned(word));
                let halves = words.flat_map(|word| {
                    (0..abi.long_size / 4).map(move |half| (word >> (32 * half)) as u32)
                });
                join(halves.rev(), b",", out, |half, out| {
                    append(out, format_args!("{half:08x}"));
                });
            }
        }
        Some(())
    }
}

fn write_flags(mut value: u64, separator: &[u8], table: &Table, out: &mut Vec<u8>) {
    let mut before: &[u8] = b"";
    for (mask, name) in table {
        if value == 0 {
            return;
        }
        if *mask != 0 && value & mask == *mask {
            value &= !mask;
            out.extend_from_slice(before);
            out.extend_from_slice(name);
            before = separator;
        }
    }
    if value != 0 {
        out.extend_from_slice(before);
        append(out, format_args!("{value:#x}"));
    }
}

pub(super) fn write_hex(bytes: &[u8], separator: &[u8], out: &mut Vec<u8>) {
    join(bytes, separator, out, |byte, out| {
        append(out, format_args!("{byte:02x}"));
    });
}
