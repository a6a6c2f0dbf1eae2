//! An open ELF file, and everything read from it so far.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use crate::dwarf::{Call, Calls, DebugInfo, Query, Split};
use crate::elf::{Elf, SignalReturn, Stubs, Symbols};
use crate::files::Files;
use crate::footprint::Footprint;
use crate::go::GoTable;
use crate::open::Source;
use crate::wanted::Wanted;
use crate::{Location, Reason, Warning};
#[cfg(feature = "unwind")]
use crate::{
    cfi::{self, Arch, CallFrames, Step},
    embedded::WalkEnd,
};

/// `.gnu_debugdata` holds one symbol table.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;

/// The separate debug file and its path, once they have been looked for.
#[derive(Default)]
struct DebugFile(OnceLock<Option<(Elf, PathBuf)>>);

impl DebugFile {
    /// The file with the debug sections, and its path: the separate one, or else `elf` itself.
    fn get<'a>(&'a self, elf: &'a Elf, wanted: &'a Wanted, files: &Files) -> (&'a Elf, &'a Path) {
        let separate = self.0.get_or_init(|| {
            let has_own = elf.debug_header(".debug_info").is_some();
            (!has_own).then(|| files.open_debug(elf, wanted))?
        });
        separate
            .as_ref()
            .map_or((elf, &wanted.path), |(elf, path)| (elf, path))
    }
}

pub(crate) struct Image {
    pub elf: Elf,
    pub wanted: Wanted,
    debug: DebugFile,
    /// The files of `dwz` and `dwp`, once they have been looked for.
    supplement: OnceLock<Option<Elf>>,
    package: OnceLock<Option<Arc<Elf>>>,
    symbols: Option<Result<Vec<Symbols>, Reason>>,
    stubs: Option<Stubs>,
    go: Option<Option<GoTable>>,
    debug_info: Option<Option<DebugInfo>>,
    #[cfg(feature = "unwind")]
    call_frames: CallFrames,
}

impl Image {
    pub fn new(elf: Elf, wanted: Wanted) -> Self {
        Self {
            elf,
            wanted,
            debug: DebugFile::default(),
            supplement: OnceLock::new(),
            package: OnceLock::new(),
            symbols: None,
            stubs: None,
            go: None,
            debug_info: None,
            #[cfg(feature = "unwind")]
            call_frames: Default::default(),
        }
    }

    fn debug(&self, files: &Files) -> (&Elf, &Path) {
        self.debug.get(&self.elf, &self.wanted, files)
    }

    /// How to get from a frame at `location` to its caller.
    #[cfg(feature = "unwind")]
    #[inline]
    pub fn step(&mut self, location: Location, arch: Arch, files: &Files) -> &Step {
        let debug = || self.debug.get(&self.elf, &self.wanted, files).0;
        let go = self.go.get_or_insert_with(|| GoTable::find(&self.elf));
        self.call_frames
            .step(location, arch, &self.elf, go.as_ref(), debug)
    }

    /// What it means that a walk of frame pointers ends at `location`, if that can be told.
    #[cfg(feature = "unwind")]
    pub fn walk_end(&mut self, location: Location, files: &Files) -> Option<WalkEnd> {
        let address = self
            .elf
            .address_of(location.probe())
            .filter(|_| self.elf.has_code)?;
        let Some(arch) = Arch::of_machine(self.elf.machine) else {
            // On other architectures, any call from a library may be the start of a thread.
            let is_library = self.elf.header(".dynamic").is_some();
            let may_be_root = location.is_return && is_library || cfi::is_entry(&self.elf, address);
            return (!may_be_root).then_some(WalkEnd::Early);
        };
        let has_caller =
            self.go().is_none() && self.call_frames.always_has_caller(address, arch, &self.elf);
        let is_root = !has_caller && matches!(self.step(location, arch, files), Step::Root);
        Some(match is_root {
            true if self.go().is_some() => WalkEnd::GoRoot,
            true => WalkEnd::Root,
            false if self.call_frames.is_starter(location, &self.elf) => WalkEnd::Root,
            false => WalkEnd::Early,
        })
    }

    /// See [`GoTable::skipped_call`].
    #[cfg(feature = "unwind")]
    pub fn skipped_call(&mut self, leaf: Location, next: Location) -> Option<Location> {
        self.go()?;
        self.go
            .as_ref()?
            .as_ref()?
            .skipped_call(&self.elf, leaf, next)
    }

    #[cfg(feature = "unwind")]
    pub fn go(&mut self) -> Option<&GoTable> {
        self.go
            .get_or_insert_with(|| GoTable::find(&self.elf))
            .as_ref()
    }

    pub fn calls(&mut self, location: Location, files: &Files) -> Result<Calls, Reason> {
        let calls = self.find_calls(location, files);
        let reason = match calls {
            _ if self.elf.source.has_changed() => Reason::FileChanged,
            Err(Reason::Malformed) => Reason::Malformed,
            _ => return calls,
        };
        files.warnings.add(Warning::Module {
            path: self.wanted.path.clone(),
            reason,
        });
        Err(reason)
    }

    fn find_calls(&mut self, location: Location, files: &Files) -> Result<Calls, Reason> {
        let mut probe = self
            .elf
            .address_of(location.probe())
            .ok_or(Reason::NoSymbol)?;
        let address = probe.wrapping_add(location.is_return.into());
        if Stubs::section_at(&self.elf, probe).is_some() {
            self.load_symbols(files)?;
            let elf = &self.elf;
            let symbols = &mut self.symbols;
            let stub =
                self.stubs
                    .get_or_insert_with(|| Stubs::read(elf))
                    .get(elf, probe, |resolver| {
                        Some(symbol_in(symbols.as_mut()?.as_mut().ok()?, resolver)?.1)
                    });
            let (start, name) = stub.ok_or(Reason::NoSymbol)?;
            return Ok((
                vec![Call {
                    name: Some(name),
                    ..Call::default()
                }],
                address.saturating_sub(start),
            ));
        }
        let mut symbol = symbol_in(self.load_symbols(files)?, probe);
        if location.is_return
            && let Some(next) = symbol_in(self.load_symbols(files)?, address)
            && next.0 == address
            && SignalReturn::at(&self.elf, location.offset)
        {
            // A signal handler returns to the start of a trampoline that never called it.
            symbol = Some(next);
            probe = address;
        }
        let query = Query {
            address: probe,
            has_symbol: symbol.is_some(),
            wants_lines: !files.functions_only,
        };
        let mut calls = self.source_calls(query, files);
        if (calls.is_empty() || symbol.is_none())
            && let Some(go) = self.go.get_or_insert_with(|| GoTable::find(&self.elf))
            && let Some((start, in_go)) = go.calls(&self.elf, probe, files.lines)
        {
            symbol = symbol.or_else(|| Some((start, in_go.last()?.name.clone()?)));
            calls = in_go;
        }
        let Some((start, name)) = symbol else {
            return (!calls.is_empty())
                .then_some((calls, 0))
                .ok_or(Reason::NoSymbol);
        };
        // The symbol is the fuller name: debug info can omit a local C++ function's scope.
        let outermost = calls.pop().unwrap_or_default();
        calls.push(Call {
            name: Some(name),
            ..outermost
        });
        Ok((calls, address.wrapping_sub(start)))
    }

    fn load_symbols(&mut self, files: &Files) -> Result<&mut [Symbols], Reason> {
        let symbols = self
            .symbols
            .take()
            .unwrap_or_else(|| self.read_symbols(files));
        self.symbols
            .insert(symbols)
            .as_deref_mut()
            .map_err(|reason| *reason)
    }

    fn read_symbols(&self, files: &Files) -> Result<Vec<Symbols>, Reason> {
        let read = |elf: &Elf, kind, complete| {
            let symbols = Symbols::read(elf, elf.header_of_kind(kind)?, complete);
            Some(symbols.ok_or(Reason::Malformed))
        };
        let full = read(&self.elf, SHT_SYMTAB, true)
            .or_else(|| read(self.debug(files).0, SHT_SYMTAB, true).filter(Result::is_ok));
        if let Some(full) = full {
            return Ok(vec![full?]);
        }
        let mini = mini_debug_info(&self.elf).and_then(|mini| read(&mini, SHT_SYMTAB, false));
        read(&self.elf, SHT_DYNSYM, false)
            .into_iter()
            .chain(mini)
            .collect()
    }

    fn source_calls(&mut self, query: Query, files: &Files) -> Vec<Call> {
        if self.debug_info.is_none() && files.lines {
            let (debug, path) = self.debug(files);
            let read = debug.debug_header(".debug_info").map(|_| {
                DebugInfo::read(
                    debug,
                    self.supplement
                        .get_or_init(|| files.open_supplement(debug, path, &self.wanted))
                        .as_ref(),
                    files.saves_memory,
                )
            });
            self.debug_info = Some(read.and_then(|read| self.usable(read, files)));
        }
        let Some(Some(debug_info)) = &mut self.debug_info else {
            return Vec::new();
        };
        let open = |split: Split<'_>| files.open_split(split, &self.wanted).map(Arc::new);
        let calls = debug_info.calls(query, &|split| match split {
            Split::Package => self.package.get_or_init(|| open(split)).clone(),
            Split::Object(_) => open(split),
        });
        self.usable(calls, files).unwrap_or_default()
    }

    fn usable<T>(&self, result: gimli::Result<T>, files: &Files) -> Option<T> {
        if result.is_err() && !self.elf.source.has_changed() {
            let (debug, path) = self.debug(files);
            files.warnings.ignored(
                path,
                match debug.source.has_changed() {
                    true => "it changed while it was being read",
                    false => "its debug info is malformed",
                },
            );
        }
        result.ok()
    }
}

fn symbol_in(tables: &mut [Symbols], address: u64) -> Option<(u64, Arc<str>)> {
    tables.iter_mut().find_map(|table| table.get(address))
}

/// The xz-compressed file of local symbols that Fedora and Android embed.
pub(crate) fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    let compressed = elf.read(elf.header(".gnu_debugdata")?)?;
    let mut bytes = Vec::new();
    let decoder = lzma_rust2::XzReader::new(&compressed[..], false);
    decoder
        .take(MAX_MINI_DEBUG_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    Elf::parse(Source::Memory(bytes, None))
}

impl Image {
    pub fn footprint(&self) -> Footprint {
        let symbols = self
            .symbols
            .iter()
            .flatten()
            .flatten()
            .map(Symbols::footprint);
        let go = self.go.iter().flatten().map(|it| it.bytes.footprint());
        let debug_info = self.debug_info.iter().flatten().map(DebugInfo::held_bytes);
        let parts = symbols
            .chain(go)
            .chain(debug_info.map(Footprint::of_tables));
        #[cfg(feature = "unwind")]
        let parts = parts.chain([self.call_frames.footprint()]);
        parts.sum()
    }

    /// Frees [`Footprint::caches`].
    pub fn clear_caches(&mut self) {
        let symbols = self.symbols.iter_mut().flatten().flatten();
        symbols.for_each(Symbols::clear_caches);
        let go = self.go.iter_mut().flatten();
        go.for_each(|it| it.bytes.clear_caches());
        #[cfg(feature = "unwind")]
        self.call_frames.clear_caches();
    }

    /// Frees what was read. The files stay open, since they may be deleted or out of reach by now.
    /// Only `.dwo` files are closed, of which there may be thousands.
    pub fn unload(&mut self) {
        self.symbols = None;
        self.stubs = None;
        self.go = None;
        self.debug_info = None;
        #[cfg(feature = "unwind")]
        {
            self.call_frames = CallFrames::default();
        }
    }
}
