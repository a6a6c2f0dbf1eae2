//! One field of a payload: where it lies, and how to read it.

use crate::Error;

/// The conventions of the kernel that wrote a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    /// Whether integers start with their most significant byte.
    pub big_endian: bool,
    /// The size of `long` and of pointers, in bytes.
    pub long_size: usize,
}

impl Abi {
    /// This machine's conventions.
    pub const NATIVE: Self = Self {
        big_endian: cfg!(target_endian = "big"),
        long_size: size_of::<usize>(),
    };

    /// The unsigned integer in `bytes`, if they number 1, 2, 4 or 8.
    #[inline]
    pub fn unsigned(self, bytes: &[u8]) -> Option<u64> {
        let little = match *bytes {
            [a] => a.into(),
            [a, b] => u16::from_le_bytes([a, b]).into(),
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            _ => u64::from_le_bytes(bytes.try_into().ok()?),
        };
        Some(match self.big_endian {
            true => little.swap_bytes() >> (64 - 8 * bytes.len()),
            false => little,
        })
    }

    #[inline]
    fn integer(self, bytes: &[u8], signed: bool) -> Option<i64> {
        let value = self.unsigned(bytes)? as i64;
        let unused_bits = if signed { 64 - 8 * bytes.len() } else { 0 };
        Some(value << unused_bits >> unused_bits)
    }
}

/// Where a field keeps its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// One value, in place.
    Scalar,
    /// An array in place.
    Array,
    /// An array from here to the end of the payload.
    Trailing,
    /// `__data_loc`: a length, and an offset from the start of the payload.
    DataLoc,
    /// `__rel_loc`: a length, and an offset from the end of this field.
    RelLoc,
}

/// One `field:` line of a format.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The name, such as `prev_comm`.
    pub name: String,
    /// The C declaration, such as `char prev_comm[16]`.
    pub declaration: String,
    /// The C type of the value or of each element, such as `char`.
    pub element_type: String,
    /// The distance from the start of the payload, in bytes.
    pub offset: usize,
    /// The size in place, in bytes.
    pub size: usize,
    /// Whether the value, or each element, is signed.
    pub signed: bool,
    /// Where the data lies.
    pub storage: Storage,
    length: Option<usize>,
    is_text: bool,
}

/// A field's value in one payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer.
    Unsigned(u64),
    /// An address.
    Pointer(u64),
    /// A string without its terminator. It need not be UTF-8.
    Text(&'a [u8]),
    /// Integers, or the bytes of a structure.
    Array(Array<'a>),
}

/// Iterates over an array field's elements, each `Signed` or `Unsigned`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array<'a> {
    bytes: &'a [u8],
    element_size: usize,
    signed: bool,
    abi: Abi,
}

impl<'a> Iterator for Array<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        let element = self.bytes.split_off(..self.element_size)?;
        let value = self.abi.integer(element, self.signed)?;
        Some(Value::integer(value, self.signed))
    }
}

impl Value<'_> {
    fn integer(value: i64, signed: bool) -> Self {
        match signed {
            true => Self::Signed(value),
            false => Self::Unsigned(value as u64),
        }
    }
}

impl Field {
    /// Parses every `field:` line of `text`, which may be a format or `header_page`.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let lines = text.lines().map(str::trim);
        let fields = lines.filter(|line| line.starts_with("field"));
        let malformed = |line| Error::Format(format!("cannot read `{line}`"));
        let parse = |line| Self::parse(line).ok_or_else(|| malformed(line));
        fields.map(parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let (declaration, attributes) = line.split_once(':')?.1.split_once(';')?;
        let declaration = declaration.trim();
        let attribute = |key| {
            let mut attributes = attributes.split(';').map(str::trim);
            let value = attributes.find_map(|text| text.strip_prefix(key))?;
            value.trim().parse::<u32>().ok().map(|value| value as usize)
        };
        let offset = attribute("offset:")?;
        let size = attribute("size:")?;
        let (typed_name, bound) = match declaration.strip_suffix(']') {
            Some(open) => open.split_once('[').map(|(a, b)| (a.trim(), Some(b)))?,
            None => (declaration, None),
        };
        let c_type = typed_name.trim_end_matches(is_identifier_character);
        let (element_type, storage) = if let Some(rest) = c_type.strip_prefix("__data_loc") {
            (rest, Storage::DataLoc)
        } else if let Some(rest) = c_type.strip_prefix("__rel_loc") {
            (rest, Storage::RelLoc)
        } else if size == 0 {
            (c_type, Storage::Trailing)
        } else if bound.is_some() || c_type.contains('[') || ![1, 2, 4, 8].contains(&size) {
            (c_type, Storage::Array)
        } else {
            (c_type, Storage::Scalar)
        };
        let element_type = element_type.split('[').next()?.trim();
        Some(Self {
            name: typed_name[c_type.len()..].into(),
            declaration: declaration.into(),
            element_type: element_type.into(),
            offset,
            size,
            signed: attribute("signed:") == Some(1),
            storage,
            length: bound.and_then(|bound| bound.parse().ok()),
            is_text: storage != Storage::Scalar && matches!(element_type, "char" | "const char"),
        })
    }

    /// Whether the field holds a string.
    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// The field's bytes, wherever it keeps them; `None` if the payload is too short.
    #[inline]
    pub fn bytes<'a>(&self, payload: &'a [u8], abi: Abi) -> Option<&'a [u8]> {
        let rest = payload.get(self.offset..)?;
        let base = match self.storage {
            Storage::Scalar => return rest.get(..self.size),
            // Stack traces declare more room than they use.
            Storage::Array => return Some(&rest[..self.size.min(rest.len())]),
            Storage::Trailing => return Some(rest),
            Storage::DataLoc => payload,
            Storage::RelLoc => rest.get(self.size..)?,
        };
        let location = abi.unsigned(rest.get(..self.size)?)? as usize;
        base.get(location & 0xffff..)?.get(..location >> 16)
    }

    /// The field as an integer, sign-extended if it is signed. Cast it to get a `u64` back.
    #[inline]
    pub fn integer(&self, payload: &[u8], abi: Abi) -> Option<i64> {
        abi.integer(payload.get(self.offset..)?.get(..self.size)?, self.signed)
    }

    /// The field's bytes up to the first NUL.
    #[inline]
    pub fn text<'a>(&self, payload: &'a [u8], abi: Abi) -> Option<&'a [u8]> {
        self.bytes(payload, abi).map(until_nul)
    }

    /// The field's value, typed by its declaration.
    pub fn value<'a>(&self, payload: &'a [u8], abi: Abi) -> Option<Value<'a>> {
        Some(match self.storage {
            Storage::Scalar if self.element_type.ends_with('*') => {
                Value::Pointer(abi.unsigned(self.bytes(payload, abi)?)?)
            }
            Storage::Scalar => Value::integer(self.integer(payload, abi)?, self.signed),
            _ if self.is_text => Value::Text(self.text(payload, abi)?),
            _ => Value::Array(self.elements(payload, abi)?),
        })
    }

    /// `None` if the elements are not integers of a type that we know.
    pub(crate) fn element_size(&self, abi: Abi) -> Option<usize> {
        let by_length = self.length.and_then(|length| self.size.checked_div(length));
        let known = by_length.filter(|size| [1, 2, 4, 8].contains(size));
        known.or_else(|| integer_type(&self.element_type, abi).map(|(size, _)| size))
    }

    pub(crate) fn elements<'a>(&self, payload: &'a [u8], abi: Abi) -> Option<Array<'a>> {
        let known = self.element_size(abi);
        Some(Array {
            bytes: self.bytes(payload, abi)?,
            element_size: known.unwrap_or(1),
            signed: self.signed && known.is_some(),
            abi,
        })
    }
}

pub(crate) fn is_identifier_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// The size and signedness of a C integer or pointer type that the kernel's formats use.
pub(crate) fn integer_type(c_type: &str, abi: Abi) -> Option<(usize, bool)> {
    if c_type.ends_with('*') {
        return Some((abi.long_size, false));
    }
    let has = |word| c_type.split_whitespace().filter(|&it| it == word).count();
    let signed = has("unsigned") == 0;
    let last_word = c_type.split_whitespace().next_back()?;
    Some(match last_word.trim_start_matches('_') {
        _ if has("long") == 2 => (8, signed),
        _ if has("long") == 1 => (abi.long_size, signed),
        _ if has("short") == 1 => (2, signed),
        "char" => (1, signed),
        "int" | "unsigned" | "signed" => (4, signed),
        "u8" | "uint8_t" | "bool" => (1, false),
        "u16" | "uint16_t" | "le16" | "be16" | "umode_t" => (2, false),
        "u32" | "uint32_t" | "le32" | "be32" | "uint" | "gfp_t" | "dev_t" => (4, false),
        "u64" | "uint64_t" | "le64" | "be64" | "sector_t" => (8, false),
        "s8" | "int8_t" => (1, true),
        "s16" | "int16_t" => (2, true),
        "s32" | "int32_t" | "pid_t" => (4, true),
        "s64" | "int64_t" | "loff_t" | "ktime_t" => (8, true),
        "size_t" | "ulong" | "uintptr_t" => (abi.long_size, false),
        "ssize_t" => (abi.long_size, true),
        _ => return None,
    })
}

/// Reads decimal, `0x` hexadecimal or `0` octal digits.
pub(crate) fn parse_c_integer(text: &str) -> Option<u64> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    let unsigned = Some(digits).filter(|digits| !digits.starts_with('+'));
    u64::from_str_radix(unsigned?, radix).ok()
}
