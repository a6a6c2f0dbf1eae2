//! One program or library, for callers who start from a name and want an address.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, Sym};
use object::{Endianness, elf};

use crate::elf::{Elf, Header, Stubs};
use crate::files::Files;
use crate::image::mini_debug_info;
use crate::open::{self, Links, Source};
use crate::table::name_at;
use crate::wanted::{Holder, Wanted};
use crate::{Identity, Mapping};

/// An open ELF file. Addresses are the linker's, and nothing is downloaded.
pub struct ElfFile {
    file: File,
    elf: Elf,
    wanted: Wanted,
    files: Files,
    separate_debug: OnceCell<Option<(Elf, PathBuf)>>,
    stubs: OnceCell<Stubs>,
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// A function.
    Function,
    /// A function that picks an implementation at start-up.
    Indirect,
    /// A variable.
    Data,
    /// Something in another file.
    Imported,
}

/// An entry of a symbol table.
#[derive(Clone, Copy, Debug)]
pub struct ElfSymbol<'a> {
    /// Mangled, and without a version.
    pub name: &'a str,
    /// What it names.
    pub kind: SymbolKind,
    /// Where that starts.
    pub address: u64,
    /// Its size in bytes, or 0 if the file does not say.
    pub size: u64,
    /// Whether other files can link to it.
    pub is_exported: bool,
    /// Whether it is a version that is kept only for old programs.
    pub is_outdated: bool,
}

impl ElfFile {
    /// Opens `path` as the process `pid` sees it, or else as we do.
    pub fn open(pid: Option<u32>, path: &Path) -> io::Result<Self> {
        let root = pid.map(open::root_of).transpose()?;
        let file = open::regular(root.as_ref(), path, Links::Follow)?;
        Self::new(file, wanted(pid, path))
    }

    /// Opens the very file that the process `pid` has mapped, even if it has been deleted.
    pub fn open_mapped(pid: u32, mapping: &Mapping) -> io::Result<Self> {
        let wanted = Wanted {
            identity: mapping.identity,
            ..wanted(Some(pid), &mapping.path)
        };
        let Range { start, end } = mapping.range();
        let link = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
        let file = open::regular(None, Path::new(&link), Links::Follow).or_else(|cause| {
            // The link needs privileges.
            let file = open::regular(Some(&open::root_of(pid)?), &mapping.path, Links::Refuse)?;
            let is_same = wanted.has_inode_of(&file, Holder::Nobody)?;
            is_same.then_some(file).ok_or(cause)
        })?;
        Self::new(file, wanted)
    }

    fn new(file: File, wanted: Wanted) -> io::Result<Self> {
        let elf = Elf::parse(Source::new(file.try_clone()?)?);
        Ok(Self {
            file,
            elf: elf.ok_or(io::Error::new(ErrorKind::InvalidData, "not an ELF file"))?,
            wanted,
            files: Files {
                live: true,
                lines: true,
                functions_only: false,
                saves_memory: false,
                asks_jvms: false,
                symfs: None,
                build_id_cache: None,
                debuginfod: None,
                warnings: Default::default(),
            },
            separate_debug: OnceCell::new(),
            stubs: OnceCell::new(),
        })
    }

    /// The open file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Its path, as the process sees it.
    pub fn path(&self) -> &Path {
        &self.wanted.path
    }

    /// Whether its addresses have 64 bits.
    pub fn is_64(&self) -> bool {
        self.elf.is_64
    }

    /// Whether it holds 64-bit code for the processor that we run on.
    pub fn is_native(&self) -> bool {
        self.elf.is_64
            && match self.elf.machine {
                elf::EM_X86_64 => cfg!(target_arch = "x86_64"),
                elf::EM_AARCH64 => cfg!(target_arch = "aarch64"),
                _ => false,
            }
    }

    /// The dynamic linker that it asks for.
    pub fn interpreter(&self) -> Option<PathBuf> {
        let path = self.elf.read_named(".interp")?;
        Some(str::from_utf8(name_at(&path, 0)).ok()?.into())
    }

    /// The addresses of the section `name`.
    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        self.elf.header(name).map(|it| it.address..it.end())
    }

    /// The contents of the section `name`.
    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        self.elf.read(self.elf.header(name)?)
    }

    /// The bytes that are loaded at `addresses`.
    pub fn bytes(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let len = addresses.end.checked_sub(addresses.start)?;
        self.elf.source.read(self.offset_of(addresses.start)?, len)
    }

    /// Where in the file the byte at `address` is.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.elf.offset_of(address)
    }

    /// The address of the byte at `offset` of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.elf.address_of(offset)
    }

    /// Whether `address` lies among the stubs that lead to other files' functions.
    pub fn is_stub(&self, address: u64) -> bool {
        Stubs::section_at(&self.elf, address).is_some()
    }

    /// The mangled name of the function to which the stub at `address` leads.
    pub fn stub_target(&self, address: u64) -> Option<String> {
        self.slot_target(Stubs::slot_at(&self.elf, address)?.1)
    }

    /// The mangled name of the function whose address the dynamic linker puts at `slot`.
    pub fn slot_target(&self, slot: u64) -> Option<String> {
        let stubs = self.stubs.get_or_init(|| Stubs::read(&self.elf));
        String::from_utf8(stubs.symbol_for(&self.elf, slot)?).ok()
    }

    /// Shows the symbols that the dynamic linker sees.
    pub fn for_each_export(&self, mut each: impl FnMut(ElfSymbol<'_>)) {
        visit(&self.elf, elf::SHT_DYNSYM, &mut each);
    }

    /// Shows the symbols of all its tables, and of its separate debug file. Some come twice.
    pub fn for_each_symbol(&self, mut each: impl FnMut(ElfSymbol<'_>)) {
        visit(&self.elf, elf::SHT_DYNSYM, &mut each);
        let _ = visit(&self.elf, elf::SHT_SYMTAB, &mut each)
            .or_else(|| visit(self.debug(), elf::SHT_SYMTAB, &mut each))
            .or_else(|| visit(&mini_debug_info(&self.elf)?, elf::SHT_SYMTAB, &mut each));
    }

    /// An address in each place where the function `name` was inlined, by the debug info.
    pub fn inlined_calls(&self, name: &str) -> Vec<u64> {
        crate::inlined::calls_of(self.debug(), name).unwrap_or_default()
    }

    fn debug(&self) -> &Elf {
        let separate = self.separate_debug.get_or_init(|| {
            let has_own = self.elf.debug_header(".debug_info").is_some();
            (!has_own).then(|| self.files.open_debug(&self.elf, &self.wanted))?
        });
        separate.as_ref().map_or(&self.elf, |(elf, _)| elf)
    }
}

fn wanted(pid: Option<u32>, path: &Path) -> Wanted {
    Wanted {
        path: path.into(),
        identity: Identity::Unknown,
        mapped_at: None,
        tasks: Vec::from_iter(pid),
        range: 0..0,
        file_offset: 0,
    }
}

fn visit(elf: &Elf, kind: elf::SectionType, each: &mut dyn FnMut(ElfSymbol<'_>)) -> Option<()> {
    let table = elf.header_of_kind(kind)?;
    match elf.is_64 {
        true => visit_as::<elf::FileHeader64<Endianness>>(elf, table, each),
        false => visit_as::<elf::FileHeader32<Endianness>>(elf, table, each),
    }
}

fn visit_as<H: FileHeader<Endian = Endianness>>(
    elf: &Elf,
    table: &Header,
    each: &mut dyn FnMut(ElfSymbol<'_>),
) -> Option<()> {
    const HIDDEN_VERSION: u16 = 0x8000;
    let bytes = elf.read(table)?;
    let symbols: &[H::Sym] = object::slice_from_all_bytes(&bytes).ok()?;
    let strings = elf.read(elf.headers.get(table.link)?)?;
    let is_dynamic = table.kind == elf::SHT_DYNSYM;
    let versions = elf.header(".gnu.version").filter(|_| is_dynamic);
    let versions = versions.and_then(|it| elf.read(it)).unwrap_or_default();
    let mut versions = versions.as_chunks().0.iter();
    for symbol in symbols {
        let version = versions.next().map_or(0, |it| u16::from_ne_bytes(*it));
        let kind = match symbol.st_type() {
            _ if symbol.st_shndx(elf.endian).0 == 0 => SymbolKind::Imported,
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Indirect,
            elf::STT_OBJECT => SymbolKind::Data,
            _ => continue,
        };
        let Ok(name) = str::from_utf8(name_at(&strings, symbol.st_name(elf.endian) as usize))
        else {
            continue;
        };
        let (name, suffix) = name.split_once('@').unwrap_or((name, "@"));
        each(ElfSymbol {
            name,
            kind,
            address: symbol.st_value(elf.endian).into(),
            size: symbol.st_size(elf.endian).into(),
            is_exported: is_dynamic,
            is_outdated: version & HIDDEN_VERSION != 0 || !suffix.starts_with('@'),
        });
    }
    Some(())
}
