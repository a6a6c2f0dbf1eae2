//! Go's own table of functions, which stripping leaves in place: names, lines, inlined calls and
//! the sizes of frames. The layouts are those of `runtime/symtab.go` from Go 1.18, for 64 bits.

mod locate;
#[cfg(feature = "unwind")]
mod steps;

use std::ops::Range;
use std::sync::Arc;

use gimli::Reader as _;

use crate::dwarf::Call;
use crate::elf::{Elf, Reader, Section};

/// A damaged tree of inlined calls may be a loop.
const MAX_INLINED: usize = 100;
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Which of a function's extra tables maps addresses to inlined calls, and which lists those.
const PCDATA_INLINED: usize = 2;
const FUNCDATA_INLINED: usize = 3;

/// The fields of `_func`, as offsets.
mod field {
    pub const NAME: usize = 4;
    pub const FILES: usize = 20;
    pub const LINES: usize = 24;
    pub const PCDATA_COUNT: usize = 28;
    pub const UNIT: usize = 32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Go118,
    Go120,
}

pub(crate) struct GoTable {
    /// From the table's header on.
    pub bytes: Section,
    version: Version,
    /// The unit of code offsets.
    quantum: u64,
    function_count: usize,
    /// Where each part starts in `bytes`.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The address from which functions count.
    text: u64,
    /// The address from which the lists of inlined calls count.
    function_data: Option<u64>,
}

struct Function {
    range: Range<u64>,
    /// Where its `_func` is.
    record: usize,
}

impl GoTable {
    /// The start of the function at `address`, and the calls there, innermost first.
    pub fn calls(&self, elf: &Elf, address: u64, lines: bool) -> Option<(u64, Vec<Call>)> {
        let function = self.function(address)?;
        let name = Some(self.name(&function)?);
        let mut calls = Vec::new();
        let mut outermost = Call::default();
        if lines {
            // Without the inlined calls, a line could be one of another function.
            match self.push_inlined(elf, &function, address, &mut calls) {
                Some(call_site) => outermost = self.source(&function, call_site),
                None => calls.clear(),
            }
        }
        calls.push(Call { name, ..outermost });
        Some((function.range.start, calls))
    }

    /// Adds the calls inlined at `address`. Returns an address that has the function's own line.
    fn push_inlined(
        &self,
        elf: &Elf,
        function: &Function,
        mut address: u64,
        calls: &mut Vec<Call>,
    ) -> Option<u64> {
        let (size, name_at) = match self.version {
            Version::Go118 => (20, 12),
            Version::Go120 => (16, 4),
        };
        let tables = self.flags_at(function) + 4;
        let table_count = self.u32(function.record + field::PCDATA_COUNT)? as usize;
        if table_count <= PCDATA_INLINED || self.u32(tables + 4 * PCDATA_INLINED)? == 0 {
            return Some(address);
        }
        for _ in 0..MAX_INLINED {
            let index = self.value(function, tables + 4 * PCDATA_INLINED, address)?;
            let Ok(index) = u64::try_from(index) else {
                return Some(address);
            };
            let list = self.u32(tables + 4 * (table_count + FUNCDATA_INLINED))?;
            let entry = self
                .function_data?
                .checked_add(u64::from(list) + index * size)?;
            let entry = elf.source.read(elf.offset_of(entry)?, size)?;
            let number = |at: usize| Some(u32::from_le_bytes(*entry[at..].first_chunk()?));
            calls.push(Call {
                name: Some(self.text_at(self.names, number(name_at)?)?),
                ..self.source(function, address)
            });
            address = function
                .range
                .start
                .checked_add(number(name_at + 4)?.into())?;
        }
        None
    }

    fn function(&self, address: u64) -> Option<Function> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let start_of = |index: usize| self.u32(self.functions + 8 * index);
        // One more entry marks the end of the last function.
        let mut candidates = 0..self.function_count;
        if !(start_of(0)?..start_of(candidates.end)?).contains(&offset) {
            return None;
        }
        while candidates.len() > 1 {
            let middle = candidates.start.midpoint(candidates.end);
            match start_of(middle)? <= offset {
                true => candidates.start = middle,
                false => candidates.end = middle,
            }
        }
        let start = start_of(candidates.start)?;
        let end = self.text.checked_add(start_of(candidates.end)?.into())?;
        let record = self.functions + self.u32(self.functions + 8 * candidates.start + 4)? as usize;
        (self.u32(record)? == start).then(|| Function {
            range: self.text + u64::from(start)..end,
            record,
        })
    }

    fn name(&self, function: &Function) -> Option<Arc<str>> {
        self.text_at(self.names, self.u32(function.record + field::NAME)?)
    }

    /// Where the last word of `_func` is, which holds its kind and its flags.
    fn flags_at(&self, function: &Function) -> usize {
        match self.version {
            Version::Go118 => function.record + 36,
            Version::Go120 => function.record + 40,
        }
    }

    fn source(&self, function: &Function, address: u64) -> Call {
        let value =
            |field| u32::try_from(self.value(function, function.record + field, address)?).ok();
        let file = value(field::FILES).and_then(|index| {
            let unit = self.u32(function.record + field::UNIT)? as usize;
            let offset = self.u32(self.units + 4 * (unit + index as usize))?;
            self.text_at(self.files, offset)
        });
        Call {
            name: None,
            line: value(field::LINES).filter(|&line| line > 0 && file.is_some()),
            file,
        }
    }

    /// The value at `address` in the table whose offset is stored at `pointer`.
    ///
    /// A table is pairs of varints: a zigzag change of the value, and for how much code that holds.
    fn value(&self, function: &Function, pointer: usize, address: u64) -> Option<i32> {
        let offset = self.u32(pointer).filter(|&offset| offset != 0)?;
        let mut table = self.at(self.values + offset as usize)?;
        let mut value = -1i32;
        let mut end = function.range.start;
        loop {
            let change = table.read_uleb128_u32().ok()?;
            if change == 0 && end > function.range.start {
                return None;
            }
            value = value.wrapping_add((change >> 1 ^ (change & 1).wrapping_neg()).cast_signed());
            let len = table.read_uleb128_u32().ok()?;
            end = end.checked_add(u64::from(len) * self.quantum)?;
            if address < end {
                return Some(value);
            }
        }
    }

    /// The string at `offset` of a `part`. One that starts in the middle of another is damage.
    fn text_at(&self, part: usize, offset: u32) -> Option<Arc<str>> {
        let position = part + offset as usize;
        if offset > 0 && self.at(position - 1)?.read_u8().ok()? != 0 {
            return None;
        }
        let text = self.bytes.string(position).filter(|it| !it.is_empty())?;
        Some(String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT_BYTES)]).into())
    }

    fn u32(&self, position: usize) -> Option<u32> {
        self.at(position)?.read_u32().ok()
    }

    fn at(&self, position: usize) -> Option<Reader<'_>> {
        let mut reader = self.bytes.reader();
        reader.skip(position).ok()?;
        Some(reader)
    }
}
