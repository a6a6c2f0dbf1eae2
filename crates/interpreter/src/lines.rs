//! A code object's line table, in each of its three formats.

/// The source line of each stretch of a function's bytecode.
#[derive(Clone, Debug, Default)]
pub struct LineTable {
    /// Where each stretch ends, in bytes, with its line or 0.
    stretches: Vec<(u32, u32)>,
}

impl LineTable {
    /// Reads the table of CPython 3.`minor`: `co_lnotab` in 3.9, and else `co_linetable`.
    /// What follows damage has no line, nor has what follows a table that is not whole.
    pub fn parse(minor: u8, first_line: i32, bytes: &[u8], is_whole: bool) -> Self {
        let mut table = Self::default();
        let mut line = i64::from(first_line);
        let pairs = bytes.as_chunks().0.iter();
        let pairs = pairs.map(|&[len, step]| (u32::from(len), u8::cast_signed(step)));
        match minor {
            ..=9 => {
                for (len, step) in pairs {
                    table.push(len, line);
                    line += i64::from(step);
                }
                table.push(if is_whole { u32::MAX } else { 0 }, line);
            }
            10 => {
                for (len, step) in pairs {
                    let has_line = step != i8::MIN;
                    line += if has_line { step.into() } else { 0 };
                    table.push(len, if has_line { line } else { 0 });
                }
            }
            11.. => _ = table.read_locations(line, bytes),
        }
        table.stretches.shrink_to_fit();
        table
    }

    /// Only an entry's first byte has its top bit set. It holds the entry's form and its length.
    fn read_locations(&mut self, mut line: i64, bytes: &[u8]) -> Option<()> {
        const NO_LOCATION: u8 = 15;
        for entry in bytes.chunk_by(|_, next| next & 0x80 == 0) {
            let (first, rest) = entry
                .split_first()
                .filter(|(first, _)| *first & 0x80 != 0)?;
            let form = first >> 3 & 15;
            line += match form {
                10..=12 => i64::from(form - 10),
                13 | 14 => signed_varint(rest)?,
                _ => 0,
            };
            let len = 2 * (u32::from(first & 7) + 1);
            self.push(len, if form == NO_LOCATION { 0 } else { line });
        }
        Some(())
    }

    fn push(&mut self, len: u32, line: i64) {
        let line = u32::try_from(line).unwrap_or(0);
        match self.stretches.last_mut() {
            Some((end, same)) if *same == line => *end = end.saturating_add(len),
            last => {
                let end = last.map_or(0, |(end, _)| *end).saturating_add(len);
                self.stretches.push((end, line));
            }
        }
    }

    /// The line of the instruction at `offset` bytes.
    pub fn line(&self, offset: u32) -> Option<u32> {
        let passed = self.stretches.partition_point(|(end, _)| *end <= offset);
        Some(self.stretches.get(passed)?.1).filter(|line| *line != 0)
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&self.stretches[..])
    }
}

/// Six bits in each byte, the lowest first. The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let digits = bytes[..=last].iter().rev();
    let value = digits.fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    Some(if value & 1 == 0 {
        value >> 1
    } else {
        -(value >> 1)
    })
}
