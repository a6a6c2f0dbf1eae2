//! The kernel's `%p` extensions, from its `printk-formats` documentation.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::printf::{Conversion, Directive};
use super::text::write_hex;
use super::{Kernel, append, join};
use crate::Abi;

const AF_INET: u64 = 2;
const AF_INET6: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extension {
    Mac {
        separator: Option<u8>,
        reversed: bool,
    },
    Ipv4 {
        host_order: bool,
    },
    Ipv6 {
        compressed: bool,
    },
    Socket {
        compressed: bool,
        with_port: bool,
    },
    Uuid {
        little_endian: bool,
        upper: bool,
    },
    Hex {
        separator: Option<u8>,
    },
    BitList,
    PhysicalAddress,
}

/// What `%p` means with these letters after it.
pub(super) fn conversion(letters: &[u8]) -> Option<Conversion> {
    let extension = match letters {
        [] | [b'x' | b'K', ..] => return Some(Conversion::Address),
        [b's' | b'f', ..] => return Some(Conversion::Symbol { with_offset: false }),
        [b'S' | b'F' | b'B', ..] => return Some(Conversion::Symbol { with_offset: true }),
        [b'M' | b'm', rest @ ..] => Extension::Mac {
            separator: (letters[0] == b'M').then_some(if rest == b"F" { b'-' } else { b':' }),
            reversed: rest == b"R",
        },
        b"I4" | b"I4n" | b"I4b" => Extension::Ipv4 { host_order: false },
        b"I4h" => Extension::Ipv4 { host_order: true },
        b"I6" => Extension::Ipv6 { compressed: false },
        b"I6c" => Extension::Ipv6 { compressed: true },
        [b'I', b'S', options @ ..] => Extension::Socket {
            compressed: options.contains(&b'c'),
            with_port: options.contains(&b'p'),
        },
        [b'U', rest @ ..] => Extension::Uuid {
            little_endian: matches!(rest, b"l" | b"L"),
            upper: matches!(rest, b"B" | b"L"),
        },
        [b'h', rest @ ..] => Extension::Hex {
            separator: match rest {
                b"C" => Some(b':'),
                b"D" => Some(b'-'),
                b"N" => None,
                _ => Some(b' '),
            },
        },
        b"bl" => Extension::BitList,
        [b'a', ..] => Extension::PhysicalAddress,
        _ => return None,
    };
    Some(Conversion::Data(extension))
}

pub(super) fn write_symbol(
    address: u64,
    with_offset: bool,
    kernel: &mut dyn Kernel,
    out: &mut Vec<u8>,
) {
    match kernel.write_symbol(address, out) {
        Some(offset) if with_offset => append(out, format_args!("+{offset:#x}")),
        Some(_) => {}
        None => append(out, format_args!("{address:#x}")),
    }
}

pub(super) fn write_data(
    directive: Directive,
    data: &[u8],
    abi: Abi,
    out: &mut Vec<u8>,
) -> Option<()> {
    let Conversion::Data(extension) = directive.conversion else {
        return None;
    };
    match extension {
        Extension::Mac {
            separator,
            reversed,
        } => {
            let mut bytes: [u8; 6] = *data.first_chunk()?;
            if reversed {
                bytes.reverse();
            }
            write_hex(&bytes, separator.as_slice(), out);
        }
        Extension::Ipv4 { host_order } => {
            let big_endian = abi.big_endian || !host_order;
            let address = Abi { big_endian, ..abi }.unsigned(data.get(..4)?)?;
            append(out, format_args!("{}", Ipv4Addr::from(address as u32)));
        }
        Extension::Ipv6 { compressed } => write_ipv6(data.first_chunk()?, compressed, out),
        Extension::Socket {
            compressed,
            with_port,
        } => write_socket(data, compressed, with_port, abi, out)?,
        Extension::Uuid {
            little_endian,
            upper,
        } => write_uuid(*data.first_chunk()?, little_endian, upper, out),
        Extension::Hex { separator } => {
            let length = directive.width.or(1).min(64).min(data.len());
            write_hex(&data[..length], separator.as_slice(), out);
        }
        Extension::BitList => write_bit_list(data, directive.width.or(0), abi, out),
        Extension::PhysicalAddress => {
            let address = abi.unsigned(data)?;
            let digits = 2 * data.len();
            append(out, format_args!("0x{address:0digits$x}"));
        }
    }
    Some(())
}

fn write_ipv6(bytes: &[u8; 16], compressed: bool, out: &mut Vec<u8>) {
    match compressed {
        true => append(out, format_args!("{}", Ipv6Addr::from(*bytes))),
        false => join(bytes.chunks(2), b":", out, |it, out| {
            write_hex(it, b"", out)
        }),
    }
}

fn write_socket(
    data: &[u8],
    compressed: bool,
    with_port: bool,
    abi: Abi,
    out: &mut Vec<u8>,
) -> Option<()> {
    match abi.unsigned(data.get(..2)?)? {
        AF_INET => {
            let address = Ipv4Addr::from(*data.get(4..)?.first_chunk::<4>()?);
            append(out, format_args!("{address}"));
        }
        AF_INET6 => {
            out.extend(with_port.then_some(b'['));
            write_ipv6(data.get(8..)?.first_chunk()?, compressed, out);
            out.extend(with_port.then_some(b']'));
        }
        _ => {
            out.extend_from_slice(b"(einval)");
            return Some(());
        }
    }
    if with_port {
        let port = u16::from_be_bytes([data[2], data[3]]);
        append(out, format_args!(":{port}"));
    }
    Some(())
}

fn write_uuid(mut bytes: [u8; 16], little_endian: bool, upper: bool, out: &mut Vec<u8>) {
    let start = out.len();
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
    join(groups, b"-", out, |group, out| {
        if little_endian && group.start < 8 {
            bytes[group.clone()].reverse();
        }
        write_hex(&bytes[group], b"", out);
    });
    if upper {
        out[start..].make_ascii_uppercase();
    }
}

/// Ranges of set bits, such as `0-3,8`.
fn write_bit_list(data: &[u8], bits: usize, abi: Abi, out: &mut Vec<u8>) {
    let word_bits = 8 * abi.long_size;
    let is_set = |bit: &usize| {
        let word = data.chunks(abi.long_size).nth(bit / word_bits);
        let word = word.and_then(|word| abi.unsigned(word)).unwrap_or(0);
        word >> (bit % word_bits) & 1 == 1
    };
    let set: Vec<usize> = (0..bits).filter(is_set).collect();
    join(
        set.chunk_by(|a, b| a + 1 == *b),
        b",",
        out,
        |run, out| match run {
            [first, .., last] => append(out, format_args!("{first}-{last}")),
            _ => append(out, format_args!("{}", run[0])),
        },
    );
}
