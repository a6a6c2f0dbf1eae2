//! The layout of an ELF file. Its contents are read only where they are needed.

mod plt;
mod reader;
mod section;
mod signal;
mod symbols;
mod zlib;

use std::sync::Arc;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};
use object::{Endianness, Pod};

pub(crate) use self::plt::Stubs;
pub(crate) use self::reader::Reader;
pub(crate) use self::section::Section;
pub(crate) use self::signal::SignalReturn;
pub(crate) use self::symbols::Symbols;
use crate::BuildId;
use crate::open::Source;
use crate::table::name_at;

type Elf32 = FileHeader32<Endianness>;
type Elf64 = FileHeader64<Endianness>;

pub(crate) const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
/// For notes, section names and other parts that are small in any real file.
const MAX_SMALL_BYTES: u64 = 1 << 20;

pub(crate) struct Segment {
    pub kind: elf::ProgramType,
    pub offset: u64,
    pub size: u64,
    pub address: u64,
    /// Its size in memory, if it is executable.
    code_size: Option<u64>,
}

pub(crate) struct Header {
    name: usize,
    pub kind: elf::SectionType,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: usize,
    pub entry_size: u64,
}

impl Header {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

pub(crate) struct Elf {
    pub source: Arc<Source>,
    pub is_64: bool,
    pub endian: Endianness,
    pub machine: elf::Machine,
    #[cfg(feature = "unwind")]
    pub entry: u64,
    pub segments: Vec<Segment>,
    /// False for a debug file that stands in for its binary.
    pub has_code: bool,
    pub headers: Vec<Header>,
    names: Vec<u8>,
    /// Whole, since the paths of debug files use all of it.
    pub build_id: Option<Vec<u8>>,
}

impl Elf {
    pub fn parse(source: Source) -> Option<Self> {
        let start = source.read(0, size_of::<Elf64>() as u64)?;
        match Elf64::parse(&*start) {
            Ok(header) => Self::parse_as(header, source),
            Err(_) => Self::parse_as(Elf32::parse(&*start).ok()?, source),
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(file: &H, source: Source) -> Option<Self> {
        let endian = file.endian().ok()?;
        let programs: Vec<H::ProgramHeader> = read_array(
            &source,
            file.e_phoff(endian).into(),
            file.e_phnum(endian).into(),
        )?;
        let sections: Vec<H::SectionHeader> = read_array(
            &source,
            file.e_shoff(endian).into(),
            file.e_shnum(endian).into(),
        )?;
        let small = |(offset, size)| source.read(offset, u64::min(size, MAX_SMALL_BYTES));
        let names = match sections.get(usize::from(file.e_shstrndx(endian).0)) {
            Some(names) => small(names.file_range(endian).unwrap_or_default())?,
            None => Vec::new(),
        };
        // A separate debug file's segments hold no true offsets, so sections come first.
        let section_notes = sections
            .iter()
            .filter(|it| it.sh_type(endian) == elf::SHT_NOTE);
        let segment_notes = programs
            .iter()
            .filter(|it| it.p_type(endian) == elf::PT_NOTE);
        let build_id = section_notes
            .filter_map(|it| Some((it.file_range(endian)?, it.sh_addralign(endian))))
            .chain(segment_notes.map(|it| (it.file_range(endian), it.p_align(endian))))
            .take(32)
            .find_map(|(range, align)| build_id_in::<H>(endian, align, &small(range)?));
        let segment = |program: &H::ProgramHeader| Segment {
            kind: program.p_type(endian),
            offset: program.p_offset(endian).into(),
            size: program.p_filesz(endian).into(),
            address: program.p_vaddr(endian).into(),
            code_size: (program.p_flags(endian).0 & elf::PF_X.0 != 0)
                .then(|| program.p_memsz(endian).into()),
        };
        let header = |section: &H::SectionHeader| Header {
            name: section.sh_name(endian) as usize,
            kind: section.sh_type(endian),
            flags: section.sh_flags(endian).0,
            address: section.sh_addr(endian).into(),
            offset: section.sh_offset(endian).into(),
            size: section.sh_size(endian).into(),
            link: section.sh_link(endian) as usize,
            entry_size: section.sh_entsize(endian).into(),
        };
        Some(Self {
            source: Arc::new(source),
            is_64: file.is_type_64(),
            endian,
            machine: file.e_machine(endian),
            #[cfg(feature = "unwind")]
            entry: file.e_entry(endian).into(),
            segments: programs.iter().map(segment).collect(),
            has_code: true,
            headers: sections.iter().map(header).collect(),
            names,
            build_id,
        })
    }

    pub fn id(&self) -> Option<BuildId> {
        BuildId::new(self.build_id.as_ref()?)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments
            .iter()
            .filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The address that the linker gave to the byte at `offset` of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let load = self
            .loads()
            .find(|load| offset >= load.offset && offset - load.offset < load.size)?;
        load.address.checked_add(offset - load.offset)
    }

    /// The reverse of [`address_of`](Self::address_of).
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let load = self
            .loads()
            .find(|load| address >= load.address && address - load.address < load.size)?;
        load.offset.checked_add(address - load.address)
    }

    /// The instructions at `offset` of the file.
    pub fn code(&self, offset: u64, len: u64) -> Option<Vec<u8>> {
        self.has_code.then(|| self.source.read(offset, len))?
    }

    /// Makes a separate debug file stand in for its binary, of which `len` bytes were mapped from
    /// `file_offset`. It has lost the segments' offsets, so the mapping must be just one whole segment.
    pub fn standing_in(mut self, file_offset: u64, len: u64) -> Option<Self> {
        let mapped = |load: &Segment| {
            let size = load.code_size?;
            let skip = PAGE_SIZES.into_iter().find_map(|page| {
                let skip = load.address % page;
                (skip.checked_add(size)?.checked_next_multiple_of(page)? == len).then_some(skip)
            })?;
            let offset = file_offset.checked_add(skip)?;
            Some(Segment {
                offset,
                size,
                ..*load
            })
        };
        self.segments = self.loads().filter_map(mapped).collect();
        self.has_code = false;
        (self.segments.len() == 1).then_some(self)
    }

    pub fn name(&self, header: &Header) -> &[u8] {
        name_at(&self.names, header.name)
    }

    /// The section of that name, if this file holds its contents.
    pub fn header(&self, name: &str) -> Option<&Header> {
        let wanted = |it: &&Header| it.kind != elf::SHT_NOBITS && self.name(it) == name.as_bytes();
        self.headers.iter().find(wanted)
    }

    pub fn header_of_kind(&self, kind: elf::SectionType) -> Option<&Header> {
        self.headers.iter().find(|header| header.kind == kind)
    }

    pub fn read(&self, header: &Header) -> Option<Vec<u8>> {
        self.source.read(header.offset, header.size)
    }

    /// The contents of a small section.
    pub fn read_named(&self, name: &str) -> Option<Vec<u8>> {
        self.read(
            self.header(name)
                .filter(|header| header.size <= MAX_SMALL_BYTES)?,
        )
    }

    /// A debug section, under its own name or the old name for a compressed one.
    pub fn debug_header(&self, name: &str) -> Option<&Header> {
        self.header(name)
            .or_else(|| self.header(&name.replacen(".debug", ".zdebug", 1)))
    }

    /// A view of a section that reads and decompresses on demand.
    pub fn section(&self, header: &Header) -> Option<Section> {
        let (format, skip, size) = if header.flags & elf::SHF_COMPRESSED.0 != 0 {
            match self.is_64 {
                true => self.compression::<Elf64>(header)?,
                false => self.compression::<Elf32>(header)?,
            }
        } else if self.name(header).starts_with(b".zdebug") {
            let start = self.source.read(header.offset, 12)?;
            let size = start.strip_prefix(b"ZLIB")?.try_into().ok()?;
            (elf::ELFCOMPRESS_ZLIB, 12, u64::from_be_bytes(size))
        } else {
            return Section::plain(self, header.offset, header.size);
        };
        let stored = header.offset.checked_add(skip)?..header.offset.checked_add(header.size)?;
        Section::compressed(self, format, stored, size)
    }

    /// The format, the length of the header that says so, and the size once decompressed.
    fn compression<H: FileHeader<Endian = Endianness>>(
        &self,
        header: &Header,
    ) -> Option<(elf::CompressionType, u64, u64)> {
        let start: H::CompressionHeader = read_array(&self.source, header.offset, 1)?.pop()?;
        let size = start.ch_size(self.endian).into();
        Some((start.ch_type(self.endian), size_of_val(&start) as u64, size))
    }
}

fn read_array<T: Pod>(source: &Source, offset: u64, count: u64) -> Option<Vec<T>> {
    let bytes = source.read(offset, count * size_of::<T>() as u64)?;
    Some(object::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

fn build_id_in<H: FileHeader>(endian: H::Endian, align: H::Word, notes: &[u8]) -> Option<Vec<u8>> {
    let mut notes = NoteIterator::<H>::new(endian, align, notes).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            return Some(note.desc().to_vec()).filter(|id| (2..=64).contains(&id.len()));
        }
    }
    None
}

/// The build id among notes of this machine's byte order, as in `/sys/kernel/notes`.
pub(crate) fn native_build_id(notes: &[u8]) -> Option<BuildId> {
    BuildId::new(&build_id_in::<Elf64>(Endianness::default(), 4, notes)?)
}
