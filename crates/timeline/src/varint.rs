//! Integers in as few bytes as they need, seven bits to a byte.

use prost::encoding::decode_varint;

/// Is set in every byte of an integer but its last.
const CONTINUES: u8 = 0x80;

#[inline(always)]
pub(crate) fn put<const N: usize>(out: &mut Vec<u8>, values: [u64; N]) {
    for mut value in values {
        while value >= CONTINUES.into() {
            out.push(value as u8 | CONTINUES);
            value >>= 7;
        }
        out.push(value as u8);
    }
}

/// Takes the first integer off `bytes`.
#[inline(always)]
pub(crate) fn take(bytes: &mut &[u8]) -> Option<u64> {
    match **bytes {
        [low @ ..CONTINUES, ref rest @ ..] => {
            *bytes = rest;
            Some(low.into())
        }
        [low, high @ ..CONTINUES, ref rest @ ..] => {
            *bytes = rest;
            Some(u64::from(low & !CONTINUES) | u64::from(high) << 7)
        }
        [] => None,
        _ => decode_varint(bytes).ok(),
    }
}

/// Takes the last integer off `bytes`.
pub(crate) fn take_last(bytes: &mut &[u8]) -> Option<u64> {
    let (_, before) = bytes.split_last()?;
    let start = before.iter().rposition(|&byte| byte < CONTINUES);
    let mut last;
    (*bytes, last) = bytes.split_at(start.map_or(0, |end| end + 1));
    take(&mut last)
}
