//! A program or a library: its symbols, and its code function by function.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use gimli::{BaseAddresses, CieOrFde, EhFrame, NativeEndian, UnwindSection};
use ksym::{ElfFile, SymbolKind};

use crate::Site;
use crate::decode::{self, Instruction};
use crate::site::OpenFile;

/// Far above any function that a compiler writes.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;

pub(crate) struct Binary {
    pub elf: ElfFile,
    pub file: Arc<OpenFile>,
    sized_symbols: OnceCell<Vec<Range<u64>>>,
    unwind_ranges: OnceCell<Vec<Range<u64>>>,
}

impl Binary {
    pub fn new(elf: ElfFile) -> io::Result<Self> {
        Ok(Self {
            file: Arc::new(OpenFile::new(elf.file(), elf.path())?),
            elf,
            sized_symbols: OnceCell::new(),
            unwind_ranges: OnceCell::new(),
        })
    }

    pub fn site(&self, address: u64) -> Option<Site> {
        Some(self.site_at_offset(self.elf.offset_of(address)?))
    }

    pub fn site_at_offset(&self, offset: u64) -> Site {
        let file = self.file.clone();
        Site { file, offset }
    }

    pub fn is_go(&self) -> bool {
        let sections = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];
        let mut ranges = sections.iter().map(|name| self.elf.section_range(name));
        ranges.any(|range| range.is_some())
    }

    /// The addresses of the functions whose mangled names are `wanted`.
    pub fn functions(&self, wanted: impl Fn(&str) -> bool) -> Vec<u64> {
        let mut addresses = Vec::new();
        self.elf.for_each_symbol(|symbol| {
            if symbol.kind == SymbolKind::Function && wanted(symbol.name) {
                addresses.push(symbol.address);
            }
        });
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// The function, or the part of one, that holds `address`.
    ///
    /// A stripped file has no symbols for most, but it has their unwind tables.
    pub fn range_at(&self, address: u64) -> Option<Range<u64>> {
        let find = |ranges: &Vec<Range<u64>>| {
            let after = ranges.partition_point(|range| range.start <= address);
            let last = ranges[..after].last();
            last.filter(|range| range.contains(&address)).cloned()
        };
        let symbols = || sorted(self.read_sized_symbols());
        let tables = || sorted(self.read_unwind_ranges());
        find(self.sized_symbols.get_or_init(symbols))
            .or_else(|| find(self.unwind_ranges.get_or_init(tables)))
    }

    /// The instructions of a range from [`range_at`](Self::range_at).
    pub fn decode(&self, range: Range<u64>) -> Result<Vec<Instruction>, &'static str> {
        if !self.elf.is_native() {
            return Err("it is not 64-bit code for x86 or Arm");
        } else if range.end - range.start > MAX_FUNCTION_BYTES {
            return Err("it is larger than 16 MiB");
        }
        let bytes = self.elf.bytes(range.clone());
        decode::function(&bytes.ok_or("its code is not in the file")?, range.start)
    }

    fn read_sized_symbols(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        self.elf.for_each_symbol(|symbol| {
            if symbol.kind == SymbolKind::Function && symbol.size > 0 {
                ranges.push(symbol.address..symbol.address.saturating_add(symbol.size));
            }
        });
        ranges
    }

    fn read_unwind_ranges(&self) -> Vec<Range<u64>> {
        let bytes = self.elf.section(".eh_frame").unwrap_or_default();
        let address = self
            .elf
            .section_range(".eh_frame")
            .unwrap_or_default()
            .start;
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = EhFrame::new(&bytes, NativeEndian);
        let mut entries = section.entries(&bases);
        let mut ranges = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                // The entry of a signal's trampoline starts a byte before its first instruction.
                && !entry.is_signal_trampoline()
            {
                ranges.push(entry.initial_address()..entry.end_address());
            }
        }
        ranges
    }
}

fn sorted(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| (range.start, range.end));
    ranges
}
