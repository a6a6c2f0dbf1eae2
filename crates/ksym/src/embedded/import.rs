//! Reads a recording's symbols: our own chunks, and other recorders' plain tables.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;

use super::{KERNEL_PID, MAGIC, VERSION, WalkEnd, tag};
use crate::code::{Code, CodeMap};
use crate::demangle::demangle;
use crate::dwarf::{Call, Calls, one_call};
use crate::kernel::Origin;
use crate::modules::FileModule;
use crate::table::SymbolTable;
use crate::{BuildId, Identity, Interpreted, Location, Reason, Runtime, Symbol, Symbolizer};

/// Why stored symbols could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ImportError {
    /// The bytes are cut short, damaged or something else.
    #[error("the embedded symbols are malformed")]
    Malformed,
    /// A later version wrote them.
    #[error("the embedded symbols are in version {0} of their format, which needs a newer reader")]
    Version(u64),
}

impl From<gimli::Error> for ImportError {
    fn from(_: gimli::Error) -> Self {
        Self::Malformed
    }
}

/// What is known about one module, by offset and by whether that is a return address.
#[derive(Default)]
struct Places {
    calls: FxHashMap<(u64, bool), Result<Calls, Reason>>,
    walk_ends: FxHashMap<(u64, bool), WalkEnd>,
}

#[derive(Default)]
pub(crate) struct Embedded {
    files: FxHashMap<PathBuf, FxHashMap<Identity, Places>>,
    /// From a file's identity in a mapping to its identity in `files`.
    aliases: FxHashMap<PathBuf, FxHashMap<Identity, Identity>>,
    kernel: Places,
    /// By pid.
    pub functions: FxHashMap<u32, CodeMap>,
    /// Each with what to add to a file offset to get an address in it.
    tables: FxHashMap<PathBuf, (SymbolTable, u64)>,
    kernel_table: SymbolTable,
}

impl Embedded {
    pub fn calls(&self, module: &FileModule, location: Location) -> Option<Result<Calls, Reason>> {
        place(self.places(module)?, location)
    }

    #[cfg(feature = "unwind")]
    pub fn walk_end(&self, module: &FileModule, location: Location) -> Option<WalkEnd> {
        let ends = &self.places(module)?.walk_ends;
        ends.get(&(location.offset, location.is_return)).copied()
    }

    #[cfg(feature = "unwind")]
    pub fn has_go_root(&self, module: &FileModule) -> bool {
        let mut ends = self
            .places(module)
            .into_iter()
            .flat_map(|it| it.walk_ends.values());
        ends.any(|end| *end == WalkEnd::GoRoot)
    }

    fn places(&self, module: &FileModule) -> Option<&Places> {
        self.files
            .get(&module.wanted.path)?
            .get(&module.wanted.identity)
    }

    pub fn alias(&self, path: &Path, mapped: Identity) -> Option<Identity> {
        self.aliases.get(path)?.get(&mapped).copied()
    }

    pub fn plain_calls(&self, module: &FileModule, location: Location) -> Option<Calls> {
        let (table, bias) = self.tables.get(&module.wanted.path)?;
        plain_calls(table, location, *bias)
    }

    pub fn kernel_calls(&self, location: Location) -> Option<Result<Calls, Reason>> {
        place(&self.kernel, location)
            .or_else(|| plain_calls(&self.kernel_table, location, 0).map(Ok))
    }
}

/// Only the recorder could tell which return addresses are really interrupted instructions.
fn place(places: &Places, location: Location) -> Option<Result<Calls, Reason>> {
    let places = &places.calls;
    let exact = || places.get(&(location.offset, false));
    places
        .get(&(location.offset, location.is_return))
        .or_else(exact)
        .cloned()
}

fn plain_calls(table: &SymbolTable, location: Location, bias: u64) -> Option<Calls> {
    let symbol = table.get(location.probe().wrapping_add(bias))?;
    Some(one_call(
        demangle(symbol.name),
        location
            .offset
            .wrapping_add(bias)
            .wrapping_sub(symbol.start),
    ))
}

impl Symbolizer {
    /// Adds a chunk from [`take_exported`](Self::take_exported), before the samples that need it.
    /// Zero bytes may follow it. The entries before any damage are kept.
    pub fn import(&mut self, chunk: &[u8]) -> Result<(), ImportError> {
        let mut input = EndianSlice::new(
            chunk.strip_prefix(MAGIC).ok_or(ImportError::Malformed)?,
            LittleEndian,
        );
        let version = input.read_uleb128()?;
        if version != VERSION {
            return Err(ImportError::Version(version));
        }
        let mut strings = Strings::default();
        let mut selected = None;
        while input.first().is_some_and(|&tag| tag != 0) {
            let tag = input.read_uleb128()?;
            let len = input.read_uleb128()?;
            let mut fields = input.split(len.try_into().unwrap_or(usize::MAX))?;
            match tag {
                tag::STRING => strings
                    .0
                    .push((fields.slice(), String::from_utf8_lossy(&fields).into())),
                tag::FILE => {
                    let files = self
                        .embedded
                        .files
                        .entry(strings.path(&mut fields)?)
                        .or_default();
                    selected = Some(files.entry(identity(&mut fields)?).or_default());
                }
                tag::ALIAS => {
                    let aliases = self
                        .embedded
                        .aliases
                        .entry(strings.path(&mut fields)?)
                        .or_default();
                    let mapped = identity(&mut fields)?;
                    let opened = identity(&mut fields)?;
                    let known = aliases.entry(mapped).or_insert(opened);
                    *known = match *known {
                        same if same == opened || opened == mapped => same,
                        unopened if unopened == mapped => opened,
                        // The file was overwritten in place, and its mappings look alike.
                        _ => Identity::Unknown,
                    };
                }
                tag::KERNEL => {
                    self.kernel.offer(Origin::Embedded);
                    selected = Some(&mut self.embedded.kernel);
                }
                tag::PLACE => {
                    let key = (fields.read_uleb128()?, fields.read_uleb128()? != 0);
                    let calls = strings.calls(&mut fields)?;
                    let known = selected
                        .as_mut()
                        .ok_or(ImportError::Malformed)?
                        .calls
                        .entry(key)
                        .or_insert(Err(Reason::NoSymbol));
                    // One process may have let the recorder open a file that another did not.
                    if known.is_err() {
                        *known = calls;
                    }
                }
                tag::WALK_END => {
                    let key = (fields.read_uleb128()?, fields.read_uleb128()? != 0);
                    let ends = [WalkEnd::Early, WalkEnd::Root, WalkEnd::GoRoot];
                    let end = ends.get(fields.read_uleb128_u32()? as usize);
                    let places = selected.as_mut().ok_or(ImportError::Malformed)?;
                    places.walk_ends.extend(end.map(|&end| (key, end)));
                }
                tag::FUNCTION => {
                    let pid = fields.read_uleb128_u32()?;
                    let since_ns = fields.read_uleb128()?;
                    let start = fields.read_uleb128()?;
                    let size = fields.read_uleb128()?;
                    let name = strings.text(&mut fields)?;
                    let module = strings.text(&mut fields)?;
                    let code = Code::new(
                        start,
                        size,
                        name.unwrap_or_default(),
                        module.unwrap_or_default(),
                    );
                    match pid {
                        KERNEL_PID => self.kernel.embedded.add(code, since_ns),
                        _ => self
                            .embedded
                            .functions
                            .entry(pid)
                            .or_default()
                            .add(code, since_ns),
                    }
                }
                tag::INTERPRETED => {
                    let address = fields.read_uleb128()?;
                    if let Some(&runtime) = Runtime::ALL.get(fields.read_uleb128_u32()? as usize) {
                        let frame = Interpreted {
                            runtime,
                            symbol: strings.text(&mut fields)?,
                            file: strings.text(&mut fields)?,
                            line: Some(fields.read_uleb128_u32()?).filter(|&line| line > 0),
                        };
                        self.interpreted.import(address, frame);
                    }
                }
                tag::HIDDEN_KERNEL => self.kernel.offer(Origin::Hidden),
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds a recorder's plain table for the file or kernel module at `path`, before the first stack.
    /// The byte at `file_offset` of that file has `address` in the table.
    pub fn import_symbols<'a>(
        &mut self,
        path: &Path,
        file_offset: u64,
        address: u64,
        symbols: impl IntoIterator<Item = Symbol<'a>>,
    ) {
        let table = (
            symbols.into_iter().collect(),
            address.wrapping_sub(file_offset),
        );
        self.embedded.tables.insert(path.to_owned(), table);
    }

    /// Adds a recorder's plain table of the kernel's functions, at their sampled addresses.
    pub fn import_kernel_symbols<'a>(&mut self, symbols: impl IntoIterator<Item = Symbol<'a>>) {
        self.embedded.kernel_table = symbols.into_iter().collect();
        self.kernel.offer(Origin::Embedded);
    }

    /// Adds the copy of `/proc/kallsyms` that a recording holds.
    pub fn import_kallsyms(&mut self, text: Vec<u8>) {
        self.kernel.offer(Origin::Text(text));
    }
}

type Fields<'a> = EndianSlice<'a, LittleEndian>;

/// A chunk's strings, as bytes and as text.
#[derive(Default)]
struct Strings<'a>(Vec<Text<'a>>);

type Text<'a> = (&'a [u8], Arc<str>);

impl<'a> Strings<'a> {
    fn read(&self, fields: &mut Fields<'_>) -> Result<Option<&Text<'a>>, ImportError> {
        let index = fields.read_uleb128_u32()?.checked_sub(1);
        index
            .map(|index| self.0.get(index as usize).ok_or(ImportError::Malformed))
            .transpose()
    }

    fn path(&self, fields: &mut Fields<'_>) -> Result<PathBuf, ImportError> {
        Ok(OsStr::from_bytes(self.read(fields)?.ok_or(ImportError::Malformed)?.0).into())
    }

    fn text(&self, fields: &mut Fields<'_>) -> Result<Option<Arc<str>>, ImportError> {
        Ok(self.read(fields)?.map(|(_, text)| text.clone()))
    }

    fn calls(&self, fields: &mut Fields<'_>) -> Result<Result<Calls, Reason>, ImportError> {
        let reason = fields.read_uleb128_u32()?.checked_sub(1);
        let offset = fields.read_uleb128()?;
        let mut calls = Vec::new();
        for _ in 0..fields.read_uleb128()? {
            let name = self.text(fields)?;
            let file = self.text(fields)?;
            let line = fields.read_uleb128_u32()?;
            calls.push(Call {
                name,
                file,
                line: Some(line).filter(|&line| line > 0),
            });
        }
        let reason = reason.and_then(|index| Reason::ALL.get(index as usize).copied());
        let says_something = calls
            .iter()
            .any(|call| call.name.is_some() || call.file.is_some());
        Ok(says_something
            .then_some((calls, offset))
            .ok_or(reason.unwrap_or(Reason::NoSymbol)))
    }
}

fn identity(fields: &mut Fields<'_>) -> Result<Identity, ImportError> {
    Ok(match fields.read_uleb128()? {
        0 => Identity::Unknown,
        1 => Identity::BuildId(BuildId(fields.read_u8_array()?)),
        2 => Identity::Inode {
            major: fields.read_uleb128_u32()?,
            minor: fields.read_uleb128_u32()?,
            inode: fields.read_uleb128()?,
            generation: fields.read_uleb128()?,
        },
        _ => return Err(ImportError::Malformed),
    })
}
