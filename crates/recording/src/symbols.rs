//! Gives the symbolizer what a recording knows about its code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ksym::{BuildId, Symbolizer};
use perfring::Mmap;
use rustc_hash::FxHashMap;
use tracefile::perf::{Blob, Header, ModuleSymbols, Placement};

/// Remembers how much of a growing header was imported.
#[derive(Default)]
pub(super) struct Importer {
    build_ids: usize,
    blobs: usize,
    has_tables: bool,
    has_kallsyms: bool,
    /// By path, the positions of the tables that only a mapping can place, and whether one has.
    unplaced: FxHashMap<Vec<u8>, (usize, bool)>,
}

impl Importer {
    pub fn follow(&mut self, header: &Header, symbolizer: &mut Symbolizer) -> Result<(), String> {
        for entry in &header.build_ids[self.build_ids..] {
            if let Some(id) = BuildId::new(&entry.id) {
                symbolizer.set_build_id(path(&entry.path), id);
            }
        }
        self.build_ids = header.build_ids.len();
        if !std::mem::replace(&mut self.has_tables, true) {
            self.import_tables(header, symbolizer);
        }
        if !header.kallsyms.is_empty() && !std::mem::replace(&mut self.has_kallsyms, true) {
            symbolizer.import_kallsyms(header.kallsyms.clone());
        }
        let blobs = &header.blobs[std::mem::replace(&mut self.blobs, header.blobs.len())..];
        let chunks = blobs.iter().filter(|blob| blob.name == Blob::SYMBOLS);
        let problems = chunks.filter_map(|chunk| symbolizer.import(&chunk.bytes).err());
        let problems: Vec<_> = problems.collect();
        problems
            .first()
            .map_or(Ok(()), |problem| Err(problem.to_string()))
    }

    fn import_tables(&mut self, header: &Header, symbolizer: &mut Symbolizer) {
        let mut kernel = Vec::new();
        for (index, table) in header.symbols.iter().enumerate() {
            match table.placement {
                Placement::Kernel => kernel.extend(symbols(table)),
                Placement::File { address, offset } => {
                    symbolizer.import_symbols(path(&table.path), offset, address, symbols(table));
                }
                Placement::Memory | Placement::MappingStart(_) => {
                    self.unplaced.insert(table.path.clone(), (index, false));
                }
            }
        }
        if !kernel.is_empty() {
            symbolizer.import_kernel_symbols(kernel);
        }
    }

    /// Imports the table for `map`'s file, if it waits for a mapping.
    pub fn place(&mut self, map: &Mmap<'_>, header: &Header, symbolizer: &mut Symbolizer) {
        let Some((index, is_placed)) = self.unplaced.get_mut(map.path).filter(|_| map.executable)
        else {
            return;
        };
        let table = &header.symbols[*index];
        let address = match table.placement {
            Placement::MappingStart(address) => address,
            _ => map.start,
        };
        // Old simpleperf calls every mapping executable. Code is the first, or lies at its own address.
        if !std::mem::replace(is_placed, true) || map.file_offset == address {
            symbolizer.import_symbols(path(map.path), map.file_offset, address, symbols(table));
        }
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn symbols(table: &ModuleSymbols) -> impl Iterator<Item = ksym::Symbol<'_>> {
    table.symbols.iter().map(|symbol| ksym::Symbol {
        start: symbol.address,
        size: symbol.size.into(),
        name: &symbol.name,
    })
}
