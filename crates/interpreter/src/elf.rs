//! Recognises CPython in a program or a library, which may be stripped and static.

use std::fs::File;
use std::ops::Range;

use ebpf::Record;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{Endianness, ReadCache, ReadRef};

use crate::layout::{DEBUG_WORDS, Layout, published_version};

type Header = FileHeader64<Endianness>;
/// No interpreter has a larger table of symbols or of constants.
const MAX_SECTION_BYTES: u64 = 64 << 20;

/// What a file that holds an interpreter says about it. Addresses are the linker's.
#[derive(Clone, Debug)]
pub(crate) enum Build {
    Known(Box<KnownBuild>),
    /// With its version, if it tells that.
    Unknown(Option<String>),
}

#[derive(Clone, Debug)]
pub(crate) struct KnownBuild {
    pub layout: Layout,
    /// Of `_PyRuntime`.
    pub runtime: u64,
    pub runtime_bytes: u64,
    /// What the kernel will note as a program's code and data.
    pub code: Range<u64>,
    pub data: Range<u64>,
    /// Each executable segment's part of the file, and its address.
    pub segments: Vec<(Range<u64>, u64)>,
}

struct Elf<'a> {
    data: &'a ReadCache<File>,
    endian: Endianness,
    loads: Vec<&'a elf::ProgramHeader64<Endianness>>,
    sections: SectionTable<'a, Header, &'a ReadCache<File>>,
}

/// `None` unless `file` holds CPython. The full table of symbols is large, so it is read only for
/// a file that `is_named_python`.
pub(crate) fn inspect(file: File, is_named_python: bool) -> Option<Build> {
    let data = &ReadCache::new(file);
    let header = Header::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).ok()?.iter();
    let elf = Elf {
        data,
        endian,
        loads: segments
            .filter(|it| it.p_type(endian) == elf::PT_LOAD)
            .collect(),
        sections: header.sections(endian, data).ok()?,
    };
    let symbol = |name: &str| {
        let exported = elf.symbol(elf::SHT_DYNSYM, name);
        exported.or_else(|| is_named_python.then(|| elf.symbol(elf::SHT_SYMTAB, name))?)
    };
    let section = elf.sections.section_by_name(endian, b".PyRuntime");
    let runtime = section.map(|(_, it)| (it.sh_addr(endian), it.sh_size(endian)));
    let Some((runtime, runtime_bytes)) = runtime.or_else(|| symbol("_PyRuntime")) else {
        return symbol("PyEval_EvalFrameEx").map(|_| Build::Unknown(None));
    };
    let start = elf
        .read(runtime, 8 * DEBUG_WORDS as u64)
        .unwrap_or_default();
    let version = published_version(start)
        .or_else(|| u64::from_bytes(elf.read(symbol("Py_Version")?.0, 8)?))
        .or_else(|| elf.version_in_cache_tag());
    let Some(version) = version else {
        return Some(Build::Unknown(None));
    };
    let [major, minor, _, level] = (version as u32).to_be_bytes();
    // Layouts change until the first release candidate.
    let is_released = level >> 4 >= 0xc;
    Some(
        match Layout::new(minor, start).filter(|_| major == 3 && is_released) {
            Some(layout) => Build::Known(Box::new(elf.describe(layout, runtime, runtime_bytes)?)),
            None if is_released => Build::Unknown(Some(format!("{major}.{minor}"))),
            None => Build::Unknown(Some(format!("a preview of {major}.{minor}"))),
        },
    )
}

impl<'a> Elf<'a> {
    fn contents(&self, section: &elf::SectionHeader64<Endianness>) -> Option<&'a [u8]> {
        let is_small = section.sh_size(self.endian) <= MAX_SECTION_BYTES;
        is_small.then(|| section.data(self.endian, self.data).ok())?
    }

    /// The address and the size of a symbol that this file defines.
    fn symbol(&self, kind: elf::SectionType, name: &str) -> Option<(u64, u64)> {
        let table = self
            .sections
            .iter()
            .find(|it| it.sh_type(self.endian) == kind)?;
        let names = self.contents(self.sections.section(table.link(self.endian)).ok()?)?;
        let name = [name.as_bytes(), b"\0"].concat();
        let starts = Vec::from_iter(memchr::memmem::find_iter(names, &name).take(16));
        starts.first()?;
        let symbols: &[elf::Sym64<Endianness>] =
            object::slice_from_all_bytes(self.contents(table)?).ok()?;
        let mut defined = symbols
            .iter()
            .filter(|it| it.st_value(self.endian) != 0 && !it.is_undefined(self.endian));
        let symbol = defined.find(|it| starts.contains(&(it.st_name(self.endian) as usize)))?;
        Some((symbol.st_value(self.endian), symbol.st_size(self.endian)))
    }

    fn read(&self, address: u64, bytes: u64) -> Option<&'a [u8]> {
        self.loads.iter().find_map(|load| {
            let (offset, size) = load.file_range(self.endian);
            let inside = address.checked_sub(load.p_vaddr(self.endian))?;
            (inside.checked_add(bytes)? <= size).then_some(())?;
            self.data
                .read_bytes_at(offset.checked_add(inside)?, bytes)
                .ok()
        })
    }

    /// The version in `sys.implementation.cache_tag`, such as `cpython-39`, if there is only one.
    fn version_in_cache_tag(&self) -> Option<u64> {
        const PREFIX: &[u8] = b"cpython-3";
        let constants = self.contents(self.sections.section_by_name(self.endian, b".rodata")?.1)?;
        let mut minors = memchr::memmem::find_iter(constants, PREFIX).filter_map(|start| {
            let digits = std::ffi::CStr::from_bytes_until_nul(
                constants.get(start + PREFIX.len()..)?.get(..3)?,
            );
            digits.ok()?.to_str().ok()?.parse::<u8>().ok()
        });
        let minor = minors.next()?;
        let version = u32::from_be_bytes([3, minor, 0, 0xf0]);
        minors.all(|other| other == minor).then_some(version.into())
    }

    /// The code and the data are as `load_elf_binary` works them out.
    fn describe(&self, layout: Layout, runtime: u64, runtime_bytes: u64) -> Option<KnownBuild> {
        let endian = self.endian;
        let start = |load: &&elf::ProgramHeader64<Endianness>| load.p_vaddr(endian);
        let end = |load: &&elf::ProgramHeader64<Endianness>| {
            start(load).wrapping_add(load.p_filesz(endian))
        };
        let all = self.loads.iter();
        let code = all
            .clone()
            .filter(|it| it.p_flags(endian).0 & elf::PF_X.0 != 0);
        let segment = |load: &&elf::ProgramHeader64<Endianness>| {
            let (offset, size) = load.file_range(endian);
            (offset..offset.saturating_add(size), start(load))
        };
        Some(KnownBuild {
            layout,
            runtime,
            runtime_bytes,
            code: code.clone().map(start).min()?..code.clone().map(end).max()?,
            data: all.clone().map(start).max()?..all.map(end).max()?,
            segments: code.map(segment).collect(),
        })
    }
}
