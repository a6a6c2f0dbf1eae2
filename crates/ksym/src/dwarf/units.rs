//! Parses the headers of units as they are needed.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gimli::{
    Abbreviations, DebugInfoOffset, Dwarf, DwarfSections, Error, Reader as _, Section as _,
    UnitOffset, UnitRef,
};
use rustc_hash::FxHashMap;

use crate::elf::Reader;

/// Which file holds a unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    /// The module, or its separate debug file.
    Main,
    /// The file that `dwz` made of what several modules share.
    Supplement,
    /// A `.dwo` or `.dwp`.
    Split,
}

/// A unit, with the sections that it refers to.
#[derive(Clone)]
pub(super) struct Unit<'a> {
    pub holder: Holder,
    pub sections: Arc<Dwarf<Reader<'a>>>,
    pub parsed: Arc<gimli::Unit<Reader<'a>>>,
}

impl<'a> Unit<'a> {
    pub fn as_ref(&self) -> UnitRef<'_, Reader<'a>> {
        self.parsed.unit_ref(&self.sections)
    }
}

/// The units of a module and of its supplement.
pub(super) struct Units<'a> {
    main: FileUnits<'a>,
    supplement: Option<FileUnits<'a>>,
    readers: DwarfSections<Reader<'a>>,
    /// The supplement without its units, for its strings.
    shared_strings: Option<Arc<Dwarf<Reader<'a>>>>,
}

struct FileUnits<'a> {
    holder: Holder,
    sections: Arc<Dwarf<Reader<'a>>>,
    /// The offsets at which units are known to start.
    starts: BTreeSet<usize>,
    parsed: BTreeMap<usize, Unit<'a>>,
    /// By offset. After link-time optimization, all units share one table.
    abbreviations: FxHashMap<usize, Arc<Abbreviations>>,
}

impl<'a> Units<'a> {
    /// `starts` has the offsets of some of the module's units.
    pub fn new(
        readers: DwarfSections<Reader<'a>>,
        supplement: Option<DwarfSections<Reader<'a>>>,
        starts: &[usize],
    ) -> Self {
        let shared_strings = supplement.as_ref().map(|readers| {
            let mut sections = readers.borrow(|reader| *reader);
            let mut nothing = *sections.debug_info.reader();
            nothing.empty();
            sections.debug_info = nothing.into();
            Arc::new(sections)
        });
        let mut sections = readers.borrow(|reader| *reader);
        sections.sup = shared_strings.clone();
        Self {
            main: FileUnits::new(Holder::Main, sections, starts),
            supplement: supplement
                .map(|readers| FileUnits::new(Holder::Supplement, readers.borrow(|it| *it), &[])),
            readers,
            shared_strings,
        }
    }

    /// The module's sections.
    pub fn sections(&self) -> &Arc<Dwarf<Reader<'a>>> {
        &self.main.sections
    }

    /// The module's unit at offset `start`.
    pub fn at(&mut self, start: usize) -> gimli::Result<Unit<'a>> {
        self.main.at(start)
    }

    /// The unit that has the entry at `offset` of `holder`, unless that file is missing.
    pub fn with_entry(
        &mut self,
        holder: Holder,
        offset: DebugInfoOffset,
    ) -> gimli::Result<Option<(Unit<'a>, UnitOffset)>> {
        let units = match holder {
            Holder::Main => Some(&mut self.main),
            Holder::Supplement => self.supplement.as_mut(),
            Holder::Split => return Err(Error::NoEntryAtGivenOffset(offset.0 as u64)),
        };
        units.map(|units| units.with_entry(offset)).transpose()
    }

    /// The module's sections as if `unit` were its only one. Its references to others lead astray.
    pub fn alone(&self, unit: &gimli::Unit<Reader<'a>>) -> gimli::Result<Dwarf<Reader<'a>>> {
        let mut sections = self.readers.borrow(|reader| *reader);
        let mut info = *sections.debug_info.reader();
        info.skip(unit.header.offset().0)?;
        info.truncate(unit.header.length_including_self())?;
        sections.debug_info = info.into();
        sections.sup = self.shared_strings.clone();
        sections.abbreviations_cache.set::<Reader<'a>>(
            unit.header.debug_abbrev_offset(),
            unit.abbreviations.clone(),
        );
        Ok(sections)
    }
}

impl<'a> FileUnits<'a> {
    fn new(holder: Holder, sections: Dwarf<Reader<'a>>, starts: &[usize]) -> Self {
        Self {
            holder,
            sections: Arc::new(sections),
            starts: starts.iter().copied().collect(),
            parsed: BTreeMap::new(),
            abbreviations: FxHashMap::default(),
        }
    }

    fn at(&mut self, start: usize) -> gimli::Result<Unit<'a>> {
        if let Some(unit) = self.parsed.get(&start) {
            return Ok(unit.clone());
        }
        let header = self.sections.unit_header(DebugInfoOffset(start))?;
        let abbreviations = match self.abbreviations.entry(header.debug_abbrev_offset().0) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.sections.abbreviations(&header)?).clone(),
        };
        let parsed = gimli::Unit::new_with_abbreviations(&self.sections, header, abbreviations)?;
        let unit = Unit {
            holder: self.holder,
            sections: self.sections.clone(),
            parsed: Arc::new(parsed),
        };
        Ok(self.parsed.entry(start).or_insert(unit).clone())
    }

    fn with_entry(&mut self, offset: DebugInfoOffset) -> gimli::Result<(Unit<'a>, UnitOffset)> {
        let mut start = *self.starts.range(..=offset.0).next_back().unwrap_or(&0);
        loop {
            let header = self.sections.unit_header(DebugInfoOffset(start))?;
            let end = start + header.length_including_self();
            if offset.0 < end {
                let entry = offset.to_unit_offset(&header);
                let entry = entry.ok_or(Error::NoEntryAtGivenOffset(offset.0 as u64))?;
                return Ok((self.at(start)?, entry));
            }
            self.starts.insert(end);
            start = end;
        }
    }
}
