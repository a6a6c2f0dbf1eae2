//! The functions in `.symtab` or `.dynsym`.

use std::sync::Arc;

use object::read::elf::{FileHeader, Sym};
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

use super::{Elf, Elf32, Elf64, Header, Section};
use crate::demangle::demangle;
use crate::footprint::Footprint;
use crate::open::MAX_READ_BYTES;
use crate::table::{self, Entry};

const SYMBOLS_PER_READ: u64 = 2048;
/// Identical code folding can put thousands of names on one address.
const MAX_ALIASES: usize = 32;
/// A demangled name of C++ or Rust, with its place in a map.
const USUAL_NAME_BYTES: usize = 200;

struct Function {
    entry: Entry,
    exported: bool,
    /// Whether the file gave no size, so that `entry` has the room left in its section.
    open_ended: bool,
}

pub(crate) struct Symbols {
    functions: Vec<Function>,
    strings: Section,
    names: FxHashMap<usize, Arc<str>>,
}

impl Symbols {
    /// Reads a table. Unless it is `complete`, unlisted functions may follow any symbol.
    pub fn read(elf: &Elf, table: &Header, complete: bool) -> Option<Self> {
        let mut functions = match elf.is_64 {
            true => read_functions::<Elf64>(elf, table)?,
            false => read_functions::<Elf32>(elf, table)?,
        };
        // Each object file adds a run that is sorted already, which this sort exploits.
        functions.sort_by_key(|function| function.entry.start);
        settle_sizes(&mut functions, complete);
        functions.shrink_to_fit();
        let strings = elf.section(elf.headers.get(table.link)?)?;
        Some(Self {
            functions,
            strings,
            names: FxHashMap::default(),
        })
    }

    pub fn footprint(&self) -> Footprint {
        let own = Footprint {
            caches: self.names.len() * USUAL_NAME_BYTES,
            tables: size_of_val(&*self.functions),
        };
        own + self.strings.footprint()
    }

    pub fn clear_caches(&mut self) {
        self.names = FxHashMap::default();
        self.strings.clear_caches();
    }

    /// The start and name of the function that covers `address`.
    pub fn get(&mut self, address: u64) -> Option<(u64, Arc<str>)> {
        let index = table::find(&self.functions, address, |function| &function.entry)?;
        let start = self.functions[index].entry.start;
        if let Some(name) = self.names.get(&index) {
            return Some((start, name.clone()));
        }
        let aliases = self.functions[..=index].iter().rev().take(MAX_ALIASES);
        let (name, _) = aliases
            .take_while(|alias| alias.entry.start == start)
            .filter(|alias| address < alias.entry.end())
            .filter_map(|alias| Some((self.strings.string(alias.entry.name as usize)?, alias)))
            .filter(|(name, _)| !name.is_empty())
            .max_by_key(|(name, alias)| (table::rank(name, alias.exported), alias.entry.name))?;
        Some((
            start,
            self.names.entry(index).or_insert(demangle(&name)).clone(),
        ))
    }
}

fn read_functions<H: FileHeader<Endian = Endianness>>(
    elf: &Elf,
    table: &Header,
) -> Option<Vec<Function>> {
    if table.size > MAX_READ_BYTES {
        return None;
    }
    let symbol_size = size_of::<H::Sym>() as u64;
    let mut functions = Vec::new();
    let count = table.size / symbol_size;
    for first in (0..count).step_by(SYMBOLS_PER_READ as usize) {
        let offset = table.offset.checked_add(first * symbol_size)?;
        let bytes = elf
            .source
            .read(offset, SYMBOLS_PER_READ.min(count - first) * symbol_size)?;
        let symbols: &[H::Sym] = object::slice_from_all_bytes(&bytes).ok()?;
        functions.extend(symbols.iter().filter_map(|symbol| function(elf, symbol)));
    }
    Some(functions)
}

#[inline]
fn function<S: Sym<Endian = Endianness>>(elf: &Elf, symbol: &S) -> Option<Function> {
    let (mut start, size): (u64, u64) = (
        symbol.st_value(elf.endian).into(),
        symbol.st_size(elf.endian).into(),
    );
    let exported = !symbol.is_local();
    let is_code = match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // Assembly often gives no type. On Arm, local ones are mostly markers such as `$x`.
        elf::STT_NOTYPE => exported || size > 0 || elf.machine == elf::EM_X86_64,
        _ => false,
    };
    let section = elf
        .headers
        .get(usize::from(symbol.st_shndx(elf.endian).0))?;
    if !is_code || section.flags & elf::SHF_EXECINSTR.0 == 0 {
        return None;
    }
    if elf.machine == elf::EM_ARM {
        // The low bit marks Thumb code.
        start &= !1;
    }
    let open_ended = size == 0;
    let size = if open_ended {
        section.end().checked_sub(start)?
    } else {
        size
    };
    let entry = Entry {
        start,
        size: size.try_into().ok()?,
        name: symbol.st_name(elf.endian),
    };
    Some(Function {
        entry,
        exported,
        open_ended,
    })
}

/// Ends each symbol without a size at the next symbol, and drops those inside a sized one.
fn settle_sizes(functions: &mut Vec<Function>, complete: bool) {
    let mut covered_until = 0;
    let mut next_start = u64::MAX;
    for aliases in functions
        .chunk_by_mut(|a, b| a.entry.start == b.entry.start)
        .rev()
    {
        let start = aliases[0].entry.start;
        let any_sized = aliases.iter().any(|alias| !alias.open_ended);
        let room = if any_sized {
            0
        } else if complete {
            next_start - start
        } else {
            1
        };
        for alias in aliases.iter_mut().filter(|alias| alias.open_ended) {
            alias.entry.size = room.min(alias.entry.size.into()) as u32;
        }
        next_start = start;
    }
    functions.retain(|function| {
        if !function.open_ended {
            covered_until = covered_until.max(function.entry.end());
        }
        !function.open_ended || (function.entry.size > 0 && function.entry.start >= covered_until)
    });
}
