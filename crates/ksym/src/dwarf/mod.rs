//! Inlined calls, files and lines.
//!
//! A profile touches few of a program's units, and few of a unit's functions. So a unit is opened
//! when an address lands in it, and a function is read when one lands in that. addr2line reads the
//! line tables, but not the functions, since it would start with every entry of the unit.

mod entries;
mod functions;
mod index;
mod lines;
mod names;
mod split;
mod units;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use gimli::{DwarfSections, Error, SectionId, UnitOffset};
use rustc_hash::FxHashMap;
use typed_arena::Arena;

use self::functions::Functions;
use self::index::UnitIndex;
use self::lines::{LineTable, Paths};
use self::names::Names;
use self::split::SplitUnits;
pub(crate) use self::split::{OpenSplit, Split};
use self::units::{Unit, Units};
use crate::elf::{Elf, Reader, Section};

/// A function, and where in its source an address lies.
#[derive(Clone, Default)]
pub(crate) struct Call {
    pub name: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

/// The functions at a location, innermost first, and the offset into the outermost.
pub(crate) type Calls = (Vec<Call>, u64);

pub(crate) fn one_call(name: Arc<str>, offset: u64) -> Calls {
    (
        vec![Call {
            name: Some(name),
            ..Call::default()
        }],
        offset,
    )
}

/// An address to look up.
#[derive(Clone, Copy)]
pub(crate) struct Query {
    pub address: u64,
    /// Whether the outermost function's name is known already, which saves reading it.
    pub has_symbol: bool,
    /// Whether to find files and lines. It is the same in all queries about a module.
    pub wants_lines: bool,
}

self_cell::self_cell!(
    /// The debug info of one module.
    pub(crate) struct DebugInfo {
        owner: Store,
        #[not_covariant]
        dependent: Tables,
    }
);

impl DebugInfo {
    /// `supplement` holds what `dwz` moved out of `elf`.
    pub fn read(elf: &Elf, supplement: Option<&Elf>, saves_memory: bool) -> gimli::Result<Self> {
        let store = Store {
            sections: Arena::new(),
            saves_memory,
        };
        Self::try_new(store, |store| Tables::new(store, elf, supplement))
    }

    /// An estimate. What is parsed takes about as much as the blocks that it was read from.
    pub fn held_bytes(&self) -> usize {
        self.with_dependent(|_, tables| {
            let sections = tables.sections.iter().chain(&tables.split_units.sections);
            let blocks: usize = sections.map(|it| it.footprint().total()).sum();
            2 * blocks + tables.index.held_bytes()
        })
    }

    /// The functions at an address, innermost first.
    pub fn calls(&mut self, query: Query, open: OpenSplit<'_>) -> gimli::Result<Vec<Call>> {
        self.with_dependent_mut(|store, tables| tables.calls(store, query, open))
    }
}

/// Keeps alive what readers borrow.
pub(crate) struct Store {
    sections: Arena<Section>,
    /// Whether to decompress again what is needed again, rather than keep all that was passed.
    saves_memory: bool,
}

impl Store {
    fn load(&self, elf: &Elf, name: Option<&str>) -> gimli::Result<&Section> {
        let mut section = match name.and_then(|name| elf.debug_header(name)) {
            Some(header) => elf.section(header).ok_or(Error::Io)?,
            None => Section::in_memory(elf, Vec::new()),
        };
        if !self.saves_memory {
            section.keep_decompressed();
        }
        Ok(self.sections.alloc(section))
    }

    /// Loads a section if look-ups read it. [`UnitIndex`] reads `.debug_aranges` for itself.
    fn reader(&self, elf: &Elf, id: SectionId, name: Option<&str>) -> gimli::Result<Reader<'_>> {
        use SectionId::*;
        let unused = matches!(
            id,
            DebugAranges
                | DebugLoc
                | DebugLocLists
                | DebugMacinfo
                | DebugMacro
                | DebugNames
                | DebugTypes
        );
        Ok(self.load(elf, name.filter(|_| !unused))?.reader())
    }
}

/// All that has been read of one module's debug info.
pub(crate) struct Tables<'a> {
    /// Those of the module and of its supplement.
    sections: Vec<&'a Section>,
    index: UnitIndex,
    units: Units<'a>,
    split_units: SplitUnits<'a>,
    /// The units that addresses have landed in, by offset.
    code_units: FxHashMap<usize, gimli::Result<Box<CodeUnit<'a>>>>,
    names: Names,
    paths: Paths,
}

struct CodeUnit<'a> {
    /// The unit with the functions, which may be in another file than its lines.
    unit: Unit<'a>,
    functions: Functions,
    lines: Option<LineTable<'a>>,
    /// For each function's entry, its name and where it was inlined.
    calls: FxHashMap<UnitOffset, Call>,
}

impl<'a> Tables<'a> {
    fn new(store: &'a Store, elf: &Elf, supplement: Option<&Elf>) -> gimli::Result<Self> {
        let index = UnitIndex::read(elf)?;
        let mut sections = Vec::new();
        let mut readers = |elf| {
            DwarfSections::load(|id| {
                let reader = store.reader(elf, id, Some(id.name()));
                reader.inspect(|reader| sections.push(reader.section))
            })
        };
        let supplement = supplement.map(&mut readers).transpose()?;
        Ok(Self {
            units: Units::new(readers(elf)?, supplement, index.listed_units()),
            sections,
            index,
            split_units: SplitUnits::default(),
            code_units: FxHashMap::default(),
            names: Names::default(),
            paths: Paths::default(),
        })
    }

    fn calls(
        &mut self,
        store: &'a Store,
        query: Query,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Vec<Call>> {
        if let Some(start) = self.index.listed_at(query.address) {
            return self.calls_in(store, start, query, open);
        }
        for start in self.index.unlisted_at(query.address, &self.units) {
            let calls = self.calls_in(store, start, query, open)?;
            if !calls.is_empty() {
                return Ok(calls);
            }
        }
        Ok(Vec::new())
    }

    /// Looks in the unit at offset `start`.
    fn calls_in(
        &mut self,
        store: &'a Store,
        start: usize,
        query: Query,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Vec<Call>> {
        let code = match self.code_units.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.units.at(start).and_then(|unit| {
                let split = self.split_units.find(store, &unit, open)?;
                let lines = || LineTable::new(&self.units, unit.clone());
                Ok(Box::new(CodeUnit {
                    lines: query.wants_lines.then(lines).transpose()?,
                    unit: split.unwrap_or(unit),
                    functions: Functions::default(),
                    calls: FxHashMap::default(),
                }))
            })),
        };
        let code = code.as_mut().map_err(|error| *error)?;
        let innermost = match &code.lines {
            Some(lines) => lines.find(query.address, &mut self.paths)?,
            None => None,
        };
        let entries = code.functions.at(code.unit.as_ref(), query.address)?;
        if entries.is_empty() {
            return Ok(Vec::from_iter(innermost));
        }
        let mut calls = Vec::with_capacity(entries.len());
        let mut place = innermost.unwrap_or_default();
        for (depth, &entry) in entries.iter().enumerate().rev() {
            let mut caller = match code.calls.entry(entry) {
                _ if depth == 0 && query.has_symbol => Call::default(),
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => {
                    let mut call = match &mut code.lines {
                        Some(lines) => lines.call_site(&code.unit, entry, &mut self.paths)?,
                        None => Call::default(),
                    };
                    call.name = self.names.of(&mut self.units, &code.unit, entry)?;
                    new.insert(call).clone()
                }
            };
            place.name = caller.name.take();
            calls.push(std::mem::replace(&mut place, caller));
        }
        Ok(calls)
    }
}
