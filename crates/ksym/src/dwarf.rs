//! Inlined calls, files and lines.
//!
//! An `addr2line::Context` begins by parsing every unit it can see, which for a large program takes
//! far more time and memory than the lookups. So each context here sees only a few units.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, Endianity, Error, Reader as _, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};
use typed_arena::Arena;

use crate::demangle::demangle;
use crate::elf::{Elf, Reader, Section};

/// The length of a DWARF 5 type unit's header.
const PADDING_HEADER: usize = 24;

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

/// A file that holds the rest of a split unit.
pub(crate) enum Split<'a> {
    /// The module's `.dwp`.
    Package,
    /// A `.dwo`, by the path that the compiler wrote.
    Object(&'a Path),
}

pub(crate) type OpenSplit<'a> = &'a dyn Fn(Split<'_>) -> Option<Elf>;

self_cell::self_cell!(
    /// The debug info of one module.
    pub(crate) struct DebugInfo {
        owner: Store,
        #[not_covariant]
        dependent: Units,
    }
);

impl DebugInfo {
    /// `supplement` holds what `dwz` moved out of `elf`.
    pub fn read(elf: &Elf, supplement: Option<&Elf>) -> gimli::Result<Self> {
        Self::try_new(Store::default(), |store| Units::new(store, elf, supplement))
    }

    /// An estimate. Parsed units take about as much as the blocks that they were read from.
    pub fn held_bytes(&self) -> usize {
        self.with_dependent(|_, units| {
            let sections = units
                .others
                .iter()
                .map(|it| it.1.section)
                .chain([units.info]);
            let blocks: usize = sections.map(|it| it.footprint().total()).sum();
            2 * blocks + size_of_val(&*units.ranges)
        })
    }

    /// The functions at `address`, innermost first.
    pub fn calls(&mut self, address: u64, open: OpenSplit<'_>) -> gimli::Result<Vec<Call>> {
        self.with_dependent_mut(|store, units| units.calls(store, address, open))
    }
}

/// Keeps alive what readers borrow.
#[derive(Default)]
pub(crate) struct Store {
    sections: Arena<Section>,
    headers: Arena<[u8; PADDING_HEADER]>,
}

impl Store {
    fn load(&self, elf: &Elf, name: Option<&str>) -> gimli::Result<&Section> {
        let section = match name.and_then(|name| elf.debug_header(name)) {
            Some(header) => elf.section(header).ok_or(Error::Io)?,
            None => Section::in_memory(elf, Vec::new()),
        };
        Ok(self.sections.alloc(section))
    }

    /// Loads the sections that addr2line reads. Views do without `.debug_aranges`.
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

pub(crate) struct Units<'a> {
    info: &'a Section,
    /// Every section but `info`.
    others: Vec<(SectionId, Reader<'a>)>,
    supplement: Option<Arc<Dwarf<Reader<'a>>>>,
    /// Code ranges from `.debug_aranges`, sorted, each with its unit's offset.
    ranges: Vec<(Range<u64>, usize)>,
    /// The offsets of the units that `.debug_aranges` lists, sorted.
    listed: Vec<usize>,
    /// Runs of the other units, found when first needed.
    unlisted: Option<Arc<[Range<usize>]>>,
    /// Contexts over disjoint parts of `.debug_info`, by start, each with its end.
    views: BTreeMap<usize, (usize, Context<Reader<'a>>)>,
    /// Bytes of `.debug_info` that were parsed, then given up for a wider view.
    discarded: usize,
    lookup: Lookup<'a>,
}

impl<'a> Units<'a> {
    fn new(store: &'a Store, elf: &Elf, supplement: Option<&Elf>) -> gimli::Result<Self> {
        let mut ranges = Vec::new();
        let mut listed = Vec::new();
        let mut others = Vec::new();
        let aranges = match elf.debug_header(".debug_aranges") {
            Some(header) => elf.section(header).ok_or(Error::Io)?,
            None => Section::in_memory(elf, Vec::new()),
        };
        let mut headers = gimli::DebugAranges::from(aranges.reader()).headers();
        while let Some(header) = headers.next()? {
            let unit = header.debug_info_offset().0;
            let mut entries = header.entries();
            listed.push(unit);
            let entries = std::iter::from_fn(|| entries.next().transpose()).flatten();
            // Linkers leave the code that they discard at address 0.
            let kept = entries
                .map(|entry| entry.range())
                .filter(|it| 0 < it.begin && it.begin < it.end);
            ranges.extend(kept.map(|range| (range.begin..range.end, unit)));
        }
        ranges.sort_by_key(|(range, _)| range.start);
        listed.sort_unstable();
        gimli::DwarfSections::load(|id| {
            let name = Some(id.name()).filter(|_| id != SectionId::DebugInfo);
            let reader = store.reader(elf, id, name)?;
            others.push((id, reader));
            Ok::<_, Error>(reader)
        })?;
        let supplement =
            supplement.map(|elf| Dwarf::load(|id| store.reader(elf, id, Some(id.name()))));
        Ok(Self {
            info: store.load(elf, Some(".debug_info"))?,
            others,
            supplement: supplement.transpose()?.map(Arc::new),
            ranges,
            listed,
            unlisted: None,
            views: BTreeMap::new(),
            discarded: 0,
            lookup: Lookup::default(),
        })
    }

    fn calls(
        &mut self,
        store: &'a Store,
        address: u64,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Vec<Call>> {
        let after = self
            .ranges
            .partition_point(|(range, _)| range.start <= address);
        let listed = self.ranges[..after]
            .iter()
            .rev()
            .take(8)
            .find(|it| it.0.contains(&address));
        if let Some(&(_, unit)) = listed {
            let mut reader = self.info.reader();
            reader.skip(unit)?;
            let (length, format) = reader.read_initial_length()?;
            let end = unit
                .saturating_add(length)
                .saturating_add(format.initial_length_size().into());
            return self.calls_in(store, unit..end, address, open);
        }
        for run in self.unlisted().iter() {
            let calls = self.calls_in(store, run.clone(), address, open)?;
            if !calls.is_empty() {
                return Ok(calls);
            }
        }
        Ok(Vec::new())
    }

    /// clang lists no units, and a program can mix compilers.
    fn unlisted(&mut self) -> Arc<[Range<usize>]> {
        let info = self.info;
        let listed = &self.listed;
        let find = || {
            let endian = info.reader().endian();
            let mut runs = Vec::<Range<usize>>::new();
            info.hop(|start, bytes: [u8; 12]| {
                let (length, format) = gimli::EndianSlice::new(&bytes, endian)
                    .read_initial_length()
                    .ok()?;
                let end = start
                    .checked_add(length)?
                    .checked_add(format.initial_length_size().into())?;
                match runs.last_mut() {
                    _ if length == 0 => return None,
                    _ if listed.binary_search(&start).is_ok() => {}
                    Some(run) if run.end == start => run.end = end,
                    _ => runs.push(start..end),
                }
                Some(end)
            });
            runs.into()
        };
        self.unlisted.get_or_insert_with(find).clone()
    }

    /// Looks `address` up in `units`, and widens the view when they refer to others.
    fn calls_in(
        &mut self,
        store: &'a Store,
        mut units: Range<usize>,
        address: u64,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Vec<Call>> {
        loop {
            let view = self.view(store, units)?;
            let context = &self.views[&view.start].1;
            match self.lookup.calls(store, context, address, open) {
                Err(Error::NoEntryAtGivenOffset(target)) => {
                    let after = self.listed.partition_point(|&unit| unit as u64 <= target);
                    let start = self.listed[..after].last().copied().unwrap_or(0);
                    let end = self
                        .listed
                        .get(after)
                        .copied()
                        .unwrap_or(self.info.reader().len());
                    units = view.start.min(start)..view.end.max(end);
                    if units == view {
                        return Err(Error::NoEntryAtGivenOffset(target));
                    }
                }
                result => return result,
            }
        }
    }

    /// Finds or makes a view that includes `units`.
    fn view(&mut self, store: &'a Store, mut units: Range<usize>) -> gimli::Result<Range<usize>> {
        let mut info = self.info.reader();
        if units.is_empty() || units.end > info.len() {
            return Err(Error::Io);
        }
        if !(PADDING_HEADER..u32::MAX as usize / 2).contains(&units.start) {
            units.start = 0;
        }
        while let Some((&start, &(end, _))) = self.views.range(..units.end).next_back() {
            if end <= units.start {
                break;
            } else if start <= units.start && units.end <= end {
                return Ok(start..end);
            }
            self.views.remove(&start);
            self.discarded += end - start;
            // Widening bit by bit must not cost more than parsing everything once.
            units = match self.discarded > info.len() {
                true => 0..info.len(),
                false => units.start.min(start)..units.end.max(end),
            };
        }
        info.truncate(units.end)?;
        if units.start > 0 {
            info = info.overlaid(store.headers.alloc(padding(units.start, info.endian())));
        }
        let mut dwarf = Dwarf::load(|id| match id {
            SectionId::DebugInfo => Ok(info),
            _ => self
                .others
                .iter()
                .find(|it| it.0 == id)
                .map(|it| it.1)
                .ok_or(Error::Io),
        })?;
        dwarf.sup = self.supplement.clone();
        self.views
            .insert(units.start, (units.end, Context::from_dwarf(dwarf)?));
        Ok(units)
    }
}

/// The header of a type unit `len` bytes long. addr2line steps over it, so the units behind it keep
/// their true offsets and references between them stay right.
fn padding(len: usize, endian: impl Endianity) -> [u8; PADDING_HEADER] {
    let ordered = |bytes: &mut [u8]| {
        if endian.is_big_endian() {
            bytes.reverse();
        }
    };
    let mut header = [0; PADDING_HEADER];
    header[..4].copy_from_slice(&(len as u32 - 4).to_le_bytes());
    header[4..8].copy_from_slice(&[5, 0, gimli::DW_UT_type.0, 8]);
    ordered(&mut header[..4]);
    ordered(&mut header[4..6]);
    header
}

/// What all views share.
#[derive(Default)]
struct Lookup<'a> {
    package: Option<Option<DwarfPackage<Reader<'a>>>>,
    names: FxHashMap<Box<[u8]>, Arc<str>>,
    files: FxHashSet<Arc<str>>,
}

impl<'a> Lookup<'a> {
    fn calls(
        &mut self,
        store: &'a Store,
        context: &Context<Reader<'a>>,
        address: u64,
        open: OpenSplit<'_>,
    ) -> gimli::Result<Vec<Call>> {
        let mut lookup = context.find_frames(address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(store, &load, open).map(Arc::new));
                }
            }
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let name = frame
                .function
                .map(|function| function.name.bytes())
                .transpose()?;
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            let name = name.map(|name| self.name(&name));
            let file = file.map(|file| self.file(file));
            calls.push(Call { name, file, line });
        }
        Ok(calls)
    }

    fn name(&mut self, mangled: &[u8]) -> Arc<str> {
        match self.names.get(mangled) {
            Some(name) => name.clone(),
            None => self
                .names
                .entry(mangled.into())
                .or_insert(demangle(mangled))
                .clone(),
        }
    }

    fn file(&mut self, path: &str) -> Arc<str> {
        self.files.get(path).cloned().unwrap_or_else(|| {
            let path: Arc<str> = path.into();
            self.files.insert(path.clone());
            path
        })
    }

    fn split_unit(
        &mut self,
        store: &'a Store,
        load: &SplitDwarfLoad<Reader<'a>>,
        open: OpenSplit<'_>,
    ) -> Option<Dwarf<Reader<'a>>> {
        let package = self.package.get_or_insert_with(|| {
            let elf = open(Split::Package)?;
            let empty = store.load(&elf, None).ok()?.reader();
            DwarfPackage::load(
                |id| Ok::<_, Error>(store.load(&elf, id.dwo_name())?.reader()),
                empty,
            )
            .ok()
        });
        if let Some(Ok(Some(unit))) = package
            .as_ref()
            .map(|it| it.find_cu(load.dwo_id, &load.parent))
        {
            return Some(unit);
        }
        let mut path = PathBuf::new();
        for part in [load.comp_dir, Some(load.path?)].into_iter().flatten() {
            path.push(OsStr::from_bytes(&part.bytes().ok()?));
        }
        let elf = open(Split::Object(&path))?;
        let mut unit = Dwarf::load(|id| store.reader(&elf, id, id.dwo_name())).ok()?;
        let id = unit.unit(unit.units().next().ok()??).ok()?.dwo_id;
        unit.make_dwo(&load.parent);
        (id == Some(load.dwo_id)).then_some(unit)
    }
}
