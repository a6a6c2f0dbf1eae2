//! Finds Go's table, and the `moduledata` that says what its offsets count from.

use object::Endianness;
use object::elf::SHT_RELA;

use super::{GoTable, Version};
use crate::elf::{Elf, Header, Section};

/// Where linkers put the table. An external one may merge it into the last.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const HEADER_WORDS: usize = 9;
/// As much of `moduledata` as we read, and its `text`.
const MODULE_WORDS: usize = 48;
const TEXT_WORD: usize = 22;
/// A multiple of a relocation's size.
const READ_BYTES: u64 = 24 << 11;

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        let is_go = elf.header(".go.buildinfo").or(elf.header(".gopclntab"));
        is_go.filter(|_| elf.is_64 && elf.endian == Endianness::Little)?;
        let section = TABLE_SECTIONS.iter().find_map(|name| elf.header(name))?;
        let (skip, (version, quantum)) =
            words_in(elf, section).find_map(|(skip, word)| Some((skip, recognise(word)?)))?;
        let offset = section.offset.checked_add(skip)?;
        let address = section.address.checked_add(skip)?;
        let header = read_words::<HEADER_WORDS>(elf, offset)?;
        let [_, count, _, _, names, units, files, values, functions] = header.map(|it| it as usize);
        let len = section.size - skip;
        let is_inside = |position: &usize| (*position as u64) < len;
        [count, names, units, files, values, functions]
            .iter()
            .all(is_inside)
            .then_some(())?;

        let module = module_data(elf, [address, address.checked_add(names as u64)?])?;
        let function_data = match version {
            // From Go 1.26 it lies in the table's section, which tells it from fields added before it.
            _ if elf.header(".go.module").is_some() => {
                let mut later = module[38..].iter().copied();
                later.find(|word| (address..section.end()).contains(word))
            }
            Version::Go118 => Some(module[38]),
            Version::Go120 => Some(module[40]),
        };
        Some(Self {
            bytes: Section::plain(elf, offset, len)?,
            version,
            quantum,
            function_count: count,
            names,
            units,
            files,
            values,
            functions,
            text: module[TEXT_WORD],
            function_data,
        })
    }
}

/// The version and the unit of code offsets, if `word` starts a table.
fn recognise(word: u64) -> Option<(Version, u64)> {
    match word.to_le_bytes() {
        [0xf0, 0xff, 0xff, 0xff, 0, 0, quantum @ 1..=4, 8] => {
            Some((Version::Go118, quantum.into()))
        }
        [0xf1, 0xff, 0xff, 0xff, 0, 0, quantum @ 1..=4, 8] => {
            Some((Version::Go120, quantum.into()))
        }
        _ => None,
    }
}

/// The `moduledata`, which starts with the addresses of the table and of its names.
fn module_data(elf: &Elf, start: [u64; 2]) -> Option<[u64; MODULE_WORDS]> {
    let section = elf.header(".go.module").or(elf.header(".noptrdata"))?;
    let stored = words_in(elf, section)
        .filter(|(_, word)| *word == start[0])
        .filter_map(|(skip, _)| read_words(elf, section.offset.checked_add(skip)?))
        .find(|words| words.starts_with(&start));
    // lld leaves a position-independent program's pointers at zero, for the loader to fill in.
    stored.or_else(|| {
        let is_inside = |place: u64| (section.address..section.end()).contains(&place);
        let (module, _) =
            relocations(elf).find(|&(place, to)| to == start[0] && is_inside(place))?;
        let mut words = [0; MODULE_WORDS];
        for (place, to) in relocations(elf) {
            if let Some(word) = words.get_mut((place.wrapping_sub(module) / 8) as usize) {
                *word = to;
            }
        }
        words.starts_with(&start).then_some(words)
    })
}

/// The place and the addend of each relocation.
fn relocations(elf: &Elf) -> impl Iterator<Item = (u64, u64)> {
    let section = elf.header_of_kind(SHT_RELA).into_iter();
    let mut words = section
        .flat_map(|it| words_in(elf, it))
        .map(|(_, word)| word);
    std::iter::from_fn(move || Some((words.next()?, words.nth(1)?)))
}

/// Each word of `section` with its offset there, read a part at a time.
fn words_in(elf: &Elf, section: &Header) -> impl Iterator<Item = (u64, u64)> {
    let read = move |skip: u64| {
        let len = READ_BYTES.min(section.size - skip);
        Some((
            skip,
            elf.source.read(section.offset.checked_add(skip)?, len)?,
        ))
    };
    let parts = (0..section.size)
        .step_by(READ_BYTES as usize)
        .map_while(read);
    parts.flat_map(|(skip, bytes)| {
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        (skip..).step_by(8).zip(Vec::from_iter(words))
    })
}

fn read_words<const N: usize>(elf: &Elf, offset: u64) -> Option<[u64; N]> {
    let bytes = elf.source.read(offset, 8 * N as u64)?;
    Some(bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes))
}
