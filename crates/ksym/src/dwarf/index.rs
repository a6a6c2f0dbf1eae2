//! Finds the unit that describes an address.

use std::ops::Range;

use gimli::{DebugInfoOffset, Error, Reader as _, Section as _, UnitType};

use super::lines;
use super::units::Units;
use crate::elf::Elf;

/// How many of the units that claim one address are asked about it.
const MAX_CLAIMS: usize = 8;
const FUNCTION_ALIGNMENT: u64 = 16;

/// Ranges of code, sorted by their starts. They overlap where the linker kept one of several copies.
#[derive(Default)]
struct UnitRanges(Vec<UnitRange>);

struct UnitRange {
    code: Range<u64>,
    /// Its unit's offset.
    unit: usize,
    /// The highest end of this range and of those before it.
    reach: u64,
}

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
        ranges.units_at(address).take(MAX_CLAIMS).collect()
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
            Some(UnitRange {
                code: last,
                unit: last_unit,
                ..
            }) if *last_unit == unit
                && [
                    Some(last.end),
                    last.end.checked_next_multiple_of(FUNCTION_ALIGNMENT),
                ]
                .contains(&Some(range.start)) =>
            {
                last.end = range.end;
            }
            _ => self.0.push(UnitRange {
                code: range,
                unit,
                reach: 0,
            }),
        }
    }

    fn sort(&mut self) {
        self.0.sort_by_key(|range| range.code.start);
        self.0.shrink_to_fit();
        let mut reach = 0;
        for range in &mut self.0 {
            reach = range.code.end.max(reach);
            range.reach = reach;
        }
    }

    fn units_at(&self, address: u64) -> impl Iterator<Item = usize> {
        let after = self.0.partition_point(|range| range.code.start <= address);
        let nearest_first = self.0[..after].iter().rev();
        nearest_first
            .take_while(move |range| range.reach > address)
            .filter_map(move |range| range.code.contains(&address).then_some(range.unit))
    }
}

#[cfg(test)]
mod tests {
    use super::UnitRanges;

    #[test]
    fn many_copies_of_one_function_do_not_hide_the_unit_of_the_next() {
        let mut ranges = UnitRanges::default();
        ranges.add(0x100..0x110, 0);
        ranges.add(0x110..0x120, 0);
        (1..50).for_each(|unit| ranges.add(0x100..0x110, unit));
        ranges.add(0x200..0x210, 50);
        ranges.sort();
        let units = |address| Vec::from_iter(ranges.units_at(address));
        assert_eq!(units(0x100).len(), 50);
        assert_eq!(
            [0x118, 0x120, 0x200].map(units),
            [vec![0], vec![], vec![50]]
        );
    }
}
