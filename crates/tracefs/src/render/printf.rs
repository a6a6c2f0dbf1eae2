//! The kernel's `printf`: its directives, and how they lay out integers and strings.

use super::integer::Type;
use super::pointer::{self, Extension};
use super::{Kernel, append};
use crate::Abi;

/// The kernel prints an event into one page, so no real width is larger.
const WIDEST: usize = 4096;

pub(super) enum Part {
    Literal(Vec<u8>),
    Directive(Directive),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Amount {
    Default,
    Fixed(u16),
    /// `*`
    Argument,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conversion {
    Decimal,
    Hex,
    UpperHex,
    Octal,
    Character,
    Text,
    /// `%p`, `%px` and `%pK`
    Address,
    /// `%ps`, or `%pS` with the offset.
    Symbol {
        with_offset: bool,
    },
    /// A `%p` that prints what the pointer points to.
    Data(Extension),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Directive {
    pub conversion: Conversion,
    pub ty: Type,
    pub width: Amount,
    pub precision: Amount,
    left_aligned: bool,
    zero_padded: bool,
    prefixed: bool,
    /// What stands before a number that is not negative.
    plus: &'static [u8],
}

pub(super) fn parse(mut rest: &[u8], abi: Abi) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    let mut literal = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        if byte != b'%' || take(&mut rest, b"%") {
            literal.push(byte);
            continue;
        }
        if !literal.is_empty() {
            parts.push(Part::Literal(std::mem::take(&mut literal)));
        }
        parts.push(Part::Directive(Directive::parse(&mut rest, abi)?));
    }
    parts.extend((!literal.is_empty()).then_some(Part::Literal(literal)));
    Some(parts)
}

fn take(rest: &mut &[u8], prefix: &[u8]) -> bool {
    rest.strip_prefix(prefix).map(|tail| *rest = tail).is_some()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let length = rest.iter().take_while(|byte| wanted(byte)).count();
    rest.split_off(..length).unwrap_or_default()
}

impl Amount {
    fn parse(rest: &mut &[u8]) -> Option<Self> {
        if take(rest, b"*") {
            return Some(Self::Argument);
        }
        Some(match take_while(rest, u8::is_ascii_digit) {
            [] => Self::Default,
            digits => Self::fixed(str::from_utf8(digits).ok()?.parse().ok()?),
        })
    }

    fn fixed(amount: u32) -> Self {
        Self::Fixed(amount.min(WIDEST as u32) as u16)
    }

    pub fn or(self, default: usize) -> usize {
        match self {
            Self::Fixed(amount) => amount.into(),
            _ => default,
        }
    }
}

impl Directive {
    fn parse(rest: &mut &[u8], abi: Abi) -> Option<Self> {
        let flags = take_while(rest, |byte| b"-+ #0".contains(byte));
        let width = Amount::parse(rest)?;
        let precision = match take(rest, b".") {
            true => Amount::parse(rest)?,
            false => Amount::Default,
        };
        let size = match take_while(rest, |byte| b"hlLzZt".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"ll" | b"L" => 8,
            _ => abi.long_size,
        };
        let letter = *rest.split_off_first()?;
        let (conversion, size) = match letter {
            b'd' | b'i' | b'u' => (Conversion::Decimal, size),
            b'x' => (Conversion::Hex, size),
            b'X' => (Conversion::UpperHex, size),
            b'o' => (Conversion::Octal, size),
            b'c' => (Conversion::Character, 1),
            b's' => (Conversion::Text, abi.long_size),
            b'p' => {
                let extension = take_while(rest, u8::is_ascii_alphanumeric);
                (pointer::conversion(extension)?, abi.long_size)
            }
            _ => return None,
        };
        let signed = matches!(letter, b'd' | b'i');
        let mut signs = [b"+", b" "].into_iter();
        let plus = signs.find(|sign| signed && flags.contains(&sign[0]));
        Some(Self {
            conversion,
            ty: Type::new(size, signed),
            width,
            precision,
            left_aligned: flags.contains(&b'-'),
            zero_padded: flags.contains(&b'0'),
            prefixed: flags.contains(&b'#'),
            plus: plus.map_or(b"", |sign| sign),
        })
    }

    pub fn set_width(&mut self, width: i64) {
        self.left_aligned |= (width as i32) < 0;
        self.width = Amount::fixed((width as i32).unsigned_abs());
    }

    pub fn set_precision(&mut self, precision: i64) {
        self.precision = Amount::fixed((precision as i32).max(0) as u32);
    }

    #[inline]
    pub fn write_integer(&self, value: i64, kernel: &mut dyn Kernel, out: &mut Vec<u8>) {
        let start = out.len();
        let value = self.ty.wrap(value);
        let unsigned = value as u64;
        match self.conversion {
            Conversion::Decimal => {
                let is_negative = self.ty.signed && value < 0;
                let (sign, magnitude) = match is_negative {
                    true => (b"-".as_slice(), value.unsigned_abs()),
                    false => (self.plus, unsigned),
                };
                self.write_number(sign, itoa::Buffer::new().format(magnitude).as_bytes(), out);
            }
            Conversion::Hex => self.write_bits(unsigned, b"0x", b"0123456789abcdef", out),
            Conversion::UpperHex => self.write_bits(unsigned, b"0X", b"0123456789ABCDEF", out),
            Conversion::Octal => self.write_bits(unsigned, b"0", b"01234567", out),
            Conversion::Character => out.extend((value != 0).then_some(value as u8)),
            Conversion::Symbol { with_offset } => {
                pointer::write_symbol(unsigned, with_offset, kernel, out);
            }
            _ if value == 0 => out.extend_from_slice(b"(nil)"),
            _ => append(out, format_args!("{unsigned:#x}")),
        }
        self.pad(start, out);
    }

    /// Writes `value` in the base, a power of two, that has the digits `alphabet`.
    fn write_bits(&self, value: u64, prefix: &[u8], alphabet: &[u8], out: &mut Vec<u8>) {
        let mut digits = [0; 22];
        let mut first = digits.len();
        let mut rest = value;
        while rest != 0 || first == digits.len() {
            first -= 1;
            digits[first] = alphabet[rest as usize & (alphabet.len() - 1)];
            rest >>= alphabet.len().trailing_zeros();
        }
        let is_prefixed = self.prefixed && value != 0;
        let prefix = if is_prefixed { prefix } else { b"" };
        self.write_number(prefix, &digits[first..], out);
    }

    #[inline]
    fn write_number(&self, prefix: &[u8], digits: &[u8], out: &mut Vec<u8>) {
        let mut length = self.precision.or(0);
        if self.zero_padded && !self.left_aligned {
            length = length.max(self.width.or(0).saturating_sub(prefix.len()));
        }
        if !prefix.is_empty() {
            out.extend_from_slice(prefix);
        }
        out.resize(out.len() + length.saturating_sub(digits.len()), b'0');
        out.extend_from_slice(digits);
    }

    /// Cuts and pads the string that was written from `start` on.
    #[inline]
    pub fn fit_text(&self, start: usize, out: &mut Vec<u8>) {
        out.truncate(start.saturating_add(self.precision.or(usize::MAX)));
        self.pad(start, out);
    }

    #[inline]
    fn pad(&self, start: usize, out: &mut Vec<u8>) {
        let missing = self.width.or(0).saturating_sub(out.len() - start);
        if missing > 0 {
            out.resize(out.len() + missing, b' ');
            if !self.left_aligned {
                out[start..].rotate_right(missing);
            }
        }
    }
}
