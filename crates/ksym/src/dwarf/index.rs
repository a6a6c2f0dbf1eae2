//! Finds the unit that describes an address.

use std::ops::Range;

use gimli::{DebugInfoOffset, Error, Reader as _, Section as _, UnitType};

use super::lines;
use super::units::Units;
use crate::elf::Elf;

/// How many ranges back to look for one that encloses a smaller one.
const MAX_NESTING: usize = 8;
const FUNCTION_ALIGNMENT: u64 = 16;

/// Ranges of code, sorted, each with its unit's offset.
#[derive(Default)]
struct UnitRanges(Vec<(Range<u64>, usize)>);

pub(super) struct UnitIndex {
    /// From `.debug_aranges`.
    listed: UnitRanges,
    /// The offsets of the units that it lists, sorted.
    listed_units: Vec<usize>,
    /// From the other units themselves, once needed. clang lists none, and a program can mix compilers.
    unlisted: Option<UnitRanges>,
}

impl UnitIndex {
    pub fn read(elf: &Elf) -> gimli::Result<Self> {
        let mut listed = UnitRanges::default();
        let mut listed_units = Vec::new();
        if let Some(header) = elf.debug_header(".debug_aranges") {
            let section = elf.section(header).ok_or(Error::Io)?;
            let mut headers = gimli::DebugAranges::from(section.reader()).headers();
            while let Some(header) = headers.next()? {
                let unit = header.debug_info_offset().0;
                listed_units.push(unit);
                let mut entries = header.entries();
                for entry in std::iter::from_fn(|| entries.next().transpose()).flatten() {
                    listed.add(entry.range().begin..entry.range().end, unit);
                }
            }
        }
        listed.sort();
        listed_units.sort_unstable();
        Ok(Self {
            listed,
            listed_units,
            unlisted: None,
        })
    }

    pub fn held_bytes(&self) -> usize {
        let ranges = self.unlisted.iter().chain([&self.listed]);
        ranges.map(|it| size_of_val(&*it.0)).sum()
    }

    pub fn listed_units(&self) -> &[usize] {
        &self.listed_units
    }

    /// The offset of the unit that `.debug_aranges` gives for `address`.
    pub fn listed_at(&self, address: u64) -> Option<usize> {
        self.listed.units_at(address).next()
    }

    /// The offsets of the other units that claim `address`.
    pub fn unlisted_at(&mut self, address: u64, units: &Units<'_>) -> Vec<usize> {
        let ranges = self
            .unlisted
            .get_or_insert_with(|| read_unlisted(units, &self.listed_units));
        ranges.units_at(address).collect()
    }
}

fn read_unlisted(units: &Units<'_>, listed_units: &[usize]) -> UnitRanges {
    let info = units.sections().debug_info.reader();
    let mut starts = Vec::new();
    info.section.hop(|start, bytes: [u8; 12]| {
        let (length, format) = gimli::EndianSlice::new(&bytes, info.endian())
            .read_initial_length()
            .ok()
            .filter(|(length, _)| *length > 0)?;
        if listed_units.binary_search(&start).is_err() {
            starts.push(start);
        }
        start
            .checked_add(length)?
            .checked_add(format.initial_length_size().into())
    });
    let mut ranges = UnitRanges::default();
    for start in starts {
        // A unit that cannot be read must not hide the others.
        let _ = add_unit(&mut ranges, units, start);
    }
    ranges.sort();
    ranges
}

fn add_unit(ranges: &mut UnitRanges, units: &Units<'_>, start: usize) -> gimli::Result<()> {
    let sections = units.sections();
    let header = sections.unit_header(DebugInfoOffset(start))?;
    if !matches!(
        header.type_(),
        UnitType::Compilation | UnitType::Skeleton(_)
    ) {
        return Ok(());
    }
    let unit = sections.unit(header)?;
    let mut declared = sections.unit_ranges(&unit)?;
    let mut declares_any = false;
    while let Some(range) = declared.next()? {
        declares_any = true;
        ranges.add(range.begin..range.end, start);
    }
    // A partial unit shares the line table of a unit that imports it.
    if !declares_any && unit.entry(unit.root_offset())?.tag() != gimli::DW_TAG_partial_unit {
        lines::for_each_range(units, &unit, |range| ranges.add(range, start))?;
    }
    Ok(())
}

impl UnitRanges {
    fn add(&mut self, range: Range<u64>, unit: usize) {
        match self.0.last_mut() {
            // Linkers leave the code that they discard at address 0.
            _ if range.start == 0 || range.is_empty() => {}
            // Rust lists each function apart, with only padding between them.
            Some((last, last_unit))
                if *last_unit == unit
                    && [
                        Some(last.end),
                        last.end.checked_next_multiple_of(FUNCTION_ALIGNMENT),
                    ]
                    .contains(&Some(range.start)) =>
            {
                last.end = range.end;
            }
            _ => self.0.push((range, unit)),
        }
    }

    fn sort(&mut self) {
        self.0.sort_by_key(|(range, _)| range.start);
        self.0.shrink_to_fit();
    }

    fn units_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let nearest = self.0[..after].iter().rev().take(MAX_NESTING);
        nearest.filter_map(move |(range, unit)| range.contains(&address).then_some(*unit))
    }
}
