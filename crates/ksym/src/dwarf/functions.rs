//! Finds the function at an address of a unit, and the calls that were inlined there.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use gimli::{UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::entries::{Entries, Kind, Shapes};
use crate::elf::Reader;

/// The functions of one unit, of which no more is read than the addresses so far have needed.
#[derive(Default)]
pub(super) struct Functions {
    shapes: Shapes,
    search: Search,
    /// Disjoint ranges of code by their start, each with its end and its function's entry.
    found: BTreeMap<u64, (u64, UnitOffset)>,
    /// By the function's entry, and sorted by depth and then by address.
    inlined: FxHashMap<UnitOffset, gimli::Result<Box<[InlinedRange]>>>,
    /// The last answer.
    nest: Vec<UnitOffset>,
}

/// How far the search for functions has come.
///
/// It first jumps over the children of functions and types, where the compiler allows that. Only if
/// that fails does it start again without jumps, for nested functions and local classes.
#[derive(Default)]
struct Search {
    /// `None` at the start of the unit.
    next: Option<UnitOffset>,
    has_jumped: bool,
    is_thorough: bool,
    is_over: bool,
}

/// A part of the code of an inlined call.
struct InlinedRange {
    /// How many other inlined calls enclose it.
    depth: usize,
    code: Range<u64>,
    entry: UnitOffset,
}

impl Functions {
    /// The entries of the function at `address` and of the calls inlined there, outermost first.
    pub fn at(
        &mut self,
        unit: UnitRef<'_, Reader<'_>>,
        address: u64,
    ) -> gimli::Result<&[UnitOffset]> {
        self.nest.clear();
        let function = loop {
            let nearest = self.found.range(..=address).next_back();
            match nearest.filter(|(_, (end, _))| address < *end) {
                Some((_, &(_, function))) => break function,
                None if self.search.is_over => return Ok(&[]),
                None => self.search_for(unit, address)?,
            }
        };
        let ranges = match self.inlined.entry(function) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(read_inlined(unit, &mut self.shapes, function)),
        };
        let ranges = ranges.as_ref().map_err(|error| *error)?;
        self.nest.push(function);
        for depth in 0.. {
            let after = ranges.partition_point(|it| (it.depth, it.code.start) <= (depth, address));
            match ranges[..after].last() {
                Some(it) if it.depth == depth && address < it.code.end => self.nest.push(it.entry),
                _ => break,
            }
        }
        Ok(&self.nest)
    }

    /// Reads on until a function has `address`, or the unit ends.
    fn search_for(&mut self, unit: UnitRef<'_, Reader<'_>>, address: u64) -> gimli::Result<()> {
        let search = &mut self.search;
        let next = search.next.unwrap_or(unit.header.root_offset());
        let mut entries = Entries::at(unit, &mut self.shapes, next)?;
        while !entries.is_empty() {
            let entry = entries.offset();
            let Some(shape) = entries.begin()? else {
                continue;
            };
            let mut has_address = false;
            if shape.kind == Kind::Function && shape.has_code {
                // After an error, the search goes on from here, and so fails again at once.
                search.next = Some(entry);
                entries.ranges(shape, |code| {
                    has_address |= code.contains(&address);
                    add_range(&mut self.found, code, entry);
                })?;
            }
            if shape.has_sibling && shape.kind != Kind::Scope && !search.is_thorough {
                search.has_jumped |= entries.skip_to_sibling(shape)?;
            } else {
                entries.skip_attributes(shape)?;
            }
            if has_address && !entries.is_empty() {
                search.next = Some(entries.offset());
                return Ok(());
            }
        }
        *search = Search {
            is_thorough: true,
            is_over: !search.has_jumped,
            ..Search::default()
        };
        Ok(())
    }
}

/// Where functions overlap, the first stays, so that no answer depends on how far the search is.
fn add_range(found: &mut BTreeMap<u64, (u64, UnitOffset)>, code: Range<u64>, entry: UnitOffset) {
    // Linkers leave the code that they discard at address 0.
    if code.start > 0 && !code.is_empty() {
        let before = found.range(..code.end).next_back();
        if before.is_none_or(|(_, (end, _))| *end <= code.start) {
            found.insert(code.start, (code.end, entry));
        }
    }
}

fn read_inlined(
    unit: UnitRef<'_, Reader<'_>>,
    shapes: &mut Shapes,
    function: UnitOffset,
) -> gimli::Result<Box<[InlinedRange]>> {
    let mut entries = Entries::at(unit, shapes, function)?;
    let mut ranges = Vec::new();
    // For each open list of children, the depth of its inlined calls. `None` in another function.
    let mut depths = Vec::<Option<usize>>::new();
    loop {
        let entry = entries.offset();
        if let Some(shape) = entries.begin()? {
            let inner_depth = match (depths.last().copied(), shape.kind) {
                (None, _) => Some(0),
                (Some(Some(depth)), Kind::InlinedCall) => {
                    entries.ranges(shape, |code| {
                        ranges.extend((!code.is_empty()).then_some(InlinedRange {
                            depth,
                            code,
                            entry,
                        }));
                    })?;
                    Some(depth + 1)
                }
                (Some(_), Kind::Function) => None,
                (Some(depth), _) => depth,
            };
            entries.skip_attributes(shape)?;
            if shape.has_children {
                depths.push(inner_depth);
            }
        } else {
            depths.pop();
        }
        if depths.is_empty() {
            ranges.sort_by_key(|range| (range.depth, range.code.start));
            return Ok(ranges.into());
        }
    }
}
