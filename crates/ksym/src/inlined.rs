//! Finds the places where a function was inlined.

use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, Error, UnitRef};
use rustc_hash::FxHashSet;
use typed_arena::Arena;

use crate::elf::{Elf, Reader, Section};

type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// An address in each inlined call of a function whose name, without its scope, is `name`.
pub(crate) fn calls_of(elf: &Elf, name: &str) -> gimli::Result<Vec<u64>> {
    let sections = Arena::new();
    let dwarf = Dwarf::load(|id| {
        let section = match elf.debug_header(id.name()) {
            Some(header) => elf.section(header).ok_or(Error::Io)?,
            None => Section::in_memory(elf, Vec::new()),
        };
        Ok::<_, Error>(sections.alloc(section).reader())
    })?;
    let mut origins = FxHashSet::default();
    for_each_entry(&dwarf, gimli::DW_TAG_subprogram, |unit, entry| {
        let own_name = entry.attr_value(gimli::DW_AT_name);
        let own_name = own_name.and_then(|it| unit.attr_string(it).ok()?.bytes().ok());
        let declaration = reference(unit, entry, gimli::DW_AT_specification);
        if own_name.is_some_and(|it| *it == *name.as_bytes())
            || declaration.is_some_and(|it| origins.contains(&it))
        {
            origins.extend(entry.offset().to_debug_info_offset(&unit.header));
        }
    })?;
    let mut addresses = Vec::new();
    if !origins.is_empty() {
        for_each_entry(&dwarf, gimli::DW_TAG_inlined_subroutine, |unit, entry| {
            let origin = reference(unit, entry, gimli::DW_AT_abstract_origin);
            if origin.is_some_and(|it| origins.contains(&it)) {
                let first = unit.die_ranges(entry).and_then(|mut it| it.next());
                addresses.extend(first.ok().flatten().map(|range| range.begin));
            }
        })?;
    }
    Ok(addresses)
}

fn for_each_entry<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    tag: gimli::DwTag,
    mut each: impl FnMut(UnitRef<'_, Reader<'a>>, &Entry<'a>),
) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == tag {
                each(unit.unit_ref(dwarf), entry);
            }
        }
    }
    Ok(())
}

fn reference<'a>(
    unit: UnitRef<'_, Reader<'a>>,
    entry: &Entry<'a>,
    attribute: gimli::DwAt,
) -> Option<gimli::DebugInfoOffset> {
    match entry.attr_value(attribute)? {
        AttributeValue::UnitRef(offset) => offset.to_debug_info_offset(&unit.header),
        AttributeValue::DebugInfoRef(offset) => Some(offset),
        _ => None,
    }
}
