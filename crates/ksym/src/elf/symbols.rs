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

/// A large program has hundreds of thousands, so its flags share a word with its size.
struct Function {
    start: u64,
    name: u32,
    size_and_flags: u32,
}

impl Function {
    const EXPORTED: u32 = 1 << 31;
    /// The file gave no size, so that it has the room left in its section.
    const OPEN_ENDED: u32 = 1 << 30;
    const MAX_SIZE: u32 = Self::OPEN_ENDED - 1;

    fn entry(&self) -> Entry {
        Entry {
            start: self.start,
            size: self.size_and_flags & Self::MAX_SIZE,
            name: self.name,
        }
    }

    fn is(&self, flag: u32) -> bool {
        self.size_and_flags & flag != 0
    }

    fn limit_size(&mut self, most: u64) {
        let size = most.min(self.entry().size.into()) as u32;
        self.size_and_flags = self.size_and_flags & !Self::MAX_SIZE | size;
    }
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
        functions.sort_by_key(|function| function.start);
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
        let index = table::find(&self.functions, address, Function::entry)?;
        let start = self.functions[index].start;
        if let Some(name) = self.names.get(&index) {
            return Some((start, name.clone()));
        }
        let aliases = self.functions[..=index].iter().rev().take(MAX_ALIASES);
        let (name, _) = aliases
            .take_while(|alias| alias.start == start)
            .filter(|alias| address < alias.entry().end())
            .filter_map(|alias| Some((self.strings.string(alias.name as usize)?, alias)))
            .filter(|(name, _)| !name.is_empty())
            .max_by_key(|(name, alias)| {
                (table::rank(name, alias.is(Function::EXPORTED)), alias.name)
            })?;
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
    let flag_if = |is_set: bool, flag| if is_set { flag } else { 0 };
    Some(Function {
        start,
        name: symbol.st_name(elf.endian),
        size_and_flags: u32::try_from(size).ok()?.min(Function::MAX_SIZE)
            | flag_if(exported, Function::EXPORTED)
            | flag_if(open_ended, Function::OPEN_ENDED),
    })
}

/// Ends each symbol without a size at the next symbol, and drops those inside a sized one.
fn settle_sizes(functions: &mut Vec<Function>, complete: bool) {
    let mut covered_until = 0;
    let mut next_start = u64::MAX;
    for aliases in functions.chunk_by_mut(|a, b| a.start == b.start).rev() {
        let start = aliases[0].start;
        let any_sized = aliases.iter().any(|alias| !alias.is(Function::OPEN_ENDED));
        let room = if any_sized {
            0
        } else if complete {
            next_start - start
        } else {
            1
        };
        for alias in aliases
            .iter_mut()
            .filter(|alias| alias.is(Function::OPEN_ENDED))
        {
            alias.limit_size(room);
        }
        next_start = start;
    }
    functions.retain(|function| {
        if !function.is(Function::OPEN_ENDED) {
            covered_until = covered_until.max(function.entry().end());
        }
        !function.is(Function::OPEN_ENDED)
            || (function.entry().size > 0 && function.start >= covered_until)
    });
}
